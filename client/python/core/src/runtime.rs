//! The side thread, and what keeps a forked child from using its parent's.
//!
//! A child has copies of its parent's sockets and locks, but not the thread that serves them. So it
//! starts afresh. The lock here is taken only under Python's own, which `os.fork` holds too, so no
//! child finds it taken.

use std::{io, mem, ops::Deref, process, thread};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};

static RUNTIME: Mutex<Option<OfProcess<Handle>>> = Mutex::new(None);

/// This process's runtime, started now if it has none.
pub fn handle() -> io::Result<Handle> {
    let mut current = RUNTIME.lock();
    if let Some(handle) = current.as_ref().filter(|handle| handle.is_ours()) {
        return Ok(Handle::clone(handle));
    }
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let run = move || runtime.block_on(std::future::pending::<()>());
    thread::Builder::new().name("toolfan-io".into()).spawn(run)?;
    *current = Some(OfProcess::new(handle.clone()));
    Ok(handle)
}

/// A value that only the process which made it may drop.
pub struct OfProcess<T> {
    id: u32,
    value: Option<T>,
}

impl<T> OfProcess<T> {
    pub fn new(value: T) -> Self {
        Self { id: process::id(), value: Some(value) }
    }

    pub fn is_ours(&self) -> bool {
        self.id == process::id()
    }
}

impl<T> Deref for OfProcess<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("it is taken only when it is dropped")
    }
}

impl<T> Drop for OfProcess<T> {
    fn drop(&mut self) {
        if !self.is_ours() {
            mem::forget(self.value.take());
        }
    }
}
