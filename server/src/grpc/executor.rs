//! `ExecutorService`: each RPC hands its request to the engine.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::{sync::mpsc, time::Instant};
use tonic::{Request, Response, Status, Streaming};
use toolfan_proto::encoded::executor_service_server::ExecutorService;
use toolfan_proto::{cancel_turn_request::Turn as Named, turn_feed::Part, *};

use super::{guard::Admitted, multiplex, status};
use crate::admission::Permit;
use crate::engine::{self, Arrival, Attempt, Source, Update, Watcher, update_queue};
use crate::model::{Key, TurnId, TurnName};
use crate::patterns::ToolPatterns;
use crate::refusal::Refusal;
use crate::service::{Scope, Service};
use crate::telemetry::Trace;

/// Proxies reset a stream that has been quiet for long.
pub const HEARTBEAT: Duration = Duration::from_secs(20);

/// A smaller one is handed to the connection at once.
const LARGE_REPLY: usize = 64 << 10;

/// A larger conversation is checked off the threads that serve turns.
const INLINE_HISTORY_BYTES: usize = 16 << 10;

/// About what a check holds, in multiples of its input.
const HISTORY_COPIES: usize = 4;

type Events = BoxStream<'static, Result<TurnEvent, Status>>;

pub struct Executor(pub Arc<Service>);

impl Executor {
    fn refuse(&self, refusal: Refusal) -> Status {
        status::refuse(&self.0, refusal)
    }

    fn start(&self, request: Request<TurnRequest>) -> Result<(Attempt, Arc<Permit>), Status> {
        let (scope, arrival, TurnRequest { turn, options }) = arrive(request);
        let permit = arrival.permit.clone();
        let request = engine::Request { arrival, options, source: Source::Whole(turn) };
        let attempt = scope.namespace.engine.start(request).map_err(|it| self.refuse(it))?;
        Ok((attempt, permit))
    }

    /// Most turns end before the first heartbeat is due, and then cost no more than a unary RPC.
    async fn result_or_heartbeats(
        &self,
        attempt: Attempt,
        permit: Arc<Permit>,
    ) -> Result<Response<Events>, Status> {
        let mut running = Box::pin(attempt.result());
        if let Ok(end) = tokio::time::timeout(HEARTBEAT, &mut running).await {
            let result = end.ok_or_else(no_result)?.map_err(|it| self.refuse(it))?;
            let size = result.messages_json.len();
            let event = TurnEvent { event: Some(turn_event::Event::Result(result)) };
            return Ok(respond(permit, size, stream::iter([Ok(event)]).boxed()));
        }
        // In a task of its own, its deadlines pass even while the caller does not read.
        let (queue, updates) = update_queue();
        let (watcher, held) = (Watcher { queue, tag: 0, live: false }, permit.clone());
        self.0.tasks.spawn(async move {
            tokio::select! {
                () = watcher.queue.closed() => {}
                end = running => if let Some(end) = end {
                    watcher.send(end.map(turn_event::Event::Result), Some(held));
                },
            }
        });
        let heartbeat = stream::iter([Ok(TurnEvent::default())]);
        Ok(holding(permit, heartbeat.chain(self.events(updates)).boxed()))
    }

    /// One turn's events, up to its result or refusal.
    fn events(&self, queue: mpsc::Receiver<Update>) -> Events {
        let next = |state: Option<(mpsc::Receiver<Update>, Arc<Service>)>| async {
            let (mut queue, service) = state?;
            let event = match tokio::time::timeout(HEARTBEAT, queue.recv()).await {
                Err(_) => None,
                Ok(None) => return Some((Err(no_result()), None)),
                Ok(Some(Update { event: Err(refusal), .. })) => {
                    return Some((Err(status::refuse(&service, refusal)), None));
                }
                Ok(Some(Update { event: Ok(event), .. })) => Some(event),
            };
            let goes_on = !matches!(event, Some(turn_event::Event::Result(_)));
            Some((Ok(TurnEvent { event }), goes_on.then_some((queue, service))))
        };
        stream::unfold(Some((queue, self.0.clone())), next).boxed()
    }
}

/// Unlike a refusal, this does not say that nothing ran.
pub fn no_result() -> Status {
    Status::unavailable("the server left the turn unfinished; if it has a key, send it again")
}

/// The response for a finished turn whose reply has `size` bytes.
fn respond<T>(permit: Arc<Permit>, size: usize, message: T) -> Response<T> {
    if size <= LARGE_REPLY {
        return Response::new(message);
    }
    permit.charge(size);
    holding(permit, message)
}

/// A response that counts against the server's limits until it has been read.
fn holding<T>(permit: Arc<Permit>, message: T) -> Response<T> {
    let mut response = Response::new(message);
    response.extensions_mut().insert(permit);
    response
}

fn arrive<T>(mut request: Request<T>) -> (Arc<Scope>, Arrival, T) {
    let Admitted { pass, permit } = Admitted::take(&mut request);
    let trace = request.extensions_mut().remove().unwrap_or_else(Trace::none);
    let (grant, rpc_deadline) = (pass.scope.grant.clone(), rpc_deadline(&request));
    (pass.scope, Arrival { grant, permit, trace, rpc_deadline }, request.into_inner())
}

/// tonic's own timer would cut the result off, and does not cover a response stream at all.
pub fn rpc_deadline<T>(request: &Request<T>) -> Option<Instant> {
    let header = request.metadata().get("grpc-timeout")?.to_str().ok()?;
    let (amount, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Instant::now().checked_add(unit * amount.parse().ok()?)
}

#[tonic::async_trait]
impl ExecutorService for Executor {
    async fn execute_turn(
        &self,
        request: Request<TurnRequest>,
    ) -> Result<Response<TurnResult>, Status> {
        let (attempt, permit) = self.start(request)?;
        let result = attempt.result().await.ok_or_else(no_result)?.map_err(|it| self.refuse(it))?;
        Ok(respond(permit, result.messages_json.len(), result))
    }

    type StreamTurnStream = Events;

    async fn stream_turn(&self, request: Request<TurnRequest>) -> Result<Response<Events>, Status> {
        let options = request.get_ref().options.as_ref();
        let result_only = options.is_some_and(|options| options.result_only);
        let (attempt, permit) = self.start(request)?;
        if result_only {
            return self.result_or_heartbeats(attempt, permit).await;
        }
        let (queue, updates) = update_queue();
        attempt.detach(Watcher { queue, tag: 0, live: true }, |_| ());
        // A refusal fails the RPC itself, before any response.
        let mut events = self.events(updates);
        let first = events.next().await.transpose()?;
        Ok(holding(permit, stream::iter(first.map(Ok)).chain(events).boxed()))
    }

    type FeedTurnStream = Events;

    async fn feed_turn(
        &self,
        request: Request<Streaming<TurnFeed>>,
    ) -> Result<Response<Events>, Status> {
        let (scope, arrival, feed) = arrive(request);
        let (permit, (queue, updates)) = (arrival.permit.clone(), update_queue());
        self.0.tasks.spawn(start_feed(scope, arrival, feed, Watcher { queue, tag: 0, live: true }));
        Ok(holding(permit, self.events(updates)))
    }

    type MultiplexTurnsStream = multiplex::Responses;

    async fn multiplex_turns(
        &self,
        mut request: Request<Streaming<MultiplexRequest>>,
    ) -> Result<Response<multiplex::Responses>, Status> {
        let (admitted, deadline) = (Admitted::take(&mut request), rpc_deadline(&request));
        Ok(Response::new(multiplex::serve(admitted.pass, deadline, request.into_inner())))
    }

    async fn cancel_turn(
        &self,
        request: Request<CancelTurnRequest>,
    ) -> Result<Response<CancelTurnResponse>, Status> {
        let (scope, _, request) = arrive(request);
        let missing = || Status::not_found("no such turn is running");
        let name = match request
            .turn
            .ok_or_else(|| Status::invalid_argument("give a turn_id or an idempotency_key"))?
        {
            Named::TurnId(id) => TurnName::Id(TurnId::parse(&id).ok_or_else(missing)?),
            Named::IdempotencyKey(key) => TurnName::Key(Key::new(&scope.namespace.name, &key)),
        };
        scope
            .namespace
            .engine
            .cancel(name)
            .await
            .then(|| Response::new(CancelTurnResponse {}))
            .ok_or_else(missing)
    }

    async fn list_tools(
        &self,
        request: Request<ListToolsRequest>,
    ) -> Result<Response<ListToolsResponse>, Status> {
        let (scope, _, request) = arrive(request);
        let format = request
            .format
            .try_into()
            .map_err(|_| Status::invalid_argument("format is not one that this server knows"))?;
        let allowed =
            ToolPatterns::checked(request.allowed_tools).map_err(Status::invalid_argument)?;
        let allows = |key: &str| scope.grant.tools.allows(key) && allowed.allows(key);
        let listed =
            scope.namespace.dispatcher.catalog().list(format, request.include_batch_tool, allows);
        listed.map(Response::new).map_err(|error| Status::invalid_argument(error.to_string()))
    }

    async fn inspect_turn(
        &self,
        request: Request<TurnRequest>,
    ) -> Result<Response<InspectTurnResponse>, Status> {
        let (scope, arrival, request) = arrive(request);
        scope.namespace.engine.inspect(arrival, request).map(Response::new).map_err(status::status)
    }

    async fn check_history(
        &self,
        request: Request<CheckHistoryRequest>,
    ) -> Result<Response<CheckHistoryResponse>, Status> {
        let (_, Arrival { permit, .. }, CheckHistoryRequest { history_json }) = arrive(request);
        permit.reserve(history_json.len() * HISTORY_COPIES).map_err(status::status)?;
        let is_small = history_json.len() <= INLINE_HISTORY_BYTES;
        // The permit goes with the work, which a caller that leaves does not stop.
        let check = move || (crate::history::check(&history_json), permit).0;
        let report = match is_small {
            true => check(),
            false => tokio::task::spawn_blocking(check)
                .await
                .map_err(|_| Status::internal("the check failed"))?,
        };
        report.map(Response::new).map_err(|error| Status::invalid_argument(error.to_string()))
    }

    async fn describe_server(
        &self,
        request: Request<DescribeServerRequest>,
    ) -> Result<Response<DescribeServerResponse>, Status> {
        let (scope, ..) = arrive(request);
        let record_id = scope.namespace.engine.record.get().and_then(|record| record.id());
        Ok(Response::new(DescribeServerResponse {
            version: env!("CARGO_PKG_VERSION").into(),
            record_shared: self.0.peers.get().is_some() && record_id.is_some(),
            record_durable: self.0.settings.is_durable() && record_id.is_some(),
            record_id: record_id.as_deref().unwrap_or_default().into(),
        }))
    }
}

/// Starts the turn once the feed's first message, which may hold its options, has come.
async fn start_feed(
    scope: Arc<Scope>,
    arrival: Arrival,
    mut feed: Streaming<TurnFeed>,
    watcher: Watcher,
) {
    let service = &scope.service;
    let patience = Instant::now() + service.settings.turn_timeout;
    let first = tokio::select! {
        first = feed.next() => first,
        () = tokio::time::sleep_until(patience) => None,
        () = service.phase.draining.cancelled() => return watcher.send(Err(Refusal::ShuttingDown), None),
    };
    let (options, first) = match first {
        Some(Ok(TurnFeed { part: Some(Part::Options(options)) })) => (Some(options), None),
        other => (None, Some(other.unwrap_or_else(|| Err(Status::cancelled(""))))),
    };
    // However the feed breaks, the turn lacks its end, and so its calls are skipped.
    let parts = stream::iter(first).chain(feed).take_while(|part| std::future::ready(part.is_ok()));
    let events = parts.filter_map(|part| {
        std::future::ready(part.ok().and_then(|feed| feed.part).map(|part| match part {
            Part::EventJson(event) => Ok(event),
            Part::Options(_) => {
                Err(Refusal::BadOption("must be the first message of a feed".into()))
            }
        }))
    });
    let request = engine::Request { arrival, options, source: Source::Feed(events.boxed()) };
    match scope.namespace.engine.start(request) {
        Ok(attempt) => attempt.detach(watcher, |_| ()),
        Err(refusal) => watcher.send(Err(refusal), None),
    }
}
