//! Sees one turn through its attempts. When to make another is decided in `resend`.

use std::time::Instant;

use futures_util::FutureExt;
use prost::Message;
use tonic::{Status, Streaming};
use toolfan_proto::{turn_event::Event, *};

use super::fallback::{self, Known, NOT_SENT, UNKNOWN};
use super::resend::{Attempts, Verdict};
use super::{Client, calls, ended_early, link::Link, multiplex, tape::Tape};
use crate::Error;
use crate::wire::{Failure, blame_body_limit};

/// Room for the key and the record's id, which an attempt may add to the options.
const ADDED_OPTION_BYTES: usize = 96;

pub type Listener<'a> = Box<dyn FnMut(&Event) + Send + 'a>;

pub enum Source {
    Whole(Option<turn_request::Turn>),
    Fed(Tape),
}

/// Dropping it before it has run to its end cancels the turn.
pub struct Execution<'a> {
    client: Client,
    source: Source,
    attempts: Attempts,
    trace: (String, String),
    audience: Audience<'a>,
    has_ended: bool,
}

/// Passes a turn's events on, and keeps the results in case the connection breaks.
struct Audience<'a> {
    listener: Option<Listener<'a>>,
    seen: Vec<ToolResult>,
}

impl Audience<'_> {
    fn tell(&mut self, event: Event) {
        self.listener.iter_mut().for_each(|listener| listener(&event));
        if let Event::Finished(result) = event {
            self.seen.push(result);
        }
    }

    /// Another attempt may run what the last one did not.
    fn forget_unexecuted(&mut self) {
        self.seen.retain(|result| {
            result.attempts > 0 && result.invocations.iter().all(|inner| inner.attempts > 0)
        });
    }

    async fn follow(&mut self, mut events: Streaming<TurnEvent>) -> Result<TurnResult, Status> {
        while let Some(TurnEvent { event }) = events.message().await? {
            match event {
                Some(Event::Result(result)) => {
                    // Leaving before the stream's end would reset it, and peers allow few resets.
                    if events.message().now_or_never().is_none() {
                        tokio::spawn(async move { events.message().await });
                    }
                    return Ok(result);
                }
                Some(event) => self.tell(event),
                None => {}
            }
        }
        Err(ended_early())
    }
}

impl<'a> Execution<'a> {
    pub fn new(
        client: Client,
        source: Source,
        mut options: TurnOptions,
        listener: Option<Listener<'a>>,
        trace: (String, String),
    ) -> Self {
        options.result_only = listener.is_none() && matches!(source, Source::Whole(_));
        let attempts = Attempts::new(options, client.patience, Instant::now());
        let audience = Audience { listener, seen: Vec::new() };
        Self { client, source, attempts, trace, audience, has_ended: false }
    }

    pub async fn run(&mut self) -> Result<TurnResult, Verdict> {
        let result = match self.attempts.overdue_at() {
            Some(at) => tokio::time::timeout_at(at.into(), self.keep_trying()).await.ok().flatten(),
            None => self.keep_trying().await,
        };
        self.has_ended = true;
        result.ok_or_else(|| self.attempts.give_up())
    }

    /// The error for the caller, with a fallback reply where one is due.
    pub fn error(&self, verdict: Verdict) -> Error {
        let reply = |text| {
            let options = &self.attempts.options;
            let calls = match &self.source {
                Source::Whole(turn) => calls::of_turn(turn.as_ref()?, options.format()),
                Source::Fed(tape) => tape.calls(),
            };
            let known = Known { results: &self.audience.seen, answers: &options.answers };
            fallback::reply(&calls, &known, text)
        };
        let status = match verdict {
            Verdict::MayHaveRun(status) => status,
            Verdict::NothingRan(failure) => match self.client.dialer.server.error(failure) {
                error @ Error::Unreachable { .. } if self.attempts.has_callers_key() => {
                    Status::unavailable(error.to_string())
                }
                Error::Unreachable { address, cause, .. } => {
                    return Error::Unreachable { address, cause, messages_json: reply(NOT_SENT) };
                }
                error => return error,
            },
        };
        Error::Broken { status: status.into(), messages_json: reply(UNKNOWN) }
    }

    async fn keep_trying(&mut self) -> Option<TurnResult> {
        let size = self.multiplexed_size();
        let lane = size.is_none().then(|| self.client.dialer.take_lane());
        loop {
            let outcome = match self.client.dialer.link(lane.as_deref()).await {
                Ok(link) => self.attempt(&link, size).await.inspect_err(|it| link.note(it)),
                Err(failure) => Err(failure),
            };
            match outcome {
                Ok(result) => return Some(result),
                Err(failure) => {
                    tokio::time::sleep(self.attempts.note_failure(failure, Instant::now())?).await;
                }
            }
        }
    }

    /// What the turn adds to the shared stream. None if it needs an RPC of its own.
    fn multiplexed_size(&self) -> Option<usize> {
        let Source::Whole(turn) = &self.source else { return None };
        let size = || {
            let turn = turn.as_ref().map_or(0, turn_request::Turn::encoded_len);
            let trace = self.trace.0.len() + self.trace.1.len();
            turn + self.attempts.options.encoded_len() + trace + ADDED_OPTION_BYTES
        };
        self.client.multiplex.then(size).filter(|size| *size <= multiplex::MOST_TURN_BYTES)
    }

    async fn attempt(&mut self, link: &Link, size: Option<usize>) -> Result<TurnResult, Failure> {
        self.attempts.aim_at(&link.description().await?.server, Instant::now());
        let options = self.attempts.options.clone();
        let turn = match &self.source {
            Source::Whole(turn) => turn.clone(),
            // RPCs are boxed, so that a multiplexed turn does not carry their state around.
            Source::Fed(tape) => return Box::pin(self.feed(link, tape.clone(), options)).await,
        };
        let request = TurnRequest { turn, options: Some(options) };
        let Some(size) = size else {
            return Box::pin(self.stream(link, request)).await;
        };
        let turn = MultiplexedTurn {
            id: 0,
            request: Some(request),
            watch: self.audience.listener.is_some(),
            traceparent: self.trace.0.clone(),
            tracestate: self.trace.1.clone(),
        };
        let seat = link.seat(size).await?;
        self.note_sent();
        seat.execute(turn, |event| self.audience.tell(event)).await
    }

    async fn stream(&mut self, link: &Link, request: TurnRequest) -> Result<TurnResult, Failure> {
        let _seat = link.seat(0).await?;
        let request = self.client.traced(request, &self.trace)?;
        self.note_sent();
        let events = link.executor().stream_turn(request).await?.into_inner();
        Ok(self.audience.follow(events).await?)
    }

    async fn feed(
        &mut self,
        link: &Link,
        tape: Tape,
        options: TurnOptions,
    ) -> Result<TurnResult, Failure> {
        let _seat = link.seat(0).await?;
        let request = self.client.traced(tape.play(options), &self.trace)?;
        self.note_sent();
        let events = link.executor().feed_turn(request).await?.into_inner();
        Ok(self.audience.follow(events).await.map_err(|it| blame_body_limit(it, tape.bytes()))?)
    }

    fn note_sent(&mut self) {
        self.audience.forget_unexecuted();
        self.attempts.note_sent(Instant::now());
    }
}

impl Drop for Execution<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.attempts.key_to_cancel().filter(|_| !self.has_ended) {
            self.client.cancel_abandoned(key.into());
        }
    }
}
