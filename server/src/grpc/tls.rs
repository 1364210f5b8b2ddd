//! TLS whose files can be replaced while the server runs.

use std::{io, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use futures_util::{Stream, StreamExt};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::io::{AsyncReadExt, sink};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::rejections;
use crate::{settings::Settings, text};

const HANDSHAKE_WAIT: Duration = Duration::from_secs(10);
/// How long, and through how much of its data, a client is given to read why its handshake failed.
const ALERT_WAIT: Duration = Duration::from_secs(1);
const MOST_UNREAD_BYTES: u64 = 64 << 10;

pub struct Tls(ArcSwap<ServerConfig>);

impl Tls {
    pub fn new(settings: &Settings) -> anyhow::Result<Option<Arc<Self>>> {
        Ok(read(settings)?.map(|config| Arc::new(Self(ArcSwap::from_pointee(config)))))
    }

    /// Files that cannot be used, as in the middle of a rotation, change nothing.
    pub fn read_again(&self, settings: &Settings) -> anyhow::Result<()> {
        read(settings)?.into_iter().for_each(|config| self.0.store(Arc::new(config)));
        Ok(())
    }

    /// Handshakes run side by side, so that a silent client holds nobody up.
    pub fn accept(
        self: Arc<Self>,
        connections: impl Stream<Item = TcpStream>,
    ) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
        let shake = move |connection| {
            tokio::time::timeout(HANDSHAKE_WAIT, shake_hands(self.0.load_full(), connection))
        };
        connections
            .map(shake)
            .buffer_unordered(16_384)
            .filter_map(|shaken| async { shaken.ok()?.map(Ok) })
    }
}

async fn shake_hands(
    config: Arc<ServerConfig>,
    connection: TcpStream,
) -> Option<TlsStream<TcpStream>> {
    // A probe of the port leaves without a word, and is not worth a line in the log.
    connection.peek(&mut [0]).await.ok().filter(|count| *count > 0)?;
    let client = connection.peer_addr().ok();
    let (error, mut connection) =
        match TlsAcceptor::from(config).accept(connection).into_fallible().await {
            Ok(secured) => return Some(secured),
            Err(failed) => failed,
        };
    rejections::log(client, &explain(&error));
    // Closing a socket with unread data resets it, and the client would lose the alert that says why.
    let mut rest = (&mut connection).take(MOST_UNREAD_BYTES);
    let _ = tokio::time::timeout(ALERT_WAIT, tokio::io::copy(&mut rest, &mut sink())).await;
    None
}

fn explain(error: &io::Error) -> String {
    use rustls::Error::*;
    match error.get_ref().and_then(|error| error.downcast_ref()) {
        Some(NoCertificatesPresented) => {
            "it sent no certificate, and tls_client_ca_file asks for one".into()
        }
        Some(InvalidCertificate(problem)) => {
            format!("its certificate does not hold under tls_client_ca_file: {problem}")
        }
        Some(InvalidMessage(_)) => {
            "it does not speak TLS: its address must begin with https://".into()
        }
        Some(AlertReceived(alert)) => format!("it broke the handshake off with {alert:?}"),
        Some(other) => format!("the TLS handshake failed: {other}"),
        None => "it broke the handshake off, perhaps as it does not trust tls_cert_file".into(),
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds with a C compiler alone"
)]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn read(settings: &Settings) -> anyhow::Result<Option<ServerConfig>> {
    let Some((chain, key)) = settings.tls_cert_file.as_ref().zip(settings.tls_key_file.as_ref())
    else {
        return Ok(None);
    };
    let provider = Arc::new(cryptography());
    let builder = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?;
    let builder = match &settings.tls_client_ca_file {
        None => builder.with_no_client_auth(),
        Some(path) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(path)?);
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider)
                .build()
                .with_context(|| path.display().to_string())?;
            builder.with_client_cert_verifier(verifier)
        }
    };
    let secret = PrivateKeyDer::from_pem_slice(text::read_file(key)?.as_bytes());
    let secret = secret.with_context(|| format!("{} holds no PEM private key", key.display()))?;
    let mut config = builder
        .with_single_cert(certificates(chain)?, secret)
        .context("tls_key_file does not go with tls_cert_file")?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(Some(config))
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(text::read_file(path)?.as_bytes()).collect();
    let found = found.with_context(|| path.display().to_string())?;
    ensure!(!found.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(found)
}
