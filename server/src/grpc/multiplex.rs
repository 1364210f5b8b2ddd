//! `MultiplexTurns`: many turns on one stream, each an ordinary attempt.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Poll;

use futures_util::stream::{BoxStream, StreamExt};
use parking_lot::Mutex;
use prost::Message;
use tokio::{sync::mpsc, time::Instant};
use tonic::{Code, Status, Streaming};
use toolfan_proto::{MultiplexRequest, MultiplexResponse, MultiplexedTurn, encoded::Encoded};

use super::executor::{HEARTBEAT, no_result};
use super::{gather, packer::Packer, status};
use crate::access::Pass;
use crate::engine::{Arrival, Canceller, Request, Source, Update, Watcher, update_queue};
use crate::{refusal::Refusal, telemetry::Trace};

pub type Responses = BoxStream<'static, Result<Encoded<MultiplexResponse>, Status>>;

/// A message may hold this much even where `max_request_bytes` is lower, which then bounds each turn
/// in it. Callers put small turns together without knowing the limit.
pub const BATCH_BYTES: usize = 512 << 10;

/// What the reader has to say itself. It waits when so much is unread, since these have no permit.
const UNREAD_NOTES: usize = 1024;

/// By the ids that the caller chose, which a predictable hash would let it make collide.
type Running = Arc<Mutex<HashMap<u64, Canceller, foldhash::fast::RandomState>>>;

enum Note {
    Refused(u64, Refusal),
    Drain,
    /// Ends the stream, once its turns have ended.
    Broken(Status),
}

pub fn serve(
    pass: Pass,
    rpc_deadline: Option<Instant>,
    requests: Streaming<MultiplexRequest>,
) -> Responses {
    let (queue, events) = update_queue();
    let (notes, noted) = mpsc::channel(UNREAD_NOTES);
    let running = Running::default();
    let reader =
        Reader { pass: pass.clone(), rpc_deadline, queue, notes, running: running.clone() };
    let service = &pass.scope.service;
    service.tasks.spawn(service.callers.track_future(reader.read(requests)));
    respond(pass, events, noted, running)
}

struct Reader {
    pass: Pass,
    rpc_deadline: Option<Instant>,
    queue: mpsc::Sender<Update>,
    notes: mpsc::Sender<Note>,
    running: Running,
}

impl Reader {
    async fn read(self, mut requests: Streaming<MultiplexRequest>) {
        let service = self.pass.scope.service.clone();
        let retire = async {
            // With replicas a stream moves on now and then, as connections do.
            let age = service.settings.connection_age.mul_f64(rand::random_range(1.0..1.2));
            tokio::select! {
                () = service.phase.draining.cancelled() => {}
                () = tokio::time::sleep(age), if service.peers.get().is_some() => {}
            }
            let _ = self.notes.send(Note::Drain).await;
            service.phase.closing.cancelled().await;
        };
        let read = async {
            loop {
                let request = match requests.message().await {
                    Ok(Some(request)) => request,
                    Ok(None) => return,
                    Err(status) => return drop(self.notes.send(Note::Broken(status)).await),
                };
                let revoked = self.pass.is_revoked();
                if revoked {
                    let _ = self.notes.send(Note::Drain).await;
                }
                for turn in request.turns {
                    let id = turn.id;
                    let started =
                        if revoked { Err(Refusal::ShuttingDown) } else { self.start(turn) };
                    if let Err(refusal) = started {
                        let _ = self.notes.send(Note::Refused(id, refusal)).await;
                    }
                }
                let running = self.running.lock();
                request.cancels.iter().filter_map(|id| running.get(id)).for_each(Canceller::cancel);
            }
        };
        tokio::select! {
            () = read => {}
            () = retire => {}
            () = self.queue.closed() => {}
        }
    }

    fn start(&self, turn: MultiplexedTurn) -> Result<(), Refusal> {
        let scope = &self.pass.scope;
        let permit = Arc::new(scope.namespace.quotas.admit_turn()?);
        let request = turn.request.unwrap_or_default();
        let (size, limit) = (request.encoded_len(), scope.service.settings.max_request_bytes);
        if size > limit {
            return Err(Refusal::request_over(limit));
        }
        permit.reserve(size)?;
        let trace = Trace::serve(
            "toolfan.v1.ExecutorService/MultiplexTurns",
            &turn.traceparent,
            &turn.tracestate,
        );
        let (grant, rpc_deadline) = (scope.grant.clone(), self.rpc_deadline);
        let arrival = Arrival { grant, permit, trace: trace.clone(), rpc_deadline };
        let (options, source) = (request.options, Source::Whole(request.turn));
        let attempt = scope.namespace.engine.start(Request { arrival, options, source })?;
        match self.running.lock().entry(turn.id) {
            std::collections::hash_map::Entry::Vacant(place) => place.insert(attempt.canceller()),
            _ => return Err(Refusal::IdInUse),
        };
        let watcher = Watcher { queue: self.queue.clone(), tag: turn.id, live: turn.watch };
        attempt.detach(watcher, move |refusal| trace.end(refusal.map_or(Code::Ok, status::code)));
        Ok(())
    }
}

fn respond(
    pass: Pass,
    mut events: mpsc::Receiver<Update>,
    mut notes: mpsc::Receiver<Note>,
    running: Running,
) -> Responses {
    let refused = move |refusal| {
        let status = status::refuse(&pass.scope.service, refusal);
        toolfan_proto::Refusal { code: status.code().into(), message: status.message().into() }
    };
    let mut heartbeat = tokio::time::interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
    let (mut packer, mut broken) = (Packer::default(), None);
    let responses = gather::messages(move |context| {
        let mut ended = false;
        while packer.has_room() {
            if let Poll::Ready(Some(note)) = notes.poll_recv(context) {
                match note {
                    Note::Refused(id, refusal) => packer.add_refusal(id, refused(refusal)),
                    Note::Drain => packer.add_drain(),
                    Note::Broken(status) => broken = Some(status),
                }
                continue;
            }
            let Poll::Ready(next) = events.poll_recv(context) else { break };
            let Some(Update { tag: id, event, permit }) = next else {
                ended = true;
                break;
            };
            if permit.is_some() {
                running.lock().remove(&id);
            }
            match event {
                Ok(event) => packer.add_event(id, event),
                Err(refusal) => packer.add_refusal(id, refused(refusal)),
            }
        }
        let response = packer.take();
        if !response.is_empty() {
            Poll::Ready(Some(Ok(response)))
        } else if ended {
            let unanswered = std::mem::take(&mut *running.lock());
            Poll::Ready(broken.take().or((!unanswered.is_empty()).then(no_result)).map(Err))
        } else {
            heartbeat.poll_tick(context).map(|_| Some(Ok(response)))
        }
    });
    responses.boxed()
}
