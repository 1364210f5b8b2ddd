//! Replicas on NATS act as one service.

use futures_util::future::join_all;
use tonic::Code;
use toolfan_blackbox::*;
use toolfan_client::{Client, Server, Worker};
use toolfan_proto::{Hello, turn_event::Event};

use crate::stateful::stateful;

pub async fn cluster(flags: &str) -> Service {
    setup(flags).cluster(start_nats("").await).await
}

#[tokio::test]
async fn a_replica_that_joins_later_lists_and_reaches_every_worker() {
    let service = cluster("").await;
    let _far = service.worker([echo(read("far"))]).await;
    let near = Worker::new("near").tool(echo(write("near")));
    let _near = near.start(service.front.server()).await.unwrap();
    let late = setup("").replica_on(service.nats.as_ref().unwrap()).await;
    let listed = service.caller().await.listed().await;
    for replica in [&late, service.back(), &service.front] {
        let caller = replica.caller().await;
        assert_eq!(caller.execute(turn(["far", "near"])).await.outcomes(), [Succeeded; 2]);
        assert_eq!(caller.listed().await, listed);
    }
}

#[tokio::test]
async fn services_with_different_prefixes_share_nothing() {
    let service = cluster("").await;
    let _worker = service.worker([echo(write("save"))]).await;
    let other = setup("--nats-prefix other").replica_on(service.nats.as_ref().unwrap()).await;
    let (ours, theirs) = (service.caller().await, other.caller().await);
    let _own = RawWorker::join(&other.server(), hello([read("own")])).await.unwrap();
    ours.execute(turn(["save"]).key("k")).await;
    assert_eq!(theirs.execute(turn(["save"]).key("k")).await.outcomes(), [UnknownTool]);
    assert_eq!(ours.tool_names().await, ["save"]);
}

#[tokio::test]
async fn messages_of_any_size_pass_a_stock_nats_and_its_record() {
    let service = cluster("").await;
    let _worker = service.worker([echo(write("echo"))]).await;
    let (front, back) = (service.caller().await, service.back().caller().await);
    for bytes in [(1 << 20) - 200, (1 << 20) - 20, 5_000_000, 10] {
        let call = padded("echo", bytes);
        let request = turn([&call])
            .key(&bytes.to_string())
            .with(|o| (o.max_text_bytes, o.max_response_bytes) = (8 << 20, 32 << 20));
        let (first, repeat) = (front.execute(request.clone()).await, back.execute(request).await);
        assert!(first.texts() == [name_and_input(&call).1], "{bytes}");
        assert!(repeat.turn_id == first.turn_id && repeat.texts() == first.texts(), "{bytes}");
    }
}

#[tokio::test]
async fn a_workers_slots_hold_across_replicas() {
    let service = cluster("").await;
    let mut worker = service.raw_worker_with(Hello { slots: 2, ..hello([read("look")]) }).await;
    let third = setup("").replica_on(service.nats.as_ref().unwrap()).await;
    let mut running = Vec::new();
    for replica in [&service.front, service.back(), &third] {
        running.push(replica.caller().await.stream(turn(["look"; 10])).await);
    }
    for _ in 0..15 {
        let calls = worker.calls::<2>().await;
        // A round trip, before which a third call would arrive.
        worker.replace_tools(Hello { slots: 2, ..hello([read("look")]) }).await;
        assert_eq!(worker.unread_calls(), 0);
        for call in calls {
            worker.reply(&call, "seen").await;
        }
    }
    for turn in running {
        assert_eq!(turn.result().await.outcomes(), [Succeeded; 10]);
    }
}

#[tokio::test]
async fn no_call_waits_at_a_busy_worker_while_another_has_room() {
    let service = cluster("").await;
    let one_slot = || Hello { slots: 1, ..hello([read("look")]) };
    let mut near = RawWorker::join(&service.front.server(), one_slot()).await.unwrap();
    let mut far = service.raw_worker_with(one_slot()).await;
    let running = service.caller().await.stream(turn(["look"; 6])).await;
    let stuck = near.call().await;
    for _ in 0..5 {
        far.serve("far").await;
    }
    near.reply(&stuck, "near").await;
    assert_eq!(running.result().await.outcomes(), [Succeeded; 6]);
}

#[tokio::test]
async fn any_replica_cancels_a_turn_by_id_or_key() {
    let service = cluster("").await;
    let mut worker = service.raw_worker([write("save")]).await;
    let (front, back) = (service.caller().await, service.back().caller().await);
    for key in ["", "k"] {
        let running = front.stream(turn(["save"]).key(key)).await;
        let call = worker.call().await;
        let cancelled = if key.is_empty() {
            back.cancel(&running.id).await
        } else {
            back.cancel_key(key).await
        };
        cancelled.unwrap();
        assert_eq!(running.result().await.outcomes(), [Cancelled]);
        assert_eq!(worker.cancel().await, call.id);
    }
    assert_eq!(back.cancel_key("idle").await.unwrap_err().code(), Code::NotFound);
}

#[tokio::test]
async fn a_conversation_keeps_its_worker_whichever_replica_its_turns_reach() {
    let service = cluster("").await;
    let (front, back) = (service.caller().await, service.back().caller().await);
    let holders = async |caller: &Caller| {
        let turns =
            (0..16).map(|chat| caller.execute(turn(["shell"]).conversation(&chat.to_string())));
        join_all(turns).await.iter().flat_map(Results::texts).collect::<Vec<_>>()
    };
    let _first = service.worker([saying(stateful(write("shell")), "first")]).await;
    assert_eq!(holders(&front).await, ["first"; 16]);
    let _second = service.worker([saying(stateful(write("shell")), "second")]).await;
    assert_eq!(holders(&back).await, ["first"; 16]);
}

#[tokio::test]
async fn attempts_that_race_on_two_replicas_run_each_write_once() {
    let service = cluster("").await;
    let (book, runs) = counted(write("book"));
    let _worker = service.worker([book]).await;
    let (front, back) = (service.caller().await, service.back().caller().await);
    assert_eq!(front.describe().await.unwrap(), back.describe().await.unwrap());
    join_all((0..20).map(async |key: u8| {
        let request = turn(["book", "book"]).key(&key.to_string());
        let (one, other) = tokio::join!(front.execute(request.clone()), back.execute(request));
        assert_eq!(one.outcomes(), [Succeeded; 2]);
        assert_eq!((one.turn_id, one.messages_json), (other.turn_id, other.messages_json));
    }))
    .await;
    assert_eq!(runs.count(), 40);
    assert_refused(&back.refusal(turn(["book"]).key("0")).await, Code::InvalidArgument, "key");
}

#[tokio::test]
async fn calls_to_a_dead_replicas_workers_count_as_lost() {
    let mut service = cluster("").await;
    let tools = || [read("look").touching("a", ""), write("book").touching("b", "")];
    let mut far = service.raw_worker(tools()).await;
    let running = service.caller().await.stream(turn(["look", "book"])).await;
    far.calls::<2>().await;
    let _near =
        Worker::new("near").tools(tools().map(echo)).start(service.front.server()).await.unwrap();
    service.back.as_mut().unwrap().process.kill().await.unwrap();
    let result = running.result().await;
    assert_eq!(result.outcomes(), [Succeeded, WorkerLost]);
    assert!(result.results[1].may_have_taken_effect);
}

#[tokio::test]
async fn the_sdk_finishes_a_dead_replicas_turn_on_another_and_repeats_no_write() {
    let mut service = cluster("").await;
    let tools = [read("probe"), write("edit").touching("files", "/path"), read("look")];
    let mut worker = service.raw_worker(tools).await;
    let relay = Relay::to(&service.front.address).await;
    let [a, b] = [r#"edit {"path":"a"}"#, r#"edit {"path":"b"}"#];
    let client = Client::new(Server::new(&relay.address));
    let (began, timeout) = (std::time::Instant::now(), std::time::Duration::from_secs(8));
    let sent = tokio::spawn(soon(client.request(turn([b, "look", a, b]).with(|options| {
        options.set_policy(toolfan_proto::Policy::Sequential);
        options.call_timeout = Some(toolfan_proto::duration(timeout));
    }))));
    worker.serve("recorded").await;
    worker.serve("seen").await;
    let claimed = worker.call().await;
    relay.point_at(&service.back().address);
    service.front.process.kill().await.unwrap();
    let result = checked(sent.await.unwrap().unwrap());
    assert_eq!(result.outcomes(), [Succeeded, Succeeded, WorkerLost, Skipped]);
    assert!(result.texts()[0] == "recorded" && result.results[2].may_have_taken_effect);
    assert_eq!(worker.cancel().await, claimed.id);
    assert!(began.elapsed() >= timeout, "the write was disturbed before its deadline");
    worker.assert_idle(&service.back().caller().await).await;
}

#[tokio::test]
async fn a_replica_that_was_only_frozen_claims_no_write_after_a_takeover() {
    let mut service = cluster("").await;
    let mut worker = service.raw_worker([read("probe"), read("look"), write("book")]).await;
    let request = turn(["look", "book"]).key("k");
    let frozen = service.caller().await.stream(request.clone()).await;
    worker.serve("seen").await;
    let claimed = worker.call().await;
    service.front.process.pause().unwrap();
    let back = service.back().caller().await;
    let taken_over = back.execute(request).await;
    assert!(taken_over.results[1].may_have_taken_effect);
    worker.reply(&claimed, "booked").await;
    service.front.process.resume().unwrap();
    let woken = frozen.result().await.results.remove(1);
    assert!(woken.may_have_taken_effect || woken.text() == "booked", "{woken:?}");
    worker.assert_idle(&back).await;
}

#[tokio::test]
async fn a_replica_that_shuts_down_finishes_the_calls_that_it_carries_for_another() {
    let mut service = cluster("").await;
    let relay = Relay::to(&service.back().address).await;
    let (save, mut saves) = gated(write("save"));
    let _worker = Worker::new("w").tool(save).start(Server::new(&relay.address)).await.unwrap();
    let running = service.caller().await.stream(turn(["save", "save"])).await;
    let held = saves.next().await;
    relay.point_at(&service.front.address);
    service.back.as_mut().unwrap().process.signal(Signal::TERM).unwrap();
    until(async || service.back().admin_status("/readyz").await == 503).await;
    held.finish("one");
    saves.next().await.finish("two");
    assert_eq!(running.result().await.texts(), ["one", "two"]);
    assert!(service.back.as_mut().unwrap().process.exit().await.unwrap().success());
}

#[tokio::test]
async fn old_connections_move_to_a_new_replica_and_their_turns_run_on() {
    let service = cluster("--connection-age 500ms").await;
    let mut worker = service.raw_worker([write("long")]).await;
    let relay = Relay::to(&service.front.address).await;
    let caller = Caller::connect(Server::new(&relay.address)).await;
    let mut running = caller.stream(turn(["long"])).await;
    assert!(matches!(running.next().await, Event::Started(_)));
    let elsewhere = setup("").single().await;
    relay.point_at(&elsewhere.front.address);
    until(async || caller.describe().await.is_ok_and(|server| !server.record_shared)).await;
    worker.serve("survived").await;
    assert_eq!(running.result().await.texts(), ["survived"]);
}
