//! `batch_tool`, whose invocations are ordinary calls.

use serde_json::json;
use tonic::Code;
use toolfan_blackbox::*;
use toolfan_proto::{Content, duration};

#[tokio::test]
async fn invocations_run_together_and_share_one_result() {
    let service = serve("").await;
    let mut worker = service.raw_worker([read("one"), read("two")]).await;
    let mut running = service.caller().await.stream(turn([batch(["one", "two"])])).await;
    let mut calls = worker.calls::<2>().await;
    calls.sort_by(|a, b| a.tool.cmp(&b.tool));
    assert_ne!(calls[0].idempotency_key, calls[1].idempotency_key);
    worker.fail(&calls[1], "no \"luck\"").await;
    assert_eq!(running.finished().await.position.unwrap().invocation, Some(1));
    worker.reply(&calls[0], "fine").await;
    let result = running.result().await;
    assert_eq!(result.outcomes(), [Succeeded]);
    let expected = [
        json!({"tool_name": "one", "output": "fine"}),
        json!({"tool_name": "two", "output": "no \"luck\"", "is_error": true}),
    ];
    assert_eq!(result.batch(0), expected);
    assert_eq!(outcomes(&result.results[0].invocations), [Succeeded, Failed]);
    assert!(result.results[0].invocations.iter().all(|invocation| invocation.content.is_empty()));
}

#[tokio::test]
async fn both_envelopes_are_read_and_a_bad_entry_fails_alone() {
    let service = serve("").await;
    let _worker = service.worker([echo(read("echo"))]).await;
    let entry = |arguments| json!({"name": "echo", "arguments": arguments});
    let good = [entry(json!("")), json!({"name": "echo"}), entry(json!({}))];
    let bad = ["null", "[3]", r#"{"a":"#].map(|text| entry(json!(text)));
    let odd = [json!(7), json!({"arguments": "{}"}), json!({"name": "batch_tool"})];
    let entries = json!([good, bad, odd].concat());
    let calls = [entries.clone(), entries.to_string().into()]
        .map(|invocations| format!("batch_tool {}", json!({"invocations": invocations})));
    let result = service.caller().await.execute(turn(calls)).await;
    for call in 0..2 {
        let ended = outcomes(&result.results[call].invocations);
        assert_eq!((&ended[..3], &ended[3..]), (&[Succeeded; 3][..], &[InvalidInput; 6][..]));
        assert!(result.batch(call)[..3].iter().all(|entry| entry["output"] == "{}"));
    }
}

#[tokio::test]
async fn a_batch_is_an_error_only_if_it_is_malformed_or_all_of_it_failed() {
    let service = serve("").await;
    let _worker = service.worker([failing(read("fail"), [Content::text("no")])]).await;
    let calls = ["batch_tool", r#"batch_tool {"invocations":7}"#, &batch(["fail", "fail"])];
    let result = service.caller().await.execute(turn(calls)).await;
    assert_eq!(result.outcomes(), [InvalidInput, InvalidInput, Failed]);
    assert_says(&result.texts()[0], "invocations");
    assert_eq!(result.batch(2).len(), 2);
}

#[tokio::test]
async fn a_batch_obeys_the_allow_list_the_timeouts_and_the_limit_on_calls() {
    let service = serve("").await;
    let tools = [echo(read("read_doc")), echo(write("delete_doc")), hanging(read("read_slowly"))];
    let _worker = service.worker(tools).await;
    let caller = service.caller().await;
    let request = turn([batch(["read_doc", "read_slowly", "delete_doc"])])
        .allow(&["read_*"])
        .with(|options| options.timeout_by_tool.extend([("read_slowly".into(), duration(BRIEF))]));
    let result = caller.execute(request).await;
    assert_eq!(outcomes(&result.results[0].invocations), [Succeeded, TimedOut, UnknownTool]);
    let huge = caller.refusal(turn([batch(["read_doc"; 4000])])).await;
    assert_refused(&huge, Code::InvalidArgument, "1024");
}

#[tokio::test]
async fn invocations_keep_their_place_in_the_turns_order() {
    let service = serve("").await;
    let tools = [read("probe"), write("first"), write("second"), read("third"), write("fourth")];
    let mut worker = service.raw_worker(tools).await;
    let caller = service.caller().await;
    let running = caller.stream(turn(["first", &batch(["second", "third"]), "fourth"])).await;
    for tool in ["first", "second", "third", "fourth"] {
        let call = worker.call().await;
        assert_eq!(call.tool, tool);
        worker.assert_idle(&caller).await;
        worker.reply(&call, "done").await;
    }
    assert_eq!(running.result().await.outcomes(), [Succeeded; 3]);
}
