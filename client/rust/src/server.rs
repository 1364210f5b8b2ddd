//! Where the server is, and how to prove who is calling.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs};

use parking_lot::Mutex;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::{Error, error::cause};

const TOKEN_FILE_FRESH_FOR: Duration = Duration::from_secs(1);

/// A server's address and the credentials for it. Files are read again as they are needed, so they
/// can be rotated.
#[derive(Clone)]
pub struct Server {
    address: String,
    token: Option<String>,
    token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
    last_token: Arc<Mutex<Option<(Instant, AsciiMetadataValue)>>>,
}

impl Server {
    /// `http://host:port`, `https://host:port` or `host:port`, without credentials.
    pub fn new(address: impl AsRef<str>) -> Self {
        let server = Self {
            address: String::new(),
            token: None,
            token_file: None,
            ca_file: None,
            identity: None,
            last_token: Arc::default(),
        };
        server.address(address)
    }

    /// From `TOOLFAN_SERVER` (else the local default), `TOOLFAN_TOKEN`, `TOOLFAN_TOKEN_FILE`,
    /// `TOOLFAN_CA_FILE`, `TOOLFAN_CERT_FILE` and `TOOLFAN_KEY_FILE`.
    pub fn from_env() -> Self {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let path = |name| variable(name).map(PathBuf::from);
        Self {
            token: variable("TOOLFAN_TOKEN"),
            token_file: path("TOOLFAN_TOKEN_FILE"),
            ca_file: path("TOOLFAN_CA_FILE"),
            identity: path("TOOLFAN_CERT_FILE").zip(path("TOOLFAN_KEY_FILE")),
            ..Self::new(variable("TOOLFAN_SERVER").as_deref().unwrap_or("127.0.0.1:50051"))
        }
    }

    /// Replaces the address.
    pub fn address(self, address: impl AsRef<str>) -> Self {
        let address = address.as_ref();
        Self {
            address: if address.contains("://") {
                address.into()
            } else {
                format!("http://{address}")
            },
            ..self
        }
    }

    /// Sends this token.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), token_file: None, ..self }
    }

    /// Sends the first token of this file.
    pub fn token_file(self, path: impl Into<PathBuf>) -> Self {
        Self { token: None, token_file: Some(path.into()), last_token: Arc::default(), ..self }
    }

    /// Trusts these PEM authorities instead of the system's.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(path.into()), ..self }
    }

    /// Presents this PEM certificate.
    pub fn identity(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { identity: Some((certificate.into(), key.into())), ..self }
    }

    /// Opens a new connection.
    pub async fn connect(&self) -> Result<Channel, Error> {
        let unusable = |error: tonic::transport::Error| {
            Error::Setup(format!("cannot use {}: {}", self.address, cause(&error)))
        };
        let mut endpoint = Endpoint::from_shared(self.address.clone())
            .map_err(unusable)?
            .connect_timeout(Duration::from_secs(5))
            .http2_keep_alive_interval(Duration::from_secs(10))
            .keep_alive_timeout(Duration::from_secs(10))
            .initial_stream_window_size(2 << 20)
            .initial_connection_window_size(64 << 20)
            .max_frame_size(256 << 10);
        if endpoint.uri().scheme_str() == Some("https") {
            let mut tls = match &self.ca_file {
                Some(path) => {
                    ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(path)?))
                }
                None => ClientTlsConfig::new().with_native_roots(),
            };
            if let Some((certificate, key)) = &self.identity {
                tls = tls.identity(Identity::from_pem(read(certificate)?, read(key)?));
            }
            endpoint =
                endpoint.tls_config(tls.timeout(Duration::from_secs(5))).map_err(unusable)?;
        } else if self.ca_file.is_some() || self.identity.is_some() {
            return Err(Error::Setup(format!(
                "TLS files are given, but {} does not begin with https://",
                self.address
            )));
        }
        endpoint.connect().await.map_err(|error| self.unreachable(&error))
    }

    pub(crate) fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        Error::Unreachable { address: self.address.clone(), cause: cause(error) }
    }

    /// A request that carries the token.
    pub fn request<T>(&self, message: T) -> Result<tonic::Request<T>, Error> {
        let mut request = tonic::Request::new(message);
        if let Some(header) = self.authorization()? {
            request.metadata_mut().insert("authorization", header);
        }
        Ok(request)
    }

    fn authorization(&self) -> Result<Option<AsciiMetadataValue>, Error> {
        let header = |token: &str| {
            let header = AsciiMetadataValue::try_from(format!("Bearer {}", token.trim()));
            let mut header =
                header.map_err(|_| Error::Setup("the token must be plain ASCII".into()))?;
            header.set_sensitive(true);
            Ok(header)
        };
        let Some(path) = self.token_file.as_ref().filter(|_| self.token.is_none()) else {
            return self.token.as_deref().map(header).transpose();
        };
        let mut last = self.last_token.lock();
        if last.as_ref().is_none_or(|(read_at, _)| read_at.elapsed() > TOKEN_FILE_FRESH_FOR) {
            let fresh =
                read(path).and_then(|text| {
                    let token = text
                        .lines()
                        .map(str::trim)
                        .find(|line| !line.is_empty() && !line.starts_with('#'));
                    header(token.ok_or_else(|| {
                        Error::Setup(format!("{} holds no token", path.display()))
                    })?)
                });
            // A file in the middle of being replaced leaves the token as it was.
            *last = Some((
                Instant::now(),
                fresh.or_else(|error| last.take().map(|(_, header)| header).ok_or(error))?,
            ));
        }
        Ok(last.as_ref().map(|(_, header)| header.clone()))
    }
}

fn read(path: &Path) -> Result<String, Error> {
    let text = fs::read_to_string(path)
        .map_err(|error| Error::Setup(format!("cannot read {}: {error}", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}
