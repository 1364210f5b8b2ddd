//! A connection, and what each way in which a request fails on it proves.

use std::error::Error as StdError;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::{FutureExt, Map};
use http::{Request, Response, StatusCode};
use tonic::codegen::Service;
use tonic::transport::{self, Channel, channel::ResponseFuture};
use tonic::{Code, Status, body::Body};
use toolfan_proto::REFUSED_TRAILER;

use crate::error::{cause, causes};

/// What nginx lets one stream send in all, unless its `client_max_body_size` is raised.
pub const PROXY_BODY_LIMIT: usize = 1 << 20;

/// How a request failed.
#[derive(Clone, Debug)]
pub enum Failure {
    /// An address, token or certificate cannot be used.
    Setup(String),
    /// It never reached a server.
    Unsent(Status),
    /// It was turned down, and nothing ran.
    Refused(Status),
    /// Nobody knows how far it got.
    Broken(Status),
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        match status.source().map(|source| source.downcast_ref::<Proof>()) {
            Some(Some(Proof::Unsent(_))) => Self::Unsent(status),
            Some(Some(Proof::Refused(_))) => Self::Refused(status),
            None if is_servers_refusal(&status) => Self::Refused(status),
            _ => Self::Broken(status),
        }
    }
}

impl Failure {
    /// For a request that carried no turn, so that nothing can have run however it ended.
    pub fn before_any_turn(status: Status) -> Self {
        let may_be_transport = status.source().is_some()
            || matches!(
                status.code(),
                Code::Unavailable | Code::Unknown | Code::Internal | Code::Cancelled
            );
        match status.into() {
            Self::Broken(status) if may_be_transport => Self::Unsent(status),
            Self::Broken(status) => Self::Refused(status),
            proved => proved,
        }
    }

    /// Whether a new connection, which may reach another server, could fare better.
    pub fn calls_for_another_server(&self) -> bool {
        match self {
            Self::Setup(_) => false,
            Self::Unsent(_) | Self::Broken(_) => true,
            Self::Refused(status) => {
                matches!(status.code(), Code::Unavailable | Code::FailedPrecondition)
            }
        }
    }

    pub fn into_status(self) -> Status {
        match self {
            Self::Setup(problem) => Status::invalid_argument(problem),
            Self::Unsent(status) | Self::Refused(status) | Self::Broken(status) => status,
        }
    }
}

fn is_servers_refusal(status: &Status) -> bool {
    status.metadata().contains_key(REFUSED_TRAILER)
        || matches!(
            status.code(),
            Code::Unauthenticated | Code::PermissionDenied | Code::Unimplemented
        )
}

/// The source of a status that was made here, where the failure could be seen in full.
#[derive(Debug, thiserror::Error)]
enum Proof {
    #[error("{0}")]
    Unsent(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    None(String),
}

fn status(code: Code, proof: Proof) -> Status {
    let mut status = Status::new(code, proof.to_string());
    status.set_source(Arc::new(proof));
    status
}

/// A channel that keeps two things which tonic's status would lose: a proxy's HTTP status, and
/// whether a request had left.
#[derive(Clone)]
pub struct Wire(pub Channel);

type Answer<E> = Result<Response<Body>, E>;

impl Service<Request<Body>> for Wire {
    type Response = Response<Body>;
    type Error = Status;
    type Future = Map<ResponseFuture, fn(Answer<transport::Error>) -> Answer<Status>>;

    fn poll_ready(&mut self, context: &mut Context) -> Poll<Result<(), Status>> {
        self.0.poll_ready(context).map_err(unanswered)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.0.call(request).map(|answer| match answer {
            Ok(response) if response.status() == StatusCode::OK => Ok(response),
            Ok(response) if response.headers().contains_key("grpc-status") => Ok(response),
            Ok(response) => Err(from_proxy(response.status())),
            Err(error) => Err(unanswered(error)),
        })
    }
}

fn unanswered(error: transport::Error) -> Status {
    if causes(&error).any(|cause| cause.downcast_ref().is_some_and(hyper::Error::is_canceled)) {
        // If the server closed it with a TLS alert, hyper has dropped that.
        let cause = "the connection was closed before the request left. A server with TLS does \
            that if the address lacks https://, or for want of a client certificate that it trusts";
        return status(Code::Unavailable, Proof::Unsent(cause.into()));
    }
    // h2 fails a request with the peer's GOAWAY only if that frame leaves the request out. A bare
    // REFUSED_STREAM is no such proof: HAProxy sends it when the server dies in mid-request.
    let proves_unsent = |cause: &(dyn StdError + 'static)| {
        cause.is::<tonic::ConnectError>()
            || cause.downcast_ref::<h2::Error>().is_some_and(|it| it.is_go_away() && it.is_remote())
    };
    let proof = if causes(&error).any(proves_unsent) { Proof::Unsent } else { Proof::None };
    status(Code::Unavailable, proof(cause(&error)))
}

fn from_proxy(http: StatusCode) -> Status {
    let (code, proof, advice): (_, fn(String) -> Proof, _) = match http.as_u16() {
        401 => (Code::Unauthenticated, Proof::Refused, ""),
        403 => (Code::PermissionDenied, Proof::Refused, ""),
        404 => (Code::Unimplemented, Proof::Refused, ": it has no route to toolfan"),
        413 => (
            Code::InvalidArgument,
            Proof::Refused,
            ": the request is over its size limit, which in nginx is client_max_body_size",
        ),
        408 | 504 => (
            Code::Unavailable,
            Proof::None,
            ": its idle limit ran out, which is grpc_read_timeout or client_body_timeout in \
             nginx, and `timeout server` or `timeout client` in HAProxy",
        ),
        502 | 503 => (Code::Unavailable, Proof::None, ": it cannot reach the server, or lost it"),
        _ => (Code::Unavailable, Proof::None, ""),
    };
    status(code, proof(format!("a proxy answered {http}{advice}")))
}

/// Names the likely cause if a stream was reset after it had sent `sent` bytes.
pub fn blame_body_limit(status: Status, sent: usize) -> Status {
    let is_reset = |cause: &(dyn StdError + 'static)| {
        cause.downcast_ref::<h2::Error>().is_some_and(|it| it.is_reset() && it.is_remote())
    };
    if sent < PROXY_BODY_LIMIT || !causes(&status).any(is_reset) {
        return status;
    }
    let advice = "the stream had sent over 1 MiB, so a proxy may have cut it: \
        in nginx, set client_max_body_size to 0";
    self::status(Code::Unavailable, Proof::None(format!("{}; {advice}", cause(&status))))
}
