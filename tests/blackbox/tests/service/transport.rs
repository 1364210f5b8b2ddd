//! A peer that is slow, large or abrupt delays nobody else.

use futures_util::{FutureExt, future::join_all};
use toolfan_blackbox::*;
use toolfan_proto::{Policy, Progress, WorkerFrame, turn_event::Event};

#[tokio::test]
async fn a_worker_that_stops_reading_delays_nobody_and_its_cancels_go_first() {
    let service = serve("").await;
    let mut deaf = service.raw_worker([write("swallow")]).await;
    let _worker = service.worker([echo(read("echo"))]).await;
    let caller = service.caller().await;
    let calls = vec![padded("swallow", 1 << 20); 12];
    let mut running = caller.stream(turn(calls).with(|o| o.set_policy(Policy::Parallel))).await;
    assert!(matches!(running.next().await, Event::Started(_)));
    assert_eq!(caller.execute(turn(["echo"])).await.outcomes(), [Succeeded]);
    caller.cancel(&running.id).await.unwrap();
    let results = running.result().await.results;
    assert!(results.iter().all(|result| result.outcome() == Cancelled));

    // Of the calls that stood before the first cancel, none was said not to have run.
    let (mut arrived, mut cancelled) = (Vec::new(), false);
    while !cancelled {
        let frame = deaf.frame().await.unwrap().unwrap();
        arrived.extend(frame.calls.into_iter().map(|call| call.tool_use_id));
        cancelled = !frame.cancels.is_empty();
    }
    let mut reached = results.iter().filter(|result| arrived.contains(&result.tool_use_id));
    assert!(reached.all(|result| result.may_have_taken_effect));
    assert!(arrived.len() < 12, "the cancel waited behind every call");
}

#[tokio::test]
async fn a_caller_that_stops_reading_loses_progress_but_no_result() {
    let service = serve("").await;
    let mut worker = service.raw_worker([read("probe"), read("chatty")]).await;
    let mut running = service.caller().await.stream(turn(["chatty"])).await;
    let call = worker.call().await;
    let progress = Progress { call_id: call.id, message: "x".repeat(200), fraction: None };
    for _ in 0..500 {
        worker
            .send(WorkerFrame { progress: vec![progress.clone(); 100], ..Default::default() })
            .await;
    }
    worker.reply(&call, "done").await;
    worker.assert_idle(&service.caller().await).await;
    let mut reports = 0;
    let finished = loop {
        match running.next().await {
            Event::Finished(result) => break result,
            event => reports += usize::from(matches!(event, Event::Progress(_))),
        }
    };
    assert!((1..50_000).contains(&reports), "{reports}");
    assert_eq!([finished.text(), running.result().await.texts().remove(0)], ["done"; 2]);
}

#[tokio::test]
async fn a_long_turn_survives_thousands_of_dropped_ones_on_its_connection() {
    let service = serve("").await;
    let mut worker = service.raw_worker([write("long")]).await;
    let _worker = service.worker([hanging(read("hang"))]).await;
    let caller = service.caller().await;
    let long = caller.stream(turn(["long"])).await;
    for _ in 0..10 {
        let burst = (0..300).map(|_| caller.try_execute(turn(["hang"])));
        let mut burst = Box::pin(join_all(burst));
        assert!((&mut burst).now_or_never().is_none());
        // This answer comes from behind them on the same connection.
        tokio::select! {
            _ = burst => unreachable!(),
            described = caller.describe() => described.unwrap(),
        };
    }
    worker.serve("survived").await;
    assert_eq!(long.result().await.texts(), ["survived"]);
}

#[tokio::test]
async fn large_inputs_and_results_get_through_beside_small_ones() {
    let service = serve("").await;
    let _worker = service.worker([echo(read("echo"))]).await;
    let calls = [&padded("echo", 5 << 20), "echo", "echo", "echo", "echo"];
    let request =
        turn(calls).with(|o| (o.max_text_bytes, o.max_response_bytes) = (8 << 20, 32 << 20));
    let texts = service.caller().await.execute(request).await.texts();
    assert!(texts == calls.map(|call| name_and_input(call).1));
}

#[tokio::test]
async fn a_quiet_turn_stream_carries_heartbeats() {
    let service = serve("").await;
    let _worker = service.worker([hanging(read("hang"))]).await;
    let mut running = service.caller().await.stream(turn(["hang"])).await;
    assert!(matches!(running.next().await, Event::Started(_)));
    assert_eq!(soon(running.events.message()).await.unwrap(), Some(Default::default()));
}
