//! Keeps each write, and then its result, until the server has confirmed it.
//!
//! If a stream breaks, the server asks about its writes on the next one. That is a recall, which
//! `worker.proto` specifies. One lock covers a write's end and its move to another stream, so its
//! result goes to exactly one of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use toolfan_proto::{self as proto, CallResult};

use super::Call;
use super::outbox::{Outbox, withhold};

/// How long past its deadline a result is kept, if its confirm is lost.
const KEPT_PAST_DEADLINE: Duration = Duration::from_secs(60);

/// The first result that a stream sends again *leads* it. One that is still recalled after so many
/// leads must be what cuts the streams, as one over a proxy's limit does. A small one cannot be.
const MOST_LEADS: u32 = 3;
const SMALL_RESULT: usize = 4 << 10;

#[derive(Default)]
pub struct Keeper(Mutex<State>);

#[derive(Default)]
struct State {
    writes: FxHashMap<u64, Write>,
    last_stream: u64,
    /// For each open stream, the writes that were said never to have arrived on it, and yet may.
    barred: FxHashMap<u64, FxHashSet<u64>>,
    /// An unconfirmed write of this stream has been dropped, and none of a later one.
    forgotten_through: u64,
    /// The last stream on which a result was sent again.
    last_led: u64,
    /// A stream has broken, and no server has welcomed the worker since.
    is_missed: bool,
}

enum Write {
    /// `stream` is the one that it came on, and `now_on` the one that its result will go to.
    Running {
        call: Call,
        stream: u64,
        now_on: u64,
    },
    Ended {
        result: CallResult,
        stream: u64,
        leads: u32,
        kept_until: Option<Instant>,
    },
}

impl Keeper {
    /// Returns the new stream's number.
    pub fn open_stream(&self) -> u64 {
        let state = &mut *self.0.lock();
        state.last_stream += 1;
        state.barred.insert(state.last_stream, FxHashSet::default());
        state.last_stream
    }

    /// A stream that the server did not end `in_order` may have left writes unanswered.
    pub fn close_stream(&self, stream: u64, in_order: bool) {
        let mut state = self.0.lock();
        state.barred.remove(&stream);
        state.is_missed |= !in_order;
    }

    pub fn oldest_open_stream(&self) -> u64 {
        self.0.lock().barred.keys().copied().min().unwrap_or_default()
    }

    /// A server has read a hello that gives the broken streams up, and so sends its recalls.
    pub fn note_return(&self) {
        self.0.lock().is_missed = false;
    }

    pub fn awaits_recalls(&self) -> bool {
        let state = self.0.lock();
        state.is_missed && !state.writes.is_empty()
    }

    /// False if the call must not run, since the server has been told that it never arrived.
    pub fn begin(&self, call: &Call, stream: u64) -> bool {
        let write_id = call.raw().write_id;
        if write_id == 0 {
            return true;
        }
        let mut state = self.0.lock();
        if state.barred.get_mut(&stream).is_some_and(|barred| barred.remove(&write_id)) {
            return false;
        }
        state
            .writes
            .insert(write_id, Write::Running { call: call.clone(), stream, now_on: stream });
        true
    }

    /// Sends the result on the stream that has the call now.
    pub fn finish(&self, call: &Call, result: CallResult) {
        let write_id = call.raw().write_id;
        if write_id == 0 {
            return call.finish(result);
        }
        let mut state = self.0.lock();
        if let Some(write) = state.writes.get_mut(&write_id)
            && let Write::Running { stream, .. } = *write
        {
            let kept_for = call.time_left().saturating_add(KEPT_PAST_DEADLINE);
            let kept_until = Instant::now().checked_add(kept_for);
            *write = Write::Ended { result: result.clone(), stream, leads: 0, kept_until };
        }
        call.finish(result);
    }

    pub fn answer_recall(&self, recall: &proto::Call, stream: u64, outbox: &Arc<Outbox>) {
        let state = &mut *self.0.lock();
        let answer = match state.writes.get_mut(&recall.write_id) {
            Some(Write::Running { call, now_on, .. }) if *now_on <= stream => {
                *now_on = stream;
                return call.move_to(outbox, recall.id);
            }
            // A later recall has overtaken this one.
            Some(Write::Running { .. }) => {
                CallResult { outcome_unknown: true, ..Default::default() }
            }
            Some(Write::Ended { result, leads, .. }) => {
                if result.encoded_len() > SMALL_RESULT && state.last_led != stream {
                    (state.last_led, *leads) = (stream, *leads + 1);
                    if *leads > MOST_LEADS {
                        withhold(result, true, "could not be delivered");
                    }
                }
                result.clone()
            }
            None => {
                let barred = state.barred.get_mut(&recall.recall_from);
                barred.into_iter().for_each(|barred| barred.extend([recall.write_id]));
                let is_sure = recall.recall_from > state.forgotten_through;
                CallResult {
                    never_arrived: is_sure,
                    outcome_unknown: !is_sure,
                    ..Default::default()
                }
            }
        };
        outbox.answer(CallResult { call_id: recall.id, ..answer });
    }

    pub fn confirm(&self, write_ids: &[u64]) {
        if !write_ids.is_empty() {
            let mut state = self.0.lock();
            write_ids.iter().for_each(|id| drop(state.writes.remove(id)));
        }
    }

    /// Drops the results that nobody can be waiting for any more.
    pub fn sweep(&self, now: Instant) {
        let State { writes, forgotten_through, .. } = &mut *self.0.lock();
        writes.retain(|_, write| match *write {
            Write::Ended { stream, kept_until: Some(until), .. } if until < now => {
                *forgotten_through = stream.max(*forgotten_through);
                false
            }
            _ => true,
        });
    }
}

#[test]
fn a_worker_that_has_dropped_a_result_never_says_that_a_write_of_its_stream_did_not_arrive() {
    let (keeper, now) = (Keeper::default(), Instant::now());
    let outbox = Arc::new(Outbox::new(Default::default(), Default::default()));
    let timeout = Some(proto::duration(Duration::from_secs(30)));
    let call = proto::Call { write_id: 9, timeout, ..Default::default() };
    let call = Call::new(call, true, now, outbox.clone());
    keeper.begin(&call, 4);
    keeper.finish(&call, CallResult::default());
    let answer = |write_id, recall_from| {
        keeper.answer_recall(
            &proto::Call { write_id, recall_from, ..Default::default() },
            6,
            &outbox,
        );
        let frame =
            outbox.poll_frame(&mut std::task::Context::from_waker(std::task::Waker::noop()));
        let std::task::Poll::Ready(Some(frame)) = frame else { panic!("no answer") };
        (frame.results[0].outcome_unknown, frame.results[0].never_arrived)
    };
    keeper.sweep(now + Duration::from_secs(80));
    assert_eq!(answer(9, 4), (false, false));
    keeper.sweep(now + Duration::from_secs(100));
    assert_eq!([answer(9, 4), answer(10, 5)], [(true, false), (false, true)]);
}
