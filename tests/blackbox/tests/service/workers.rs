//! Workers that die, stall, drain and return.

use std::time::Duration;

use tonic::Code;
use toolfan_blackbox::*;
use toolfan_client::Server;
use toolfan_proto::{CallResult, Hello, Tool, WorkerFrame, duration};

#[tokio::test]
async fn a_read_moves_to_another_worker_and_a_write_does_not() {
    let service = serve("").await;
    let tools = || [read("probe"), read("look").touching("a", ""), write("book").touching("b", "")];
    let mut doomed = service.raw_worker(tools()).await;
    let caller = service.caller().await;
    let running = caller.stream(turn(["look", "book", "book"])).await;
    let [look, _] = doomed.calls().await;
    let mut heir = service.raw_worker(tools()).await;
    drop(doomed);
    let again = heir.serve("seen").await;
    assert_eq!(again.idempotency_key, look.idempotency_key);
    assert!(again.timeout.unwrap().seconds < 60);
    let result = running.result().await;
    assert_eq!(result.outcomes(), [Succeeded, WorkerLost, Skipped]);
    let ends: Vec<_> =
        result.results.iter().map(|r| (r.attempts, r.may_have_taken_effect)).collect();
    assert_eq!(ends, [(2, false), (1, true), (0, false)]);
    heir.assert_idle(&caller).await;
}

#[tokio::test]
async fn a_read_reaches_a_worker_three_times_at_most() {
    let service = serve("").await;
    let mut worker = service.raw_worker([read("poison")]).await;
    let running = service.caller().await.stream(turn(["poison"])).await;
    for _ in 0..3 {
        worker.call().await;
        worker = service.raw_worker([read("poison")]).await;
    }
    let lost = running.result().await.results.remove(0);
    assert_eq!((lost.outcome(), lost.attempts, lost.may_have_taken_effect), (WorkerLost, 3, false));
}

#[tokio::test]
async fn an_unknown_outcome_counts_as_a_lost_worker_and_an_error_is_final() {
    let service = serve("").await;
    let mut worker = service.raw_worker([read("probe"), read("look"), write("book")]).await;
    let caller = service.caller().await;
    let running = caller.stream(turn(["look", "book"])).await;
    let unknown = |call_id| CallResult { call_id, outcome_unknown: true, ..CallResult::default() };
    let first = worker.call().await;
    worker.report(unknown(first.id)).await;
    let second = worker.call().await;
    worker.fail(&second, "no").await;
    let book = worker.call().await;
    worker.report(unknown(book.id)).await;
    let result = running.result().await;
    assert_eq!([second.tool, book.tool], ["look", "book"]);
    assert_eq!(result.outcomes(), [Failed, WorkerLost]);
    assert!(result.results[1].may_have_taken_effect);
    worker.assert_idle(&caller).await;
}

#[tokio::test]
async fn a_waiting_call_takes_the_first_free_slot_of_any_worker() {
    let service = serve("").await;
    let one_slot = || Hello { slots: 1, ..hello([write("save")]) };
    let mut stuck = service.raw_worker_with(one_slot()).await;
    let mut busy = service.raw_worker_with(one_slot()).await;
    let parallel = turn(["save"; 5]).with(|o| o.set_policy(toolfan_proto::Policy::Parallel));
    let running = service.caller().await.stream(parallel).await;
    stuck.call().await;
    for _ in 0..4 {
        busy.serve("saved").await;
    }
    drop(stuck);
    let saved = running.result().await.outcomes().into_iter().filter(|end| *end == Succeeded);
    assert_eq!(saved.count(), 4);
}

#[tokio::test]
async fn a_draining_worker_finishes_its_call_and_gets_no_more() {
    let service = serve("").await;
    let mut leaving = service.raw_worker([write("save")]).await;
    let running = service.caller().await.stream(turn(["save", "save"])).await;
    let call = leaving.call().await;
    leaving.send(WorkerFrame { drain: true, ..WorkerFrame::default() }).await;
    leaving.reply(&call, "old").await;
    leaving.end().await.unwrap();
    let _heir = service.worker([saying(write("save"), "new")]).await;
    assert_eq!(running.result().await.texts(), ["old", "new"]);
}

#[tokio::test]
async fn workers_that_share_a_name_do_not_evict_each_other() {
    let service = serve("").await;
    let w7 = || Hello { name: "w-7".into(), instance: "same".into(), ..hello([read("look")]) };
    let mut old = service.raw_worker_with(w7()).await;
    let caller = service.caller().await;
    let running = caller.stream(turn(["look"])).await;
    old.call().await;
    let mut new = service.raw_worker_with(w7()).await;
    drop(old);
    new.serve("moved").await;
    assert_eq!(running.result().await.texts(), ["moved"]);
    let (result, _) = tokio::join!(caller.execute(turn(["look"])), new.serve("still here"));
    assert_eq!(result.texts(), ["still here"]);
}

#[tokio::test]
async fn a_worker_that_misses_its_heartbeats_is_dropped() {
    let service = serve("").await;
    let heartbeat = Some(duration(Duration::from_millis(400)));
    let mut worker = service.raw_worker_with(Hello { heartbeat, ..hello([write("save")]) }).await;
    let running = service.caller().await.stream(turn(["save"])).await;
    worker.call().await;
    assert_eq!(worker.frame().await.unwrap(), Some(Default::default()));
    assert_eq!(running.result().await.outcomes(), [WorkerLost]);
    assert_eq!(worker.end().await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn keepalive_finds_a_worker_behind_a_silent_relay() {
    let service = serve("--keepalive 700ms").await;
    let relay = Relay::to(&service.back().address).await;
    let mut worker =
        RawWorker::join(&Server::new(&relay.address), hello([write("save")])).await.unwrap();
    let running = service.caller().await.stream(turn(["save"])).await;
    worker.call().await;
    relay.freeze();
    assert_eq!(running.result().await.outcomes(), [WorkerLost]);
}

#[tokio::test]
async fn a_slow_read_is_hedged_and_the_loser_is_cancelled() {
    let service = serve("").await;
    let hedged = || [Tool { hedge: true, ..read("look") }];
    let first = service.raw_worker(hedged()).await;
    let caller = service.caller().await;
    let mut workers = vec![first];
    learn_what_is_usual(&caller, &mut workers[0]).await;
    workers.push(service.raw_worker(hedged()).await);

    let running = caller.stream(turn(["look"])).await;
    let (slow, stuck) = first_call(&mut workers).await;
    let hedge = workers[1 - slow].serve("second").await;
    assert_eq!(hedge.idempotency_key, stuck.idempotency_key);
    let result = running.result().await.results.remove(0);
    assert_eq!((&*result.text(), result.attempts), ("second", 2));
    assert_eq!(workers[slow].cancel().await, stuck.id);
}

#[tokio::test]
async fn a_new_server_holds_calls_until_their_workers_are_back() {
    let service = serve("--worker-wait 60s").await;
    let returning = |name| Hello { returning: true, ..hello([read(name)]) };
    let mut stream = service.caller().await.multiplex().await.unwrap();
    stream.start(1, turn(["one", "two"]), false);
    let mut one = service.raw_worker_with(returning("one")).await;
    // A later turn is answered, so the first has been looked at while `two` was missing.
    stream.start(2, turn(["one"]), false);
    one.serve("1").await;
    assert_eq!(stream.result().await.0, 2);
    let mut two = service.raw_worker_with(returning("two")).await;
    tokio::join!(one.serve("1"), two.serve("2"));
    assert_eq!(stream.result().await.1.texts(), ["1", "2"]);
}

#[tokio::test]
async fn a_new_server_does_not_say_that_a_missing_tool_is_unknown() {
    let service = serve("--worker-wait 60s").await;
    let result = service.caller().await.execute(turn(["look"]).turn_timeout(BRIEF)).await;
    assert_eq!(result.outcomes(), [Unavailable]);
}

#[tokio::test]
async fn a_turn_that_is_held_for_returning_workers_can_be_cancelled() {
    let service = serve("--worker-wait 60s").await;
    let caller = service.caller().await;
    let mut stream = caller.multiplex().await.unwrap();
    stream.start(1, turn(["save"]), false);
    stream.cancel(1);
    let (_, result) = stream.result().await;
    assert_eq!((result.results.len(), result.results[0].attempts), (1, 0));
}

#[tokio::test]
async fn a_hedge_takes_only_a_free_slot() {
    let service = serve("").await;
    let look = Tool { hedge: true, ..read("look") };
    let mut slow = service.raw_worker([look.clone()]).await;
    let caller = service.caller().await;
    learn_what_is_usual(&caller, &mut slow).await;
    let mut full =
        service.raw_worker_with(Hello { slots: 1, ..hello([look, read("probe")]) }).await;
    let _occupying = caller.stream(turn(["probe"])).await;
    let occupant = full.call().await;
    let result = caller.execute(turn(["look"]).call_timeout(BRIEF)).await;
    assert_eq!((result.outcomes(), result.results[0].attempts), (vec![TimedOut], 1));
    full.reply(&occupant, "done").await;
    full.assert_idle(&caller).await;
}

/// Hedging starts once the server has seen enough of the tool `look`.
async fn learn_what_is_usual(caller: &Caller, worker: &mut RawWorker) {
    let usual = caller.stream(turn(["look"; 60])).await;
    for _ in 0..60 {
        worker.serve("usual").await;
    }
    usual.result().await;
}
