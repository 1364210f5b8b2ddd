//! Where the server is, and how to prove who is calling.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use parking_lot::Mutex;
use tonic::Status;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::wire::{Failure, Wire};
use crate::{Error, error::cause, token::Token};

const CONNECT_WAIT: Duration = Duration::from_secs(5);

/// A server's address and the credentials for it. Files are read again as they are needed, so they
/// can be rotated.
#[derive(Clone)]
pub struct Server {
    address: String,
    token: Option<Token>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    /// Stands in while the TLS files are in the middle of being replaced.
    last_usable: Arc<Mutex<Option<Endpoint>>>,
}

impl Server {
    /// `http://host:port`, `https://host:port` or `host:port`, without credentials.
    pub fn new(address: impl AsRef<str>) -> Self {
        let server = Self {
            address: String::new(),
            token: None,
            ca_file: None,
            cert_file: None,
            key_file: None,
            last_usable: Arc::default(),
        };
        server.address(address)
    }

    /// From `TOOLFAN_SERVER` (else the local default), `TOOLFAN_TOKEN`, `TOOLFAN_TOKEN_FILE`,
    /// `TOOLFAN_CA_FILE`, `TOOLFAN_CERT_FILE` and `TOOLFAN_KEY_FILE`.
    pub fn from_env() -> Self {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let path = |name| variable(name).map(PathBuf::from);
        let token_file = path("TOOLFAN_TOKEN_FILE").map(Token::in_file);
        Self {
            token: variable("TOOLFAN_TOKEN").map(Token::Given).or(token_file),
            ca_file: path("TOOLFAN_CA_FILE"),
            cert_file: path("TOOLFAN_CERT_FILE"),
            key_file: path("TOOLFAN_KEY_FILE"),
            ..Self::new(variable("TOOLFAN_SERVER").as_deref().unwrap_or("127.0.0.1:50051"))
        }
    }

    /// Replaces the address.
    pub fn address(self, address: impl AsRef<str>) -> Self {
        let address = address.as_ref();
        let scheme = if address.contains("://") { "" } else { "http://" };
        Self { address: format!("{scheme}{address}"), last_usable: Arc::default(), ..self }
    }

    /// Sends this token.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(Token::Given(token.into())), ..self }
    }

    /// Sends the first token of this file.
    pub fn token_file(self, path: impl Into<PathBuf>) -> Self {
        Self { token: Some(Token::in_file(path.into())), ..self }
    }

    /// Trusts these PEM authorities instead of the system's.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(path.into()), last_usable: Arc::default(), ..self }
    }

    /// Presents this PEM certificate.
    pub fn identity(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        let (cert_file, key_file) = (Some(certificate.into()), Some(key.into()));
        Self { cert_file, key_file, last_usable: Arc::default(), ..self }
    }

    /// Finds what is wrong with the address or the credentials, without connecting.
    pub fn check(&self) -> Result<(), Error> {
        self.endpoint().map_err(Error::Setup)?;
        self.request(()).map(drop)
    }

    /// Opens a new connection.
    pub async fn connect(&self) -> Result<Channel, Error> {
        self.dial().await.map(|Wire(channel)| channel).map_err(|failure| self.error(failure))
    }

    /// A request that carries the token.
    pub fn request<T>(&self, message: T) -> Result<tonic::Request<T>, Error> {
        self.authorized(message).map_err(|failure| self.error(failure))
    }

    pub(crate) async fn dial(&self) -> Result<Wire, Failure> {
        match self.endpoint().map_err(Failure::Setup)?.connect().await {
            Ok(channel) => Ok(Wire(channel)),
            Err(error) => Err(Failure::Unsent(Status::unavailable(cause(&error)))),
        }
    }

    pub(crate) fn authorized<T>(&self, message: T) -> Result<tonic::Request<T>, Failure> {
        let mut request = tonic::Request::new(message);
        if let Some(token) = &self.token {
            request.metadata_mut().insert("authorization", token.header().map_err(Failure::Setup)?);
        }
        Ok(request)
    }

    /// The error for a failure after which no call can have run.
    pub(crate) fn error(&self, failure: Failure) -> Error {
        match failure {
            Failure::Setup(problem) => Error::Setup(problem),
            Failure::Refused(status) if status.code() != tonic::Code::Unavailable => {
                Error::Refused(status.into())
            }
            other => Error::Unreachable {
                address: self.address.clone(),
                cause: cause(&other.into_status()),
                messages_json: None,
            },
        }
    }

    fn endpoint(&self) -> Result<Endpoint, String> {
        let mut last = self.last_usable.lock();
        let endpoint = self.read_endpoint().or_else(|problem| last.take().ok_or(problem))?;
        Ok(last.insert(endpoint).clone())
    }

    fn read_endpoint(&self) -> Result<Endpoint, String> {
        let address = &self.address;
        let is_plain = |uri: &http::Uri| {
            matches!(uri.scheme_str(), Some("http" | "https"))
                && uri.host().is_some_and(|host| !host.is_empty())
                && uri.path() == "/"
        };
        let uri = address.parse().ok().filter(is_plain);
        let uri =
            uri.ok_or(format!("{address:?} is not an address such as http://127.0.0.1:50051"))?;
        let endpoint = Endpoint::from(uri.clone())
            .connect_timeout(CONNECT_WAIT)
            .http2_keep_alive_interval(Duration::from_secs(10))
            .keep_alive_timeout(Duration::from_secs(10))
            .initial_stream_window_size(2 << 20)
            .initial_connection_window_size(64 << 20)
            .max_frame_size(256 << 10);
        if uri.scheme_str() == Some("https") {
            // An IPv6 address has brackets in a URL, and none in a certificate.
            let name = uri.host().unwrap_or_default().trim_matches(['[', ']']);
            let secured = endpoint.tls_config(self.read_tls()?.domain_name(name));
            return secured.map_err(|error| format!("cannot use {address}: {}", cause(&error)));
        }
        if [&self.ca_file, &self.cert_file, &self.key_file].iter().any(|file| file.is_some()) {
            return Err(format!("TLS files are given, but {address} does not begin with https://"));
        }
        Ok(endpoint)
    }

    fn read_tls(&self) -> Result<ClientTlsConfig, String> {
        let tls = ClientTlsConfig::new().timeout(CONNECT_WAIT);
        let tls = match &self.ca_file {
            Some(path) => tls.ca_certificate(Certificate::from_pem(read(path)?)),
            None => tls.with_native_roots(),
        };
        match (&self.cert_file, &self.key_file) {
            (Some(cert), Some(key)) => {
                Ok(tls.identity(Identity::from_pem(read(cert)?, read(key)?)))
            }
            (None, None) => Ok(tls),
            _ => Err("a client certificate needs both cert_file and key_file".into()),
        }
    }
}

pub(crate) fn read(path: &Path) -> Result<String, String> {
    let text = fs::read_to_string(path)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}
