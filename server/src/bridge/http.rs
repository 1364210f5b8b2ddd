//! HTTP tools: the input is the body of a request to a fixed URL.

use std::sync::Arc;

use futures_util::StreamExt;
use http::header::{ACCEPT_ENCODING, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};
use tokio_util::sync::CancellationToken;
use toolfan_client::{Call, Tool, ToolError};
use toolfan_proto::{Content, Effect};

use super::call::{UNREACHABLE, overdue, trace_fields, unreadable};
use super::compression::{self, Flaw};
use super::config::{HttpTool, Method};
use super::endpoint::{Endpoint, cause};
use super::{MOST_OUTPUT_BYTES, content, refusal};

struct Target {
    endpoint: Endpoint,
    method: http::Method,
    is_write: bool,
}

pub fn tool(name: &str, config: &HttpTool, ending: CancellationToken) -> anyhow::Result<Tool> {
    let spec = config.to_proto(name);
    let HttpTool { url, headers, ca_file, folder, .. } = config;
    // A redirect would send the call, with its secrets, a second time and to another place.
    // No cookie is kept, since one user's would go out with another user's call.
    let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    let target = Arc::new(Target {
        endpoint: Endpoint::new(
            url,
            headers,
            ca_file.as_deref(),
            folder,
            compression::untouched(client),
        )?,
        method: match config.method {
            Method::Post => http::Method::POST,
            Method::Put => http::Method::PUT,
            Method::Patch => http::Method::PATCH,
            Method::Delete => http::Method::DELETE,
        },
        is_write: spec.effect() == Effect::Write,
    });
    Ok(Tool::raw(spec, move |call| {
        let (target, ending) = (target.clone(), ending.clone());
        async move {
            tokio::select! {
                outcome = target.send(&call) => outcome,
                () = overdue(&call) => Err(ToolError::outcome_unknown()),
                () = ending.cancelled() => Err(ToolError::outcome_unknown()),
            }
        }
    }))
}

impl Target {
    async fn send(&self, call: &Call) -> Result<Vec<Content>, ToolError> {
        let tool = &call.raw().tool;
        let mut headers = self.endpoint.headers().map_err(|error| {
            tracing::warn!(tool, cause = format!("{error:#}"), "cannot make a request's headers");
            UNREACHABLE
        })?;
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        headers.entry(ACCEPT_ENCODING).or_insert(HeaderValue::from_static(compression::ACCEPTED));
        let ids =
            [("idempotency-key", call.idempotency_key()), ("toolfan-turn-id", call.turn_id())];
        for (name, value) in trace_fields(call).chain(ids.map(|(name, id)| (name, id.into()))) {
            headers.extend(
                value.parse().ok().map(|value| (http::HeaderName::from_static(name), value)),
            );
        }
        let request = self.endpoint.client.request(self.method.clone(), self.endpoint.url.clone());
        let failed = |error: reqwest::Error| {
            let unsent = error.is_connect() || error.is_builder();
            tracing::warn!(tool, cause = cause(error), "a request failed");
            if unsent { UNREACHABLE.into() } else { ToolError::outcome_unknown() }
        };
        let request = request.headers(headers).body(call.input_json().to_owned());
        let response = request.send().await.map_err(failed)?;

        let (status, reasons) = (response.status(), refusal::reasons(response.headers()));
        let media_type = response.headers().get(CONTENT_TYPE).cloned();
        let (mut chunks, mut body, mut flaw) = (compression::body(response), Vec::new(), None);
        while body.len() <= MOST_OUTPUT_BYTES && flaw.is_none() {
            match chunks.next().await {
                Some(Ok(chunk)) => body.extend_from_slice(&chunk),
                Some(Err(Flaw::Connection(error))) => return Err(failed(error)),
                Some(Err(Flaw::Encoding(problem))) => flaw = Some(problem),
                None => break,
            }
        }
        let is_cut = body.len() > MOST_OUTPUT_BYTES;
        body.truncate(MOST_OUTPUT_BYTES);
        let media_type = media_type.as_ref().and_then(|value| value.to_str().ok());
        let mut content = vec![match flaw {
            Some(problem) if status.is_success() => return Err(unreadable(&problem)),
            Some(problem) => Content::text(format!("[The body cannot be read: {problem}.]")),
            None => content::from_bytes(body, media_type),
        }];
        if is_cut {
            content.push(Content::text(format!(
                "[The response was cut at {MOST_OUTPUT_BYTES} bytes.]"
            )));
        }
        if status.is_success() {
            return Ok(content);
        }
        if self.is_write && matches!(status, StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT)
        {
            tracing::warn!(tool, %status, "a gateway lost track of a write");
            content.insert(0, Content::text(format!("HTTP {status}.{reasons}")));
            return Err(ToolError::with_content(content).in_doubt());
        }
        let caution = match self.is_write && !status.is_client_error() {
            true => " The call may have taken effect: check before repeating it.",
            false => "",
        };
        content.insert(
            0,
            Content::text(format!("The service answered HTTP {status}.{reasons}{caution}")),
        );
        Err(ToolError::with_content(content))
    }
}
