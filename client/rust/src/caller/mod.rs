//! The caller: sends turns, and sends them again only where that is safe.

mod calls;
mod execution;
mod fallback;
mod feed;
mod link;
mod multiplex;
mod operator;
mod resend;
mod tape;
mod turn;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::task::TaskTracker;
use tonic::{Code, Request, Response, Status};
use toolfan_proto::*;

pub use self::fallback::{UNKNOWN, fallback_messages};
use self::link::{Dialer, Link};
use self::resend::Patience;
pub use self::turn::Turn;
use crate::{Error, Server, trace, wire::Failure};

/// Proxies end a stream whose caller has sent nothing for long.
const HEARTBEAT: Duration = Duration::from_secs(20);

/// How long the cancel of a dropped turn may take.
const CANCEL_WAIT: Duration = Duration::from_secs(2);

/// A cancel can overtake its turn, so one that finds none is sent once more after this long.
const CANCEL_AGAIN_AFTER: Duration = Duration::from_millis(50);

/// A connection to toolfan. It connects when it is first used, and its clones share it.
#[derive(Clone)]
pub struct Client {
    dialer: Arc<Dialer>,
    cancels: TaskTracker,
    multiplex: bool,
    patience: Duration,
    trace: Option<Arc<(String, String)>>,
}

impl Client {
    /// A client of `server`.
    pub fn new(server: Server) -> Self {
        Self {
            dialer: Arc::new(Dialer::new(server)),
            cancels: TaskTracker::new(),
            multiplex: false,
            patience: Duration::from_secs(30),
            trace: None,
        }
    }

    /// Carries turns on one stream, which costs less at high rates.
    pub fn multiplexed(self) -> Self {
        Self { multiplex: true, ..self }
    }

    /// How long to keep trying while the server is down or restarting. The default is 30 s.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Puts requests other than turns in this W3C trace context, instead of the current span's.
    pub fn trace(self, traceparent: String, tracestate: String) -> Self {
        Self { trace: Some(Arc::new((traceparent, tracestate))), ..self }
    }

    /// A turn, from the JSON of the provider's whole response. It runs when it is awaited.
    pub fn turn(&self, turn_json: impl Into<String>) -> Turn<'static> {
        self.request(TurnRequest {
            turn: Some(turn_request::Turn::TurnJson(turn_json.into())),
            options: None,
        })
    }

    /// A turn, from a request that is built already.
    pub fn request(&self, request: TurnRequest) -> Turn<'static> {
        Turn::new(self.clone(), request)
    }

    /// A turn that the model is still writing. Give it the model's events with [`Turn::feed`].
    pub fn streamed_turn(&self) -> Turn<'static> {
        self.request(TurnRequest::default())
    }

    /// Lists tools. The response's `tools_json` is the value for the provider's request.
    pub async fn list_tools(&self, request: ListToolsRequest) -> Result<ListToolsResponse, Error> {
        let listed = self
            .ask(request, async |link, request| link.executor().list_tools(request).await)
            .await?;
        for (tool, reason) in &listed.left_out {
            tracing::warn!(?tool, ?reason, "the provider would reject a tool, so it is not listed");
        }
        Ok(listed)
    }

    /// Says which calls a turn holds, and runs none. If the server is out of reach, the error has a
    /// fallback reply for the turn.
    pub async fn inspect(&self, request: TurnRequest) -> Result<InspectTurnResponse, Error> {
        let send = async |link: Arc<Link>, request| link.executor().inspect_turn(request).await;
        let mut inspected = self.ask(request.clone(), send).await;
        if let Err(Error::Unreachable { messages_json, .. }) = &mut inspected {
            *messages_json = fallback::for_unsent(request);
        }
        inspected
    }

    /// Finds and mends the faults of an Anthropic conversation: a request body, or its `messages`.
    pub async fn check_history(
        &self,
        history_json: impl Into<String>,
    ) -> Result<CheckHistoryResponse, Error> {
        let request = CheckHistoryRequest { history_json: history_json.into() };
        self.ask(request, async |link, request| link.executor().check_history(request).await).await
    }

    /// Stops a running turn, which still ends with a full result. False if it is not running.
    pub async fn cancel(&self, turn: cancel_turn_request::Turn) -> Result<bool, Error> {
        match self
            .ask(CancelTurnRequest { turn: Some(turn) }, async |link, request| {
                link.executor().cancel_turn(request).await
            })
            .await
        {
            Err(Error::Refused(status)) if status.code() == Code::NotFound => Ok(false),
            cancelled => cancelled.map(|_| true),
        }
    }

    /// Waits, for 2 s at most, until the server has been told of the turns that were dropped. A
    /// turn with a key outlives its connection, so call this before the program exits.
    pub async fn flush(&self) {
        // A closed tracker still takes tasks. Closing only lets the wait end.
        self.cancels.close();
        let _ = tokio::time::timeout(CANCEL_WAIT, self.cancels.wait()).await;
    }

    fn cancel_abandoned(&self, key: String) {
        let (client, turn) = (self.clone(), cancel_turn_request::Turn::IdempotencyKey(key));
        let cancel = async move {
            if !client.cancel(turn.clone()).await? {
                tokio::time::sleep(CANCEL_AGAIN_AFTER).await;
                client.cancel(turn).await?;
            }
            Ok::<_, Error>(())
        };
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.cancels.spawn_on(cancel, &runtime);
        }
    }

    /// Makes a request that is safe to repeat.
    async fn ask<M: Clone, R, F>(
        &self,
        message: M,
        send: impl Fn(Arc<Link>, Request<M>) -> F,
    ) -> Result<R, Error>
    where
        F: Future<Output = Result<Response<R>, Status>>,
    {
        let mut patience = Patience::new(self.patience);
        let trace = self.trace.as_deref().cloned().unwrap_or_else(trace::current);
        loop {
            let request = self.traced(message.clone(), &trace);
            let failure = match (request, self.dialer.link(None).await) {
                (Ok(request), Ok(link)) => match send(link.clone(), request).await {
                    Ok(response) => return Ok(response.into_inner()),
                    // Only for a turn does this code mean that another server might do.
                    Err(status) if status.code() == Code::FailedPrecondition => {
                        return Err(Error::Refused(status.into()));
                    }
                    Err(status) => {
                        let failure = Failure::before_any_turn(status);
                        link.note(&failure);
                        failure
                    }
                },
                (Err(failure), _) | (_, Err(failure)) => failure,
            };
            match patience.delay(&failure, Instant::now()) {
                Some(delay) if failure.calls_for_another_server() => {
                    tokio::time::sleep(delay).await
                }
                _ => return Err(self.dialer.server.error(failure)),
            }
        }
    }

    fn traced<M>(
        &self,
        message: M,
        (traceparent, tracestate): &(String, String),
    ) -> Result<Request<M>, Failure> {
        let mut request = self.dialer.server.authorized(message)?;
        for (name, value) in [("traceparent", traceparent), ("tracestate", tracestate)] {
            if !value.is_empty()
                && let Ok(value) = value.parse()
            {
                request.metadata_mut().insert(name, value);
            }
        }
        Ok(request)
    }
}

fn ended_early() -> Status {
    Status::unavailable("the stream ended before the result")
}
