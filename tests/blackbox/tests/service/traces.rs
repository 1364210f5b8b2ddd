//! A turn is one trace, from its caller to its workers.

use std::sync::Arc;

use opentelemetry_proto::tonic::{common::v1::any_value::Value, trace::v1::Span};
use prost::Message;
use tokio::sync::Barrier;
use toolfan_blackbox::*;
use toolfan_client::Tool;
use toolfan_proto::Content;
use tracing::Instrument;

use crate::collector::{Collector, exporting_to, own_spans, record_own_spans};

fn attribute(span: &Span, key: &str) -> Option<String> {
    let pair = span.attributes.iter().find(|pair| pair.key == key)?;
    Some(match pair.value.clone()?.value? {
        Value::StringValue(text) => text,
        other => format!("{other:?}"),
    })
}

async fn assert_one_trace(protocol: &str, multiplexed: bool) {
    record_own_spans();
    let (collector, setup) = Collector::start(protocol).await;
    let service = setup.start().await;
    let both_running = Arc::new(Barrier::new(2));
    let tools = ["a", "b"].map(|name| {
        let barrier = both_running.clone();
        Tool::raw(read(name), move |_| {
            let barrier = barrier.clone();
            async move { Ok(barrier.wait().await.is_leader().to_string()) }
        })
    });
    let _worker = service.worker(tools).await;
    let client = if multiplexed { service.client().multiplexed() } else { service.client() };
    let sending = async { client.request(turn(["a", "b", "made_up"])).await.unwrap() };
    let result = soon(sending.instrument(tracing::info_span!(target: "toolfan", "agent"))).await;

    let calls = collector.wait_for::<3>("execute_tool").await;
    let method = if multiplexed { "MultiplexTurns" } else { "StreamTurn" };
    let [rpc] = collector.wait_for(&format!("toolfan.v1.ExecutorService/{method}")).await;
    assert_eq!(const_hex::encode(&rpc.trace_id), result.trace_id);
    until(async || own_spans(&rpc.trace_id).len() == 3).await;
    let own = own_spans(&rpc.trace_id);
    let own = |name| own.iter().find(|span| span.name == name).unwrap();
    assert_eq!(rpc.parent_span_id, own("agent").span_id);
    for call in &calls {
        assert_eq!((&call.trace_id, &call.parent_span_id), (&rpc.trace_id, &rpc.span_id));
    }
    let [a, b, never_ran] = &calls;
    assert_eq!([&a.name, &b.name], ["execute_tool a", "execute_tool b"]);
    assert_eq!([&own("a").parent_span_id, &own("b").parent_span_id], [&a.span_id, &b.span_id]);
    assert!(
        a.start_time_unix_nano < b.end_time_unix_nano
            && b.start_time_unix_nano < a.end_time_unix_nano
    );
    assert_eq!(attribute(a, "gen_ai.tool.call.id").unwrap(), "c0");
    assert_eq!(attribute(a, "error.type"), None);
    assert_eq!(attribute(never_ran, "error.type").unwrap(), "unknown_tool");
}

#[tokio::test]
async fn spans_form_one_trace_over_grpc() {
    assert_one_trace("grpc", false).await;
}

#[tokio::test]
async fn spans_form_one_trace_over_http() {
    assert_one_trace("http/protobuf", false).await;
}

#[tokio::test]
async fn a_multiplexed_turn_is_traced_like_any_other() {
    assert_one_trace("grpc", true).await;
}

#[tokio::test]
async fn turns_that_share_a_worker_keep_their_own_traces_with_or_without_an_exporter() {
    let (_collector, exporting) = Collector::start("grpc").await;
    for setup in [exporting, setup("")] {
        let service = setup.start().await;
        let mut worker = service.raw_worker([read("a"), read("b")]).await;
        let caller = service.caller().await;
        let mut streams = Vec::new();
        for tool in ["a", "b"] {
            let mut request = caller.request(turn([tool]));
            let parent = format!("00-{}-{}-01", tool.repeat(32), "1".repeat(16));
            request.metadata_mut().insert("traceparent", parent.parse().unwrap());
            request.metadata_mut().insert("tracestate", format!("from={tool}").parse().unwrap());
            streams.push(caller.stub().stream_turn(request).await.unwrap());
        }
        for call in worker.calls::<2>().await {
            assert_says(&call.traceparent, &call.tool.repeat(32));
            assert_eq!(call.tracestate, format!("from={}", call.tool));
        }
    }
}

#[tokio::test]
async fn a_span_says_what_its_call_waited_for() {
    let (collector, setup) = Collector::start("grpc").await;
    let service = setup.start().await;
    let _worker = service.worker([echo(write("a")), echo(write("b"))]).await;
    service.caller().await.execute(turn(["a", "b"])).await;
    let [a, b] = collector.wait_for("execute_tool").await;
    assert_eq!(attribute(&a, "toolfan.wait.call_id"), None);
    assert_eq!(attribute(&b, "toolfan.wait.call_id").unwrap(), "c0");
    assert!(attribute(&b, "toolfan.wait.earlier_call").is_some());
}

#[tokio::test]
async fn spans_stay_small_and_hold_content_only_when_asked() {
    for captures in [false, true] {
        let (collector, setup) = Collector::start("grpc").await;
        let switch = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";
        let service = setup.variable(switch, &captures.to_string()).start().await;
        let error = [Content::text("PRIVATE ".repeat(6 << 17))];
        let _worker = service.worker([failing(read("fail"), error)]).await;
        let request = turn([r#"fail {"a":"PRIVATE"}"#, &"n".repeat(100_000)]);
        service.caller().await.execute(request).await;
        let spans = collector.wait_for::<2>("execute_tool").await;
        assert!(spans.iter().all(|span| span.encoded_len() < 64 << 10 && span.name.len() < 300));
        assert_eq!(format!("{:?}", collector.named("")).contains("PRIVATE"), captures);
    }
}

#[tokio::test]
async fn made_up_names_make_no_metric_series() {
    let service = serve("").await;
    let _worker = service.worker([echo(read("registered"))]).await;
    let names = (0..1000).map(|number| format!("invented_{number}"));
    service.caller().await.execute(turn(names.chain(["registered".into()]))).await;
    let metrics = service.front.admin_get("/metrics").await;
    assert!(metrics.contains("registered") && !metrics.contains("invented"));
}

#[tokio::test]
async fn the_last_spans_are_flushed_at_shutdown_even_on_one_thread() {
    for protocol in ["grpc", "http/protobuf"] {
        let (collector, setup) = Collector::start(protocol).await;
        let setup = setup.variable("OTEL_BSP_SCHEDULE_DELAY", "600000").flags("--threads 1");
        let mut service = setup.single().await;
        let _worker = service.worker([echo(read("echo"))]).await;
        service.caller().await.execute(turn(["echo"])).await;
        service.front.process.signal(Signal::TERM).unwrap();
        assert!(service.front.process.exit().await.unwrap().success());
        assert_eq!(collector.named("execute_tool echo").len(), 1, "{protocol}");
    }
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_neither_turns_nor_the_exit() {
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let run = async |protocol| {
        let setup = exporting_to(mute.local_addr().unwrap(), protocol).flags("--threads 1");
        let mut service = setup.variable("OTEL_EXPORTER_OTLP_TIMEOUT", "600000").single().await;
        let _worker = service.worker([echo(read("echo"))]).await;
        assert_eq!(service.caller().await.execute(turn(["echo"])).await.outcomes(), [Succeeded]);
        service.front.process.signal(Signal::TERM).unwrap();
        assert!(service.front.process.exit().await.unwrap().success());
    };
    tokio::join!(run("grpc"), run("http/protobuf"));
}
