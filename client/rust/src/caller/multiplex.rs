//! Many turns on one stream.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use prost::Message;
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;
use tonic::{Code, Status, metadata::MetadataValue};
use toolfan_proto::{multiplexed_event::Kind, turn_event::Event, *};

use super::Link;
use crate::{Error, Server};

/// A larger turn would hold up the others, and gains nothing here.
const FRAME_TARGET: usize = 64 << 10;

pub fn fits(request: &TurnRequest) -> bool {
    request.encoded_len() <= FRAME_TARGET
}

pub struct Multiplexer(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    last_id: u64,
    /// Each belongs to a caller who waits for it, which is what bounds them.
    unsent: VecDeque<MultiplexedTurn>,
    cancels: Vec<u64>,
    waiting: FxHashMap<u64, oneshot::Sender<Result<TurnResult, Status>>>,
    sender: Option<Waker>,
    /// It takes no more turns.
    retired: bool,
}

impl State {
    fn wake(&mut self) {
        self.sender.take().into_iter().for_each(Waker::wake);
    }

    fn retire(&mut self) {
        self.retired = true;
        self.wake();
    }
}

/// The link's stream, opened now if it has none that takes turns.
pub fn of(link: &Link, server: &Server) -> Result<Arc<Multiplexer>, Error> {
    let mut current = link.multiplexer.lock();
    if let Some(open) = current.as_ref().filter(|open| !open.0.lock().retired) {
        return Ok(open.clone());
    }
    let state = Arc::<Mutex<State>>::default();
    let (mut stub, request) = (link.stub.clone(), server.request(requests(state.clone()))?);
    let multiplexer = current.insert(Arc::new(Multiplexer(state.clone()))).clone();
    tokio::spawn(async move {
        let read = async {
            let mut responses = stub.multiplex_turns(request).await?.into_inner();
            while let Some(response) = responses.message().await? {
                deliver(&mut state.lock(), response);
            }
            Ok(Status::unavailable("the stream ended before the result"))
        };
        let (Ok(status) | Err(status)) = read.await;
        let mut state = state.lock();
        state.retire();
        for turn in std::mem::take(&mut state.unsent) {
            let never_sent = if super::is_breakage(&status) {
                refusal(Code::Unavailable, status.message())
            } else {
                status.clone()
            };
            state.waiting.remove(&turn.id).map(|caller| caller.send(Err(never_sent)));
        }
        state.waiting.drain().for_each(|(_, caller)| drop(caller.send(Err(status.clone()))));
    });
    Ok(multiplexer)
}

fn requests(state: Arc<Mutex<State>>) -> impl futures_util::Stream<Item = MultiplexRequest> {
    futures_util::stream::poll_fn(move |context| {
        let mut state = state.lock();
        let mut size = 0;
        let fitting = state.unsent.iter().take_while(|turn| {
            let fits = size < FRAME_TARGET / 2;
            size += turn.encoded_len();
            fits
        });
        let count = fitting.count();
        let turns: Vec<_> = state.unsent.drain(..count).collect();
        if !turns.is_empty() || !state.cancels.is_empty() {
            return Poll::Ready(Some(MultiplexRequest {
                turns,
                cancels: std::mem::take(&mut state.cancels),
            }));
        }
        state.sender = Some(context.waker().clone());
        // It stays open while turns run, so that they can be cancelled.
        if state.retired && state.waiting.is_empty() { Poll::Ready(None) } else { Poll::Pending }
    })
}

fn deliver(state: &mut State, response: MultiplexResponse) {
    for MultiplexedEvent { id, kind } in response.events {
        let outcome = match kind {
            Some(Kind::Event(TurnEvent { event: Some(Event::Result(result)) })) => Ok(result),
            Some(Kind::Refusal(refused)) => Err(refusal(refused.code.into(), &refused.message)),
            _ => continue,
        };
        state.waiting.remove(&id).map(|caller| caller.send(outcome));
    }
    if response.drain || state.retired {
        state.retire();
    }
}

fn refusal(code: Code, message: &str) -> Status {
    let mut status = Status::new(code, message);
    status.metadata_mut().insert(REFUSED_TRAILER, MetadataValue::from_static("true"));
    status
}

impl Multiplexer {
    pub async fn execute(
        &self,
        request: TurnRequest,
        (traceparent, tracestate): (String, String),
    ) -> Result<TurnResult, Status> {
        let (caller, answer) = oneshot::channel();
        let id = {
            let mut state = self.0.lock();
            if state.retired {
                return Err(refusal(Code::Unavailable, "the stream is closing"));
            }
            state.last_id += 1;
            let id = state.last_id;
            state.waiting.insert(id, caller);
            state.unsent.push_back(MultiplexedTurn {
                id,
                request: Some(request),
                watch: false,
                traceparent,
                tracestate,
            });
            state.wake();
            id
        };
        let abandoned = Abandoned(self, id);
        let outcome =
            answer.await.unwrap_or_else(|_| Err(Status::unavailable("the stream was dropped")));
        std::mem::forget(abandoned);
        outcome
    }
}

impl Drop for Multiplexer {
    fn drop(&mut self) {
        self.0.lock().retire();
    }
}

/// Cancels the turn of a caller who stops waiting.
struct Abandoned<'a>(&'a Multiplexer, u64);

impl Drop for Abandoned<'_> {
    fn drop(&mut self) {
        let (mut state, id) = (self.0.0.lock(), self.1);
        state.waiting.remove(&id);
        match state.unsent.binary_search_by_key(&id, |turn| turn.id) {
            Ok(index) => drop(state.unsent.remove(index)),
            Err(_) => state.cancels.push(id),
        }
        state.wake();
    }
}
