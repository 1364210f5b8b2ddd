//! A write's result survives a broken stream, and a write that never arrived is sent again.

use futures_util::stream::{BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use toolfan_blackbox::*;
use toolfan_client::{RunningWorker, Server, Transport, Worker};
use toolfan_proto::{
    Call, CallResult, Content, Hello, Offer, ServerFrame, Welcome, WorkerFrame, turn_event::Event,
};

/// A worker with one slot and the gated write `book`.
async fn booking_behind_a_relay(service: &Service) -> (Relay, Gate, RunningWorker) {
    let (relay, (book, books)) = (Relay::to(&service.back().address).await, gated(write("book")));
    let worker = Worker::new("w").slots(1).tool(book).start(Server::new(&relay.address)).await;
    (relay, books, worker.unwrap())
}

fn keeping(stream_number: u64) -> Hello {
    Hello { instance: "one".into(), stream_number, ..hello([read("probe"), write("book")]) }
}

#[tokio::test]
async fn a_running_write_moves_to_the_next_stream_on_any_replica() {
    let service = serve("").await;
    let (relay, mut books, _worker) = booking_behind_a_relay(&service).await;
    let caller = service.caller().await;
    let mut running = caller.stream(turn(["book"])).await;
    let held = books.next().await;
    assert!(matches!(running.next().await, Event::Started(_)));
    for (number, replica) in [&service.front, service.back(), service.back()].iter().enumerate() {
        relay.point_at(&replica.address);
        relay.cut();
        let report = async {
            loop {
                held.call.progress(number.to_string(), None);
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        };
        let heard = async {
            loop {
                let Event::Progress(progress) = running.next().await else {
                    panic!("not progress")
                };
                if progress.message == number.to_string() {
                    break;
                }
            }
        };
        tokio::select! {
            () = report => {}
            () = heard => {}
        }
    }
    assert!(!held.call.is_cancelled());
    held.finish("booked");
    let result = running.result().await;
    assert_eq!((result.texts(), result.results[0].attempts), (vec!["booked".into()], 1));
    // Its one slot is free again.
    let next = caller.stream(turn(["book"])).await;
    books.next().await.finish("next");
    assert_eq!(next.result().await.texts(), ["next"]);
}

#[tokio::test]
async fn a_result_that_was_lost_on_its_way_is_handed_over() {
    let service = serve("").await;
    let (relay, mut books, _worker) = booking_behind_a_relay(&service).await;
    let running = service.caller().await.stream(turn(["book"])).await;
    let held = books.next().await;
    relay.freeze();
    held.finish("booked");
    // On this one thread, the tool and its worker are done before any timer fires.
    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    relay.cut();
    assert_eq!(running.result().await.texts(), ["booked"]);
    assert!(books.is_empty());
}

#[tokio::test]
async fn a_write_that_was_lost_on_its_way_is_sent_again() {
    let service = serve("").await;
    let (relay, mut books, _worker) = booking_behind_a_relay(&service).await;
    relay.freeze();
    let mut running = service.caller().await.stream(turn(["book"])).await;
    assert!(matches!(running.next().await, Event::Started(_)));
    relay.cut();
    books.next().await.finish("booked");
    let result = running.result().await;
    assert_eq!((result.texts(), result.results[0].attempts), (vec!["booked".into()], 1));
    assert!(books.is_empty());
}

#[tokio::test]
async fn only_the_same_process_is_asked_and_a_write_is_in_doubt_without_it() {
    let service = serve("").await;
    let caller = service.caller().await;
    for cancels in [false, true] {
        let mut worker = service.raw_worker_with(keeping(1)).await;
        let running = caller.stream(turn(["book"])).await;
        worker.call().await;
        drop(worker);
        let mut other =
            service.raw_worker_with(Hello { instance: "two".into(), ..keeping(2) }).await;
        let mut forgetful = service.raw_worker_with(keeping(0)).await;
        if cancels {
            caller.cancel(&running.id).await.unwrap();
        }
        let result = running.result().await;
        assert_eq!(result.outcomes(), [if cancels { Cancelled } else { WorkerLost }]);
        assert!(result.results[0].may_have_taken_effect);
        for worker in [&mut other, &mut forgetful] {
            worker.send(WorkerFrame { drain: true, ..Default::default() }).await;
            worker.end().await.unwrap();
            assert_eq!(worker.unread_calls(), 0);
        }
    }
}

#[tokio::test]
async fn a_recall_has_no_input_and_its_answer_is_confirmed() {
    let service = serve("").await;
    let (mut worker, caller) = (service.raw_worker_with(keeping(7)).await, service.caller().await);
    let running = caller.stream(turn([r#"book {"seat":1}"#])).await;
    let call = worker.call().await;
    drop(worker);
    let mut worker = service.raw_worker_with(keeping(8)).await;
    let recall = worker.call().await;
    assert_eq!((recall.write_id, recall.recall_from, &*recall.input_json), (call.write_id, 7, ""));
    worker
        .report(CallResult { call_id: recall.id, never_arrived: true, ..Default::default() })
        .await;
    let again = worker.serve("booked").await;
    assert_eq!((again.recall_from, &again.input_json), (0, &call.input_json));
    assert_eq!(running.result().await.texts(), ["booked"]);
    assert_ne!(call.write_id, again.write_id);
    worker.told_to_forget(again.write_id).await;
}

#[tokio::test]
async fn a_stream_that_the_worker_gave_up_is_recalled_from_as_its_first_hello_named_it() {
    let service = serve("").await;
    let (mut old, caller) = (service.raw_worker_with(keeping(1)).await, service.caller().await);
    let running = caller.stream(turn(["book"])).await;
    let call = old.call().await;
    old.replace_tools(Hello { instance: "another".into(), ..keeping(0) }).await;
    // The old stream stays open, as when only the worker's side of it has been reset.
    let hello = Hello { oldest_open_stream: 2, ..keeping(2) };
    let mut new = RawWorker::join(&service.front.server(), hello).await.unwrap();
    let recall = new.serve("booked").await;
    assert_eq!((recall.write_id, recall.recall_from), (call.write_id, 1));
    assert_eq!(running.result().await.texts(), ["booked"]);
    old.end().await.unwrap();
}

#[tokio::test]
async fn a_result_that_only_reaches_the_ledger_still_answers_the_turn_that_waits_for_it() {
    let service = serve("").await;
    let (mut worker, caller) = (service.raw_worker_with(keeping(1)).await, service.caller().await);
    let running = caller.stream(turn(["book"]).key("k")).await;
    let Call { write_id, ledger_id, .. } = worker.call().await;
    let result = Some(CallResult { content: vec![Content::text("booked")], ..Default::default() });
    let offers = vec![Offer { ledger_id, write_id, result }];
    worker.send(WorkerFrame { offers, ..Default::default() }).await;
    let client = service.client();
    until(async || {
        let pages = client.list_writes(Default::default()).await.unwrap();
        pages.any(async |page| page.unwrap().writes.iter().any(|row| row.settled_late)).await
    })
    .await;
    drop(worker);
    assert_eq!(running.result().await.texts(), ["booked"]);
}

#[tokio::test]
async fn a_write_is_sent_again_only_on_the_word_of_a_worker_that_answers_recalls() {
    let service = serve("").await;
    let (mut worker, caller) = (service.raw_worker_with(keeping(0)).await, service.caller().await);
    let running = caller.stream(turn(["book"])).await;
    let call_id = worker.call().await.id;
    worker
        .report(CallResult { call_id, is_error: true, never_arrived: true, ..Default::default() })
        .await;
    assert_eq!(running.result().await.outcomes(), [Failed]);
    worker.assert_idle(&caller).await;
}

/// Plays the server's part, to put frames in an order that only a frozen replica would.
struct Scripted(mpsc::Sender<Opened>);

struct Opened {
    to_worker: mpsc::Sender<Result<ServerFrame, Status>>,
    from_worker: BoxStream<'static, WorkerFrame>,
}

#[tonic::async_trait]
impl Transport for Scripted {
    async fn open(
        &self,
        from_worker: BoxStream<'static, WorkerFrame>,
    ) -> Result<BoxStream<'static, Result<ServerFrame, Status>>, Status> {
        let (to_worker, frames) = mpsc::channel(8);
        let welcome = Some(Welcome { max_frame_bytes: 4096, ..Default::default() });
        to_worker.try_send(Ok(ServerFrame { welcome, ..Default::default() })).unwrap();
        self.0.try_send(Opened { to_worker, from_worker }).unwrap();
        Ok(Box::pin(ReceiverStream::new(frames)))
    }
}

impl Opened {
    async fn ask(&mut self, call: Call, drain: bool) -> CallResult {
        let frame = ServerFrame { calls: vec![call], drain, ..Default::default() };
        self.to_worker.try_send(Ok(frame)).unwrap();
        loop {
            let frame = soon(self.from_worker.next()).await.unwrap();
            if let Some(result) = frame.results.into_iter().next() {
                return result;
            }
        }
    }
}

#[tokio::test]
async fn a_write_that_was_said_never_to_have_arrived_does_not_run_if_it_still_does() {
    let (streams, mut opened) = mpsc::channel(8);
    let worker = Worker::new("w").tool(saying(write("book"), "booked"));
    let _worker = worker.start(Scripted(streams)).await.unwrap();
    let call = |write_id, recall_from| Call {
        id: write_id,
        tool: "book".into(),
        write_id,
        recall_from,
        ..Default::default()
    };
    let mut old = opened.recv().await.unwrap();
    assert!(!old.ask(call(1, 0), true).await.is_error);
    let mut new = soon(opened.recv()).await.unwrap();
    assert_eq!(new.ask(call(1, 1), false).await.content[0].as_text(), Some("booked"));
    assert!(new.ask(call(2, 1), false).await.never_arrived);
    let late = old.ask(call(2, 0), false).await;
    assert_says(late.content[0].as_text().unwrap(), "Not executed");
}
