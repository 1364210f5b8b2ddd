//! Which calls may overlap, and which are skipped.

use serde_json::{Value, json};
use toolfan_blackbox::*;
use toolfan_proto::{Content, Policy, Tool};

fn tools() -> Vec<Tool> {
    let file = |tool: Tool| tool.touching("files", "/path");
    vec![
        read("probe"),
        read("look"),
        write("change"),
        file(read("cat")),
        file(write("edit")),
        write("move").touching("files", "/from").touching("files", "/to"),
        write("mail").touching("mail", ""),
        read("browser/screenshot"),
    ]
}

/// Each wave of calls runs at once, and only after the wave before it has been answered.
async fn assert_waves(service: &Service, policy: Policy, waves: &[&[&str]]) {
    let (mut worker, caller) = (service.raw_worker(tools()).await, service.caller().await);
    let running =
        caller.stream(turn(waves.concat()).with(|options| options.set_policy(policy))).await;
    let mut first = 0;
    for wave in waves {
        let mut calls = Vec::new();
        for _ in *wave {
            calls.push(worker.call().await);
        }
        let mut ids: Vec<usize> =
            calls.iter().map(|c| c.tool_use_id[1..].parse().unwrap()).collect();
        ids.sort_unstable();
        assert_eq!(ids, Vec::from_iter(first..first + wave.len()), "{waves:?}");
        first += wave.len();
        worker.assert_idle(&caller).await;
        for call in &calls {
            worker.reply(call, "done").await;
        }
    }
    assert_eq!(running.result().await.outcomes(), vec![Succeeded; first]);
    worker.send(toolfan_proto::WorkerFrame { drain: true, ..Default::default() }).await;
    worker.end().await.unwrap();
}

#[tokio::test]
async fn reads_overlap_and_a_write_stands_alone() {
    let waves: &[&[&str]] = &[&["look", "look"], &["change"], &["change"], &["look", "look"]];
    assert_waves(&serve("").await, Policy::Unspecified, waves).await;
}

#[tokio::test]
async fn the_parallel_policy_starts_everything_but_later_members_of_a_toolset() {
    let waves: &[&[&str]] =
        &[&["change", "change", "look", "browser/screenshot"], &["browser/screenshot"]];
    assert_waves(&serve("").await, Policy::Parallel, waves).await;
}

#[tokio::test]
async fn the_sequential_policy_runs_even_reads_one_at_a_time() {
    assert_waves(&serve("").await, Policy::Sequential, &[&["look"], &["look"], &["look"]]).await;
}

#[tokio::test]
async fn calls_on_different_things_overlap() {
    let wave = [
        r#"edit {"path":"a/b"}"#,
        r#"edit {"path":"a/bc"}"#,
        r#"cat {"path":"a/c"}"#,
        r#"move {"from":"d","to":["e","f"]}"#,
        "mail",
    ];
    let waves: &[&[&str]] = &[&wave, &["look"], &["mail"]];
    assert_waves(&serve("").await, Policy::Auto, waves).await;
}

/// Two writes, and then a read, keep their order.
async fn assert_conflict(tool: &str, pairs: &[(String, Value)]) {
    let service = serve("").await;
    let (mut worker, caller) = (service.raw_worker(tools()).await, service.caller().await);
    for (input, path) in pairs {
        let (one, other) = (format!("{tool} {input}"), json!({"path": path}));
        let (edit, cat) = (format!("edit {other}"), format!("cat {other}"));
        for calls in [[&one, &edit], [&edit, &one], [&one, &cat]] {
            println!("{calls:?}");
            let running = caller.stream(turn(calls)).await;
            let first = worker.call().await;
            worker.assert_idle(&caller).await;
            worker.reply(&first, "done").await;
            assert_eq!(worker.serve("done").await.tool_use_id, "c1");
            running.result().await;
        }
    }
}

#[tokio::test]
async fn keys_that_may_name_the_same_thing_conflict() {
    let pairs = [
        (json!("plan.txt"), json!("./plan.txt")),
        (json!("./a//b"), json!("a/b/")),
        (json!("Plan.TXT"), json!("plan.txt")),
        (json!("docs"), json!("docs/a/b.md")),
        (json!("."), json!("a")),
        (json!("x/../a"), json!("b")),
        (json!("~/a"), json!("/b")),
        (json!("/srv/a"), json!("b")),
        (json!(null), json!("b")),
        (json!({"odd": true}), json!("b")),
        (json!(["a", "b"]), json!("b")),
        (json!(7), json!("7")),
    ];
    let mut pairs = pairs.map(|(one, other)| (json!({"path": one}).to_string(), other)).to_vec();
    pairs.push(("{}".into(), json!("b")));
    pairs.push((r#"{"p\u0061th":"\u0062"}"#.into(), json!("b")));
    assert_conflict("edit", &pairs).await;
}

#[tokio::test]
async fn every_resource_of_a_tool_counts() {
    let input = r#"{"from":"a","to":"b"}"#;
    assert_conflict("move", &[(input.into(), json!("a")), (input.into(), json!("b"))]).await;
}

#[tokio::test]
async fn a_key_that_is_written_twice_never_overlaps_with_its_last_value() {
    let service = serve("").await;
    let (mut worker, caller) = (service.raw_worker(tools()).await, service.caller().await);
    let calls = [r#"edit {"path":"b"}"#, r#"edit {"path":"a","path":"b"}"#];
    let _running = caller.stream(turn(calls)).await;
    assert_eq!(worker.call().await.tool_use_id, "c0");
    worker.assert_idle(&caller).await;
}

#[tokio::test]
async fn a_failure_skips_only_what_depends_on_it() {
    let service = serve("").await;
    let no = || [Content::text("no")];
    let file = |tool: Tool| tool.touching("files", "/path");
    let strict = write("strict").schema(json!({"type": "object", "required": ["id"]}));
    let _worker = service
        .worker([
            echo(read("look")),
            echo(file(write("edit"))),
            echo(strict),
            failing(read("bad_read"), no()),
            failing(file(write("bad_edit")), no()),
        ])
        .await;
    let [bad_a, a, b] =
        [r#"bad_edit {"path":"a"}"#, r#"edit {"path":"a"}"#, r#"edit {"path":"b"}"#];
    let a_and_b = r#"edit {"path":["a","b"]}"#;
    let cases: [(Policy, &[&str], &[_]); 8] = [
        (
            Policy::Auto,
            &["look", "bad_read", "look", a],
            &[Succeeded, Failed, Succeeded, Succeeded],
        ),
        (Policy::Auto, &[bad_a, a, b, "look"], &[Failed, Skipped, Succeeded, Succeeded]),
        (Policy::Auto, &[bad_a, a_and_b, b], &[Failed, Skipped, Skipped]),
        (Policy::Auto, &["made_up", a, "look"], &[UnknownTool, Skipped, Succeeded]),
        (Policy::Auto, &[a, "strict", a], &[Succeeded, InvalidInput, Skipped]),
        (Policy::Parallel, &["made_up", bad_a, a], &[UnknownTool, Failed, Succeeded]),
        (Policy::Sequential, &["look", "bad_read", "look"], &[Succeeded, Failed, Skipped]),
        (Policy::Sequential, &["look", "made_up", "look"], &[Succeeded, UnknownTool, Skipped]),
    ];
    let caller = service.caller().await;
    for (policy, calls, expected) in cases {
        let result = caller.execute(turn(calls).with(|options| options.set_policy(policy))).await;
        assert_eq!(result.outcomes(), expected, "{policy:?} {calls:?}");
    }
    assert_says(&caller.execute(turn([bad_a, a])).await.texts()[1], "bad_edit");
}

#[tokio::test]
async fn a_read_is_skipped_after_a_write_that_may_still_be_running() {
    let service = serve("").await;
    let file = |tool: Tool| tool.touching("files", "/path");
    let _worker = service.worker([hanging(file(write("edit"))), echo(file(read("cat")))]).await;
    let calls = [r#"edit {"path":"a"}"#, r#"cat {"path":"a"}"#, r#"cat {"path":"b"}"#];
    let result = service.caller().await.execute(turn(calls).timeout_of("c0", BRIEF)).await;
    assert_eq!(result.outcomes(), [TimedOut, Skipped, Succeeded]);
    assert!(result.results[0].may_have_taken_effect);
}

#[tokio::test]
async fn a_toolset_stops_at_its_first_failure_in_the_providers_words() {
    let service = serve("").await;
    let mut tools = vec![saying(read("wait"), "custom")];
    for toolset in ["browser", "computer"] {
        tools.push(saying(read(&format!("{toolset}/wait")), toolset));
        tools.push(failing(read(&format!("{toolset}/zoom")), [Content::text("no")]));
    }
    let _worker = service.worker(tools).await;
    let caller = service.caller().await;
    for (toolset, skipped) in [
        ("browser", "Not executed: an earlier action in this turn failed."),
        ("computer", "Not executed: an earlier computer action in this turn failed."),
    ] {
        let [wait, zoom] = ["wait", "zoom"].map(|name| format!("{toolset}/{name}"));
        let result = caller.execute(turn([&wait, &zoom, &wait, "wait"])).await;
        assert_eq!(result.texts(), [toolset, "no", skipped, "custom"]);
        let echoed: Vec<_> = result.blocks().iter().map(|b| b["toolset_name"].clone()).collect();
        assert_eq!(echoed, [json!(toolset), json!(toolset), json!(toolset), json!(null)]);
    }
}

#[tokio::test]
async fn a_folder_named_like_a_number_overlaps_what_is_in_it() {
    let waves: &[&[&str]] = &[&[r#"edit {"path":"2024.10"}"#], &[r#"edit {"path":"2024.10/x"}"#]];
    assert_waves(&serve("").await, Policy::Auto, waves).await;
}
