//! A caller's connection, and what it must know of the server before it sends a turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use toolfan_proto::executor_service_client::ExecutorServiceClient;
use toolfan_proto::{DescribeServerRequest, DescribeServerResponse};

use super::multiplex::{Multiplexer, Seat};
use crate::wire::{Failure, Wire};
use crate::{MOST_MESSAGE_BYTES, Server};

/// A server that cannot reach its record has no id for it yet, and is asked again after this long.
const UNKNOWN_RECORD_KEPT: Duration = Duration::from_secs(1);

pub type Stub = ExecutorServiceClient<Wire>;

/// Holds the connection that new requests use.
pub struct Dialer {
    pub server: Arc<Server>,
    link: Renewed<Link>,
}

impl Dialer {
    pub fn new(server: Server) -> Self {
        Self { server: Arc::new(server), link: Renewed::default() }
    }

    pub async fn link(&self) -> Result<Arc<Link>, Failure> {
        let open = || Link::open(self.server.clone());
        self.link.get(|link| !link.retired.load(Relaxed), open).await
    }
}

pub struct Link {
    pub stub: Stub,
    server: Arc<Server>,
    retired: Arc<AtomicBool>,
    description: Renewed<Description>,
    stream: Renewed<Multiplexer>,
}

pub struct Description {
    pub server: DescribeServerResponse,
    asked: Instant,
}

impl Link {
    async fn open(server: Arc<Server>) -> Result<Self, Failure> {
        let stub = Stub::new(server.dial().await?).max_decoding_message_size(MOST_MESSAGE_BYTES);
        let (description, stream) = Default::default();
        Ok(Self { stub, server, retired: Arc::default(), description, stream })
    }

    /// Makes the next request open a new connection, if that might avoid this failure.
    pub fn note(&self, failure: &Failure) {
        if failure.calls_for_another_server() {
            self.retired.store(true, Relaxed);
        }
    }

    pub async fn description(&self) -> Result<Arc<Description>, Failure> {
        let holds = |it: &Description| {
            !it.server.record_id.is_empty() || it.asked.elapsed() < UNKNOWN_RECORD_KEPT
        };
        let ask = || {
            let (mut stub, server) = (self.stub.clone(), self.server.clone());
            async move {
                let asked =
                    stub.describe_server(server.authorized(DescribeServerRequest {})?).await;
                let server = asked.map_err(Failure::before_any_turn)?.into_inner();
                Ok(Description { server, asked: Instant::now() })
            }
        };
        self.description.get(holds, ask).await
    }

    /// A place for a turn that sends `bytes` on the shared stream. A turn with an RPC of its own
    /// needs one too: behind a proxy, only that open stream shows that the server is still there.
    pub async fn seat(&self, bytes: usize) -> Result<Seat, Failure> {
        let open =
            || Multiplexer::open(self.stub.clone(), self.server.clone(), self.retired.clone());
        loop {
            let stream = self.stream.get(Multiplexer::takes_turns, open).await?;
            if let Some(seat) = stream.seat(bytes)? {
                return Ok(seat);
            }
        }
    }
}

type Making<T> = Shared<BoxFuture<'static, Result<Arc<T>, Failure>>>;

/// A value that is made again when it no longer holds. All who wait for it share one outcome.
struct Renewed<T>(Mutex<Option<Making<T>>>);

impl<T> Default for Renewed<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Send + Sync + 'static> Renewed<T> {
    async fn get<F>(
        &self,
        holds: impl FnOnce(&T) -> bool,
        make: impl FnOnce() -> F,
    ) -> Result<Arc<T>, Failure>
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        let making = {
            let mut current = self.0.lock();
            match current.as_ref().map(|making| (making, making.peek())) {
                Some((_, Some(Ok(value)))) if holds(value) => return Ok(value.clone()),
                Some((making, None)) => making.clone(),
                _ => current.insert(make().map(|made| made.map(Arc::new)).boxed().shared()).clone(),
            }
        };
        making.await
    }
}
