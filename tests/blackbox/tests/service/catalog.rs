//! Which tools are taken, how they are listed, and what happens while definitions differ.

use serde_json::{Value, json};
use tonic::Code;
use toolfan_blackbox::*;
use toolfan_proto::{Effect, Hello, ListToolsRequest, Tool};

async fn declared(caller: &Caller) -> Vec<Value> {
    serde_json::from_str(&caller.listed().await.tools_json).unwrap()
}

fn with_property(tool: Tool, name: &str, schema: Value) -> Tool {
    tool.schema(json!({"type": "object", "properties": {name: schema}, "required": [name]}))
}

#[tokio::test]
async fn tools_are_listed_by_name_in_the_providers_form() {
    let service = serve("").await;
    let extra_json = r#"{"strict":true}"#.into();
    let strict = Tool { description: "Looks.".into(), extra_json, ..read("look") };
    let bash = Tool { input_schema_json: String::new(), ..write("bash") };
    let _worker = service.worker([write("save"), strict, bash].map(echo)).await;
    let caller = service.caller().await;
    assert_eq!(caller.tool_names().await, ["bash", "look", "save"]);
    let tools = declared(&caller).await;
    assert_eq!((tools.len(), &tools[1]["name"]), (2, &json!("save")));
    assert_eq!((&tools[0]["description"], &tools[0]["strict"]), (&json!("Looks."), &json!(true)));
    assert_eq!(tools[0]["input_schema"]["type"], "object");
    assert_eq!(caller.execute(turn([r#"bash {"any":1}"#])).await.outcomes(), [Succeeded]);

    let some =
        ListToolsRequest { allowed_tools: vec!["s*".into()], include_batch_tool: true, format: 0 };
    let names: Vec<_> =
        caller.list(some).await.unwrap().tools.into_iter().map(|t| t.name).collect();
    assert_eq!(names, ["batch_tool", "save"]);
}

#[tokio::test]
async fn the_same_tools_give_the_same_bytes_on_every_server() {
    let mut lists = Vec::new();
    for names in [["a", "b", "c", "d"], ["d", "b", "a", "c"]] {
        let service = serve("").await;
        let _first = service.raw_worker(names[..2].iter().map(|name| read(name))).await;
        let _second = service.raw_worker(names[2..].iter().map(|name| read(name))).await;
        lists.push(service.caller().await.listed().await.tools_json);
    }
    assert_eq!(lists[0], lists[1]);
}

#[tokio::test]
async fn schemas_are_read_in_their_dialect_and_listed_as_2020_12() {
    let service = serve("").await;
    let tuple = json!([{"type": "string"}, {"type": "integer"}]);
    let old = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": {"pair": {"type": "array", "items": tuple}},
    });
    let new = with_property(read("new"), "pair", json!({"prefixItems": tuple}));
    let _worker = service.worker([echo(read("old").schema(old)), echo(new)]).await;
    let caller = service.caller().await;
    for tool in ["old", "new"] {
        let calls = [r#"["a",1]"#, r#"[1,"a"]"#].map(|pair| format!(r#"{tool} {{"pair":{pair}}}"#));
        assert_eq!(caller.execute(turn(calls)).await.outcomes(), [Succeeded, InvalidInput]);
    }
    let listed = &declared(&caller).await[1]["input_schema"];
    assert_eq!(listed["properties"]["pair"], json!({"type": "array", "prefixItems": tuple}));
    assert_eq!(listed.get("$schema"), None);
}

#[tokio::test]
async fn a_root_any_of_is_listed_without_it_and_validated_with_it() {
    let service = serve("").await;
    let mut worker = service.raw_worker([read("find")]).await;
    let branch = |name: &str| json!({"properties": {name: {"type": "string"}}, "required": [name]});
    let either = json!({"type": "object", "anyOf": [branch("serial"), branch("label")]});
    worker.replace_tools(hello([read("find").schema(either)])).await;
    let caller = service.caller().await;
    let listed = &declared(&caller).await[0]["input_schema"];
    assert!(listed.get("anyOf").is_none() && listed.get("required").is_none());
    assert_eq!(listed["properties"].as_object().unwrap().len(), 2);
    let running = caller.stream(turn(["find", r#"find {"label":"x"}"#])).await;
    worker.serve("found").await;
    assert_eq!(running.result().await.outcomes(), [InvalidInput, Succeeded]);
}

#[tokio::test]
async fn a_schema_may_refer_to_itself() {
    let service = serve("").await;
    let reference = json!({"$ref": "#/$defs/Folder"});
    let folder = json!({"type": "object", "properties": {"inner": reference}});
    let schema = json!({"$ref": "#/$defs/Folder", "$defs": {"Folder": folder}});
    let _worker = service.worker([echo(read("walk").schema(schema))]).await;
    let caller = service.caller().await;
    let calls = [r#"walk {"inner":{"inner":{}}}"#, r#"walk {"inner":{"inner":7}}"#];
    assert_eq!(caller.execute(turn(calls)).await.outcomes(), [Succeeded, InvalidInput]);
    let listed = &declared(&caller).await[0]["input_schema"];
    assert_eq!((&listed["type"], &listed["$defs"]["Folder"]), (&json!("object"), &folder));
}

#[tokio::test]
async fn a_reference_that_leads_only_to_itself_does_not_stop_the_server() {
    let service = serve("").await;
    let circle = json!({"a": {"$ref": "#/$defs/b"}, "b": {"allOf": [{"$ref": "#/$defs/a"}]}});
    let schemas = [json!({"$ref": "#"}), json!({"$ref": "#/$defs/a", "$defs": circle})];
    let tools = ["one", "two"].into_iter().zip(schemas).map(|(name, s)| echo(read(name).schema(s)));
    let worker =
        toolfan_client::Worker::new("circles").partial().tools(tools).tool(echo(read("ok")));
    let _worker = worker.start(service.back().server()).await.unwrap();
    let result = service.caller().await.execute(turn(["one", "two", "ok"])).await;
    assert_eq!(result.outcomes()[2], Succeeded);
}

#[tokio::test]
async fn a_bad_tool_is_refused_with_the_reason_and_nothing_is_fetched() {
    let service = serve("").await;
    let mock = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let remote = format!("http://{}/schema.json", mock.local_addr().unwrap());
    let bad = [
        (with_property(read("dangling"), "a", json!({"$ref": "#/$defs/Gone"})), "schema"),
        (with_property(read("remote"), "a", json!({"$ref": remote})), "schema"),
        (read("dialect").schema(json!({"$schema": remote, "type": "object"})), "schema"),
        (with_property(read("mistyped"), "a", json!({"type": "text"})), "schema"),
        (read("scalar").schema(json!({"type": "string"})), "object"),
        (Tool { input_schema_json: "{".into(), ..read("torn") }, "JSON"),
        (read("crm.find"), "name"),
        (read(&"n".repeat(129)), "128"),
        (read("batch_tool"), "reserved"),
        (Tool { effect: 0, ..read("undeclared") }, "effect"),
        (Tool { hedge: true, ..write("hedged_write") }, "hedge"),
        (Tool { timeout: Some(Default::default()), ..read("instant") }, "timeout"),
        (read("pointless").touching("files", "path"), "key_pointer"),
    ];
    let server = service.back().server();
    for (tool, words) in &bad {
        let status =
            RawWorker::join(&server, hello([read("good"), tool.clone()])).await.unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument);
        assert_says(status.message(), &tool.name[..4]);
        assert_says(status.message(), words);
    }
    let twice = RawWorker::join(&server, hello([read("twin"), write("twin")])).await.unwrap_err();
    assert_says(twice.message(), "twin");
    let caller = service.caller().await;
    assert!(caller.tool_names().await.is_empty());

    let tools = bad.iter().map(|(tool, _)| tool.clone()).chain([read("good")]);
    let bridge = service.raw_worker_with(Hello { partial: true, ..hello(tools) }).await;
    bad.iter().for_each(|(tool, words)| assert_says(&bridge.welcome.refused[&tool.name], words));
    assert_eq!(caller.tool_names().await, ["good"]);
    mock.set_nonblocking(true).unwrap();
    assert!(mock.accept().is_err(), "the server fetched a reference");
}

#[tokio::test]
async fn a_tool_that_the_provider_would_reject_is_left_out_with_the_reason() {
    let service = serve("").await;
    let _worker =
        service.raw_worker([with_property(read("odd"), "a b", json!({})), read("ok")]).await;
    let caller = service.caller().await;
    assert_says(&caller.listed().await.left_out["odd"], "a b");
    assert_eq!(declared(&caller).await.len(), 1);
}

#[tokio::test]
async fn during_a_deploy_the_newest_is_listed_and_calls_go_where_they_fit() {
    let service = serve("").await;
    let _old = service.worker([saying(with_property(write("find"), "id", json!({})), "old")]).await;
    let new = service.worker([saying(with_property(read("find"), "ids", json!({})), "new")]).await;
    let caller = service.caller().await;
    let listed = caller.listed().await.tools.remove(0);
    assert_says(&listed.input_schema_json, "ids");
    assert_eq!(listed.effect(), Effect::Write);
    let calls = [r#"find {"id":1}"#, r#"find {"ids":[1]}"#, r#"find {"id":1}"#, "find"];
    let result = caller.execute(turn(calls)).await;
    assert_eq!(result.texts()[..3], ["old", "new", "old"]);
    assert_says(&result.texts()[3], "ids");
    new.drain().await;
    until(async || !caller.listed().await.tools_json.contains("ids")).await;
}

#[tokio::test]
async fn a_tool_outlasts_its_worker_for_a_while() {
    let service = serve("--tool-linger 2s --worker-wait 100ms").await;
    service.worker([echo(write("save"))]).await.drain().await;
    let caller = service.caller().await;
    let result = caller.execute(turn(["save"])).await;
    assert_eq!(result.outcomes(), [Unavailable]);
    assert!(!result.results[0].may_have_taken_effect);
    until(async || caller.tool_names().await.is_empty()).await;
    assert_eq!(caller.execute(turn(["save"])).await.outcomes(), [UnknownTool]);
}

#[tokio::test]
async fn a_tool_named_in_the_config_is_always_listed_and_has_its_own_wait() {
    let config = r#"
        worker_wait = "1ms"
        tool_linger = "0s"
        [tools.render]
        effect = "read"
        wait = "60s"
        input_schema = { type = "object", required = ["scene"] }
        [tools.hasty]
        effect = "read"
    "#;
    let service = setup("").config(config).start().await;
    let caller = service.caller().await;
    let mut running = caller.stream(turn([r#"render {"scene":1}"#, "render", "hasty"])).await;
    assert_eq!(running.finished().await.outcome(), InvalidInput);
    assert_eq!(running.finished().await.outcome(), Unavailable);
    let worker = service.worker([saying(read("render"), "rendered")]).await;
    assert_eq!(running.result().await.texts()[0], "rendered");
    worker.drain().await;
    assert_eq!(caller.tool_names().await, ["hasty", "render"]);
}

#[tokio::test]
async fn a_worker_passes_over_waiting_calls_that_it_cannot_run_and_misses_no_other() {
    let service = serve("").await;
    let one_slot = |schema| Hello { slots: 1, ..hello([with_property(read("find"), "q", schema)]) };
    let mut wide = service.raw_worker_with(one_slot(json!({}))).await;
    let mut narrow = service.raw_worker_with(one_slot(json!({"type": "integer"}))).await;
    let caller = service.caller().await;
    let find = |q: &str| format!(r#"find {{"q":{q}}}"#);
    let first = caller.stream(turn([r#""a""#, "1", r#""b""#, "2"].map(find))).await;
    assert_eq!(narrow.serve("one").await.input_json, r#"{"q":1}"#);
    let second = narrow.call().await;
    let later = caller.stream(turn([r#""c""#, "3"].map(find))).await;
    narrow.reply(&second, "two").await;
    narrow.serve("three").await;
    for text in ["a", "b", "c"] {
        wide.serve(text).await;
    }
    assert_eq!(first.result().await.texts(), ["a", "one", "b", "two"]);
    assert_eq!(later.result().await.texts(), ["c", "three"]);
}
