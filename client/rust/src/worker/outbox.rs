//! What one stream has to send, and the calls that it has yet to answer.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use prost::Message;
use rustc_hash::FxHashMap;
use tokio::sync::watch;
use toolfan_proto::{
    CallResult, Content, DEFAULT_MESSAGE_BYTES, Hello, Offer, Progress, WorkerFrame,
};

use super::Call;

const FRAME_TARGET: usize = 128 << 10;

/// Past this, a call's newer progress replaces its older.
const UNSENT_PROGRESS: usize = 256;
const MOST_PROGRESS_BYTES: usize = 1024;

pub struct Outbox(Mutex<State>);

#[derive(Default)]
struct State {
    hello: Option<Hello>,
    progress: VecDeque<Progress>,
    /// At most one for each slot and each recall, with its size.
    results: VecDeque<(CallResult, usize)>,
    offers: VecDeque<Offer>,
    drain: bool,
    heartbeat: bool,
    closed: bool,
    most_bytes: usize,
    running: FxHashMap<u64, Call>,
    sender: Option<Waker>,
    /// The worker's count of running calls whose streams are closed.
    held_slots: watch::Sender<u32>,
}

impl State {
    fn queue(&mut self, mut result: CallResult, is_write: bool) {
        let size = self.fit(&mut result, is_write, 16);
        self.results.push_back((result, size));
    }

    /// Makes the result fit a frame with so much else in it, and returns its size.
    fn fit(&self, result: &mut CallResult, is_write: bool, margin: usize) -> usize {
        let size = result.encoded_len();
        if size + margin <= self.most_bytes {
            return size;
        }
        let why = format!("is too large to return (the limit is {})", self.most_bytes);
        withhold(result, is_write, &why);
        result.encoded_len()
    }
}

impl Outbox {
    pub fn new(hello: Hello, held_slots: watch::Sender<u32>) -> Self {
        Self(Mutex::new(State {
            hello: Some(hello),
            held_slots,
            most_bytes: DEFAULT_MESSAGE_BYTES,
            ..State::default()
        }))
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.lock();
        change(&mut state);
        let sender = state.sender.take();
        drop(state);
        sender.into_iter().for_each(Waker::wake);
    }

    pub fn hello(&self, hello: Hello) {
        self.change(|state| state.hello = Some(hello));
    }

    pub fn drain(&self) {
        self.change(|state| state.drain = true);
    }

    pub fn heartbeat(&self) {
        self.change(|state| state.heartbeat = true);
    }

    pub fn limit_frames(&self, most_bytes: usize) {
        self.0.lock().most_bytes = most_bytes;
    }

    pub fn begin(&self, id: u64, call: &Call) {
        self.0.lock().running.insert(id, call.clone());
    }

    pub fn cancel(&self, id: u64) {
        self.0.lock().running.get(&id).into_iter().for_each(Call::cancel);
    }

    /// The stream is gone, so nobody waits for its calls.
    pub fn close(&self) {
        self.change(|state| {
            state.closed = true;
            let running = state.running.len() as u32;
            state.held_slots.send_if_modified(|held| {
                *held += running;
                running > 0
            });
            state.running.drain().for_each(|(_, call)| call.lose());
        });
    }

    pub fn progress(&self, mut progress: Progress) {
        progress.message.truncate(progress.message.floor_char_boundary(MOST_PROGRESS_BYTES));
        self.change(|state| {
            let crowded = state.progress.len() >= UNSENT_PROGRESS;
            match state
                .progress
                .iter_mut()
                .rev()
                .take_while(|_| crowded)
                .find(|older| older.call_id == progress.call_id)
            {
                Some(older) => *older = progress,
                None if state.running.contains_key(&progress.call_id) => {
                    state.progress.push_back(progress)
                }
                None => {}
            }
        });
    }

    /// Answers a call that has begun on this stream.
    pub fn finish(&self, result: CallResult) {
        self.change(|state| match state.running.remove(&result.call_id) {
            Some(call) => state.queue(result, call.is_write()),
            None => state.held_slots.send_modify(|held| *held = held.saturating_sub(1)),
        });
    }

    /// Answers a recall at once.
    pub fn answer(&self, result: CallResult) {
        self.change(|state| state.queue(result, true));
    }

    pub fn offer(&self, mut offer: Offer) {
        self.change(|state| {
            if let Some(result) = &mut offer.result {
                state.fit(result, true, 32 + offer.ledger_id.len());
            }
            state.offers.push_back(offer);
        });
    }

    /// Takes all that is ready and fits one frame.
    pub fn poll_frame(&self, context: &mut Context) -> Poll<Option<WorkerFrame>> {
        let mut state = self.0.lock();
        if state.closed {
            return Poll::Ready(None);
        }
        let mut frame = WorkerFrame { hello: state.hello.take(), ..WorkerFrame::default() };
        let (budget, mut size) = (
            state.most_bytes.min(FRAME_TARGET),
            frame.hello.as_ref().map_or(0, Hello::encoded_len),
        );
        let mut fits = |length: usize| {
            let is_first = size == 0;
            size += length + 8;
            is_first || size <= budget
        };
        while let Some(progress) =
            state.progress.pop_front_if(|progress| fits(progress.encoded_len()))
        {
            frame.progress.push(progress);
        }
        // Once progress has not fitted nothing does, so no result overtakes its own progress.
        frame.results.reserve(state.results.len());
        while let Some((result, _)) = state.results.pop_front_if(|(_, size)| fits(*size)) {
            frame.results.push(result);
        }
        while let Some(offer) = state.offers.pop_front_if(|offer| fits(offer.encoded_len())) {
            frame.offers.push(offer);
        }
        // The server may end the stream as soon as it reads this.
        frame.drain = state.offers.is_empty() && std::mem::take(&mut state.drain);
        if std::mem::take(&mut state.heartbeat) || size > 0 || frame.drain {
            return Poll::Ready(Some(frame));
        }
        state.sender = Some(context.waker().clone());
        Poll::Pending
    }
}

/// Replaces a result that cannot reach the server by a text that says how the call ended, and `why`.
/// A write that succeeded stays a success, since the ledger would otherwise say that it failed.
pub fn withhold(result: &mut CallResult, is_write: bool, why: &str) {
    let (ended, advice) = match (result.is_error, is_write) {
        (true, _) => ("failed", ""),
        (false, true) => ("ran to its end", " It took effect, so do not repeat it."),
        (false, false) => ("ran to its end", " Try asking for less."),
    };
    let size = result.encoded_len();
    let text = format!("The call {ended}, but its result of {size} bytes {why}.{advice}");
    (result.content, result.is_error) = (vec![Content::text(text)], result.is_error || !is_write);
}
