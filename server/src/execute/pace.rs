//! Starts a burst of turns in waves.
//!
//! If all were read before any call left, the server, the workers and the callers would take turns
//! at being idle. Between two waves the runtime sends what is ready and reads what has come.

use std::{future::poll_fn, pin::pin};

use tokio::sync::{Notify, Semaphore, SemaphorePermit};

/// The work of one wave, in bytes of turns: about 20 small turns, or 200 calls in large ones.
const WAVE: usize = 48 << 10;

/// What a turn costs beside its bytes.
const TURN: usize = 1536;

/// Up to this many threads share one wave. With more, the waves grow.
const THREADS_A_WAVE: usize = 2;

pub struct Pace {
    wave: usize,
    room: Semaphore,
    spent: Notify,
}

impl Pace {
    pub fn new() -> Self {
        let threads = tokio::runtime::Handle::current().metrics().num_workers();
        let wave = WAVE * threads.div_ceil(THREADS_A_WAVE);
        Self { wave, room: Semaphore::new(wave), spent: Notify::new() }
    }

    /// Waits for the wave that has room for a turn of this size.
    pub async fn wait(&self, bytes: usize) {
        let mut share = pin!(self.room.acquire_many(WAVE.min(TURN + bytes) as u32));
        poll_fn(|context| {
            let taken = share.as_mut().poll(context);
            if taken.is_pending() {
                self.spent.notify_one();
            }
            taken.map(|taken| taken.into_iter().for_each(SemaphorePermit::forget))
        })
        .await
    }

    /// Lets the next wave in, for as long as it is polled.
    pub async fn keep(&self) {
        loop {
            // While any turn waits there is no room.
            if self.room.available_permits() > 0 {
                self.spent.notified().await;
            }
            tokio::task::yield_now().await;
            self.room.add_permits(self.wave.saturating_sub(self.room.available_permits()));
        }
    }
}
