//! Inputs reach the worker as they were written, and a bad one fails alone.

use serde_json::json;
use toolfan_blackbox::*;
use toolfan_proto::Hello;

#[tokio::test]
async fn inputs_arrive_byte_for_byte() {
    let service = serve("").await;
    let _worker = service.worker([echo(read("echo"))]).await;
    let input = r#"{"order":9223372036854775001, "price":1.10,"big":123456789012345678901234567890,"a":"\u00e9\ud83e\udd80"}"#;
    let call = format!("echo {input}");
    let as_object =
        format!(r#"batch_tool {{"invocations":[{{"name":"echo","arguments":{input}}}]}}"#);
    let result = service.caller().await.execute(turn([&call, &batch([&call]), &as_object])).await;
    assert_eq!(result.texts()[0], input);
    assert_eq!(result.batch(1)[0]["output"], input);
    assert_eq!(result.batch(2)[0]["output"], input);
}

#[tokio::test]
async fn a_value_encoded_twice_is_explained_and_never_repaired() {
    let service = serve("").await;
    let properties = json!({"tags": {"type": "array"}, "title": {"type": "string"}});
    let note = read("note").schema(json!({"type": "object", "properties": properties}));
    let _worker = service.worker([echo(note)]).await;
    let calls = [r#"note {"tags":"[\"x\"]"}"#, r#"note {"title":"[7]"}"#];
    let result = service.caller().await.execute(turn(calls)).await;
    assert_eq!(result.outcomes(), [InvalidInput, Succeeded]);
    for words in ["tags", "array", "not a string"] {
        assert_says(&result.texts()[0], words);
    }
    assert_eq!(result.texts()[1], r#"{"title":"[7]"}"#);
}

#[tokio::test]
async fn a_bad_input_fails_its_own_call() {
    let service = serve("").await;
    let _worker = service.worker([echo(read("echo"))]).await;
    let caller = service.caller().await;
    let nested = |levels| format!("{}1{}", r#"{"a":"#.repeat(levels), "}".repeat(levels));
    for (input, words) in [
        ("null", "object"),
        ("[3]", "object"),
        (r#""{}""#, "object"),
        (r#"{"note":"done \ud83e"}"#, "note"),
        (&nested(65), "64"),
        (&nested(50_000), "64"),
    ] {
        let result = caller.execute(turn(["echo", &format!("echo {input}"), "echo"])).await;
        assert_eq!(result.outcomes(), [Succeeded, InvalidInput, Succeeded], "{input:.40}");
        assert_says(&result.texts()[1], words);
    }
    assert_eq!(
        caller.execute(turn([format!("echo {}", nested(64))])).await.outcomes(),
        [Succeeded]
    );
}

#[tokio::test]
async fn a_repeated_key_cannot_hide_a_value_from_the_schema() {
    let service = serve("").await;
    let schema = json!({"type": "object", "properties": {"amount": {"maximum": 10}}});
    let _worker = service.worker([echo(read("pay").schema(schema))]).await;
    let calls = [r#"pay {"amount":1,"amount":999}"#, r#"pay {"amount":1,"\u0061mount":999}"#];
    assert_eq!(service.caller().await.execute(turn(calls)).await.outcomes(), [InvalidInput; 2]);
}

#[tokio::test]
async fn an_input_too_large_for_the_worker_spares_its_stream() {
    let service = serve("").await;
    let small = Hello { max_frame_bytes: 10_000, ..hello([read("look")]) };
    let mut worker = service.raw_worker_with(small).await;
    let calls = [padded("look", 20_000), padded("look", 6000), padded("look", 6000)];
    let running = service.caller().await.stream(turn(calls)).await;
    worker.serve("fits").await;
    worker.serve("fits").await;
    let result = running.result().await;
    assert_eq!(result.outcomes(), [InvalidInput, Succeeded, Succeeded]);
    assert_says(&result.texts()[0], "too large");
}

#[tokio::test]
async fn a_pattern_that_would_backtrack_without_end_is_answered() {
    let service = serve("").await;
    let tool = |name, pattern| {
        echo(
            read(name).schema(json!({"type": "object", "properties": {"a": {"pattern": pattern}}})),
        )
    };
    let _worker =
        service.worker([tool("plain", "^(a+)+$"), tool("fancy", "^(?=(a|aa)+$)\\1")]).await;
    let calls = ["plain", "fancy"].map(|name| format!(r#"{name} {{"a":"{}!"}}"#, "a".repeat(200)));
    assert_eq!(service.caller().await.execute(turn(calls)).await.outcomes(), [InvalidInput; 2]);
}

#[tokio::test]
async fn a_deep_input_that_fails_a_recursive_union_is_answered() {
    let node = |op| serde_json::json!({"required": ["op"], "properties": {"op": {"const": op}, "args": {"items": {"$ref": "#/$defs/node"}}}});
    let schema = serde_json::json!({"$defs": {"node": {"anyOf": (["and", "or", "not"].map(node))}}, "properties": {"where": {"$ref": "#/$defs/node"}}});
    let service = serve("").await;
    let _worker = service
        .worker([echo(toolfan_proto::Tool {
            input_schema_json: schema.to_string(),
            ..read("query")
        })])
        .await;
    let nested = (0..25).fold(r#"{"op":"xor"}"#.to_owned(), |inner, _| {
        format!(r#"{{"op":"and","args":[{inner}]}}"#)
    });
    let result =
        service.caller().await.execute(turn([format!(r#"query {{"where":{nested}}}"#)])).await;
    assert_eq!(result.outcomes(), [InvalidInput]);
}
