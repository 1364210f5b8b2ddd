//! Tokens, roles, namespaces and tool patterns.

use tonic::{Code, Status};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
};
use toolfan_blackbox::*;
use toolfan_client::Server;
use toolfan_proto::{CheckHistoryRequest, ListToolsRequest, Tool, TurnOptions};

/// Each is a namespace, a role and further settings. Its token is [`token`] of its name.
const CREDENTIALS: [(&str, &str, &str, &str); 6] = [
    ("red_caller", "red", "caller", ""),
    ("red_worker", "red", "worker", ""),
    ("blue_caller", "blue", "caller", ""),
    ("blue_worker", "blue", "worker", ""),
    ("red_reader", "red", "caller", r#"tools = ["look*"]"#),
    ("red_looker", "red", "worker", r#"tools = ["look*"]"#),
];

fn token(name: &str) -> String {
    format!("token-of-the-{name}")
}

fn tenants(flags: &str) -> Setup {
    let setup = setup(flags);
    let tables = CREDENTIALS.map(|(name, namespace, role, more)| {
        setup.write(name, &token(name));
        format!("[[credentials]]\nrole = '{role}'\nnamespace = '{namespace}'\ntoken_file = '{name}'\n{more}\n")
    });
    setup.config(&tables.concat())
}

async fn caller(service: &Service, name: &str) -> Caller {
    Caller::connect(service.front.server().token(token(name))).await
}

async fn worker(service: &Service, name: &str, tools: &[Tool]) -> Result<RawWorker, Status> {
    RawWorker::join(&service.back().server().token(token(name)), hello(tools.to_vec())).await
}

async fn reflect(server: &Server) -> Result<(), Status> {
    let mut stub = ServerReflectionClient::new(server.connect().await.unwrap());
    let nothing = futures_util::stream::empty::<ServerReflectionRequest>();
    stub.server_reflection_info(server.request(nothing).unwrap()).await.map(drop)
}

#[tokio::test]
async fn no_rpc_answers_without_the_right_token() {
    let service = tenants("").start().await;
    let mut red = worker(&service, "red_worker", &[read("probe"), write("save")]).await.unwrap();
    let owner = caller(&service, "red_caller").await;
    let save = || turn(["save"]).key("k");
    let running = owner.stream(save()).await;
    let call = red.call().await;
    let server = service.front.server();
    for (stranger, code) in [
        (server.clone(), Code::Unauthenticated),
        (server.clone().token(token("nobody")), Code::Unauthenticated),
        (server.clone().token(&token("red_caller")[..20]), Code::Unauthenticated),
        (server.clone().token(token("red_worker")), Code::PermissionDenied),
    ] {
        let stranger = Caller::connect(stranger).await;
        let denials = [
            stranger.try_execute(save()).await.err(),
            stranger.stub().stream_turn(stranger.request(save())).await.err(),
            stranger.try_feed(TurnOptions::default()).await.err(),
            stranger.multiplex().await.err(),
            stranger.cancel(&running.id).await.err(),
            stranger.cancel_key("k").await.err(),
            stranger.list(ListToolsRequest::default()).await.err(),
            stranger.stub().inspect_turn(stranger.request(save())).await.err(),
            stranger.describe().await.err(),
            stranger
                .stub()
                .check_history(stranger.request(CheckHistoryRequest::default()))
                .await
                .err(),
        ];
        assert_eq!(denials.map(|denial| denial.map(|status| status.code())), [Some(code); 10]);
    }
    let tokenless = RawWorker::join(&service.back().server(), hello([write("save")])).await;
    assert_eq!(tokenless.unwrap_err().code(), Code::Unauthenticated);
    for (name, code) in [("nobody", Code::Unauthenticated), ("red_caller", Code::PermissionDenied)]
    {
        assert_eq!(worker(&service, name, &[write("save")]).await.unwrap_err().code(), code);
    }
    assert_eq!(reflect(&server).await.unwrap_err().code(), Code::Unauthenticated);
    reflect(&server.clone().token(token("red_caller"))).await.unwrap();

    red.assert_idle(&owner).await;
    red.reply(&call, "undisturbed").await;
    assert_eq!(running.result().await.texts(), ["undisturbed"]);
    let mut health = HealthClient::new(server.connect().await.unwrap());
    health.check(HealthCheckRequest::default()).await.unwrap();
    for path in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(service.front.admin_status(path).await, 200);
    }
}

#[tokio::test]
async fn another_namespace_cannot_see_call_join_or_cancel() {
    let service = tenants("").start().await;
    let mut red = worker(&service, "red_worker", &[read("probe"), write("save")]).await.unwrap();
    let mut blue = worker(&service, "blue_worker", &[read("own")]).await.unwrap();
    let (owner, other) =
        (caller(&service, "red_caller").await, caller(&service, "blue_caller").await);
    let save = || turn(["save"]).key("k");
    let running = owner.stream(save()).await;
    let call = red.call().await;

    assert_eq!(other.tool_names().await, ["own"]);
    for cancelled in [other.cancel(&running.id).await, other.cancel_key("k").await] {
        assert_eq!(cancelled.unwrap_err().code(), Code::NotFound);
    }
    let inspected = other.stub().inspect_turn(other.request(save())).await.unwrap().into_inner();
    assert_eq!(inspected.calls[0].effect, 0);
    let mut stream = other.multiplex().await.unwrap();
    stream.start(1, save(), false);
    let multiplexed = stream.result().await.1;
    let (feed, fed) = other.feed(TurnOptions::default().key("k")).await;
    feed.send(event::opening(&["save"]).into_iter().chain(event::ending("tool_use"))).await;
    let (fed, unary) = (fed.result().await, other.execute(save()).await);
    for result in [multiplexed, fed, unary, other.stream(save()).await.result().await] {
        assert_eq!(result.outcomes(), [UnknownTool]);
        assert!(result.turn_id != running.id && !result.messages_json.contains("probe"));
    }

    blue.reply(&call, "forged").await;
    blue.replace_tools(hello([write("save")])).await;
    red.assert_idle(&owner).await;
    red.reply(&call, "red").await;
    assert_eq!(running.result().await.texts(), ["red"]);
    assert_eq!(other.execute(save()).await.outcomes(), [UnknownTool]);

    let again = || turn(["save"]).key("shared");
    let (ours, our_call) = tokio::join!(owner.execute(again()), red.serve("red"));
    let (theirs, their_call) = tokio::join!(other.execute(again()), blue.serve("blue"));
    assert_eq!([ours.texts(), theirs.texts()], [["red"], ["blue"]]);
    assert_ne!(their_call.idempotency_key, our_call.idempotency_key);
    assert_eq!(other.execute(again()).await.texts(), ["blue"]);
}

#[tokio::test]
async fn a_credential_is_held_to_its_tool_patterns() {
    let service = tenants("").start().await;
    let overreach = worker(&service, "red_looker", &[read("look"), write("save")]).await;
    assert_eq!(overreach.unwrap_err().code(), Code::PermissionDenied);
    let mut looker = worker(&service, "red_looker", &[read("look")]).await.unwrap();
    let mut red = worker(&service, "red_worker", &[write("save")]).await.unwrap();
    let (owner, reader) =
        (caller(&service, "red_caller").await, caller(&service, "red_reader").await);
    assert_eq!(reader.tool_names().await, ["look"]);
    let request = turn(["look", "save", &batch(["save"])]).allow(&["*"]);
    let (result, _) = tokio::join!(reader.execute(request), looker.serve("seen"));
    assert_eq!(result.outcomes(), [Succeeded, UnknownTool, UnknownTool]);

    tokio::join!(owner.execute(turn(["save"]).key("k")), red.serve("secret"));
    assert_eq!(reader.refusal(turn(["save"]).key("k")).await.code(), Code::InvalidArgument);
}

#[tokio::test]
async fn one_namespace_cannot_use_up_the_server() {
    let service = tenants("--max-turns 4 --max-workers 2 --max-held-bytes 2MiB").start().await;
    let _red = worker(&service, "red_worker", &[read("look")]).await.unwrap();
    let second = worker(&service, "red_worker", &[read("look")]).await;
    assert_eq!(second.unwrap_err().code(), Code::ResourceExhausted);
    let mut blue = worker(&service, "blue_worker", &[read("look")]).await.unwrap();
    let greedy = caller(&service, "red_caller").await;
    let large = || turn([padded("look", 600_000)]);
    let _first = greedy.stream(large()).await;
    assert_refused(&greedy.refusal(large()).await, Code::ResourceExhausted, "max_held_bytes");
    let _second = greedy.stream(turn(["look"])).await;
    assert_refused(&greedy.refusal(turn(["look"])).await, Code::ResourceExhausted, "namespace");
    let modest = caller(&service, "blue_caller").await;
    assert_eq!(tokio::join!(modest.execute(large()), blue.serve("served")).0.texts(), ["served"]);
}

#[tokio::test]
async fn one_namespace_cannot_fill_the_record() {
    let service = tenants("--max-record-bytes 600B").start().await;
    let mut red = worker(&service, "red_worker", &[write("save")]).await.unwrap();
    let mut blue = worker(&service, "blue_worker", &[write("save")]).await.unwrap();
    let save = |key| turn(["save"]).key(key);
    let greedy = caller(&service, "red_caller").await;
    tokio::join!(greedy.execute(save("first")), red.serve("saved"));
    assert_refused(&greedy.refusal(save("second")).await, Code::ResourceExhausted, "record");
    let modest = caller(&service, "blue_caller").await;
    assert_eq!(tokio::join!(modest.execute(save("k")), blue.serve("saved")).0.texts(), ["saved"]);
}

#[tokio::test]
async fn tokens_rotate_without_a_restart_and_open_streams_lose_their_right() {
    let setup = tenants("");
    let service = setup.start().await;
    let mut red = worker(&service, "red_worker", &[write("save")]).await.unwrap();
    let (old, new) = (caller(&service, "red_caller").await, caller(&service, "new_caller").await);
    let mut stream = old.multiplex().await.unwrap();
    let running = old.stream(turn(["save"])).await;
    let call = red.call().await;

    setup.write("red_caller", &format!("# rotated\r\n{}\r\n", token("new_caller")));
    setup.write("red_worker", &token("new_worker"));
    setup.write("blue_caller", "too short");
    until(async || new.describe().await.is_ok()).await;
    assert_eq!(old.describe().await.unwrap_err().code(), Code::Unauthenticated);
    stream.start(1, turn(["save"]), false);
    assert_eq!(stream.refusal().await.0, 1);
    red.told_to_drain().await;
    red.reply(&call, "finished").await;
    assert_eq!(running.result().await.texts(), ["finished"]);
    red.end().await.unwrap();
    worker(&service, "new_worker", &[write("save")]).await.unwrap();
    caller(&service, "blue_caller").await.describe().await.expect("a bad file changes nothing");
}

#[tokio::test]
async fn logs_and_admin_pages_hold_no_content_and_no_token() {
    let service = tenants("").variable("RUST_LOG", "trace").start().await;
    let mut red = worker(&service, "red_worker", &[write("save")]).await.unwrap();
    let owner = caller(&service, "red_caller").await;
    let request = turn([r#"save {"a":"PRIVATE input"}"#, r#"save ["PRIVATE input"]"#])
        .with(|options| options.context.extend([("user".into(), "PRIVATE context".into())]));
    let running = owner.stream(request).await;
    let call = red.call().await;
    red.progress(&call, "PRIVATE progress", None).await;
    red.fail(&call, "PRIVATE output").await;
    running.result().await;
    owner.refusal(turn_json(r#"{"content":["PRIVATE turn"]}"#)).await;
    for replica in [&service.front, service.back()] {
        let (page, metrics) = (replica.admin_get("/").await, replica.admin_get("/metrics").await);
        for text in [replica.process.log(), page, metrics] {
            assert!(!text.contains("PRIVATE") && !text.contains("token-of"), "{text}");
        }
    }
}
