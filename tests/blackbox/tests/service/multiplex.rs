//! `MultiplexTurns`: many turns on one stream.

use tonic::Code;
use toolfan_blackbox::*;
use toolfan_proto::{TurnEvent, multiplexed_event::Kind, turn_event::Event};

async fn start() -> (Service, Multiplexed, RawWorker) {
    let service = serve("").await;
    let worker = service.raw_worker([read("look"), write("save")]).await;
    let stream = service.caller().await.multiplex().await.unwrap();
    (service, stream, worker)
}

#[tokio::test]
async fn every_turn_is_answered_under_its_own_id_before_the_stream_ends() {
    let service = serve("").await;
    let _worker = service.worker([echo(read("echo"))]).await;
    let mut stream = service.caller().await.multiplex().await.unwrap();
    let input = |id| format!(r#"{{"turn":{id}}}"#);
    (0..300).for_each(|id| stream.start(id, turn([format!("echo {}", input(id))]), false));
    stream.requests.take();
    let mut answered = std::collections::BTreeSet::new();
    while answered.len() < 300 {
        let (id, Kind::Event(TurnEvent { event: Some(Event::Result(result)) })) =
            stream.next().await
        else {
            panic!("a turn that is not watched reports only its result")
        };
        assert_eq!(result.texts(), [input(id)]);
        assert!(answered.insert(id));
    }
    assert_eq!(soon(stream.responses.message()).await.unwrap(), None);
}

#[tokio::test]
async fn a_watched_turn_reports_as_a_stream_does() {
    let (_service, mut stream, mut worker) = start().await;
    stream.start(7, turn(["look"]), true);
    let call = worker.call().await;
    let mut next = async || match stream.next().await {
        (7, Kind::Event(event)) => event.event.unwrap(),
        other => panic!("{other:?}"),
    };
    assert!(matches!(next().await, Event::Accepted(_)));
    assert!(matches!(next().await, Event::Started(_)));
    worker.progress(&call, "on it", None).await;
    assert!(matches!(next().await, Event::Progress(_)));
    worker.reply(&call, "done").await;
    assert!(matches!(next().await, Event::Finished(_)));
    assert!(matches!(next().await, Event::Result(_)));
}

#[tokio::test]
async fn a_refusal_or_a_cancel_touches_only_its_own_turn() {
    let (_service, mut stream, mut worker) = start().await;
    stream.start(1, turn(["look"]), false);
    let kept = worker.call().await;
    for (id, request) in [(2, turn_json("nonsense")), (1, turn(["save"]))] {
        stream.start(id, request, false);
        let (refused, status) = stream.refusal().await;
        assert_eq!((refused, status.code()), (id, Code::InvalidArgument));
    }
    stream.start(2, turn(["look"]), false);
    let stopped = worker.call().await;
    stream.cancel(99);
    stream.cancel(2);
    let (id, result) = stream.result().await;
    assert_eq!((id, result.outcomes()), (2, vec![Cancelled]));
    assert_eq!(worker.cancel().await, stopped.id);
    worker.reply(&kept, "kept").await;
    let (id, result) = stream.result().await;
    assert_eq!((id, result.texts()), (1, vec!["kept".into()]));
}

#[tokio::test]
async fn a_turn_that_joined_another_can_be_cancelled() {
    let (service, mut stream, mut worker) = start().await;
    let _first = service.caller().await.stream(turn(["save"]).key("k")).await;
    worker.call().await;
    stream.start(1, turn(["save"]).key("k"), true);
    stream.next().await;
    stream.cancel(1);
    let (_, result) = stream.result().await;
    assert_eq!(result.outcomes(), [Cancelled]);
    assert!(result.results[0].may_have_taken_effect);
}

#[tokio::test]
async fn a_broken_stream_ends_its_turns_but_for_those_with_a_key() {
    let (service, stream, mut worker) = start().await;
    stream.start(1, turn(["save"]).key("k"), false);
    let keyed = worker.call().await;
    stream.start(2, turn(["look"]), false);
    let plain = worker.call().await;
    drop(stream);
    assert_eq!(worker.cancel().await, plain.id);
    worker.reply(&keyed, "saved").await;
    assert_eq!(service.caller().await.execute(turn(["save"]).key("k")).await.texts(), ["saved"]);
}
