//! Logs why clients are turned away at the TLS layer, without letting them flood the log.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use std::{fmt::Display, net::SocketAddr};

use parking_lot::Mutex;

/// A client tries again many times a second, and one line is enough for all of them.
const QUIET: Duration = Duration::from_secs(10);
const MOST_CAUSES: usize = 16;

static LOGGED: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

pub fn log(client: Option<SocketAddr>, cause: &dyn Display) {
    let (cause, mut logged) = (cause.to_string(), LOGGED.lock());
    logged.retain(|_, at| at.elapsed() < QUIET);
    if logged.len() < MOST_CAUSES && !logged.contains_key(&cause) {
        let client = client.map(tracing::field::display);
        tracing::warn!(client, cause, "turned a client away");
        logged.insert(cause, Instant::now());
    }
}
