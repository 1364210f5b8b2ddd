//! A caller's connection, and what it must know of the server before it sends a turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;
use toolfan_proto::executor_service_client::ExecutorServiceClient;
use toolfan_proto::operator_service_client::OperatorServiceClient;
use toolfan_proto::{DescribeServerRequest, DescribeServerResponse};

use super::multiplex::{Multiplexer, Seat};
use crate::wire::{Failure, Wire};
use crate::{MOST_MESSAGE_BYTES, Server};

/// A server that cannot reach its record has no id for it yet, and is asked again after this long.
const UNKNOWN_RECORD_KEPT: Duration = Duration::from_secs(1);

pub type Stub = ExecutorServiceClient<Wire>;

/// A proxy allows a connection only so many streams, 100 in HAProxy, and tonic does not say how many.
/// Further ones would wait unseen while their timeouts run. A few are left for queries and cancels.
const MOST_TURN_RPCS: usize = 90;

/// How long a connection that was opened for a crowd is kept once the crowd has gone.
const SPARE_KEPT: Duration = Duration::from_secs(60);

/// Holds the connections that new requests use.
pub struct Dialer {
    pub server: Arc<Server>,
    /// Also carries all queries and multiplexed turns.
    first: Arc<Lane>,
    /// Each with the time when a turn last took it.
    spares: Mutex<Vec<(Arc<Lane>, Instant)>>,
}

/// One connection after another. Each turn that has an RPC on it holds a reference.
#[derive(Default)]
pub struct Lane(Renewed<Link>);

impl Dialer {
    pub fn new(server: Server) -> Self {
        Self { server: Arc::new(server), first: Arc::default(), spares: Mutex::default() }
    }

    /// A lane with room for a turn's own RPC, which counts as taken for as long as it is held.
    pub fn take_lane(&self) -> Arc<Lane> {
        let turns = |lane: &Arc<Lane>| Arc::strong_count(lane) - 1;
        let mut spares = self.spares.lock();
        spares.pop_if(|(lane, taken)| turns(lane) == 0 && taken.elapsed() > SPARE_KEPT);
        if turns(&self.first) < MOST_TURN_RPCS {
            return self.first.clone();
        }
        match spares.iter_mut().find(|(lane, _)| turns(lane) < MOST_TURN_RPCS) {
            Some((lane, taken)) => {
                *taken = Instant::now();
                lane.clone()
            }
            None => spares.push_mut((Arc::default(), Instant::now())).0.clone(),
        }
    }

    /// The connection of this lane, or else of the first.
    pub async fn link(&self, lane: Option<&Lane>) -> Result<Arc<Link>, Failure> {
        let open = || Link::open(self.server.clone());
        lane.unwrap_or(&self.first).0.get(|link| !link.retired.load(Relaxed), open).await
    }
}

pub struct Link {
    wire: Wire,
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
        let wire = server.dial().await?;
        let (description, stream) = Default::default();
        Ok(Self { wire, server, retired: Arc::default(), description, stream })
    }

    pub fn executor(&self) -> Stub {
        Stub::new(self.wire.clone()).max_decoding_message_size(MOST_MESSAGE_BYTES)
    }

    pub fn operator(&self) -> OperatorServiceClient<Wire> {
        OperatorServiceClient::new(self.wire.clone()).max_decoding_message_size(MOST_MESSAGE_BYTES)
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
            let (mut stub, server) = (self.executor(), self.server.clone());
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
        let open = || Multiplexer::open(self.executor(), self.server.clone(), self.retired.clone());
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
