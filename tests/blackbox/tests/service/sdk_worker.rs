//! The Rust SDK's worker.

use std::time::Duration;

use serde_json::{Value, json};
use tonic::Code;
use toolfan_blackbox::*;
use toolfan_client::{Error, Json, Server, Tool, ToolError, Worker};
use toolfan_proto::turn_event::Event;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Sum {
    /// What to add up.
    terms: Vec<u64>,
}

#[tokio::test]
async fn a_typed_tool_gets_its_schema_and_its_input_from_its_type() {
    let service = serve("").await;
    let add = Tool::read("add", "Adds.", async |sum: Sum, call| {
        call.progress("adding", Some(0.5));
        Ok(Json(sum.terms.iter().sum::<u64>()))
    });
    let _worker = service.worker([add]).await;
    let caller = service.caller().await;
    let listed: Value = serde_json::from_str(&caller.listed().await.tools_json).unwrap();
    let schema = &listed[0]["input_schema"];
    assert_eq!(schema["required"], json!(["terms"]));
    assert_eq!(schema["properties"]["terms"]["description"], "What to add up.");
    let mut running = caller.stream(turn([r#"add {"terms":[9007199254740992,1]}"#])).await;
    while !matches!(running.next().await, Event::Progress(progress) if progress.message == "adding")
    {
    }
    assert_eq!(running.result().await.texts(), ["9007199254740993"]);
    let unfit = caller.execute(turn([r#"add {"terms":[1e30]}"#])).await;
    assert!(unfit.texts()[0].starts_with("Not executed:"));
}

#[tokio::test]
async fn a_tool_may_take_no_input() {
    let service = serve("").await;
    let _worker = service.worker([Tool::read("now", "The time.", async |(), _| Ok("noon"))]).await;
    assert_eq!(service.caller().await.execute(turn(["now"])).await.texts(), ["noon"]);
}

#[tokio::test]
async fn errors_panics_and_oversized_results_fail_only_their_own_call() {
    let service = serve("--max-request-bytes 100KiB").await;
    let crash = |spec| Tool::raw(spec, async |_| -> Result<(), _> { panic!("PRIVATE") });
    let _worker = service
        .worker([
            Tool::raw(read("parse"), async |_| Ok(Json("x".parse::<u8>()?))),
            crash(read("crash")),
            crash(write("crashing_write")),
            saying(write("flood"), &"x".repeat(200_000)),
            Tool::raw(write("unsure"), async |_| Err::<(), _>(ToolError::outcome_unknown())),
            saying(read("large"), &"x".repeat(60_000)),
        ])
        .await;
    let calls = ["parse", "crash", "crashing_write", "flood", "unsure", "large", "large"];
    let request = turn(calls).with(|options| options.set_policy(toolfan_proto::Policy::Parallel));
    let result = service.caller().await.execute(request).await;
    assert_eq!(
        result.outcomes(),
        [Failed, Failed, Failed, Succeeded, WorkerLost, Succeeded, Succeeded]
    );
    let texts = result.texts();
    assert_says(&texts[0], "ParseIntError");
    assert_says(&texts[2], "may have taken effect");
    assert_says(&texts[3], "ran to its end");
    assert!(!result.messages_json.contains("PRIVATE"));
}

#[tokio::test]
async fn a_cancel_stops_a_read_and_only_signals_a_write() {
    let service = serve("").await;
    let (look, mut looks) = gated(read("look").touching("a", ""));
    let (save, mut saves) = gated(write("save").touching("b", ""));
    let _worker = service.worker([look, save]).await;
    let caller = service.caller().await;
    let running = caller.stream(turn(["look", "save"])).await;
    let (mut look, save) = (looks.next().await, saves.next().await);
    caller.cancel(&running.id).await.unwrap();
    soon(look.answer.closed()).await;
    soon(save.call.cancelled()).await;
    save.finish("all the same");
}

#[tokio::test]
async fn draining_finishes_calls_and_fails_none() {
    let service = serve("").await;
    let (save, mut saves) = gated(write("save"));
    let old = service.worker([save]).await;
    let caller = service.caller().await;
    let running = caller.stream(turn(["save"])).await;
    let held = saves.next().await;
    let _new = service.worker([saying(write("save"), "new")]).await;
    let mut drained = Box::pin(old.drain());
    assert!(futures_util::poll!(&mut drained).is_pending());
    held.finish("old");
    soon(drained).await;
    assert_eq!(running.result().await.texts(), ["old"]);
    assert_eq!(caller.execute(turn(["save"])).await.texts(), ["new"]);
}

#[tokio::test]
async fn replacing_every_worker_under_load_fails_no_call() {
    let service = serve("").await;
    let tools = || [echo(read("look")), echo(write("save"))];
    let mut worker = service.worker(tools()).await;
    let caller = service.caller().await;
    for _ in 0..5 {
        let turns = (0..20).map(|_| caller.execute(turn(["look", "save", "save", "look"])));
        let replace = async {
            caller.execute(turn(["save"])).await;
            soon(worker.drain()).await;
            service.worker(tools()).await
        };
        let results;
        (results, worker) = tokio::join!(futures_util::future::join_all(turns), replace);
        results.iter().for_each(|result| assert_eq!(result.outcomes(), [Succeeded; 4]));
    }
}

#[tokio::test]
async fn it_reconnects_after_a_break_and_after_silence() {
    let service = serve("").await;
    let relay = Relay::to(&service.back().address).await;
    let (look, mut looks) = gated(read("look"));
    let worker = Worker::new("w").heartbeat(Duration::from_millis(500)).tool(look);
    let _worker = worker.start(Server::new(&relay.address)).await.unwrap();
    let caller = service.caller().await;
    for fault in [Relay::cut, Relay::freeze] {
        let running = caller.stream(turn(["look"])).await;
        let mut lost = looks.next().await;
        fault(&relay);
        soon(lost.answer.closed()).await;
        looks.next().await.finish("again");
        assert_eq!(running.result().await.texts(), ["again"]);
    }
}

#[tokio::test]
async fn it_moves_to_a_new_server_while_it_finishes_for_the_old_one() {
    let (mut old, new) = (setup("").single().await, setup("").single().await);
    let relay = Relay::to(&old.front.address).await;
    let (save, mut saves) = gated(write("save"));
    let worker = Worker::new("w").slots(1).tool(save);
    let _worker = worker.start(Server::new(&relay.address)).await.unwrap();
    let before = old.caller().await.stream(turn(["save"])).await;
    let held = saves.next().await;
    relay.point_at(&new.front.address);
    old.front.process.signal(Signal::TERM).unwrap();
    let mut after = new.caller().await.stream(turn(["save"])).await;
    assert!(matches!(after.next().await, Event::Started(_)));
    assert!(saves.is_empty(), "both streams share the one slot");
    held.finish("old");
    saves.next().await.finish("new");
    assert_eq!(before.result().await.texts(), ["old"]);
    assert_eq!(after.result().await.texts(), ["new"]);
    assert!(old.front.process.exit().await.unwrap().success());
}

#[tokio::test]
async fn its_tools_can_be_replaced_while_it_runs() {
    let service = serve("--tool-linger 0s").await;
    let worker = service.worker([echo(read("old"))]).await;
    worker.replace_tools(vec![echo(read("new"))]);
    let caller = service.caller().await;
    until(async || caller.tool_names().await == ["new"]).await;
    assert_eq!(caller.execute(turn(["new"])).await.outcomes(), [Succeeded]);
}

#[tokio::test]
async fn a_refused_hello_is_a_clear_error_and_a_rotated_token_is_followed() {
    let setup = setup("--caller-token-file callers --worker-token-file workers");
    setup.write("callers", "the-token-of-callers");
    setup.write("workers", "the-first-worker-token");
    let service = setup.start().await;
    let server = service.back().server().token_file(setup.path("workers"));
    let start = |tool, server| soon(Worker::new("w").tool(tool).start(server));
    for (name, server, code) in [
        ("look", service.back().server(), Code::Unauthenticated),
        ("no.dots", server.clone(), Code::InvalidArgument),
    ] {
        let refused = start(echo(read(name)), server).await.err();
        assert!(matches!(refused, Some(Error::Refused(status)) if status.code() == code));
    }
    let _worker = start(echo(write("save")), server).await.unwrap();
    setup.write("workers", "the-second-worker-token");
    until(async || service.back().process.log().contains("worker left")).await;
    let caller = Caller::connect(service.front.server().token("the-token-of-callers")).await;
    assert_eq!(caller.execute(turn(["save"])).await.outcomes(), [Succeeded]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_tool_that_blocks_in_place_holds_up_no_other_call() {
    let service = serve("").await;
    let (release, released) = std::sync::mpsc::sync_channel(1);
    let released = std::sync::Mutex::new(released);
    let block = move |_| {
        let wait = || released.lock().unwrap().recv_timeout(Duration::from_secs(10));
        std::future::ready(tokio::task::block_in_place(wait).map_err(ToolError::from))
    };
    let release = move |_| std::future::ready(release.send(()).map_err(ToolError::from));
    let _worker = service
        .worker([Tool::raw(read("block"), block), Tool::raw(read("release"), release)])
        .await;
    let result = service.caller().await.execute(turn(["block", "release"])).await;
    assert_eq!(result.outcomes(), [Succeeded; 2]);
}

#[tokio::test]
async fn the_model_reads_only_the_errors_that_were_meant_for_it() {
    let leak = || std::io::Error::other("GET /orders?api_key=PRIVATE");
    let tools = |prefix: &str| {
        let named = |name| read(&format!("{prefix}{name}"));
        [
            Tool::raw(named("leak"), move |_| async move { Err::<(), _>(leak().into()) }),
            Tool::raw(named("text"), async |_| Err::<(), _>(format!("No order {}.", 7).into())),
            Tool::raw(named("meant"), move |_| async move {
                Err::<(), _>(ToolError::new(leak().kind()))
            }),
        ]
    };
    let service = serve("").await;
    let _masking = service.worker(tools("")).await;
    let open = Worker::new("open").tools(tools("open_")).reveal_errors(true);
    let _revealing = open.start(service.back().server()).await.unwrap();
    let texts =
        service.caller().await.execute(turn(["leak", "text", "meant", "open_leak"])).await.texts();
    assert_says(&texts[0], "The tool failed with std::io::error::Error (error id ");
    assert!(!texts[0].contains("PRIVATE"));
    assert_eq!(texts[1..], ["No order 7.", "other error", "GET /orders?api_key=PRIVATE"]);
}
