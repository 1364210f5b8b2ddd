//! One turn on its way to the server.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, Stream, StreamExt};
use parking_lot::Mutex;
use tonic::{Code, Status, Streaming};
use toolfan_proto::{cancel_turn_request::Turn as Named, turn_event::Event, turn_feed::Part, *};

use super::{Client, Link, Retries, fallback, is_breakage, multiplex};
use crate::{Error, MOST_MESSAGE_BYTES, trace};

type Listener<'a> = Box<dyn FnMut(&Event) + Send + 'a>;

/// A turn with its options. Await it for the result; dropping it cancels the turn.
#[must_use = "a turn runs only when it is awaited"]
pub struct Turn<'a> {
    client: Client,
    turn: Option<turn_request::Turn>,
    options: TurnOptions,
    listener: Option<Listener<'a>>,
    seen: Vec<ToolResult>,
}

impl<'a> Turn<'a> {
    pub(super) fn new(client: Client, TurnRequest { turn, options }: TurnRequest) -> Self {
        Self {
            client,
            turn,
            options: options.unwrap_or_default(),
            listener: None,
            seen: Vec::new(),
        }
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

    /// Sets any other option.
    pub fn with(mut self, change: impl FnOnce(&mut TurnOptions)) -> Self {
        change(&mut self.options);
        self
    }

    /// Reports starts, progress and finished calls as they happen.
    pub fn on_event<'b>(self, listener: impl FnMut(&Event) + Send + 'b) -> Turn<'b> {
        let Self { client, turn, options, seen, .. } = self;
        Turn { client, turn, options, listener: Some(Box::new(listener)), seen }
    }

    /// Runs the turn while the model writes it. `events` are the data of Anthropic's server-sent
    /// events; use [`StreamExt::inspect`] to show them too. A feed is never sent again.
    pub async fn feed(
        mut self,
        events: impl Stream<Item = String> + Send + 'static,
    ) -> Result<TurnResult, Error> {
        let client = self.client.clone();
        let (cell, mut retries) = (client.link.lock().clone(), Retries::new(client.patience));
        let link = loop {
            match client.link(&cell).await {
                Err(Error::Unreachable { .. }) if retries.wait().await => {}
                linked => break linked?,
            }
        };
        self.prepare(link, false);
        let written = Arc::new(Mutex::new(ToolUses::default()));
        let noted = written.clone();
        let events =
            events.inspect(move |event| noted.lock().calls.extend(fallback::begun_by(event)));
        let parts = stream::once(std::future::ready(Part::Options(self.options.clone())))
            .chain(events.map(Part::EventJson));
        let request =
            client.traced(parts.map(|part| TurnFeed { part: Some(part) }), &trace::current())?;
        let mut abandoned = CancelOnDrop(None);
        abandoned.arm(&client, &self.options);
        let outcome = match link.stub.clone().feed_turn(request).await {
            Ok(events) => self.listen(events.into_inner()).await,
            Err(status) => Err(status),
        };
        abandoned.disarm();
        outcome.map_err(|status| {
            client.forget(&cell);
            let ran_nothing = is_refusal(&status);
            self.turn = Some(turn_request::Turn::ToolUses(written.lock().clone()));
            self.failure(status, ran_nothing)
        })
    }

    async fn run(mut self, context: (String, String)) -> Result<TurnResult, Error> {
        let client = self.client.clone();
        let (mut retries, callers_record) =
            (Retries::new(client.patience), !self.options.record_id.is_empty());
        // The failure of an attempt that may have run calls.
        let mut in_doubt: Option<Status> = None;
        let mut abandoned = CancelOnDrop(None);
        let outcome = loop {
            let cell = client.link.lock().clone();
            let link = match client.link(&cell).await {
                Ok(link) => link,
                Err(Error::Unreachable { .. }) if retries.wait().await => continue,
                Err(error) => {
                    break Err(in_doubt.map_or(error, |status| self.failure(status, false)));
                }
            };
            self.prepare(link, in_doubt.is_some() || callers_record);
            abandoned.arm(&client, &self.options);
            let began = std::time::Instant::now();
            let status = match self.attempt(link, &context).await {
                Ok(Ok(result)) => break Ok(result),
                Ok(Err(status)) => status,
                Err(error) => {
                    break Err(in_doubt.map_or(error, |status| self.failure(status, false)));
                }
            };
            if never_connected(&status) {
                client.forget(&cell);
                if retries.wait().await {
                    continue;
                }
                break Err(in_doubt.map_or_else(
                    || client.server.unreachable(&status),
                    |earlier| self.failure(earlier, false),
                ));
            }
            if !is_refusal(&status) && began.elapsed() > client.patience / 4 {
                // The server was there for a good while, so this is a new failure.
                retries = Retries::new(client.patience);
            }

            let again = match (is_refusal(&status), status.code()) {
                (true, Code::Unavailable) => true,
                (true, Code::FailedPrecondition) => in_doubt.is_none() && !callers_record,
                (true, Code::ResourceExhausted) => in_doubt.is_some(),
                (true, _) => false,
                (false, _) => {
                    in_doubt = Some(status.clone());
                    self.options.key_is_new = false;
                    is_breakage(&status)
                        && !self.options.idempotency_key.is_empty()
                        && !self.options.record_id.is_empty()
                }
            };
            if is_breakage(&status) || status.code() == Code::FailedPrecondition {
                client.forget(&cell);
            }
            if !again || !retries.wait().await {
                break Err(self.failure(status, in_doubt.is_none()));
            }
            // The next attempt may run what this one did not.
            self.seen.retain(|result| {
                result.attempts > 0 && result.invocations.iter().all(|inner| inner.attempts > 0)
            });
        };
        abandoned.disarm();
        outcome
    }

    /// `pinned` keeps the turn with the record that an earlier attempt may have reached.
    fn prepare(&mut self, link: &Link, pinned: bool) {
        let options = &mut self.options;
        if options.max_response_bytes == 0 {
            options.max_response_bytes = MOST_MESSAGE_BYTES as u32;
        }
        if link.description.record_shared && options.idempotency_key.is_empty() {
            options.idempotency_key = format!("{:032x}", rand::random::<u128>());
            options.key_is_new = true;
        }
        if !pinned && !options.idempotency_key.is_empty() {
            options.record_id.clone_from(&link.description.record_id);
        }
    }

    async fn attempt(
        &mut self,
        link: &Link,
        context: &(String, String),
    ) -> Result<Result<TurnResult, Status>, Error> {
        let request = TurnRequest { turn: self.turn.clone(), options: Some(self.options.clone()) };
        if self.listener.is_none() && self.client.multiplex && multiplex::fits(&request) {
            return Ok(multiplex::of(link, &self.client.server)?
                .execute(request, context.clone())
                .await);
        }
        let (mut stub, request) = (link.stub.clone(), self.client.traced(request, context)?);
        // Boxed, so that a multiplexed turn does not carry the state of an RPC around.
        let rpc = Box::pin(async move {
            match self.listener {
                None => Ok(stub.execute_turn(request).await?.into_inner()),
                Some(_) => self.listen(stub.stream_turn(request).await?.into_inner()).await,
            }
        });
        Ok(rpc.await)
    }

    async fn listen(&mut self, mut events: Streaming<TurnEvent>) -> Result<TurnResult, Status> {
        while let Some(TurnEvent { event }) = events.message().await? {
            match event {
                Some(Event::Result(result)) => return Ok(result),
                Some(event) => {
                    self.listener.iter_mut().for_each(|listener| listener(&event));
                    if let Event::Finished(result) = event {
                        self.seen.push(result);
                    }
                }
                None => {}
            }
        }
        Err(Status::unavailable("the stream ended before the result"))
    }

    fn failure(&self, status: Status, ran_nothing: bool) -> Error {
        match ran_nothing {
            true => Error::Refused(status.into()),
            false => Error::Broken {
                status: status.into(),
                messages_json: self
                    .turn
                    .as_ref()
                    .and_then(|turn| fallback::reply(turn, &self.seen)),
            },
        }
    }
}

/// A channel whose server has gone reconnects by itself. If that fails, nothing was sent.
fn never_connected(status: &Status) -> bool {
    let mut causes =
        std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes.any(|cause| cause.is::<tonic::ConnectError>())
}

fn is_refusal(status: &Status) -> bool {
    status.metadata().contains_key(REFUSED_TRAILER)
        || matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied)
}

impl<'a> IntoFuture for Turn<'a> {
    type Output = Result<TurnResult, Error>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run(trace::current()))
    }
}

/// A keyed turn outlives its RPC, so abandoning it takes a request.
struct CancelOnDrop(Option<(Client, String)>);

impl CancelOnDrop {
    fn arm(&mut self, client: &Client, options: &TurnOptions) {
        if self.0.is_none() && !options.idempotency_key.is_empty() {
            self.0 = Some((client.clone(), options.idempotency_key.clone()));
        }
    }

    fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let Some((client, key)) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { client.cancel(Named::IdempotencyKey(key)).await });
        }
    }
}
