//! Deadlines and cancellation end a turn with a full result, and reach the worker.

use std::time::Duration;

use tonic::Code;
use toolfan_blackbox::*;
use toolfan_proto::{Hello, Tool, TurnRequest, duration};

fn hours(count: u64) -> Duration {
    Duration::from_secs(3600 * count)
}

#[tokio::test]
async fn a_call_gets_the_shorter_of_its_tools_timeout_and_the_most_specific_one() {
    let service = serve("").await;
    let bounded = Tool { timeout: Some(duration(hours(4))), ..read("bounded") };
    let mut worker = service.raw_worker([read("look"), bounded]).await;
    let caller = service.caller().await;
    let long = |tool| turn([tool]).turn_timeout(hours(9));
    let by_tool = |turn: TurnRequest| {
        turn.with(|options| options.timeout_by_tool.extend([("look".into(), duration(hours(2)))]))
    };
    for (request, expected) in [
        (turn(["look"]), Duration::from_secs(60)),
        (turn(["bounded"]), Duration::from_secs(600)),
        (long("bounded"), hours(4)),
        (long("bounded").call_timeout(hours(5)), hours(4)),
        (long("bounded").call_timeout(hours(1)), hours(1)),
        (by_tool(long("look").call_timeout(hours(1))), hours(2)),
        (by_tool(long("look").timeout_of("c0", hours(3))), hours(3)),
        (long("look").call_timeout(Duration::MAX), hours(9)),
    ] {
        let running = caller.stream(request).await;
        let left = Duration::try_from(worker.serve("done").await.timeout.unwrap()).unwrap();
        assert!(left <= expected && left > expected - Duration::from_secs(30), "{left:?}");
        running.result().await;
    }
}

#[tokio::test]
async fn a_cancelled_turn_keeps_what_has_finished() {
    let service = serve("").await;
    let mut worker = service.raw_worker([read("probe"), read("look"), write("save")]).await;
    let caller = service.caller().await;
    let mut running = caller.stream(turn(["look", "look", "save"])).await;
    let [quick, slow] = worker.calls().await;
    worker.reply(&quick, "kept").await;
    running.finished().await;
    let id = running.id.clone();
    caller.cancel(&id).await.unwrap();
    let result = running.result().await;
    assert_eq!(result.outcomes(), [Succeeded, Cancelled, Cancelled]);
    assert_eq!(result.texts()[0], "kept");
    assert!(result.results.iter().all(|result| !result.may_have_taken_effect));
    assert_eq!(worker.cancel().await, slow.id);
    worker.assert_idle(&caller).await;
    for gone in [&id, "no such id"] {
        assert_eq!(caller.cancel(gone).await.unwrap_err().code(), Code::NotFound);
    }
}

#[tokio::test]
async fn a_turns_deadline_ends_what_runs_and_what_waits() {
    let service = serve("").await;
    let mut worker = service.raw_worker([read("probe"), write("save")]).await;
    let caller = service.caller().await;
    let result = caller.execute(turn(["save", "save"]).turn_timeout(BRIEF)).await;
    assert_eq!(result.outcomes(), [TimedOut; 2]);
    let doubts: Vec<_> =
        result.results.iter().map(|r| (r.may_have_taken_effect, r.attempts)).collect();
    assert_eq!(doubts, [(true, 1), (false, 0)]);
    assert_eq!(worker.call().await.id, worker.cancel().await);
    worker.assert_idle(&caller).await;
}

#[tokio::test]
async fn the_result_comes_before_the_rpcs_deadline() {
    let service = serve("").await;
    let mut worker = service.raw_worker([read("look")]).await;
    let caller = service.caller().await;
    let within = |timeout| {
        let mut request = caller.request(turn(["look"]));
        request.set_timeout(timeout);
        request
    };
    let streamed = caller.stub().stream_turn(within(BRIEF)).await.unwrap().into_inner();
    // The deadline passes while nobody reads the stream.
    assert_eq!(worker.call().await.id, worker.cancel().await);
    assert_eq!(Running::accepted(streamed).await.unwrap().result().await.outcomes(), [TimedOut]);

    let timeout = Duration::from_secs(20);
    let mut stub = caller.stub();
    let (result, call) = tokio::join!(stub.execute_turn(within(timeout)), worker.serve("done"));
    assert_eq!(result.unwrap().into_inner().texts(), ["done"]);
    let left = Duration::try_from(call.timeout.unwrap()).unwrap();
    assert!(left <= timeout - Duration::from_millis(50), "{left:?}");
}

#[tokio::test]
async fn a_turn_without_a_key_ends_with_its_rpc() {
    let service = serve("").await;
    let mut worker = service.raw_worker([read("probe"), read("look"), write("save")]).await;
    let caller = service.caller().await;
    let running = caller.stream(turn(["look", "save"])).await;
    let streamed = worker.call().await;
    drop(running);
    assert_eq!(worker.cancel().await, streamed.id);
    let unary = tokio::select! {
        _ = caller.execute(turn(["look", "save"])) => unreachable!(),
        call = worker.call() => call,
    };
    assert_eq!(worker.cancel().await, unary.id);
    worker.reply(&streamed, "late").await;
    worker.reply(&unary, "late").await;
    worker.assert_idle(&caller).await;
}

#[tokio::test]
async fn a_slot_stays_taken_until_the_worker_answers_and_an_expired_call_never_starts() {
    let service = serve("").await;
    let one_slot = Hello { slots: 1, ..hello([read("probe"), read("look"), write("save")]) };
    let mut worker = service.raw_worker_with(one_slot).await;
    let caller = service.caller().await;
    let running = caller.stream(turn(["look"])).await;
    let stuck = worker.call().await;
    caller.cancel(&running.id).await.unwrap();
    running.result().await;
    let waited = caller.execute(turn(["save"]).call_timeout(BRIEF)).await.results.remove(0);
    assert_eq!((waited.outcome(), waited.attempts), (TimedOut, 0));
    assert!(!waited.may_have_taken_effect);
    worker.reply(&stuck, "late").await;
    worker.assert_idle(&caller).await;
}

#[tokio::test]
async fn late_repeated_and_unknown_results_change_nothing() {
    let service = serve("").await;
    let mut worker = service.raw_worker([read("look")]).await;
    let mut stranger = service.raw_worker([read("probe")]).await;
    let caller = service.caller().await;
    let running = caller.stream(turn(["look", "look"])).await;
    let [first, second] = worker.calls().await;
    stranger.reply(&second, "not mine to answer").await;
    stranger.assert_idle(&caller).await;
    worker.reply(&first, "once").await;
    worker.fail(&first, "twice").await;
    worker.reply(&toolfan_proto::Call { id: u64::MAX, ..Default::default() }, "unknown").await;
    worker.reply(&second, "mine").await;
    assert_eq!(running.result().await.texts(), ["once", "mine"]);
}

#[tokio::test]
async fn a_calls_time_starts_when_its_order_lets_it() {
    let service = serve("").await;
    let _worker = service.worker([hanging(read("hang")), echo(write("save"))]).await;
    let request = turn(["hang", "hang", "save"]).call_timeout(BRIEF);
    let result = service.caller().await.execute(request).await;
    assert_eq!(result.outcomes(), [TimedOut, TimedOut, Succeeded]);
    assert!(Duration::try_from(result.results[2].waited.unwrap()).unwrap() >= BRIEF);
}

#[tokio::test]
async fn a_tool_may_declare_the_longest_timeout() {
    let service = serve("").await;
    let timeout = Some(toolfan_proto::duration(std::time::Duration::MAX));
    let _worker = service.worker([echo(toolfan_proto::Tool { timeout, ..read("look") })]).await;
    assert_eq!(service.caller().await.execute(turn(["look"])).await.outcomes(), [Succeeded]);
}
