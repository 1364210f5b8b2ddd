//! `ExecutorService`: each RPC makes a run of its request.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::{sync::mpsc, time::Instant};
use tonic::{Request, Response, Status, Streaming};
use toolfan_proto::encoded::executor_service_server::ExecutorService;
use toolfan_proto::{cancel_turn_request::Turn as Named, turn_feed::Part, *};

use super::{guard::Admitted, multiplex, status};
use crate::admission::Permit;
use crate::execute::{Arrival, Dispatch, Run, Signal, Watcher, event_queue};
use crate::patterns::ToolPatterns;
use crate::refusal::Refusal;
use crate::service::{Service, TurnName};
use crate::{telemetry::Trace, turn::Stop};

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

    /// One turn's events, up to its result or refusal.
    fn events(&self, queue: mpsc::Receiver<Dispatch>, permit: Arc<Permit>) -> Response<Events> {
        let next = |state: Option<(mpsc::Receiver<Dispatch>, Arc<Service>)>| async {
            let (mut queue, service) = state?;
            let event = match tokio::time::timeout(HEARTBEAT, queue.recv()).await {
                Err(_) => None,
                Ok(None) => {
                    return Some((Err(Status::internal("the turn ended without a result")), None));
                }
                Ok(Some(Dispatch { event: Err(refusal), .. })) => {
                    return Some((Err(status::refuse(&service, refusal)), None));
                }
                Ok(Some(Dispatch { event: Ok(event), .. })) => Some(event),
            };
            let goes_on = !matches!(event, Some(turn_event::Event::Result(_)));
            Some((Ok(TurnEvent { event }), goes_on.then_some((queue, service))))
        };
        let mut response =
            Response::new(stream::unfold(Some((queue, self.0.clone())), next).boxed());
        response.extensions_mut().insert(permit);
        response
    }
}

fn arrive<T>(mut request: Request<T>) -> (Arrival, T) {
    let Admitted { pass, permit } = Admitted::take(&mut request);
    let trace = request.extensions_mut().remove().unwrap_or_else(Trace::none);
    (
        Arrival { scope: pass.scope, permit, trace, rpc_deadline: rpc_deadline(&request) },
        request.into_inner(),
    )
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
        let (arrival, TurnRequest { turn, options }) = arrive(request);
        let permit = arrival.permit.clone();
        let mut run = Run::new(arrival, options).map_err(|refusal| self.refuse(refusal))?;
        run.accept(turn).await.map_err(|refusal| self.refuse(refusal))?;
        let result = match run.is_keyed() {
            true => tokio::spawn(async move { run.finish().await })
                .await
                .map_err(|_| Status::internal("the turn failed"))?,
            false => run.finish().await,
        };
        let size = result.messages_json.len();
        let mut response = Response::new(result);
        if size > LARGE_REPLY {
            permit.charge(size);
            response.extensions_mut().insert(permit);
        }
        Ok(response)
    }

    type StreamTurnStream = Events;

    async fn stream_turn(&self, request: Request<TurnRequest>) -> Result<Response<Events>, Status> {
        let (arrival, TurnRequest { turn, options }) = arrive(request);
        let permit = arrival.permit.clone();
        let mut run = Run::new(arrival, options).map_err(|refusal| self.refuse(refusal))?;
        let (queue, events) = event_queue();
        run.watch(Watcher { queue, tag: 0, live: true });
        run.accept(turn).await.map_err(|refusal| self.refuse(refusal))?;
        // In its own task, so that deadlines pass even while the caller does not read.
        tokio::spawn(run.finish_watched());
        Ok(self.events(events, permit))
    }

    type FeedTurnStream = Events;

    async fn feed_turn(
        &self,
        request: Request<Streaming<TurnFeed>>,
    ) -> Result<Response<Events>, Status> {
        let (arrival, feed) = arrive(request);
        let permit = arrival.permit.clone();
        let (queue, events) = event_queue();
        tokio::spawn(run_feed(arrival, feed, Watcher { queue, tag: 0, live: true }));
        Ok(self.events(events, permit))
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
        let (Arrival { scope, .. }, request) = arrive(request);
        let missing = || Status::not_found("no such turn is running");
        let name = match request
            .turn
            .ok_or_else(|| Status::invalid_argument("give a turn_id or an idempotency_key"))?
        {
            Named::TurnId(id) => {
                TurnName::Id(u128::from_str_radix(&id, 16).map_err(|_| missing())?)
            }
            Named::IdempotencyKey(key) => TurnName::Key(scope.namespace.hash(&key)),
        };
        scope.cancel(name).await.then(|| Response::new(CancelTurnResponse {})).ok_or_else(missing)
    }

    async fn list_tools(
        &self,
        request: Request<ListToolsRequest>,
    ) -> Result<Response<ListToolsResponse>, Status> {
        let (Arrival { scope, .. }, request) = arrive(request);
        let format = request
            .format
            .try_into()
            .map_err(|_| Status::invalid_argument("format is not one that this server knows"))?;
        let allowed =
            ToolPatterns::checked(request.allowed_tools).map_err(Status::invalid_argument)?;
        let allows = |key: &str| scope.tools.allows(key) && allowed.allows(key);
        let listed =
            scope.namespace.dispatcher.catalog().list(format, request.include_batch_tool, allows);
        listed.map(Response::new).map_err(|error| Status::invalid_argument(error.to_string()))
    }

    async fn inspect_turn(
        &self,
        request: Request<TurnRequest>,
    ) -> Result<Response<InspectTurnResponse>, Status> {
        let (arrival, TurnRequest { turn, options }) = arrive(request);
        Run::new(arrival, options)
            .and_then(|mut run| run.inspect(turn))
            .map(Response::new)
            .map_err(status::status)
    }

    async fn check_history(
        &self,
        request: Request<CheckHistoryRequest>,
    ) -> Result<Response<CheckHistoryResponse>, Status> {
        let (Arrival { permit, .. }, CheckHistoryRequest { history_json }) = arrive(request);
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
        let (Arrival { scope, .. }, _) = arrive(request);
        let record_id = scope.namespace.record().and_then(|record| record.id());
        Ok(Response::new(DescribeServerResponse {
            version: env!("CARGO_PKG_VERSION").into(),
            record_shared: self.0.peers.get().is_some() && record_id.is_some(),
            record_id: record_id.unwrap_or_default(),
        }))
    }
}

async fn run_feed(arrival: Arrival, mut feed: Streaming<TurnFeed>, watcher: Watcher) {
    let service = arrival.scope.service.clone();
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
    let mut run = match Run::new(arrival, options) {
        Ok(run) => run,
        Err(refusal) => return watcher.send(Err(refusal), None),
    };
    let queue = watcher.queue.clone();
    run.watch(watcher);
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
    let (keyed, inbox) = (run.is_keyed(), run.inbox().clone());
    let end = {
        let mut fed = std::pin::pin!(run.feed(events));
        tokio::select! {
            biased;
            () = queue.closed(), if !keyed => {
                inbox.post(Signal::Stop(Stop::Cancelled));
                fed.await
            }
            end = &mut fed => end,
        }
    };
    run.tell_end(end);
}
