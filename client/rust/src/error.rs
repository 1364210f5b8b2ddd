//! What can go wrong between the SDK and the server. A failed call is a result, not an error.

use std::error::Error as StdError;

use tonic::Status;

/// Why a turn has no result, or a worker cannot serve.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An address, token or certificate cannot be used.
    #[error("{0}")]
    Setup(String),
    /// No server could be reached, or none that takes work. No call ran.
    #[error("cannot reach {address}: {cause}")]
    Unreachable {
        /// The server's address.
        address: String,
        /// The innermost cause.
        cause: String,
        /// For a turn, messages that keep the conversation valid: each call was not executed.
        messages_json: Option<String>,
    },
    /// The server said no. No call ran.
    #[error("{}", .0.message())]
    Refused(Box<Status>),
    /// The turn's result never came, and its calls may have run.
    #[error("the turn's result never came, and its calls may have run: {}", cause(&**.status))]
    Broken {
        /// `UNAVAILABLE` with the cause, or `DEADLINE_EXCEEDED` if the server was silent for too long.
        status: Box<Status>,
        /// Messages that keep the conversation valid: the text results seen so far, and "outcome
        /// unknown" for the rest.
        messages_json: Option<String>,
    },
}

impl Error {
    /// The gRPC status behind it, if there is one.
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Refused(status) | Self::Broken { status, .. } => Some(status),
            Self::Setup(_) | Self::Unreachable { .. } => None,
        }
    }

    /// The fallback reply to a turn whose server was lost: a JSON array of messages to append to the
    /// conversation. None for other errors, and for a turn without calls.
    pub fn messages_json(&self) -> Option<&str> {
        match self {
            Self::Unreachable { messages_json, .. } | Self::Broken { messages_json, .. } => {
                messages_json.as_deref()
            }
            Self::Setup(_) | Self::Refused(_) => None,
        }
    }
}

/// The error, its source, the source of that, and so on.
pub(crate) fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// Transport errors say what happened only at the end of their chain.
pub(crate) fn cause(error: &(dyn StdError + 'static)) -> String {
    let innermost = causes(error).last().unwrap_or(error);
    let reason = innermost.downcast_ref::<h2::Error>().and_then(h2::Error::reason);
    let text = match innermost.downcast_ref::<Status>() {
        Some(status) => status.message().into(),
        None => innermost.to_string(),
    };
    // rustls's errors come through h2 as text alone.
    let advice = if reason == Some(h2::Reason::FRAME_SIZE_ERROR) {
        "the answer is not HTTP/2. If the server uses TLS, the address must begin with https://"
    } else if text.starts_with("received corrupt message") || text == "tls handshake eof" {
        "the server did not answer in TLS. If it has none, use http:// instead of https://"
    } else if text == "received fatal alert: CertificateRequired" {
        "the server asks for a client certificate"
    } else if text.starts_with("received fatal alert: ") && names_our_certificate(&text) {
        "the server does not trust the client certificate"
    } else {
        return text;
    };
    format!("{advice} ({text})")
}

fn names_our_certificate(alert: &str) -> bool {
    ["Certificate", "UnknownCA", "DecryptError"].iter().any(|word| alert.contains(word))
}
