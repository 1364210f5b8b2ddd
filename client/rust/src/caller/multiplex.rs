//! Many turns on one stream. The same stream shows whether the server still takes turns.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use prost::Message;
use rustc_hash::FxHashMap;
use tokio::time::{Instant, MissedTickBehavior};
use tonic::{Status, Streaming};
use toolfan_proto::{multiplexed_event::Kind, turn_event::Event, *};

use super::{HEARTBEAT, ended_early, link::Stub};
use crate::Server;
use crate::wire::{Failure, PROXY_BODY_LIMIT};

/// A larger turn would hold up the others, and gains nothing here.
pub const MOST_TURN_BYTES: usize = 64 << 10;

/// What a turn, with its cancel, or a heartbeat can add to the bytes that are counted for it.
const FRAMING: usize = 48;

/// Past this many unread events a turn's progress is dropped. Its calls bound the other kinds.
const MOST_UNREAD: usize = 1024;

type Delivery = Result<Event, Failure>;

/// The stream closes once this is dropped and its turns have ended.
pub struct Multiplexer(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    last_id: u64,
    /// Each belongs to a caller who waits for it, which is what bounds them.
    unsent: VecDeque<MultiplexedTurn>,
    cancels: Vec<u64>,
    waiting: FxHashMap<u64, Inbox>,
    seats: usize,
    /// What the stream has sent, or has promised to send.
    bytes: usize,
    sender: Option<Waker>,
    /// It takes no more turns, and another stream on the same connection should.
    is_spent: bool,
    /// Why the server behind it takes no more turns.
    gone: Option<Status>,
    has_ended: bool,
}

/// What has come for one turn. Most get only their end, which needs no queue.
#[derive(Default)]
struct Inbox {
    events: VecDeque<Event>,
    end: Option<Delivery>,
    reader: Option<Waker>,
}

impl State {
    fn takes_turns(&self) -> bool {
        !self.is_spent && self.gone.is_none()
    }

    fn wake(&mut self) {
        self.sender.take().into_iter().for_each(Waker::wake);
    }

    fn spend(&mut self) {
        self.is_spent = true;
        self.wake();
    }

    /// False if the stream has to be replaced first, before a proxy cuts it for its size.
    fn reserve(&mut self, bytes: usize) -> bool {
        self.bytes += bytes + FRAMING;
        if self.bytes > PROXY_BODY_LIMIT - MOST_TURN_BYTES {
            self.spend();
        }
        !self.is_spent
    }

    fn deliver(&mut self, id: u64, delivery: Delivery) {
        let Some(inbox) = self.waiting.get_mut(&id).filter(|inbox| inbox.end.is_none()) else {
            return;
        };
        match delivery {
            Ok(Event::Result(_)) | Err(_) => inbox.end = Some(delivery),
            Ok(Event::Progress(_)) if inbox.events.len() >= MOST_UNREAD => {}
            Ok(event) => inbox.events.push_back(event),
        }
        inbox.reader.take().into_iter().for_each(Waker::wake);
    }

    fn receive(&mut self, response: MultiplexResponse) {
        for MultiplexedEvent { id, kind } in response.events {
            match kind {
                Some(Kind::Event(TurnEvent { event: Some(event) })) => self.deliver(id, Ok(event)),
                Some(Kind::Refusal(Refusal { code, message })) => {
                    self.deliver(id, Err(Failure::Refused(Status::new(code.into(), message))));
                }
                _ => {}
            }
        }
    }

    /// Whatever the status says of the stream, it says nothing of a turn that was sent on it.
    fn end(&mut self, status: Status) {
        for turn in std::mem::take(&mut self.unsent) {
            self.deliver(turn.id, Err(Failure::Unsent(status.clone())));
        }
        for id in Vec::from_iter(self.waiting.keys().copied()) {
            self.deliver(id, Err(Failure::Broken(status.clone())));
        }
        (self.gone, self.has_ended) = (Some(status), true);
        self.wake();
    }
}

impl Multiplexer {
    /// Returns once a server has accepted the stream. `retired` is set when that server goes.
    pub async fn open(
        mut stub: Stub,
        server: Arc<Server>,
        retired: Arc<AtomicBool>,
    ) -> Result<Self, Failure> {
        let opened = Self(Arc::default());
        let responses = stub.multiplex_turns(server.authorized(requests(opened.0.clone()))?).await;
        let responses = responses.map_err(Failure::before_any_turn)?.into_inner();
        tokio::spawn(read(responses, opened.0.clone(), retired));
        Ok(opened)
    }

    pub fn takes_turns(&self) -> bool {
        self.0.lock().takes_turns()
    }

    /// None if the turn belongs on the next stream.
    pub fn seat(&self, bytes: usize) -> Result<Option<Seat>, Failure> {
        let mut state = self.0.lock();
        if let Some(status) = state.gone.as_ref().filter(|_| !state.is_spent) {
            return Err(Failure::Unsent(status.clone()));
        }
        if state.is_spent || (bytes > 0 && !state.reserve(bytes)) {
            return Ok(None);
        }
        state.seats += 1;
        Ok(Some(Seat { state: self.0.clone(), running: None }))
    }
}

impl Drop for Multiplexer {
    fn drop(&mut self) {
        self.0.lock().spend();
    }
}

async fn read(
    mut responses: Streaming<MultiplexResponse>,
    state: Arc<Mutex<State>>,
    retired: Arc<AtomicBool>,
) {
    let status = loop {
        let response = match responses.message().await {
            Ok(Some(response)) => response,
            Ok(None) => break ended_early(),
            Err(status) => break status,
        };
        let mut state = state.lock();
        if response.drain {
            retired.store(true, Relaxed);
            state.gone = Some(Status::unavailable("the server is shutting down"));
            state.wake();
        }
        state.receive(response);
    };
    let mut state = state.lock();
    retired.fetch_or(!state.is_spent, Relaxed);
    state.end(status);
}

fn requests(state: Arc<Mutex<State>>) -> impl futures_util::Stream<Item = MultiplexRequest> {
    let mut heartbeat = tokio::time::interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
    heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    futures_util::stream::poll_fn(move |context| {
        let mut state = state.lock();
        let mut size = 0;
        let fitting = state.unsent.iter().take_while(|turn| {
            let fits = size < MOST_TURN_BYTES / 2;
            size += turn.encoded_len();
            fits
        });
        let count = fitting.count();
        let turns: Vec<_> = state.unsent.drain(..count).collect();
        if !turns.is_empty() || !state.cancels.is_empty() {
            let cancels = std::mem::take(&mut state.cancels);
            return Poll::Ready(Some(MultiplexRequest { turns, cancels }));
        }
        // It stays open while turns run, so that they can be cancelled, and so that a server which
        // is shutting down waits for those that are still on their way.
        if state.has_ended || (!state.takes_turns() && state.seats == 0) {
            return Poll::Ready(None);
        }
        state.sender = Some(context.waker().clone());
        heartbeat.poll_tick(context).map(|_| {
            state.reserve(0);
            Some(MultiplexRequest::default())
        })
    })
}

/// Keeps the stream open for one attempt. Dropping it cancels a turn that it was running.
pub struct Seat {
    state: Arc<Mutex<State>>,
    running: Option<u64>,
}

impl Seat {
    pub async fn execute(
        mut self,
        mut turn: MultiplexedTurn,
        mut listener: impl FnMut(Event),
    ) -> Result<TurnResult, Failure> {
        let id = {
            let mut state = self.state.lock();
            if let Some(status) = &state.gone {
                return Err(Failure::Unsent(status.clone()));
            }
            state.last_id += 1;
            let id = state.last_id;
            turn.id = id;
            state.waiting.insert(id, Inbox::default());
            state.unsent.push_back(turn);
            state.wake();
            id
        };
        self.running = Some(id);
        loop {
            let next = std::future::poll_fn(|context| {
                let mut state = self.state.lock();
                let inbox = state.waiting.entry(id).or_default();
                if let Some(event) = inbox.events.pop_front() {
                    return Poll::Ready(Ok(event));
                }
                let Some(end) = inbox.end.take() else {
                    inbox.reader = Some(context.waker().clone());
                    return Poll::Pending;
                };
                state.waiting.remove(&id);
                self.running = None;
                Poll::Ready(end)
            });
            match next.await? {
                Event::Result(result) => return Ok(result),
                event => listener(event),
            }
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut state = self.state.lock();
        state.seats -= 1;
        if let Some(id) = self.running {
            state.waiting.remove(&id);
            match state.unsent.binary_search_by_key(&id, |turn| turn.id) {
                Ok(index) => drop(state.unsent.remove(index)),
                Err(_) => state.cancels.push(id),
            }
        }
        if self.running.is_some() || !state.takes_turns() {
            state.wake();
        }
    }
}
