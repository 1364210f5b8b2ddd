//! A queue for one reader that never makes a sender wait.
//!
//! Senders bound it by what they send: a few messages for each call of an admitted turn. What has
//! no such bound goes through [`Mailbox::offer`].

use std::task::Waker;

use parking_lot::Mutex;

const OFFER_LIMIT: usize = 4096;

pub struct Mailbox<T>(Mutex<(Vec<T>, Option<Waker>)>);

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Self(Mutex::new((Vec::new(), None)))
    }
}

impl<T> Mailbox<T> {
    pub fn post(&self, message: T) {
        self.push_below(usize::MAX, message);
    }

    /// Posts a message that may be dropped if the reader is behind.
    pub fn offer(&self, message: T) {
        self.push_below(OFFER_LIMIT, message);
    }

    /// Makes room for so many more, since senders may hold a lock.
    pub fn expect(&self, messages: usize) {
        self.0.lock().0.reserve(messages);
    }

    fn push_below(&self, limit: usize, message: T) {
        let mut inner = self.0.lock();
        if inner.0.len() < limit {
            inner.0.push(message);
        }
        let reader = inner.1.take();
        drop(inner);
        if let Some(reader) = reader {
            reader.wake();
        }
    }

    /// Takes what has arrived, and has `reader` woken when more does.
    pub fn take(&self, reader: &Waker) -> Vec<T> {
        let mut inner = self.0.lock();
        match &mut inner.1 {
            Some(known) => known.clone_from(reader),
            none => *none = Some(reader.clone()),
        }
        if inner.0.is_empty() { Vec::new() } else { std::mem::take(&mut inner.0) }
    }
}
