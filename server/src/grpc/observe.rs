//! The layer that gives each RPC its span and times it.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use opentelemetry::metrics::BoundHistogram;
use tokio::time::Instant;
use tonic::{Code, body::Body};

use super::method::{self, Kind, METHODS};
use crate::{admission::Permit, service::Service, telemetry::Trace};

pub struct Timers {
    service: Arc<Service>,
    bound: [[OnceLock<BoundHistogram<f64>>; 17]; METHODS.len()],
}

impl Timers {
    pub fn new(service: Arc<Service>) -> Arc<Self> {
        Arc::new(Self { service, bound: Default::default() })
    }
}

#[derive(Clone)]
pub struct Observe<S> {
    pub inner: S,
    pub timers: Arc<Timers>,
}

impl<S> tower::Service<Request<Body>> for Observe<S>
where
    S: tower::Service<Request<Body>, Response = Response<Body>, Future: Send + 'static>,
{
    type Response = Response<Observed>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let method = method::find(request.uri().path());
        let header = |name| {
            request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
        };
        let trace = match METHODS[method] {
            (name, Kind::Turn | Kind::Query) => {
                Trace::serve(name, header("traceparent"), header("tracestate"))
            }
            _ => Trace::none(),
        };
        if trace.is_traced() {
            request.extensions_mut().insert(trace.clone());
        }
        let mut rpc = Rpc {
            timers: self.timers.clone(),
            method,
            trace,
            began: Instant::now(),
            code: Code::Cancelled,
        };
        let observed = self.inner.call(request).map(|response| {
            let mut response = response?;
            let _permit = response.extensions_mut().remove();
            rpc.note(response.headers());
            Ok(response.map(|body| Observed { body, unsent: Bytes::new(), rpc, _permit }))
        });
        observed.boxed()
    }
}

/// Reported when it is dropped, so that an RPC that its caller abandons counts too.
struct Rpc {
    timers: Arc<Timers>,
    method: usize,
    trace: Trace,
    began: Instant,
    code: Code,
}

impl Rpc {
    fn note(&mut self, headers: &HeaderMap) {
        if let Some(code) = headers.get(tonic::Status::GRPC_STATUS) {
            self.code = Code::from_bytes(code.as_bytes());
        }
    }
}

impl Drop for Rpc {
    fn drop(&mut self) {
        let bind = || self.timers.service.observer.metrics.rpc(METHODS[self.method].0, self.code);
        self.timers.bound[self.method][self.code as usize]
            .get_or_init(bind)
            .record(self.began.elapsed().as_secs_f64());
        self.trace.end(self.code);
    }
}

/// h2 buffers a piece of any size at once, so only small pieces show that a caller is not reading.
const PIECE: usize = 256 << 10;

pub struct Observed {
    body: Body,
    unsent: Bytes,
    rpc: Rpc,
    /// A result counts against the server's limits until it has left.
    _permit: Option<Arc<Permit>>,
}

impl http_body::Body for Observed {
    type Data = Bytes;
    type Error = tonic::Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, tonic::Status>>> {
        if self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.body).poll_frame(context))
                .map(|frame| frame.map(Frame::into_data))
            {
                Some(Ok(Ok(data))) => self.unsent = data,
                Some(Ok(Err(frame))) => {
                    frame.trailers_ref().into_iter().for_each(|trailers| self.rpc.note(trailers));
                    return Poll::Ready(Some(Ok(frame)));
                }
                Some(Err(status)) => return Poll::Ready(Some(Err(status))),
                None => return Poll::Ready(None),
            }
        }
        let length = self.unsent.len().min(PIECE);
        Poll::Ready(Some(Ok(Frame::data(self.unsent.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.unsent.is_empty() && self.body.is_end_stream()
    }
}
