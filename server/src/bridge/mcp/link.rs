//! One connection to an MCP server, from its handshake on.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientCapabilities, ClientConfig, ClientRequest,
    Implementation, ListToolsRequest, ListToolsResult, PaginatedRequestParams, ProtocolVersion,
    RequestMetaObject, ServerResult, SubscriptionFilter, Tool,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, PeerRequestOptions,
    RunningService,
};
use rmcp::{RoleClient, ServiceError, transport::Transport};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use toolfan_client::Call;

use super::reply::Standing;
use super::wire::{Answer, Exchange, Wire};
use crate::bridge::call::trace_fields;

const MOST_PAGES: usize = 1000;
const MOST_TOOLS: usize = 10_000;

/// A server that has stopped reading must not keep a slot taken.
const CANCEL_WAIT: Duration = Duration::from_secs(1);
const PROBE_WAIT: Duration = Duration::from_secs(2);
const CLOSE_WAIT: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_secs(1);

pub struct Link {
    service: RunningService<RoleClient, ClientConfig>,
    pub wire: Arc<Wire>,
    is_remote: bool,
    abandoned_call: Notify,
}

impl Link {
    /// With `probe`, the current revision is tried before the older handshake.
    pub async fn open(
        transport: impl Transport<RoleClient> + 'static,
        wire: Arc<Wire>,
        probe: bool,
        is_remote: bool,
    ) -> anyhow::Result<Self> {
        let identity = Implementation::new("toolfan", env!("CARGO_PKG_VERSION"));
        let mut client = ClientConfig::new(ClientCapabilities::default(), identity);
        client.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        let preferred_versions = vec![ProtocolVersion::LATEST];
        let lifecycle = match probe {
            true => ClientLifecycleMode::Auto { preferred_versions, legacy_version: None },
            false => ClientLifecycleMode::Initialize,
        };
        let service = client.serve_with_lifecycle(transport, lifecycle).await.map_err(explain)?;
        Ok(Self { service, wire, is_remote, abandoned_call: Notify::new() })
    }

    /// Servers report a session that they have forgotten in many ways, and a tool's own error may
    /// read the same. So this asks for something harmless, which only a living session gets.
    /// A session that turns out to be lost gets no more calls.
    pub async fn check_session(&self) -> Standing {
        if !self.is_remote || self.is_current() {
            return Standing::Kept;
        }
        let standing = match timeout(PROBE_WAIT, self.page(None)).await {
            Ok(Err(failure)) => Standing::after(&failure),
            _ => Standing::Kept,
        };
        if standing != Standing::Kept {
            self.wire.broken.cancel();
        }
        standing
    }

    /// Whether it speaks a revision that has no handshake.
    pub fn is_current(&self) -> bool {
        self.service
            .peer_info()
            .is_some_and(|info| info.protocol_version >= ProtocolVersion::NO_INITIALIZE)
    }

    /// What the server calls itself.
    pub fn server_name(&self) -> String {
        let info = self.service.peer_info();
        info.and_then(|info| Some(info.server_info.as_ref()?.name.clone())).unwrap_or_default()
    }

    pub async fn list(&self) -> anyhow::Result<Vec<Tool>> {
        let (mut tools, mut cursors, mut cursor) = (Vec::new(), HashSet::new(), None);
        loop {
            let page = match self.page(cursor).await {
                Err(ServiceError::McpError(_)) if !self.declares_tools() => return Ok(tools),
                Err(ServiceError::TransportSend(failure)) => {
                    bail!("cannot list its tools: {}", failure.error)
                }
                page => page.context("cannot list its tools")?,
            };
            tools.extend(page.tools);
            let Some(next) = page.next_cursor else { return Ok(tools) };
            if !cursors.insert(blake3::hash(next.as_bytes()))
                || cursors.len() >= MOST_PAGES
                || tools.len() >= MOST_TOOLS
            {
                tracing::warn!(
                    backend = self.wire.backend,
                    "the list of tools does not end; using its beginning"
                );
                return Ok(tools);
            }
            cursor = Some(next);
        }
    }

    fn declares_tools(&self) -> bool {
        self.service.peer_info().is_some_and(|info| info.capabilities.tools.is_some())
    }

    /// Asked for directly, since `rmcp`'s own method may answer from its cache.
    async fn page(&self, cursor: Option<String>) -> Result<ListToolsResult, ServiceError> {
        let request =
            ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
        match self.service.send_request(ClientRequest::ListToolsRequest(request)).await? {
            ServerResult::ListToolsResult(page) => Ok(page),
            _ => Err(ServiceError::UnexpectedResponse),
        }
    }

    /// None if it is not known what became of the call.
    pub async fn call(&self, tool: &str, call: &Call, state: Option<String>) -> Option<Answer> {
        if self.wire.broken.is_cancelled() {
            return Some(Answer::NotRun);
        }
        let mut params = CallToolRequestParams::new(tool.to_owned());
        params.request_state = state;
        // Only so that `rmcp` can copy marked arguments into headers.
        if self.is_remote && self.is_current() {
            params.arguments = serde_json::from_str(call.input_json()).ok();
        }
        let (exchange, mut request) = (Exchange::new(call.clone()), CallToolRequest::new(params));
        request.extensions.insert(exchange.clone());
        let mut meta = RequestMetaObject::new();
        let ids = [
            ("toolfan/idempotencyKey", call.idempotency_key()),
            ("toolfan/turnId", call.turn_id()),
        ];
        for (name, value) in trace_fields(call).chain(ids.map(|(name, id)| (name, id.into()))) {
            meta.insert(name.into(), value.into());
        }
        let options = PeerRequestOptions::no_options().with_meta(meta);
        let sent =
            self.service.send_cancellable_request(ClientRequest::CallToolRequest(request), options);
        let Ok(mut handle) = sent.await else {
            self.wire.broken.cancel();
            return Some(Answer::NotRun);
        };
        tokio::select! {
            biased;
            _ = &mut handle.rx => {}
            // Servers may run on and never answer, so the slot is freed here.
            () = call.cancelled() => {
                let _ = timeout(CANCEL_WAIT, handle.cancel(Some("nobody waits for the result".into()))).await;
                self.abandoned_call.notify_one();
            }
        }
        let answer = exchange.take_answer();
        if !matches!(answer, Some(Answer::Result(_))) {
            drop(exchange);
            self.wire.sweep();
        }
        answer
    }

    /// Is ready once the server has stopped answering. It is asked only after a call was given up,
    /// and is never blamed for the time that it may spend on earlier calls.
    pub async fn hung(&self, patience: Duration) {
        loop {
            self.abandoned_call.notified().await;
            let asked = Instant::now();
            let silence = async {
                while self.wire.has_calls_from_before(asked) {
                    sleep(PAUSE).await;
                }
                sleep(patience).await;
            };
            tokio::select! {
                _ = self.service.send_request(self.probe()) => sleep(PAUSE).await,
                () = silence => return,
            }
        }
    }

    /// Any answer will do, an error too.
    fn probe(&self) -> ClientRequest {
        match self.is_current() {
            true => ClientRequest::DiscoverRequest(rmcp::model::DiscoverRequest::new(
                Default::default(),
            )),
            false => ClientRequest::PingRequest(Default::default()),
        }
    }

    /// Keeps list changes coming from a server of the current revision, which sends none unasked.
    pub async fn subscribe(&self) -> std::convert::Infallible {
        let info = self.service.peer_info();
        let announces = info.and_then(|info| info.capabilities.tools.as_ref()?.list_changed);
        while self.is_current() && announces == Some(true) {
            match self
                .service
                .listen(SubscriptionFilter::builder().tools_list_changed().build())
                .await
            {
                Ok(mut subscription) => {
                    // The list may have changed while nobody listened.
                    self.wire.list_changed.notify_one();
                    while let Ok(Some(_)) = subscription.next().await {}
                }
                Err(ServiceError::McpError(_)) => break,
                // Listing finds out whether the server is still there.
                Err(_) => self.wire.list_changed.notify_one(),
            }
            sleep(PAUSE).await;
        }
        std::future::pending().await
    }

    /// Ends an HTTP session.
    pub async fn close(mut self) {
        let _ = timeout(CLOSE_WAIT, self.service.close()).await;
    }
}

/// `rmcp`'s own text names its types.
fn explain(error: ClientInitializeError) -> anyhow::Error {
    match error {
        _ if error.is_authorization_required() => {
            anyhow!(super::remote::NEEDS_CREDENTIALS)
        }
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => explain(*fallback),
        ClientInitializeError::TransportError { error, .. } => {
            anyhow!("the handshake failed: {}", error.error)
        }
        ClientInitializeError::ConnectionClosed(_) => anyhow!("it ended before the handshake"),
        other => anyhow!("the handshake failed: {other}"),
    }
}
