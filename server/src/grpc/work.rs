//! `WorkerService`: one stream for each worker.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use futures_util::stream::{BoxStream, Stream, StreamExt};
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};
use tonic::{Request, Response, Status, Streaming};
use toolfan_proto::encoded::{Encoded, worker_service_server::WorkerService};
use toolfan_proto::{DEFAULT_MESSAGE_BYTES, Hello, ServerFrame, Welcome, WorkerFrame, or_default};

use super::origins::{self, Offers};
use super::{gather, guard::Admitted};
use crate::access::Pass;
use crate::admission::{Backlog, Permit};
use crate::catalog::{Definition, tool_key};
use crate::dispatch::{Connection, Worker};
use crate::{model::hash_name, service::Scope, text};

const DEFAULT_SLOTS: usize = 64;
const MOST_SLOTS: usize = 1 << 20;
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(10);
const HELLO_WAIT: Duration = Duration::from_secs(30);

const LARGE_RESULTS: usize = 64 << 10;
const PAUSE_REVIEW: Duration = Duration::from_millis(10);

/// How often a stream checks that its token still holds.
const REVIEW: Duration = Duration::from_secs(1);

pub type Frames<Frame = Encoded<ServerFrame>> = BoxStream<'static, Result<Frame, Status>>;

pub struct Workers;

#[tonic::async_trait]
impl WorkerService for Workers {
    type WorkStream = Frames;

    async fn work(
        &self,
        mut request: Request<Streaming<WorkerFrame>>,
    ) -> Result<Response<Frames>, Status> {
        let Admitted { pass, permit } = Admitted::take(&mut request);
        Ok(Response::new(serve(pass, Some(permit), request.into_inner())))
    }
}

/// Lets a worker in the server's own process skip the network.
pub struct InProcess(pub Arc<Scope>);

#[tonic::async_trait]
impl toolfan_client::Transport for InProcess {
    async fn open(
        &self,
        frames: BoxStream<'static, WorkerFrame>,
    ) -> Result<Frames<ServerFrame>, Status> {
        if self.0.service.phase.draining.is_cancelled() {
            // There is no other server to turn to, and the worker is about to be stopped.
            return std::future::pending().await;
        }
        let frames = serve(Pass::internal(self.0.clone()), None, frames.map(Ok));
        Ok(frames
            .map(|frame| frame?.decode().map_err(|error| Status::from_error(error.into())))
            .boxed())
    }
}

/// What the reading half has the writing half do.
enum Order {
    /// Weak, so that a writer that flow control has stopped cannot keep a lost worker listed.
    Serve(Weak<Connection>),
    Send(ServerFrame),
    End(Status),
}

/// The worker is read in its own task, so that one that stops reading is still heard and timed.
fn serve(
    pass: Pass,
    permit: Option<Arc<Permit>>,
    frames: impl Stream<Item = Result<WorkerFrame, Status>> + Send + Unpin + 'static,
) -> Frames {
    let (orders, mut ordered) = mpsc::channel(16);
    pass.scope.service.tasks.clone().spawn(async move {
        let mut reader = Reader {
            pass,
            orders,
            connection: None,
            name: "".into(),
            heartbeat: None,
            stream_instance: None,
            waiting: None,
            can_return: permit.is_some(),
            identity: None,
        };
        let end = reader.read(frames).await;
        if let Some(connection) = reader.connection.take() {
            let cause = end.as_ref().err().map(|status| text::printable(status.message(), 200));
            tracing::info!(
                worker = &*reader.name,
                namespace = &*reader.pass.scope.namespace.name,
                cause,
                "worker left"
            );
            drop(connection);
        }
        drop(permit);
        if let Err(status) = end {
            let _ = reader.orders.try_send(Order::End(status));
        }
    });

    let mut connection = Weak::<Connection>::new();
    let frames = gather::messages(move |context| {
        while let Poll::Ready(order) = ordered.poll_recv(context) {
            match order {
                Some(Order::Serve(served)) => connection = served,
                Some(Order::Send(frame)) => return Poll::Ready(Some(Ok(frame.into()))),
                Some(Order::End(status)) => return Poll::Ready(Some(Err(status))),
                None => return Poll::Ready(None),
            }
        }
        let Some(outgoing) =
            connection.upgrade().map(|connection| connection.take(context.waker()))
        else {
            return Poll::Pending;
        };
        match outgoing.is_empty() {
            true if outgoing.drained => Poll::Ready(None),
            true => Poll::Pending,
            false => Poll::Ready(Some(Ok(outgoing.into_frame()))),
        }
    });
    frames.boxed()
}

struct Reader {
    pass: Pass,
    orders: mpsc::Sender<Order>,
    connection: Option<Arc<Connection>>,
    name: Arc<str>,
    heartbeat: Option<Duration>,
    /// Stands for the process of a worker that names none.
    stream_instance: Option<Arc<str>>,
    /// Kept while some of the worker's tools wait for their names.
    waiting: Option<(Worker, Offers)>,
    /// False for a worker in this process, whose stream ends only with the worker itself.
    can_return: bool,
    /// The `instance` and `stream_number` of the first hello.
    identity: Option<(String, u64)>,
}

impl Reader {
    async fn read(
        &mut self,
        mut frames: impl Stream<Item = Result<WorkerFrame, Status>> + Unpin,
    ) -> Result<(), Status> {
        let (service, orders) = (self.pass.scope.service.clone(), self.orders.clone());
        let mut ticks = tokio::time::interval(REVIEW);
        let (mut heard, mut told_to_drain) = (Instant::now(), false);
        // After large results, the stream is not read while the server is behind with such results.
        let (engine, mut is_paused) = (self.pass.scope.namespace.engine.clone(), false);
        // Kept across frames, since registering with these again takes a lock.
        let mut draining = std::pin::pin!(service.phase.draining.cancelled());
        let mut ended = std::pin::pin!(async {
            tokio::select! {
                () = service.phase.closing.cancelled() => {}
                () = orders.closed() => {}
            }
        });
        loop {
            let drain = tokio::select! {
                biased;
                frame = frames.next(), if !is_paused => {
                    let Some(WorkerFrame { hello, progress, results, drain, offers }) = frame.transpose()? else { return Ok(()) };
                    if let Some(hello) = hello.filter(|_| !self.pass.is_revoked()) {
                        self.greet(hello).await?;
                        // Twice as often as promised, so that a late tick is not a missed one.
                        if ticks.period() != self.tick() {
                            ticks = tokio::time::interval_at(Instant::now() + self.tick(), self.tick());
                        }
                        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
                    }
                    heard = Instant::now();
                    let connection = self.connection.as_ref().ok_or_else(|| Status::invalid_argument("the first frame must hold a hello"))?;
                    if drain {
                        // Before its results, whose slots would be given to new calls.
                        connection.drain();
                    }
                    if !offers.is_empty() {
                        connection.receive_offers(offers);
                    }
                    is_paused = results.iter().map(Message::encoded_len).sum::<usize>() > LARGE_RESULTS;
                    connection.receive(progress, results);
                    // A worker that never pauses must not keep a revoked token alive.
                    if told_to_drain || !self.pass.is_revoked() {
                        continue;
                    }
                    false
                }
                () = catch_up(&engine.backlog, self.connection.as_deref()), if is_paused => {
                    (is_paused, heard) = (false, Instant::now());
                    continue;
                }
                () = &mut ended => {
                    // So that the worker does not wait for the next server with results that are stored.
                    let last = Some(self.acknowledgements()).filter(|frame| *frame != ServerFrame::default());
                    last.into_iter().for_each(|frame| drop(self.orders.try_send(Order::Send(frame))));
                    return Ok(());
                }
                () = &mut draining, if !told_to_drain => true,
                _ = ticks.tick() => {
                    let allowed = if self.connection.is_some() { self.heartbeat.map(|every| 3 * every) } else { Some(HELLO_WAIT) };
                    if !is_paused && allowed.is_some_and(|allowed| heard.elapsed() > allowed) {
                        return Err(Status::unavailable("the worker missed its heartbeats"));
                    }
                    self.offer_freed_names();
                    false
                }
            };
            // A worker whose token has been replaced finishes its calls and comes back with the new one.
            let revoked =
                self.connection.as_ref().filter(|_| !told_to_drain && self.pass.is_revoked());
            let drain = drain || revoked.is_some();
            let frame = ServerFrame { drain, ..self.acknowledgements() };
            if self.heartbeat.is_some() || frame != ServerFrame::default() {
                told_to_drain |= frame.drain;
                // The queue is full only if the worker has stopped reading.
                let _ = self.orders.try_send(Order::Send(frame));
            }
            revoked.into_iter().for_each(|connection| connection.drain());
        }
    }

    fn acknowledgements(&self) -> ServerFrame {
        let taken = self.connection.as_deref().map(Connection::take_acknowledgements);
        let (confirms, noted) = taken.unwrap_or_default();
        ServerFrame { confirms, noted, ..ServerFrame::default() }
    }

    fn offer(&mut self, worker: Worker, tools: Vec<Arc<Definition>>) -> Arc<Connection> {
        let (dispatcher, _first) = (&self.pass.scope.namespace.dispatcher, Offers::lock());
        let before = self.waiting.take().map(|(_, offers)| offers).unwrap_or_default();
        let offers = before.sort(dispatcher, tools);
        let granted = offers.granted.clone();
        self.waiting = (!offers.held_back.is_empty()).then(|| (worker.clone(), offers));
        match &self.connection {
            Some(connection) => {
                connection.offer(worker, granted);
                connection.clone()
            }
            None => self.connection.insert(Arc::new(dispatcher.connect(worker, granted))).clone(),
        }
    }

    fn offer_freed_names(&mut self) {
        let Some((worker, offers)) = &self.waiting else { return };
        let dispatcher = &self.pass.scope.namespace.dispatcher;
        if offers.held_back.iter().any(|tool| !dispatcher.is_spoken_for(&tool.key, true)) {
            self.offer(worker.clone(), [&offers.granted[..], &offers.held_back].concat());
        }
    }

    fn tick(&self) -> Duration {
        self.heartbeat.map_or(REVIEW, |every| REVIEW.min(every / 2))
    }

    /// A recall must go to the process that got the write, so the first hello says who the worker is.
    fn pin_identity(&mut self, hello: &mut Hello) {
        let answers_recalls = self.can_return && !hello.instance.is_empty();
        let first = (hello.instance.clone(), if answers_recalls { hello.stream_number } else { 0 });
        let (instance, stream_number) = self.identity.get_or_insert(first);
        hello.stream_number = *stream_number;
        if *stream_number > 0 {
            hello.instance.clone_from(instance);
        }
    }

    async fn greet(&mut self, mut hello: Hello) -> Result<(), Status> {
        self.pin_identity(&mut hello);
        let heartbeat = hello.heartbeat.map(|every| {
            Duration::try_from(every)
                .ok()
                .filter(|every| (SHORTEST_HEARTBEAT..=Duration::from_secs(86_400)).contains(every))
        });
        self.heartbeat = heartbeat
            .map(|every| {
                every.ok_or_else(|| {
                    Status::invalid_argument("heartbeat must be from 10 ms to a day")
                })
            })
            .transpose()?;
        let (scope, partial) = (self.pass.scope.clone(), hello.partial);
        let defined =
            tokio::task::spawn_blocking(move || define(&scope, hello.tools, partial)).await;
        let (tools, mut refused) =
            defined.map_err(|_| Status::invalid_argument("a schema cannot be compiled"))??;

        self.name = text::printable(&hello.name, 128).into();
        let worker = Worker {
            name: self.name.clone(),
            may_return: !hello.instance.is_empty(),
            stream_number: hello.stream_number,
            oldest_open_stream: hello.oldest_open_stream,
            instance: match hello.instance.is_empty() {
                true => self
                    .stream_instance
                    .get_or_insert_with(|| const_hex::encode(rand::random::<[u8; 16]>()).into())
                    .clone(),
                false => {
                    const_hex::encode(hash_name(&self.pass.scope.namespace.name, &hello.instance))
                        .into()
                }
            },
            slots: or_default(hello.slots, DEFAULT_SLOTS)
                .min(MOST_SLOTS)
                .saturating_sub(hello.held_slots as usize),
            max_frame_bytes: or_default(hello.max_frame_bytes, DEFAULT_MESSAGE_BYTES).max(256),
            remote: false,
        };
        let Scope { namespace, service, .. } = &*self.pass.scope;
        tracing::info!(
            worker = &*self.name,
            namespace = &*namespace.name,
            tools = tools.len(),
            slots = worker.slots,
            "worker {}",
            if self.connection.is_some() { "changed" } else { "joined" }
        );
        let (service, namespace) = (service.clone(), namespace.clone());
        namespace.engine.startup.note_returning(hello.returning);
        let connection = self.offer(worker, tools);
        for tool in self.waiting.iter().flat_map(|(_, offers)| &offers.held_back) {
            tracing::warn!(worker = &*self.name, tool = &*tool.key, "{}", origins::TAKEN);
            refused.insert(tool.key.to_string(), origins::TAKEN.into());
        }
        namespace.engine.startup.note_worker();
        if let Some(peers) = service.peers.get() {
            peers.share_workers().await;
        }
        let max_frame_bytes = u32::try_from(service.settings.max_request_bytes).unwrap_or(u32::MAX);
        let welcome = ServerFrame {
            welcome: Some(Welcome { max_frame_bytes, refused }),
            ..ServerFrame::default()
        };
        let too_fast =
            |_| Status::resource_exhausted("the worker sends hellos faster than it reads");
        self.orders.try_send(Order::Send(welcome)).map_err(too_fast)?;
        self.orders.try_send(Order::Serve(Arc::downgrade(&connection))).map_err(too_fast)
    }
}

/// Waits until the server has room for more large results. All of the worker's results wait behind
/// them, so this ends early for the sake of any call that might otherwise miss its deadline.
async fn catch_up(backlog: &Backlog, worker: Option<&Connection>) {
    // This lets the turns count what they were just given.
    tokio::task::yield_now().await;
    while tokio::time::timeout(PAUSE_REVIEW, backlog.room()).await.is_err()
        && worker.is_some_and(Connection::has_time_to_spare)
    {}
}

type Defined = (Vec<Arc<Definition>>, HashMap<String, String>);

/// Compiles the tools of a hello. With `partial`, those that cannot be served are only named.
fn define(
    scope: &Scope,
    specs: Vec<toolfan_proto::Tool>,
    partial: bool,
) -> Result<Defined, Status> {
    let catalog = scope.namespace.dispatcher.catalog().clone();
    let limit = scope.service.settings.max_tools;
    if catalog.tools.len()
        + specs.iter().filter(|spec| catalog.find(&spec.toolset, &spec.name).is_none()).count()
        > limit
    {
        return Err(Status::resource_exhausted(format!(
            "the number of tools is over the limit of {limit} (max_tools)"
        )));
    }
    let (mut tools, mut refused, mut seen) = (Vec::new(), HashMap::new(), HashSet::new());
    for spec in specs {
        let key = tool_key(&spec.toolset, &spec.name).into_owned();
        let name = text::clip(&key, 260).into_owned();
        let defined = if !scope.grant.tools.allows(&key) {
            Err(Status::permission_denied("this credential may not offer it"))
        } else if !seen.insert(key) {
            Err(Status::invalid_argument("it stands twice in the hello"))
        } else {
            catalog.define(spec).map_err(|error| Status::invalid_argument(error.problem))
        };
        match defined {
            Ok(definition) => tools.push(definition),
            Err(status) if partial => drop(refused.insert(name, status.message().to_owned())),
            Err(status) => {
                return Err(Status::new(
                    status.code(),
                    format!("tool {name:?}: {}", status.message()),
                ));
            }
        }
    }
    Ok((tools, refused))
}
