//! Lets the tasks that are ready add to a message before it is sent.
//!
//! tokio runs a woken task next, ahead of those that wait. A stream would then send a message for
//! each turn, which costs a Python peer more than the turn's calls do.

use std::task::{Context, Poll};

use futures_util::stream::{self, Stream};

/// A stream of messages, each of which `take` fills with all that is ready.
pub fn messages<T>(mut take: impl FnMut(&mut Context) -> Poll<Option<T>>) -> impl Stream<Item = T> {
    let mut was_idle = false;
    stream::poll_fn(move |context| {
        if std::mem::take(&mut was_idle) {
            // To the back of the queue.
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let message = take(context);
        was_idle = message.is_pending();
        message
    })
}
