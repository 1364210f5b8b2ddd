//! The Rust program of the SDK conformance suite, which tests/conformance/README.md specifies.

use std::collections::HashMap;
use std::{path::Path, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_util::sync::CancellationToken;
use toolfan_client::proto::{self, Answer, Content, Effect, turn_event::Event};
use toolfan_client::{Call, Client, Error, Server, Tool, ToolError, Worker};
use tracing::{Instrument, Span, info_span};
use tracing_subscriber::{filter::LevelFilter, prelude::*};

macro_rules! inputs {
    ($($name:ident { $($field:ident: $kind:ty),* })*) => {$(
        #[derive(Deserialize, JsonSchema)]
        struct $name { $($field: $kind),* }
    )*};
}

inputs! {
    Nothing {}
    Text { text: String }
    Terms { a: i64, b: i64 }
    Failure { message: String }
    Picture { base64: String }
    Size { size: usize }
    Gate { gate: String }
}

/// A read is stopped by dropping its future.
struct ReportsStop(Option<String>);

impl Drop for ReportsStop {
    fn drop(&mut self) {
        self.0.iter().for_each(|gate| println!("stopped {gate}"));
    }
}

async fn hold(
    gate: String,
    call: Call,
    name: Arc<str>,
    is_write: bool,
) -> Result<String, ToolError> {
    println!("started {gate}");
    call.progress("holding", Some(0.5));
    let (mut stop, mut watching) = (ReportsStop((!is_write).then(|| gate.clone())), is_write);
    while !Path::new(&gate).exists() {
        tokio::time::sleep(Duration::from_millis(10)).await;
        if watching && call.is_cancelled() {
            println!("signalled {gate}");
            watching = false;
        }
    }
    stop.0.take();
    println!("finished {gate}");
    Ok(name.to_string())
}

fn worker(name: &str) -> Worker {
    let [reader, writer, tracer] = [(); 3].map(|()| Arc::<str>::from(name));
    let big = async |Size { size }, _| Ok("x".repeat(size));
    Worker::new(name).tools([
        Tool::read("echo", "", async |Text { text }, _| Ok(text)),
        Tool::read("add", "", async |Terms { a, b }, _| Ok(json!({"sum": a + b}))),
        Tool::read("raw", "", async |Nothing {}, call: Call| Ok(call.input_json().to_owned())),
        Tool::read("fail", "", async |Failure { message }, _| Err::<(), _>(message.into())),
        Tool::read("picture", "", async |Picture { base64 }, _| {
            Ok(vec![Content::text("a picture"), Content::image(BASE64_STANDARD.decode(base64)?)])
        }),
        Tool::read("big_read", "", big),
        Tool::write("big_write", "", big),
        Tool::read("describe", "", async |Nothing {}, call: Call| {
            Ok(json!({
                "context": call.context(),
                "tool_use_id": call.raw().tool_use_id,
                "idempotency_key": call.idempotency_key(),
                "seconds_left": call.time_left().as_secs_f64(),
            }))
        }),
        Tool::read("hold_read", "", move |Gate { gate }, call| hold(gate, call, reader.clone(), false)),
        Tool::write("hold_write", "", move |Gate { gate }, call| hold(gate, call, writer.clone(), true))
            .resource("gates", "/gate"),
        Tool::read(&format!("span_{name}"), "", move |Nothing {}, _| {
            let name = tracer.to_string();
            async move { info_span!("work", otel.name = format!("work {name}")).in_scope(|| Ok(name)) }
        }),
    ])
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Job {
    tools: Option<Vec<String>>,
    turn: Option<Box<RawValue>>,
    feed: Option<Vec<Value>>,
    timeout: Option<f64>,
    call_timeout: Option<f64>,
    context: HashMap<String, String>,
    key: String,
    watch: bool,
    cancel: bool,
    local: bool,
    deny: Option<Vec<String>>,
    span: Option<String>,
}

async fn list(client: &Client, wanted: &[String]) -> Result<Value, Error> {
    loop {
        let listed = client.list_tools(Default::default()).await?;
        if wanted.iter().all(|name| listed.tools.iter().any(|tool| tool.name == *name)) {
            return Ok(json!({"tools": parse(&listed.tools_json)}));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// In Rust, local tools and approval are a loop over `inspect`.
fn answer(job: &Job, inspected: &proto::InspectedCall) -> Option<Answer> {
    let call = inspected.call.as_ref().filter(|_| inspected.runnable)?;
    if job.local && call.name == "shout" {
        let shouted = parse(&call.input_json)["text"].as_str()?.to_uppercase();
        return Some(Answer { content: vec![Content::text(shouted)], is_error: false });
    }
    let denied = job.deny.as_ref().filter(|_| inspected.effect() != Effect::Read)?;
    println!("{}", json!({"asked": call.name}));
    let content = vec![Content::text("Not executed: the call was not approved.")];
    denied.contains(&call.id).then_some(Answer { content, is_error: true })
}

fn report(event: &Event) {
    match event {
        Event::Progress(proto::CallProgress { tool_use_id, message, fraction, .. }) => {
            let report =
                json!({"tool_use_id": tool_use_id, "message": message, "fraction": fraction});
            println!("{}", json!({"progress": report}));
        }
        Event::Finished(result) => println!("{}", json!({"finished": result.tool_use_id})),
        _ => {}
    }
}

async fn execute(client: &Client, job: Job) -> Result<Value, Error> {
    let mut options = proto::TurnOptions {
        turn_timeout: job.timeout.map(Duration::from_secs_f64).map(proto::duration),
        call_timeout: job.call_timeout.map(Duration::from_secs_f64).map(proto::duration),
        context: job.context.clone(),
        idempotency_key: job.key.clone(),
        ..Default::default()
    };
    let turn = job.turn.as_ref().map(|turn| proto::turn_request::Turn::TurnJson(turn.get().into()));
    if job.local || job.deny.is_some() {
        let request = proto::TurnRequest { turn: turn.clone(), options: None };
        for call in client.inspect(request).await?.calls {
            options.answers.extend(answer(&job, &call).map(|answer| (call.answer_key, answer)));
        }
    }
    let cancelled = CancellationToken::new();
    let mut turn = client.request(proto::TurnRequest { turn, options: Some(options) });
    if job.watch {
        turn = turn.on_event(report);
    } else if job.cancel {
        turn = turn.on_event(|event| {
            if matches!(event, Event::Progress(_)) {
                cancelled.cancel();
            }
        });
    }

    let result = match job.feed {
        None => match cancelled.run_until_cancelled(turn.into_future()).await {
            Some(result) => result?,
            None => return Ok(json!({"cancelled": true})),
        },
        Some(mut events) => {
            let raises = events.pop_if(|event| event["type"] == "error").is_some();
            let events = events.into_iter().map(|event| event.to_string());
            let result = turn.feed(futures_util::stream::iter(events)).await?;
            if raises {
                return Ok(json!({"raised": true}));
            }
            result
        }
    };
    let results = result.results.iter().map(|result| {
        json!({
            "tool_use_id": result.tool_use_id,
            "outcome": result.outcome().as_str_name().trim_start_matches("OUTCOME_").to_lowercase(),
            "may_have_taken_effect": result.may_have_taken_effect,
            "attempts": result.attempts,
        })
    });
    Ok(json!({"messages": parse(&result.messages_json), "results": Value::from_iter(results)}))
}

fn describe(error: Error) -> Value {
    let code = error.status().map_or(tonic::Code::Unavailable, tonic::Status::code);
    let mut name = String::new();
    for letter in format!("{code:?}").chars() {
        name.extend((letter.is_uppercase() && !name.is_empty()).then_some('_'));
        name.push(letter.to_ascii_uppercase());
    }
    let messages = match &error {
        Error::Broken { messages_json, .. } => messages_json.as_deref().map(parse),
        _ => None,
    };
    json!({"error": error.to_string(), "code": name, "messages": messages})
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).expect("the SDK gives JSON")
}

async fn call(client: Client) -> Result<(), Box<dyn std::error::Error>> {
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let job: Job = serde_json::from_str(&line)?;
        let span =
            job.span.as_ref().map_or(Span::none(), |name| info_span!("job", otel.name = name));
        let outcome = match &job.tools {
            Some(wanted) => list(&client, wanted).await,
            None => execute(&client, job).instrument(span).await,
        };
        println!("{}", outcome.unwrap_or_else(describe));
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut traces = None;
    if std::env::var_os("OTEL_EXPORTER_OTLP_ENDPOINT").is_some() {
        let exporter = opentelemetry_otlp::SpanExporter::builder().with_tonic().build()?;
        let provider = SdkTracerProvider::builder().with_batch_exporter(exporter).build();
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("conformance"));
        tracing_subscriber::registry().with(layer.with_filter(LevelFilter::INFO)).init();
        traces = Some(provider);
    }
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["worker", name] => worker(name).run(Server::from_env()).await?,
        ["caller"] => call(Client::new(Server::from_env())).await?,
        ["caller", "multiplex"] => call(Client::new(Server::from_env()).multiplexed()).await?,
        _ => return Err("usage: conformance worker NAME | caller [multiplex]".into()),
    }
    Ok(traces.as_ref().map_or(Ok(()), SdkTracerProvider::shutdown)?)
}
