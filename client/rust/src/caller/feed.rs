//! Runs a turn while its events are still being read.

use futures_util::{FutureExt, Stream};
use toolfan_proto::TurnResult;

use super::execution::{Execution, Source};
use super::{fallback, tape::Tape};
use crate::Error;

pub async fn run<'a>(
    begin: impl FnOnce(Source) -> Execution<'a>,
    events: impl Stream<Item = String>,
    reads_to_end: bool,
) -> Result<TurnResult, Error> {
    let (tape, recording) = Tape::record(events);
    let mut execution = begin(Source::Fed(tape.clone()));
    let mut recording = Some(Box::pin(recording));
    let record = async {
        if let Some(unfinished) = &mut recording {
            unfinished.await;
        }
        // Dropping the recorder is what ends the tape.
        recording = None;
        std::future::pending().await
    };
    let outcome = tokio::select! {
        biased;
        never = record => never,
        outcome = execution.run().boxed() => outcome,
    };
    if let Some(rest) = recording.filter(|_| reads_to_end) {
        rest.await;
    }
    match outcome {
        Ok(result) => Ok(fallback::with_late_calls(result, &tape.calls())),
        Err(verdict) => Err(execution.error(verdict)),
    }
}
