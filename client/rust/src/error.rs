//! What can go wrong between the SDK and the server. A failed call is a result, not an error.

use tonic::Status;

/// Why a turn has no result, or a worker cannot serve.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An address, token or certificate cannot be used.
    #[error("{0}")]
    Setup(String),
    /// The server cannot be reached. Nothing was sent.
    #[error("cannot reach {address}: {cause}")]
    Unreachable {
        /// The server's address.
        address: String,
        /// The innermost cause.
        cause: String,
    },
    /// The server said no. No call ran.
    #[error("{}", .0.message())]
    Refused(Box<Status>),
    /// The turn's result never came, so its calls may have run.
    #[error("the turn's result never came, and its calls may have run: {}", cause(&**.status))]
    Broken {
        /// The last failure.
        status: Box<Status>,
        /// For an Anthropic turn, messages that keep the conversation valid: the text results
        /// seen so far, and "outcome unknown" for the rest.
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
}

/// Transport errors say what happened only at the end of their chain.
pub(crate) fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost =
        std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    innermost
        .downcast_ref::<Status>()
        .map_or_else(|| innermost.to_string(), |status| status.message().into())
}
