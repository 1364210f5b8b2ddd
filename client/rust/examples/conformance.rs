//! The Rust program of the SDK conformance suite, which tests/conformance/README.md specifies.

use std::collections::HashMap;
use std::{io::Write, path::Path, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{StreamExt, stream};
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
    Line { path: String, line: String }
    Busy { seconds: f64 }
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
    let [reader, writer, blocker, tracer] = [(); 4].map(|()| Arc::<str>::from(name));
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
        Tool::write("append", "", async |Line { path, line }, _| {
            let mut file = std::fs::File::options().create(true).append(true).open(path)?;
            file.write_all(format!("{line}\n").as_bytes())?;
            Ok("ok")
        })
        .resource("lines", "/line"),
        Tool::read("block", "", move |Busy { seconds }, _| {
            println!("started block");
            tokio::task::block_in_place(|| std::thread::sleep(Duration::from_secs_f64(seconds)));
            std::future::ready(Ok(blocker.to_string()))
        }),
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
    inspect: Option<Box<RawValue>>,
    stop: Option<String>,
    appends: Option<Appends>,
    answers: HashMap<String, Given>,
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

#[derive(Deserialize)]
struct Appends {
    path: String,
    count: usize,
    at_once: usize,
}

#[derive(Deserialize)]
struct Given {
    text: String,
    #[serde(default)]
    is_error: bool,
}

fn lower_case(enum_name: &str) -> String {
    enum_name.split_once('_').unwrap_or_default().1.to_lowercase()
}

async fn inspect(client: &Client, turn: &RawValue) -> Result<Value, Error> {
    let turn = Some(proto::turn_request::Turn::TurnJson(turn.get().into()));
    let calls = client.inspect(proto::TurnRequest { turn, options: None }).await?.calls;
    let shown = calls.into_iter().map(|inspected| {
        let effect = Some(inspected.effect()).filter(|effect| *effect != Effect::Unspecified);
        let call = inspected.call.unwrap_or_default();
        json!({
            "tool_use_id": call.id,
            "name": call.name,
            "answer_key": inspected.answer_key,
            "effect": effect.map(|effect| lower_case(effect.as_str_name())),
            "runnable": inspected.runnable,
        })
    });
    Ok(json!({"calls": Value::from_iter(shown)}))
}

async fn append(client: &Client, Appends { path, count, at_once }: &Appends) -> Value {
    let turns = stream::iter(0..*count).map(|number| {
        let input = json!({"path": path, "line": number.to_string()});
        let call = json!([{"type": "tool_use", "id": "a", "name": "append", "input": input}]);
        client.turn(call.to_string()).into_future()
    });
    let (mut ends, mut outcomes) = (turns.buffer_unordered(*at_once), HashMap::<_, usize>::new());
    while let Some(end) = ends.next().await {
        let outcome = end.map(|result| lower_case(result.results[0].outcome().as_str_name()));
        *outcomes.entry(outcome.unwrap_or_else(|error| error.to_string())).or_default() += 1;
    }
    json!({"outcomes": outcomes})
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
    let answers = job.answers.into_iter().map(|(key, Given { text, is_error })| {
        (key, Answer { content: vec![Content::text(text)], is_error })
    });
    let mut turn =
        client.request(proto::TurnRequest { turn, options: Some(options) }).answers(answers);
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
            let result = turn.feed(stream::iter(events)).await?;
            if raises {
                return Ok(json!({"raised": true}));
            }
            result
        }
    };
    let results = result.results.iter().map(|result| {
        json!({
            "tool_use_id": result.tool_use_id,
            "outcome": lower_case(result.outcome().as_str_name()),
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
    let is_lost = matches!(error, Error::Broken { .. } | Error::Unreachable { .. });
    let messages = is_lost.then(|| parse(error.messages_json().unwrap_or("[]")));
    json!({"error": error.to_string(), "code": name, "messages": messages})
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).expect("the SDK gives JSON")
}

async fn call(mut client: Client) -> Result<(), Box<dyn std::error::Error>> {
    if let Ok(seconds) = std::env::var("CONFORMANCE_RETRY_FOR") {
        client = client.patience(Duration::from_secs_f64(seconds.parse()?));
    }
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let job: Job = serde_json::from_str(&line)?;
        let span =
            job.span.as_ref().map_or(Span::none(), |name| info_span!("job", otel.name = name));
        let outcome = match &job {
            Job { tools: Some(wanted), .. } => list(&client, wanted).await,
            Job { inspect: Some(turn), .. } => inspect(&client, turn).await,
            Job { appends: Some(appends), .. } => Ok(append(&client, appends).await),
            Job { stop: Some(key), .. } => {
                let turn = proto::cancel_turn_request::Turn::IdempotencyKey(key.clone());
                client.cancel(turn).await.map(|stopped| json!({"stopped": stopped}))
            }
            _ => execute(&client, job).instrument(span).await,
        };
        println!("{}", outcome.unwrap_or_else(describe));
    }
    client.flush().await;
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
