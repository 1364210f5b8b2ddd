//! Bounded waits, so that a fault fails its test instead of hanging it.

use std::{future::IntoFuture, panic::Location, time::Duration};

/// Far longer than anything takes on a busy machine, and shorter than the server's own defaults.
const PATIENCE: Duration = Duration::from_secs(30);

/// A deadline that is meant to pass, but only after a busy machine has delivered the call.
pub const BRIEF: Duration = Duration::from_millis(800);

#[track_caller]
pub fn soon<F: IntoFuture>(future: F) -> impl Future<Output = F::Output> {
    let place = Location::caller();
    async move {
        let outcome = tokio::time::timeout(PATIENCE, future).await;
        outcome.unwrap_or_else(|_| panic!("gave up waiting at {place}"))
    }
}

#[track_caller]
pub fn until(mut holds: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    soon(async move {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
}
