//! The layer that authenticates and admits a request before any of its body is read.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::{Either, Ready, ready};
use http::{Request, Response};
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};
use tonic::{Status, body::Body};

use super::metered::Metered;
use super::method::{self, Kind, METHODS};
use super::{rejections, status};
use crate::access::{self, Access, Denial, Pass};
use crate::{admission::Permit, refusal::Refusal, service::Service};

/// What a handler finds in the extensions of its request.
#[derive(Clone)]
pub struct Admitted {
    pub pass: Pass,
    pub permit: Arc<Permit>,
}

impl Admitted {
    pub fn take<T>(request: &mut tonic::Request<T>) -> Self {
        request.extensions_mut().remove().expect("the guard admits every request")
    }
}

#[derive(Clone)]
pub struct Guard<S> {
    pub inner: S,
    pub access: Arc<Access>,
    pub service: Arc<Service>,
}

impl<S> Guard<S> {
    fn admit(&self, request: &Request<Body>, kind: Kind) -> Result<Admitted, Status> {
        let tls = request.extensions().get::<TlsConnectInfo<TcpConnectInfo>>();
        let chain = tls.and_then(TlsConnectInfo::peer_certs);
        let certificate = chain.as_ref().and_then(|chain| chain.first());
        let pass = self
            .access
            .check(kind.role(), access::bearer(request.headers()), certificate)
            .map_err(|denial| {
            if matches!(kind, Kind::Turn | Kind::Turns) {
                self.service.observer.metrics.refused("denied");
            }
            if matches!(denial, Denial::UnknownName(_)) {
                rejections::log(tls.and_then(|tls| tls.get_ref().remote_addr()), &denial);
            }
            status::deny(denial)
        })?;

        let quotas = &pass.scope.namespace.quotas;
        let permit = match kind {
            Kind::Turn | Kind::Turns | Kind::Work if self.service.phase.draining.is_cancelled() => {
                Err(Refusal::ShuttingDown)
            }
            Kind::Turn => quotas.admit_turn(),
            Kind::Work => quotas.admit_worker(),
            _ => Ok(quotas.admit_request()),
        };
        match permit {
            Ok(permit) => Ok(Admitted { pass, permit: Arc::new(permit) }),
            Err(refusal) if kind == Kind::Turn => Err(status::refuse(&self.service, refusal)),
            Err(refusal) => Err(status::status(refusal)),
        }
    }
}

impl<S> tower::Service<Request<Body>> for Guard<S>
where
    S: tower::Service<Request<Body>, Response = Response<Body>>,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = Either<S::Future, Ready<Result<Response<Body>, S::Error>>>;

    fn poll_ready(&mut self, context: &mut Context) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let (name, kind) = METHODS[method::find(request.uri().path())];
        if kind != Kind::Health {
            let admitted = match self.admit(&request, kind) {
                Ok(admitted) => admitted,
                Err(status) => return Either::Right(ready(Ok(status.into_http()))),
            };
            // A worker's results are never refused, and count against the turns that they answer.
            if kind != Kind::Work {
                let streams =
                    kind == Kind::Turns || kind == Kind::Reflection || name.ends_with("FeedTurn");
                request =
                    request.map(|body| Body::new(Metered::new(body, &admitted, kind, streams)));
            }
            request.extensions_mut().insert(admitted);
        }
        Either::Left(self.inner.call(request))
    }
}
