//! With an idempotency key, a turn can be sent again and no write runs twice.

use serde_json::json;
use tonic::Code;
use toolfan_blackbox::*;

async fn start(flags: &str) -> (Service, Caller, RawWorker) {
    let service = serve(flags).await;
    let worker = service.raw_worker([read("probe"), read("look"), write("book")]).await;
    let caller = service.caller().await;
    (service, caller, worker)
}

#[tokio::test]
async fn a_repeat_joins_the_running_turn_or_gets_its_result() {
    let (_service, caller, mut worker) = start("").await;
    let request = turn(["look", "book", "book"]).key("k");
    let first = caller.stream(request.clone()).await;
    worker.serve("seen").await;
    let booking = worker.call().await;
    let joined = caller.stream(request.clone()).await;
    assert_eq!(joined.id, first.id);
    worker.reply(&booking, "room 1").await;
    worker.serve("room 2").await;
    let first = first.result().await;
    assert_eq!(first.texts(), ["seen", "room 1", "room 2"]);
    for repeat in [joined.result().await, caller.execute(request).await] {
        assert_eq!(
            (&repeat.turn_id, &repeat.messages_json),
            (&first.turn_id, &first.messages_json)
        );
    }
    worker.assert_idle(&caller).await;
}

#[tokio::test]
async fn many_attempts_at_once_run_the_write_once() {
    let (_service, caller, mut worker) = start("").await;
    let attempts = (0..20).map(|_| caller.execute(turn(["book"]).key("k")));
    let (results, _) = tokio::join!(futures_util::future::join_all(attempts), worker.serve("once"));
    assert!(results.iter().all(|result| result.texts() == ["once"]));
    worker.assert_idle(&caller).await;
}

#[tokio::test]
async fn a_keyed_turn_outlives_its_rpc() {
    let (_service, caller, mut worker) = start("").await;
    let request = |key| turn(["book", "book"]).key(key);
    let streamed = caller.stream(request("streamed")).await;
    let first = worker.call().await;
    drop(streamed);
    let second = tokio::select! {
        _ = caller.execute(request("unary")) => unreachable!(),
        call = worker.call() => call,
    };
    worker.assert_idle(&caller).await;
    for call in [first, second] {
        worker.reply(&call, "one").await;
        worker.serve("two").await;
    }
    for key in ["streamed", "unary"] {
        assert_eq!(caller.execute(request(key)).await.texts(), ["one", "two"]);
    }
}

#[tokio::test]
async fn a_write_whose_worker_was_lost_is_not_run_again() {
    let (service, caller, mut worker) = start("").await;
    let request = turn(["book", "book"]).key("k");
    let running = caller.stream(request.clone()).await;
    worker.call().await;
    drop(worker);
    assert_eq!(running.result().await.outcomes(), [WorkerLost, Skipped]);
    let mut heir = service.raw_worker([read("probe"), write("book")]).await;
    let repeat = caller.execute(request).await;
    assert_eq!(repeat.outcomes(), [WorkerLost, Skipped]);
    assert!(repeat.results[0].may_have_taken_effect);
    heir.assert_idle(&caller).await;
}

#[tokio::test]
async fn a_recorded_result_is_returned_after_its_tool_has_gone() {
    let service = serve("--tool-linger 0s").await;
    let worker = service.worker([saying(write("book"), "booked")]).await;
    let caller = service.caller().await;
    caller.execute(turn(["book"]).key("k")).await;
    worker.drain().await;
    until(async || caller.tool_names().await.is_empty()).await;
    assert_eq!(caller.execute(turn(["book"]).key("k")).await.texts(), ["booked"]);
}

#[tokio::test]
async fn a_key_is_refused_for_other_calls_but_not_for_other_spelling() {
    let (_service, caller, mut worker) = start("").await;
    let original = turn([r#"book {"room":9007199254740993,"guest":"é"}"#]).key("k");
    let others = [r#"book {"room":9007199254740992,"guest":"é"}"#, "look"];
    let assert_others_refused = async || {
        for other in others {
            assert_refused(
                &caller.refusal(turn([other]).key("k")).await,
                Code::InvalidArgument,
                "key",
            );
        }
    };
    let running = caller.stream(original).await;
    assert_others_refused().await;
    worker.serve("booked").await;
    running.result().await;
    assert_others_refused().await;
    let respelt = turn([r#"book { "guest": "\u00e9", "room": 9007199254740993 }"#]).key("k");
    assert_eq!(caller.execute(respelt).await.texts(), ["booked"]);
}

#[tokio::test]
async fn a_turn_of_reads_runs_again_once_it_has_ended() {
    let (_service, caller, mut worker) = start("").await;
    let mut run = async |key, text| {
        let (result, call) =
            tokio::join!(caller.execute(turn(["look"]).key(key)), worker.serve(text));
        assert_eq!(result.texts(), [text]);
        call.idempotency_key
    };
    let first = run("k", "first").await;
    assert_eq!(run("k", "second").await, first);
    assert_ne!(run("other", "third").await, first);
    assert_ne!(run("", "fourth").await, run("", "fifth").await);
}

#[tokio::test]
async fn a_turn_can_be_cancelled_by_its_key_and_stays_so() {
    let (_service, caller, mut worker) = start("").await;
    let request = turn(["book", "book"]).key("k");
    let running = caller.stream(request.clone()).await;
    worker.call().await;
    caller.cancel_key("k").await.unwrap();
    for result in [running.result().await, caller.execute(request).await] {
        assert_eq!(result.outcomes(), [Cancelled; 2]);
        assert!(
            result.results[0].may_have_taken_effect && !result.results[1].may_have_taken_effect
        );
    }
    assert_eq!(caller.cancel_key("k").await.unwrap_err().code(), Code::NotFound);
    worker.assert_idle(&caller).await;
}

#[tokio::test]
async fn a_repeat_that_gives_up_early_says_that_the_write_may_have_run() {
    let (_service, caller, mut worker) = start("").await;
    let first = caller.stream(turn(["book"]).key("k")).await;
    let call = worker.call().await;
    let hasty = caller.execute(turn(["book"]).key("k").turn_timeout(BRIEF)).await;
    assert!(hasty.results[0].may_have_taken_effect);
    worker.reply(&call, "booked").await;
    assert_eq!(first.result().await.texts(), ["booked"]);
}

#[tokio::test]
async fn a_recorded_turn_is_fitted_to_the_repeats_own_limits() {
    let service = serve("").await;
    let _worker = service.worker([saying(write("dump"), &"x".repeat(100_000))]).await;
    let caller = service.caller().await;
    let request = turn([batch(["dump", "dump"])]).key("k");
    assert_eq!(
        caller.execute(request.clone()).await.batch(0)[1]["output"],
        json!("x".repeat(100_000))
    );
    let small = caller.execute(request.with(|options| options.max_response_bytes = 10_000)).await;
    assert_says(small.batch(0)[1]["output"].as_str().unwrap(), "100000");
}

#[tokio::test]
async fn a_full_record_refuses_new_writes_and_forgets_no_key() {
    let service = serve("--max-record-bytes 5KB").await;
    let _worker = service.worker([echo(write("book")), echo(read("look"))]).await;
    let caller = service.caller().await;
    let book = |key: usize| turn(["book"]).key(&key.to_string());
    let (mut ids, mut refusal) = (Vec::new(), None);
    until(async || {
        match caller.try_execute(book(ids.len())).await {
            Ok(result) => ids.push(result.turn_id),
            Err(status) => refusal = Some(status),
        }
        refusal.is_some()
    })
    .await;
    assert_refused(&refusal.unwrap(), Code::ResourceExhausted, "max_record_bytes");
    for (key, id) in ids.iter().enumerate() {
        let repeat = caller.execute(book(key)).await;
        assert_eq!((&repeat.turn_id, repeat.outcomes()), (id, vec![Succeeded]));
    }
    for unrecorded in [turn(["look"]).key("reads"), turn(["book"])] {
        assert_eq!(caller.execute(unrecorded).await.outcomes(), [Succeeded]);
    }
}

#[tokio::test]
async fn a_key_is_free_again_after_its_retention() {
    let service = serve("--key-retention 2s").await;
    let _worker = service.worker([echo(write("book"))]).await;
    let caller = service.caller().await;
    let began = std::time::Instant::now();
    let first = caller.execute(turn(["book"]).key("k")).await.turn_id;
    until(async || caller.execute(turn(["book"]).key("k")).await.turn_id != first).await;
    assert!(began.elapsed().as_secs() >= 2);
}

#[tokio::test]
async fn a_server_with_another_record_refuses_the_turn() {
    let ((service, caller, mut worker), other) = (start("").await, serve("").await);
    let own = caller.describe().await.unwrap();
    assert_eq!(own.record_shared, service.nats.is_some());
    let foreign = other.caller().await.describe().await.unwrap().record_id;
    let pinned = |id| turn(["book"]).key("k").with(|options| options.record_id = id);
    assert_refused(&caller.refusal(pinned(foreign)).await, Code::FailedPrecondition, "record");
    let (result, _) = tokio::join!(caller.execute(pinned(own.record_id)), worker.serve("booked"));
    assert_eq!(result.texts(), ["booked"]);
}

#[tokio::test]
async fn a_write_that_was_answered_as_unknown_does_not_run_on_a_repeat() {
    let (service, caller, _worker) = start("").await;
    let first = caller.execute(turn(["charge"]).key("k")).await;
    assert_eq!(first.outcomes(), [UnknownTool]);
    let _late = service.worker([echo(write("charge"))]).await;
    assert_eq!(caller.execute(turn(["charge"]).key("k")).await.messages_json, first.messages_json);
}

#[tokio::test]
async fn a_file_too_large_for_the_reply_does_not_fill_the_record() {
    let (service, caller, _worker) = start("--max-record-bytes 2MiB").await;
    let pages = "1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n\
                 2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n\
                 3 0 obj<</Type/Page/Parent 2 0 R>>endobj";
    let padding = "x".repeat(2_400_000);
    let file = format!("%PDF-1.4\n%{padding}\n{pages}\ntrailer<</Root 1 0 R>>\n%%EOF");
    let data = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, file);
    let source = json!({"type": "base64", "media_type": "application/pdf", "data": data});
    let block = toolfan_proto::content::Kind::BlockJson(
        json!({"type": "document", "source": source}).to_string(),
    );
    let _printer = service
        .worker([returning(write("print"), [toolfan_proto::Content { kind: Some(block) }])])
        .await;
    for key in ["one", "two"] {
        assert_says(
            &caller.execute(turn(["print"]).key(key)).await.texts()[0],
            "document omitted: the reply would be too large",
        );
    }
}

#[tokio::test]
async fn a_key_that_is_said_to_be_new_spares_reads_the_record_but_never_a_write() {
    let (_service, caller, mut worker) = start("").await;
    let new = |call| turn([call]).key("k").with(|options| options.key_is_new = true);
    let (first, _) = tokio::join!(caller.execute(new("book")), worker.serve("booked"));
    assert_eq!(caller.execute(new("book")).await.messages_json, first.messages_json);
    worker.assert_idle(&caller).await;
    let (unchecked, _) = tokio::join!(caller.execute(new("look")), worker.serve("seen"));
    assert_eq!(unchecked.texts(), ["seen"]);
}
