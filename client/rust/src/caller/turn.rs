//! A turn with its options, before it is sent.

use std::time::Duration;

use futures_util::{Stream, future::BoxFuture};
use toolfan_proto::{turn_event::Event, *};

use super::execution::{Execution, Listener, Source};
use super::{Client, feed};
use crate::{Error, trace};

/// A turn with its options. Await it for the result; dropping it cancels the turn.
#[must_use = "a turn runs only when it is awaited"]
pub struct Turn<'a> {
    client: Client,
    turn: Option<turn_request::Turn>,
    options: TurnOptions,
    listener: Option<Listener<'a>>,
    trace: Option<(String, String)>,
}

impl<'a> Turn<'a> {
    pub(super) fn new(client: Client, TurnRequest { turn, options }: TurnRequest) -> Self {
        Self { client, turn, options: options.unwrap_or_default(), listener: None, trace: None }
    }

    /// Bounds the whole turn. The result still arrives.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|options| options.turn_timeout = Some(duration(timeout)))
    }

    /// Bounds each call.
    pub fn call_timeout(self, timeout: Duration) -> Self {
        self.with(|options| options.call_timeout = Some(duration(timeout)))
    }

    /// Makes the turn safe to send again, which the SDK then does if the connection breaks.
    pub fn idempotency_key(self, key: impl Into<String>) -> Self {
        self.with(|options| options.idempotency_key = key.into())
    }

    /// Answers calls here, so that no worker runs them. [`Client::inspect`] gives each call's key.
    pub fn answers(self, answers: impl IntoIterator<Item = (String, Answer)>) -> Self {
        self.with(|options| options.answers.extend(answers))
    }

    /// Continues the trace that these W3C headers name, instead of the current span's.
    pub fn trace(self, traceparent: String, tracestate: String) -> Self {
        Self { trace: Some((traceparent, tracestate)), ..self }
    }

    /// Sets any other option.
    pub fn with(mut self, change: impl FnOnce(&mut TurnOptions)) -> Self {
        change(&mut self.options);
        self
    }

    /// Reports starts, progress and finished calls as they happen.
    pub fn on_event<'b>(self, listener: impl FnMut(&Event) + Send + 'b) -> Turn<'b> {
        let Self { client, turn, options, trace, .. } = self;
        Turn { client, turn, options, listener: Some(Box::new(listener)), trace }
    }

    /// Runs the turn while the model writes it. `events` are the data of Anthropic's server-sent
    /// events; use `StreamExt::inspect` to show them too. If the turn ends first, the rest of them
    /// are not read.
    pub async fn feed(
        self,
        events: impl Stream<Item = String> + Send + 'static,
    ) -> Result<TurnResult, Error> {
        feed::run(|source| self.execution(Some(source)), events, false).await
    }

    /// As [`Turn::feed`], but it reads every event even if the turn ends first, and answers the calls
    /// that came too late. That is for a caller who keeps the model's whole message in any case.
    pub async fn feed_to_end(
        self,
        events: impl Stream<Item = String> + Send + 'static,
    ) -> Result<TurnResult, Error> {
        feed::run(|source| self.execution(Some(source)), events, true).await
    }

    fn execution(self, source: Option<Source>) -> Execution<'a> {
        let source = source.unwrap_or(Source::Whole(self.turn));
        let trace = self.trace.unwrap_or_else(trace::current);
        Execution::new(self.client, source, self.options, self.listener, trace)
    }
}

impl<'a> IntoFuture for Turn<'a> {
    type Output = Result<TurnResult, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let mut execution = self.execution(None);
        Box::pin(async move { execution.run().await.map_err(|verdict| execution.error(verdict)) })
    }
}
