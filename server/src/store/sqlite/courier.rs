//! Carries answers from the database's thread into the runtime.
//!
//! A task that is woken from outside the runtime can wait for a thread that is napping; see `runtime.rs`.
//! A socket that becomes readable is noticed at once. So the answers are given by a task that listens to one.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::AsyncReadExt;

type Deliveries = Mutex<Vec<Box<dyn FnOnce() + Send>>>;

pub struct Courier {
    waiting: Arc<Deliveries>,
    bell: UnixStream,
}

impl Courier {
    /// The future makes the deliveries, and ends when the courier is dropped.
    pub fn new() -> io::Result<(Self, impl Future<Output = ()> + Send + use<>)> {
        let (bell, ear) = UnixStream::pair()?;
        ear.set_nonblocking(true)?;
        let (mut ear, waiting) =
            (tokio::net::UnixStream::from_std(ear)?, Arc::<Deliveries>::default());
        let courier = Self { waiting: waiting.clone(), bell };
        Ok((courier, async move {
            while let Ok(1..) = ear.read(&mut [0; 16]).await {
                let deliveries = std::mem::take(&mut *waiting.lock());
                deliveries.into_iter().for_each(|deliver| deliver());
            }
        }))
    }

    pub fn send(&mut self, deliver: impl FnOnce() + Send + 'static) {
        let mut waiting = self.waiting.lock();
        waiting.push(Box::new(deliver));
        let is_first = waiting.len() == 1;
        drop(waiting);
        if is_first {
            // It fails only when the server is stopping.
            let _ = self.bell.write_all(&[0]);
        }
    }
}
