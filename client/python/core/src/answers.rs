//! Hands a worker's results from Python to the side thread, in batches.
//!
//! Waking that thread for each result would cost more than most calls do, and would send each in a
//! frame of its own. So Python rings once it has run all the calls that were ready.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use toolfan_client::{ToolError, proto::Content};

/// A tool may block the event loop before it has rung. The results before it then wait this long.
const LONGEST_WAIT: Duration = Duration::from_millis(20);

/// So many results leave at once, for the server to work on while Python runs the next calls.
const BATCH: usize = 32;

pub type Outcome = Result<Vec<Content>, ToolError>;

#[derive(Default)]
pub struct Answers {
    state: Mutex<State>,
    bell: Notify,
}

#[derive(Default)]
struct State {
    ready: Vec<(oneshot::Sender<Outcome>, Outcome)>,
    /// Calls whose results have not been passed on yet.
    awaited: usize,
}

impl Answers {
    /// Where a new call's result goes, and where it comes out.
    pub fn expect(&self) -> (oneshot::Sender<Outcome>, oneshot::Receiver<Outcome>) {
        let mut state = self.state.lock();
        state.awaited += 1;
        if state.awaited == 1 {
            self.ring();
        }
        oneshot::channel()
    }

    pub fn add(&self, call: oneshot::Sender<Outcome>, outcome: Outcome) {
        let mut state = self.state.lock();
        state.ready.push((call, outcome));
        let is_full = state.ready.len() == BATCH;
        drop(state);
        if is_full {
            self.ring();
        }
    }

    pub fn ring(&self) {
        self.bell.notify_one();
    }

    pub async fn keep_passing_on(&self) -> ! {
        loop {
            if self.pass_on() == 0 {
                self.bell.notified().await;
            } else {
                let _ = tokio::time::timeout(LONGEST_WAIT, self.bell.notified()).await;
            }
        }
    }

    /// Returns how many results are still to come.
    fn pass_on(&self) -> usize {
        let mut state = self.state.lock();
        state.awaited -= state.ready.len();
        // It fails only once the worker is gone.
        state.ready.drain(..).for_each(|(call, outcome)| drop(call.send(outcome)));
        state.awaited
    }
}
