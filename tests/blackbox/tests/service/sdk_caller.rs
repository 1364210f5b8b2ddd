//! The Rust SDK's caller, which sends a turn again only where that is safe.

use std::time::Duration;

use futures_util::{StreamExt, future::join_all, stream};
use serde_json::Value;
use tokio::task::JoinHandle;
use tonic::Code;
use toolfan_blackbox::*;
use toolfan_client::{Client, Error, Server, Turn};
use toolfan_proto::{TurnResult, turn_event::Event};

/// One that sends an RPC for each turn, and one that multiplexes.
fn clients(address: &str) -> [Client; 2] {
    [Client::new(Server::new(address)), Client::new(Server::new(address)).multiplexed()]
}

fn send(turn: Turn<'static>) -> JoinHandle<Result<TurnResult, Error>> {
    tokio::spawn(soon(turn))
}

#[tokio::test]
async fn each_of_many_turns_gets_its_own_result() {
    let service = serve("").await;
    let _worker = service.worker([echo(read("echo"))]).await;
    for client in clients(&service.front.address) {
        let calls: Vec<_> = (0..100).map(|number| padded("echo", number * 1000)).collect();
        let turns = calls.iter().map(|call| soon(client.turn(message([call], "tool_use"))));
        for (call, result) in calls.iter().zip(join_all(turns).await) {
            assert!(result.unwrap().texts() == [name_and_input(call).1]);
        }
        let refused = client.turn("nonsense").await.unwrap_err();
        assert!(
            matches!(refused, Error::Refused(status) if status.code() == Code::InvalidArgument)
        );
    }
}

#[tokio::test]
async fn a_listener_hears_the_turn_as_it_runs() {
    let service = serve("").await;
    let _worker = service.worker([echo(read("echo"))]).await;
    let mut heard = Vec::new();
    let listening =
        service.client().request(turn(["echo"])).on_event(|event| heard.push(event.clone()));
    assert_eq!(soon(listening).await.unwrap().texts(), ["{}"]);
    assert!(matches!(heard[..], [Event::Accepted(_), Event::Started(_), Event::Finished(_)]));
}

#[tokio::test]
async fn a_feed_starts_reads_before_the_model_has_finished() {
    let service = serve("").await;
    let (look, mut looks) = gated(read("look"));
    let _worker = service.worker([look, echo(write("save"))]).await;
    let ending = stream::once(async move {
        looks.next().await.finish("early");
        stream::iter(event::ending("tool_use"))
    });
    let opening = || stream::iter(event::opening(&["look", "save"]));
    let events = opening().chain(ending.flatten()).map(|event| event.to_string());
    let result = soon(service.client().streamed_turn().feed(events)).await.unwrap();
    assert_eq!(result.texts(), ["early", "{}"]);
    let cut_off = service.client().streamed_turn().feed(opening().map(|event| event.to_string()));
    assert_eq!(soon(cut_off).await.unwrap().outcomes(), [Skipped; 2]);
}

#[tokio::test]
async fn dropping_a_turn_cancels_it_with_or_without_a_key() {
    let service = serve("").await;
    let mut worker = service.raw_worker([write("save")]).await;
    for (client, key) in clients(&service.front.address).iter().zip(["a", "b"]) {
        for key in ["", key] {
            let sent = send(client.request(turn(["save"]).key(key)));
            let call = worker.call().await;
            sent.abort();
            assert_eq!(worker.cancel().await, call.id);
        }
    }
}

#[tokio::test]
async fn a_keyed_turn_is_sent_again_after_a_break() {
    let service = serve("").await;
    let mut worker = service.raw_worker([read("probe"), write("book")]).await;
    let relay = Relay::to(&service.front.address).await;
    for (client, key) in clients(&relay.address).iter().zip(["a", "b"]) {
        let sent = send(client.request(turn(["book"])).idempotency_key(key));
        let call = worker.call().await;
        relay.cut();
        worker.reply(&call, "booked").await;
        assert_eq!(sent.await.unwrap().unwrap().texts(), ["booked"]);
    }
    worker.assert_idle(&service.caller().await).await;
}

#[tokio::test]
async fn patience_begins_anew_with_each_break_of_a_long_turn() {
    let service = serve("").await;
    let mut worker = service.raw_worker([write("book")]).await;
    let relay = Relay::to(&service.front.address).await;
    let patience = Duration::from_millis(1500);
    let client = Client::new(Server::new(&relay.address)).patience(patience);
    let (attempts, mut accepted) = tokio::sync::mpsc::channel(8);
    let sent = send(client.request(turn(["book"]).key("k")).on_event(move |event| {
        if matches!(event, Event::Accepted(_)) {
            attempts.try_send(()).unwrap();
        }
    }));
    let call = worker.call().await;
    accepted.recv().await.unwrap();
    relay.cut();
    accepted.recv().await.unwrap();
    tokio::time::sleep(patience).await;
    relay.cut();
    worker.reply(&call, "booked").await;
    assert_eq!(sent.await.unwrap().unwrap().texts(), ["booked"]);
}

#[tokio::test]
async fn a_broken_turn_that_is_given_up_still_yields_a_full_reply() {
    let service = setup("").single().await;
    let mut worker = service.raw_worker([read("probe"), read("look"), write("book")]).await;
    let relay = Relay::to(&service.front.address).await;
    let client = Client::new(Server::new(&relay.address)).patience(Duration::ZERO);
    let breaking = client.request(turn(["look", "book"])).on_event(|event| {
        if matches!(event, Event::Started(started) if started.tool_name == "book") {
            relay.cut();
        }
    });
    let (outcome, _) = tokio::join!(soon(breaking), worker.serve("seen"));
    let Err(Error::Broken { messages_json: Some(reply), .. }) = outcome else {
        panic!("{outcome:?}")
    };
    let blocks = serde_json::from_str::<Value>(&reply).unwrap()[0]["content"].take();
    assert_eq!([&blocks[0]["tool_use_id"], &blocks[1]["tool_use_id"]], ["c0", "c1"]);
    assert_eq!([&blocks[0]["is_error"], &blocks[1]["is_error"]], [&Value::Null, &true.into()]);
    assert_says(blocks[0].to_string(), "seen");
    assert_says(blocks[1].to_string(), "may have taken effect");
    assert_eq!(worker.call().await.tool, "book");
    worker.assert_idle(&service.caller().await).await;
}

#[tokio::test]
async fn a_broken_feed_that_is_given_up_still_yields_a_full_reply() {
    let service = setup("").single().await;
    let mut worker = service.raw_worker([write("book")]).await;
    let relay = Relay::to(&service.front.address).await;
    let events = event::opening(&["book", "book"]).into_iter().chain(event::ending("tool_use"));
    let events = stream::iter(events).map(|event| event.to_string());
    let client = Client::new(Server::new(&relay.address)).patience(Duration::ZERO);
    let (outcome, ()) = tokio::join!(soon(client.streamed_turn().feed(events)), async {
        worker.call().await;
        relay.cut();
    });
    let Err(Error::Broken { messages_json: Some(reply), .. }) = outcome else {
        panic!("{outcome:?}")
    };
    let blocks = serde_json::from_str::<Value>(&reply).unwrap()[0]["content"].take();
    assert_eq!([&blocks[0]["tool_use_id"], &blocks[1]["tool_use_id"]], ["c0", "c1"]);
    assert_says(blocks[0].to_string(), "may have taken effect");
}

#[tokio::test]
async fn a_server_that_lost_the_record_never_gets_to_run_the_turn_again() {
    for kind in 0..2 {
        let (mut old, new) = (setup("").single().await, setup("").single().await);
        let tools = || [read("probe"), write("book")];
        let (mut first, mut second) =
            (old.raw_worker(tools()).await, new.raw_worker(tools()).await);
        let relay = Relay::to(&old.front.address).await;
        let client = &clients(&relay.address)[kind];
        let sent = send(client.request(turn(["book"]).key("k")));
        first.call().await;
        relay.point_at(&new.front.address);
        old.front.process.kill().await.unwrap();
        assert!(matches!(sent.await.unwrap(), Err(Error::Broken { messages_json: Some(_), .. })));
        second.assert_idle(&new.caller().await).await;

        let sent = send(client.request(turn(["book"]).key("fresh")));
        second.serve("booked").await;
        assert_eq!(sent.await.unwrap().unwrap().texts(), ["booked"]);
    }
}

#[tokio::test]
async fn a_turn_that_a_draining_server_refused_goes_to_the_next_one() {
    let (mut old, new) = (setup("").single().await, setup("").single().await);
    let mut worker = old.raw_worker([write("save")]).await;
    let _worker = new.worker([saying(write("save"), "new")]).await;
    let relay = Relay::to(&old.front.address).await;
    let clients = clients(&relay.address);
    let running = clients.each_ref().map(|client| send(client.request(turn(["save"]))));
    let calls = worker.calls::<2>().await;
    relay.point_at(&new.front.address);
    old.front.process.signal(Signal::TERM).unwrap();
    worker.told_to_drain().await;
    for (client, key) in clients.iter().zip(["", "k"]) {
        assert_eq!(soon(client.request(turn(["save"]).key(key))).await.unwrap().texts(), ["new"]);
    }
    for call in &calls {
        worker.reply(call, "old").await;
    }
    for sent in running {
        assert_eq!(sent.await.unwrap().unwrap().texts(), ["old"]);
    }
}

#[tokio::test]
async fn a_server_that_is_down_is_waited_for_and_then_named() {
    let service = serve("").await;
    let relay = Relay::to(&service.front.address).await;
    relay.close();
    let client = Client::new(Server::new(&relay.address));
    let patient = send(client.clone().patience(Duration::from_secs(30)).turn("[]"));
    let error = soon(client.patience(Duration::from_millis(200)).turn("[]")).await.unwrap_err();
    assert!(matches!(error, Error::Unreachable { .. }));
    assert_says(error.to_string(), &relay.address);
    relay.point_at(&service.front.address);
    assert_eq!(patient.await.unwrap().unwrap().messages_json, "[]");
}
