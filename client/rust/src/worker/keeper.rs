//! Keeps each write, and then its result, until the server has confirmed it.
//!
//! If a stream breaks, the server asks about its writes on the next one. That is a recall. A result
//! that nobody confirms or recalls is offered to the ledger. `worker.proto` specifies both. One lock
//! covers a write's end and its move to another stream, so its result goes to exactly one of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use toolfan_proto::{self as proto, CallResult, Offer};

use super::Call;
use super::outbox::{Outbox, withhold};

/// How long past its deadline a result that the server has only noted is kept for a recall.
const KEPT_PAST_DEADLINE: Duration = Duration::from_secs(60);

/// How many ids of dropped results are remembered. After that, whole streams are.
const MOST_DROPPED: usize = 100_000;

/// A confirm usually comes within a second. The wait doubles with each offer.
const FIRST_OFFER_WAIT: Duration = Duration::from_secs(2);
const LONGEST_OFFER_WAIT: Duration = Duration::from_secs(60);

/// How much is offered at once, so that the answers come before a proxy's limit cuts the stream.
const OFFERED_BYTES: usize = 256 << 10;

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
    /// Unconfirmed writes whose results have been dropped.
    dropped: FxHashSet<u64>,
    /// Writes of this stream or earlier ones may have been dropped too.
    forgotten_through: u64,
    /// The last stream on which a result was sent again.
    last_led: u64,
    /// A stream has broken, or a write has ended without one, and no server has welcomed the worker since.
    is_missed: bool,
}

enum Write {
    /// `now_on` is the stream that its result will go to.
    Running {
        call: Call,
        now_on: u64,
    },
    Ended(Ended),
}

struct Ended {
    result: CallResult,
    ledger_id: String,
    leads: u32,
    kept_until: Option<Instant>,
    /// When to offer it, and how long the wait for that is. None once the server has noted it.
    next_offer: Option<(Instant, Duration)>,
}

impl Ended {
    /// The result, to be sent once more on this stream.
    fn again(&mut self, stream: u64, last_led: &mut u64, harmless_size: usize) -> CallResult {
        if self.result.encoded_len() > harmless_size && *last_led != stream {
            (*last_led, self.leads) = (stream, self.leads + 1);
            if self.leads > MOST_LEADS {
                withhold(&mut self.result, true, "could not be delivered");
            }
        }
        self.result.clone()
    }
}

impl State {
    fn stranded(&self) -> impl Iterator<Item = &Call> {
        self.writes.values().filter_map(|write| match write {
            Write::Running { call, now_on } if !self.barred.contains_key(now_on) => Some(call),
            _ => None,
        })
    }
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
        let (mut state, now) = (self.0.lock(), Instant::now());
        state.is_missed = false;
        for write in state.writes.values_mut() {
            if let Write::Ended(Ended { next_offer: Some(next), .. }) = write {
                *next = (next.0.min(now + FIRST_OFFER_WAIT), FIRST_OFFER_WAIT);
            }
        }
    }

    pub fn awaits_recalls(&self) -> bool {
        let state = self.0.lock();
        (state.is_missed && !state.writes.is_empty()) || state.stranded().next().is_some()
    }

    /// Whether a write is running whose stream has closed. A recall may come for it at any time.
    pub fn has_stranded(&self) -> bool {
        self.0.lock().stranded().next().is_some()
    }

    /// Tells the server of those writes, so that its ledger shows them as running.
    pub fn name_stranded(&self, outbox: &Outbox) {
        for call in self.0.lock().stranded().map(Call::raw) {
            let (ledger_id, write_id) = (call.ledger_id.clone(), call.write_id);
            outbox.offer(Offer { ledger_id, write_id, result: None });
        }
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
        state.writes.insert(write_id, Write::Running { call: call.clone(), now_on: stream });
        true
    }

    /// Sends the result on the stream that has the call now.
    pub fn finish(&self, call: &Call, result: CallResult) {
        let write_id = call.raw().write_id;
        if write_id == 0 {
            return call.finish(result);
        }
        let state = &mut *self.0.lock();
        if let Some(write) = state.writes.get_mut(&write_id)
            && let Write::Running { now_on, .. } = *write
        {
            let now = Instant::now();
            state.is_missed |= !state.barred.contains_key(&now_on);
            *write = Write::Ended(Ended {
                result: result.clone(),
                ledger_id: call.raw().ledger_id.clone(),
                leads: 0,
                kept_until: now.checked_add(call.time_left().saturating_add(KEPT_PAST_DEADLINE)),
                next_offer: Some((now + FIRST_OFFER_WAIT, FIRST_OFFER_WAIT)),
            });
        }
        call.finish(result);
    }

    pub fn answer_recall(&self, recall: &proto::Call, stream: u64, outbox: &Arc<Outbox>) {
        let state = &mut *self.0.lock();
        let answer = match state.writes.get_mut(&recall.write_id) {
            Some(Write::Running { call, now_on }) if *now_on <= stream => {
                *now_on = stream;
                return call.move_to(outbox, recall.id);
            }
            // A later recall has overtaken this one.
            Some(Write::Running { .. }) => {
                CallResult { outcome_unknown: true, ..Default::default() }
            }
            Some(Write::Ended(ended)) => {
                ended.next_offer = ended.next_offer.map(|(_, wait)| (Instant::now() + wait, wait));
                ended.again(stream, &mut state.last_led, SMALL_RESULT)
            }
            None => {
                let barred = state.barred.get_mut(&recall.recall_from);
                barred.into_iter().for_each(|barred| barred.extend([recall.write_id]));
                let is_sure = recall.recall_from > state.forgotten_through
                    && !state.dropped.contains(&recall.write_id);
                CallResult {
                    never_arrived: is_sure,
                    outcome_unknown: !is_sure,
                    ..Default::default()
                }
            }
        };
        outbox.answer(CallResult { call_id: recall.id, ..answer });
    }

    pub fn acknowledge(&self, confirms: &[u64], noted: &[u64]) {
        if confirms.is_empty() && noted.is_empty() {
            return;
        }
        let mut state = self.0.lock();
        confirms.iter().for_each(|id| drop(state.writes.remove(id)));
        for id in noted {
            if let Some(Write::Ended(ended)) = state.writes.get_mut(id) {
                ended.next_offer = None;
            }
        }
    }

    /// Offers the results that are due on this stream, or all of them if the worker `is_leaving`.
    pub fn offer(&self, now: Instant, stream: u64, outbox: &Outbox, is_leaving: bool) {
        let (State { writes, last_led, .. }, mut bytes) = (&mut *self.0.lock(), 0);
        for (&write_id, write) in writes {
            if let Write::Ended(ended) = write
                && let Some((at, wait)) = ended.next_offer
                && (is_leaving || (at <= now && bytes < OFFERED_BYTES))
            {
                let wait = LONGEST_OFFER_WAIT.min(2 * wait);
                ended.next_offer = Some((now + wait, wait));
                let result = Some(ended.again(stream, last_led, OFFERED_BYTES));
                let offer = Offer { ledger_id: ended.ledger_id.clone(), write_id, result };
                bytes += offer.encoded_len();
                outbox.offer(offer);
            }
        }
    }

    /// Drops the results that are in the ledger, and that no recall is likely to ask for any more.
    pub fn sweep(&self, now: Instant) {
        let State { writes, dropped, forgotten_through, last_stream, .. } = &mut *self.0.lock();
        let is_spent = |_: &u64, write: &mut Write| matches!(write, Write::Ended(Ended { next_offer: None, kept_until: Some(until), .. }) if *until < now);
        dropped.extend(writes.extract_if(is_spent).map(|(id, _)| id));
        if dropped.len() > MOST_DROPPED {
            (*dropped, *forgotten_through) = (FxHashSet::default(), *last_stream);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Poll, Waker};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// A keeper that holds the result of the write 9, which had 30 s.
    fn keeping(now: Instant) -> (Keeper, Arc<Outbox>) {
        let keeper = Keeper::default();
        let outbox = Arc::new(Outbox::new(Default::default(), Default::default()));
        let timeout = Some(proto::duration(30 * SECOND));
        let call =
            proto::Call { write_id: 9, timeout, ledger_id: "row".into(), ..Default::default() };
        let call = Call::new(call, true, now, outbox.clone());
        keeper.begin(&call, 4);
        keeper.finish(&call, CallResult::default());
        (keeper, outbox)
    }

    fn sent(outbox: &Outbox) -> proto::WorkerFrame {
        match outbox.poll_frame(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(frame) => frame.unwrap(),
            Poll::Pending => Default::default(),
        }
    }

    #[test]
    fn a_result_is_kept_until_it_is_noted_and_is_never_said_not_to_have_arrived() {
        let now = Instant::now();
        let (keeper, outbox) = keeping(now);
        let answer = |write_id| {
            let recall = proto::Call { write_id, recall_from: 4, ..Default::default() };
            keeper.answer_recall(&recall, 6, &outbox);
            let result = sent(&outbox).results.remove(0);
            (result.outcome_unknown, result.never_arrived)
        };
        keeper.sweep(now + 1000 * SECOND);
        assert_eq!(answer(9), (false, false));
        keeper.acknowledge(&[], &[9]);
        keeper.sweep(now + 80 * SECOND);
        assert_eq!(answer(9), (false, false));
        keeper.sweep(now + 100 * SECOND);
        assert_eq!([answer(9), answer(10)], [(true, false), (false, true)]);
    }

    #[test]
    fn an_unconfirmed_result_is_offered_at_growing_intervals_until_it_is_noted() {
        let now = Instant::now();
        let (keeper, outbox) = keeping(now);
        let is_offered = |second: &u32| {
            keeper.offer(now + *second * SECOND + SECOND / 2, 5, &outbox, false);
            sent(&outbox).offers.iter().any(|offer| offer.write_id == 9 && offer.ledger_id == "row")
        };
        assert_eq!(Vec::from_iter((0..40).filter(is_offered)), [2, 6, 14, 30]);
        keeper.acknowledge(&[], &[9]);
        assert!(!is_offered(&1000));
    }
}
