//! The calls of a conversation stay with the worker that holds its state.

use futures_util::future::join_all;
use toolfan_blackbox::*;
use toolfan_proto::{Hello, Tool};

pub fn stateful(tool: Tool) -> Tool {
    Tool { stateful: true, ..tool }
}

#[tokio::test]
async fn a_conversation_stays_on_one_worker_even_as_others_join() {
    let service = serve("").await;
    let join = async |name: &str| {
        let tools = [stateful(write("shell")), stateful(read("cat")), read("browser/screenshot")];
        service.worker(tools.map(|tool| saying(tool, name))).await
    };
    let caller = service.caller().await;
    let holder = async |conversation: usize| {
        let calls = ["shell", "cat", "cat", "browser/screenshot"];
        let texts =
            caller.execute(turn(calls).conversation(&conversation.to_string())).await.texts();
        assert!(texts.iter().all(|text| *text == texts[0]), "{texts:?}");
        texts[0].clone()
    };
    let _first = (join("a").await, join("b").await);
    let holders = join_all((0..32).map(holder)).await;
    let _later = (join("c").await, join("d").await);
    assert_eq!(join_all((0..32).map(holder)).await, holders);
}

#[tokio::test]
async fn conversations_spread_evenly_over_workers() {
    let service = serve("").await;
    let names = ["a", "b", "c", "d", "e", "f"];
    let joining = names.map(|name| service.worker([saying(stateful(write("shell")), name)]));
    let _workers = join_all(joining).await;
    let caller = service.caller().await;
    let turns =
        (0..360).map(|chat| caller.execute(turn(["shell"]).conversation(&chat.to_string())));
    let holders: Vec<_> = join_all(turns).await.iter().flat_map(Results::texts).collect();
    let shares = names.map(|name| holders.iter().filter(|holder| *holder == name).count());
    // Five standard deviations around the even share of 60.
    assert!(shares.iter().all(|share| (25..=100).contains(share)), "{shares:?}");
}

#[tokio::test]
async fn the_model_is_told_once_that_the_state_is_lost() {
    let service = serve("").await;
    let mut holder = service.raw_worker([stateful(read("cat"))]).await;
    let caller = service.caller().await;
    let request = || turn(["cat"]).conversation("chat");
    tokio::join!(caller.execute(request()), holder.serve("old"));
    holder.send(toolfan_proto::WorkerFrame { drain: true, ..Default::default() }).await;
    holder.end().await.unwrap();
    let _heir = service.worker([saying(stateful(read("cat")), "fresh")]).await;
    let told = caller.execute(request()).await;
    assert_eq!((told.outcomes(), told.results[0].attempts), (vec![WorkerLost], 0));
    assert_says(&told.texts()[0], "state is lost");
    assert_eq!(caller.execute(request()).await.texts(), ["fresh"]);
}

#[tokio::test]
async fn a_stateful_read_does_not_move_when_its_worker_is_lost() {
    let service = serve("").await;
    let mut holder = service.raw_worker([stateful(read("cat"))]).await;
    let running = service.caller().await.stream(turn(["cat"])).await;
    holder.call().await;
    let _other = service.worker([echo(stateful(read("cat")))]).await;
    drop(holder);
    let result = running.result().await;
    assert_eq!(result.outcomes(), [WorkerLost]);
    assert_says(&result.texts()[0], "state is lost");
}

#[tokio::test]
async fn a_conversation_finds_its_worker_again_after_a_reconnect() {
    let service = serve("").await;
    let process = || Hello { instance: "p-1".into(), ..hello([stateful(read("cat"))]) };
    let mut holder = service.raw_worker_with(process()).await;
    let caller = service.caller().await;
    let request = || turn(["cat"]).conversation("chat");
    tokio::join!(caller.execute(request()), holder.serve("before"));
    let _other = service.worker([saying(stateful(read("cat")), "wrong worker")]).await;
    holder.send(toolfan_proto::WorkerFrame { drain: true, ..Default::default() }).await;
    holder.end().await.unwrap();
    let running = caller.stream(request()).await;
    let mut returned = service.raw_worker_with(process()).await;
    returned.serve("after").await;
    assert_eq!(running.result().await.texts(), ["after"]);
}
