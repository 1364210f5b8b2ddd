//! Collects the results of writes that no turn waits for any more, so that they can settle the ledger.

use std::task::{Poll, Waker};

use prost::Message;
use toolfan_proto::{CallResult, Offer};

use super::{Connection, Dispatcher, Receipt};
use crate::model::LedgerId;

/// Past this, offers are dropped, since their workers repeat them. Other results lose their content.
const MOST_BYTES: usize = 64 << 20;

/// About what a result takes beside its content.
const OVERHEAD: usize = 256;

pub struct LateResult {
    pub write: LedgerId,
    /// None if the worker says only that it still runs the write.
    pub result: Option<CallResult>,
    pub has_content: bool,
    /// Its `write_id` is 0 if the worker keeps no writes.
    pub receipt: Receipt,
    /// Only the `write_id` shows that the worker ever had the write.
    pub is_offer: bool,
}

#[derive(Default)]
pub(super) struct LateResults {
    waiting: Vec<LateResult>,
    bytes: usize,
    reader: Option<Waker>,
}

impl LateResults {
    pub fn push(&mut self, mut late: LateResult) {
        if self.bytes > MOST_BYTES {
            if late.is_offer {
                return;
            }
            late.result.iter_mut().for_each(|result| result.content = Vec::new());
            late.has_content = false;
        }
        self.bytes += late.result.as_ref().map_or(0, Message::encoded_len) + OVERHEAD;
        self.waiting.push(late);
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

impl Dispatcher {
    /// Waits for late results. For one reader.
    pub async fn late_results(&self) -> Vec<LateResult> {
        std::future::poll_fn(|task| {
            let late = &mut self.state.lock().late;
            if late.waiting.is_empty() {
                late.reader = Some(task.waker().clone());
                return Poll::Pending;
            }
            Poll::Ready(std::mem::take(late).waiting)
        })
        .await
    }

    /// The worker need not offer the result again, though the write may still be recalled.
    pub fn note(&self, Receipt { key, session, write_id }: Receipt) {
        self.update(|state| {
            if let Some(known) = state.sessions.get_mut(key).filter(|known| known.id == session) {
                known.noted.push(write_id);
            }
        });
    }
}

impl Connection {
    pub fn receive_offers(&self, offers: Vec<Offer>) {
        self.dispatcher.update(|state| {
            for Offer { ledger_id, write_id, result } in offers {
                let (key, session) = (self.key, state.sessions[self.key].id);
                if let Some(write) = LedgerId::parse(&ledger_id) {
                    let receipt = Receipt { key, session, write_id };
                    let (has_content, is_offer) = (true, true);
                    state.late.push(LateResult { write, result, has_content, receipt, is_offer });
                }
            }
        });
    }

    /// The writes that the worker may forget, and the offers that it need not repeat. They are in no
    /// hurry, and wake nobody.
    pub fn take_acknowledgements(&self) -> (Vec<u64>, Vec<u64>) {
        self.dispatcher.update(|state| {
            let session = &mut state.sessions[self.key];
            let count = session.noted.len().min(session.worker.max_frame_bytes / 64);
            (session.take_confirms(), session.noted.drain(..count).collect())
        })
    }
}
