//! The events of a model's stream so far, kept so that each attempt can play them from the start.

use futures_util::stream::{self, Stream, StreamExt};
use tokio::sync::watch;
use toolfan_proto::{TurnFeed, TurnOptions, turn_feed::Part};

use super::{HEARTBEAT, calls};

/// A message's prefix, and its field's tag and length.
const FRAMING: usize = 10;

/// The model's `max_tokens` bounds it. It ends when its recorder is dropped.
#[derive(Clone)]
pub struct Tape(watch::Receiver<Vec<String>>);

impl Tape {
    /// A tape, and the future that records `events` on it.
    pub fn record(events: impl Stream<Item = String>) -> (Self, impl Future<Output = ()>) {
        let (recorder, tape) = watch::channel(Vec::new());
        let recording = events.for_each(move |event| {
            recorder.send_modify(|events| events.push(event));
            std::future::ready(())
        });
        (Self(tape), recording)
    }

    pub fn play(&self, options: TurnOptions) -> impl Stream<Item = TurnFeed> + use<> {
        let rest = stream::unfold((self.0.clone(), 0), |(mut tape, played)| async move {
            let grown = tape.wait_for(|events| events.len() > played);
            let event = match tokio::time::timeout(HEARTBEAT, grown).await {
                Ok(events) => Some(events.ok()?[played].clone()),
                Err(_) => None,
            };
            let played = played + usize::from(event.is_some());
            Some((TurnFeed { part: event.map(Part::EventJson) }, (tape, played)))
        });
        stream::iter([TurnFeed { part: Some(Part::Options(options)) }]).chain(rest)
    }

    pub fn calls(&self) -> Vec<calls::Call> {
        calls::of_events(&self.0.borrow())
    }

    /// About what playing it has sent.
    pub fn bytes(&self) -> usize {
        self.0.borrow().iter().map(|event| event.len() + FRAMING).sum()
    }
}
