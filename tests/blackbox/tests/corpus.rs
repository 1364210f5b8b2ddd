//! Replays recorded Anthropic turns from the folder that `TOOLFAN_CORPUS` names.

use std::{collections::BTreeSet, env, fs, path::Path};

use serde_json::Value;
use toolfan_blackbox::*;
use toolfan_proto::{TurnOptions, TurnResult};

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Runs every case of the file against echo workers, one of which declares its own schemas.
async fn replay(file: &str, run: impl AsyncFn(&Caller, &Value) -> TurnResult) {
    let folder = env::var_os("TOOLFAN_CORPUS").expect("TOOLFAN_CORPUS must name the corpus folder");
    let lines = fs::read_to_string(Path::new(&folder).join(file)).unwrap();
    assert!(!lines.trim().is_empty(), "{file} holds no case");
    let service = serve("").await;
    let caller = service.caller().await;
    for (number, line) in (1..).zip(lines.lines()) {
        let case: Value = serde_json::from_str(line).unwrap();
        println!("{file}:{number} {}", case["source"]);
        let calls = list(&case["calls"]);
        let names: BTreeSet<_> = calls.iter().map(|call| call["name"].as_str().unwrap()).collect();
        let tools = names.iter().map(|&name| {
            let declared = list(&case["tools"]).iter().find(|tool| tool["name"] == name);
            let schema = declared.and_then(|tool| tool.get("input_schema"));
            echo(schema.into_iter().fold(read(name), |tool, schema| tool.schema(schema.clone())))
        });
        let strict = service.worker(tools).await;
        // Some recorded inputs break their own schemas, and must arrive intact all the same.
        let lenient = service.worker(names.iter().map(|name| echo(read(name)))).await;
        check(&case, &run(&caller, &case).await);
        tokio::join!(strict.drain(), lenient.drain());
    }
    println!("{} cases of {file} replayed", lines.lines().count());
}

fn check(case: &Value, turn: &TurnResult) {
    let calls = list(&case["calls"]);
    assert_eq!(turn.results.len(), calls.len());
    for (call, result) in calls.iter().zip(&turn.results) {
        assert_eq!([&call["id"], &call["name"]], [&*result.tool_use_id, &*result.tool_name]);
        if case["runnable"] == true {
            assert_eq!(result.outcome(), Succeeded, "{}", result.text());
            assert_eq!(serde_json::from_str::<Value>(&result.text()).unwrap(), call["input"]);
        } else {
            assert_eq!(result.outcome(), Skipped);
        }
    }
    let accepted = list(&case["accepted_reply"]).iter().flat_map(|reply| list(&reply["content"]));
    let accepted: BTreeSet<_> =
        accepted.filter_map(|block| block["tool_use_id"].as_str()).collect();
    let answered = turn.results.iter().map(|result| &*result.tool_use_id).collect();
    assert!(case["accepted_reply"].is_null() || accepted == answered, "{accepted:?}");
}

#[tokio::test]
async fn recorded_turns_get_exactly_their_results() {
    replay("anthropic.jsonl", async |caller, case| caller.execute(turn_json(&case["turn"])).await)
        .await;
}

#[tokio::test]
async fn recorded_streams_get_exactly_their_results() {
    replay("anthropic-stream.jsonl", async |caller, case| {
        let (feed, running) = caller.feed(TurnOptions::default()).await;
        feed.send(list(&case["events"]).to_vec()).await;
        drop(feed);
        running.result().await
    })
    .await;
}
