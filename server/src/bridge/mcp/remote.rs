//! MCP over streamable HTTP. `rmcp` keeps the session and the streams, and this sends the requests.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::{io, time::Duration};

use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderName, HeaderValue, StatusCode};
use regex::Regex;
use reqwest::{Response, redirect};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse as Posted,
};
use sse_stream::{Sse, SseStream};

use super::wire::{Answer, Exchange, MOST_MESSAGE_BYTES, TOO_LARGE, Wire};
use crate::bridge::endpoint::Endpoint;

type Error = StreamableHttpError<reqwest::Error>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
type Headers = HashMap<HeaderName, HeaderValue>;

/// Many servers send `/mcp` on to `/mcp/`. Such a request has not run, and stays with its host.
pub fn redirects() -> redirect::Policy {
    redirect::Policy::custom(|attempt| {
        let keeps_body = matches!(attempt.status().as_u16(), 307 | 308);
        match attempt.previous() {
            [first] if keeps_body && first.origin() == attempt.url().origin() => attempt.follow(),
            _ => attempt.stop(),
        }
    })
}

/// Whether an error says that the server does not know the session, and so ran nothing. It must not
/// match a tool's own failure, such as "database not initialized".
pub fn says_not_initialized(message: &str) -> bool {
    static WORDING: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?i)^(bad request: )?(the )?((mcp )?(server|session) (is |was )?)?not (yet )?initiali[sz]ed\b|^received request before initiali[sz]ation";
        Regex::new(pattern).expect("the pattern is valid")
    });
    WORDING.is_match(message)
}

pub fn transport(endpoint: Endpoint, wire: Arc<Wire>) -> StreamableHttpClientTransport<Remote> {
    let mut config = StreamableHttpClientTransportConfig::with_uri(endpoint.url.as_str());
    // The worker's slots are the limit.
    config.max_concurrent_requests = usize::from(u16::MAX);
    // The supervisor starts a new session, since it must list the tools again too.
    config.reinit_on_expired_session = false;
    let mut resumption = ExponentialBackoff::default();
    (resumption.max_times, resumption.base_duration) = (Some(3), Duration::from_millis(100));
    config.retry_config = Arc::new(resumption);
    let remote = Remote { endpoint: Arc::new(endpoint), wire, has_listened: Arc::default() };
    StreamableHttpClientTransport::with_client(remote, config)
}

#[derive(Clone)]
pub struct Remote {
    endpoint: Arc<Endpoint>,
    wire: Arc<Wire>,
    /// The server has had a stream for its notifications, so losing that means something.
    has_listened: Arc<AtomicBool>,
}

impl Remote {
    fn with_secrets(&self, mut headers: Headers) -> Result<Headers, Error> {
        let own = self.endpoint.headers().map_err(io::Error::other)?;
        headers.extend(own.iter().map(|(name, value)| (name.clone(), value.clone())));
        Ok(headers)
    }

    /// Sends a call or a listing.
    async fn post(
        &self,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        headers: Headers,
    ) -> Result<Posted, Error> {
        let (body, exchange) = self.wire.encode(&message)?;
        let answer = |answer| exchange.as_ref().map_or((), |exchange| exchange.answer(answer));
        let turned_away = |error: Error| {
            answer(Answer::NotRun);
            self.wire.broken.cancel();
            error
        };
        let headers = self.with_secrets(headers).map_err(turned_away)?;
        let mut request = self.endpoint.client.post(self.endpoint.url.clone()).body(body);
        request = request.header(ACCEPT, "application/json, text/event-stream");
        request =
            request.header(CONTENT_TYPE, "application/json").headers(headers.into_iter().collect());
        if let Some(session) = &session {
            request = request.header("mcp-session-id", &**session);
        }
        let response = request.send().await.map_err(|error| match error.is_connect() {
            true => turned_away(without_url(error.into())),
            false => without_url(error.into()),
        })?;

        let status = response.status();
        let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if status.is_success()
            && media_type.is_some_and(|text| text.starts_with("text/event-stream"))
        {
            return Ok(Posted::Sse(self.events(response, exchange), None));
        }
        if status == StatusCode::ACCEPTED {
            return Ok(Posted::Accepted);
        }
        let refusal = || Error::UnexpectedServerResponse(format!("HTTP {status}").into());
        let Some(body) = read(response).await? else {
            answer(Answer::Unreadable(TOO_LARGE));
            return Err(refusal());
        };
        let names_session = || {
            let text = String::from_utf8_lossy(&body).to_lowercase();
            text.contains("session") || text.contains("initiali")
        };
        let is_expired = status == StatusCode::NOT_FOUND
            || (status == StatusCode::BAD_REQUEST && names_session());
        if is_expired && session.is_some() {
            return Err(turned_away(Error::SessionExpired));
        }
        // A refusal's body may not name its request, which would then be left waiting.
        if status.is_client_error() {
            answer(Answer::Error(format!(
                "Not executed: the tool's server answered HTTP {status}."
            )));
        }
        match self.wire.decode(&body) {
            Some(message) if status.is_success() => Ok(Posted::Json(message, None)),
            _ => Err(refusal()),
        }
    }

    /// The events of a response, each within the limit of a message.
    fn events(&self, response: Response, exchange: Option<Arc<Exchange>>) -> Events {
        let (size, exchange) =
            (Arc::new(AtomicUsize::new(0)), exchange.map(|own| Arc::downgrade(&own)));
        let counted = size.clone();
        let bytes = response.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(|error| io::Error::other(error.without_url()))?;
            if counted.fetch_add(chunk.len(), Relaxed) <= MOST_MESSAGE_BYTES {
                return Ok(chunk);
            }
            if let Some(exchange) = exchange.as_ref().and_then(|exchange| exchange.upgrade()) {
                exchange.answer(Answer::Unreadable(TOO_LARGE));
            }
            Err(io::Error::other(TOO_LARGE))
        });
        self.screened(
            SseStream::from_bytes_stream(bytes).inspect_ok(move |_| size.store(0, Relaxed)).boxed(),
        )
    }

    fn screened(&self, events: Events) -> Events {
        let wire = self.wire.clone();
        let screen = move |mut event: Sse| {
            let data = event.data.take().filter(|data| !data.trim().is_empty());
            let message = data.and_then(|data| wire.decode(data.as_bytes()));
            event.data = message.and_then(|message| serde_json::to_string(&message).ok());
            event
        };
        events.map_ok(screen).boxed()
    }
}

impl StreamableHttpClient for Remote {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Posted, Error> {
        if let ClientJsonRpcMessage::Request(sent) = &message
            && let ClientRequest::CallToolRequest(_) | ClientRequest::ListToolsRequest(_) =
                sent.request
        {
            return self.post(message, session, headers).await;
        }
        let headers = self.with_secrets(headers)?;
        let posted = self.endpoint.client.post_message(uri, message, session, token, headers).await;
        Ok(match posted.map_err(without_url)? {
            Posted::Sse(events, session) => Posted::Sse(self.screened(events), session),
            other => other,
        })
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        // A session that cannot be ended has most often ended already.
        let _ = self
            .endpoint
            .client
            .delete_session(uri, session, token, self.with_secrets(headers)?)
            .await;
        Ok(())
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Events, Error> {
        let headers = self.with_secrets(headers)?;
        let client = &self.endpoint.client;
        let opened = client.get_stream_with_max_sse_event_size(
            uri,
            session,
            last_event,
            token,
            headers,
            MOST_MESSAGE_BYTES,
        );
        match opened.await {
            Ok(events) => {
                self.has_listened.store(true, Relaxed);
                Ok(self.screened(events))
            }
            Err(error) if self.has_listened.load(Relaxed) => {
                self.wire.broken.cancel();
                Err(without_url(error))
            }
            Err(_) => Err(Error::ServerDoesNotSupportSse),
        }
    }
}

/// None if it is too large.
async fn read(mut response: Response) -> Result<Option<Vec<u8>>, Error> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| without_url(error.into()))? {
        body.extend_from_slice(&chunk);
        if body.len() > MOST_MESSAGE_BYTES {
            return Ok(None);
        }
    }
    Ok(Some(body))
}

/// The URL may hold a secret, and `rmcp` logs these errors without their causes.
fn without_url(error: Error) -> Error {
    match error {
        Error::Client(error) => io::Error::other(crate::bridge::endpoint::cause(error)).into(),
        other => other,
    }
}
