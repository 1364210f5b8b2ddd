//! A tool that knows the API only through reflection can run a turn.

use serde_json::{Value, json};
use tokio::process::Command;
use toolfan_blackbox::*;

#[tokio::test]
async fn grpcurl_runs_a_turn_and_shows_progress_before_the_result() {
    let service = serve("--demo").await;
    let call = r#"add_days {"date":"2025-03-12","days":50}"#;
    let request = json!({"turn_json": message([call], "tool_use")}).to_string();
    let mut grpcurl = Command::new("grpcurl");
    grpcurl.args(["-plaintext", "-d", &request, &service.front.address]);
    let output = soon(grpcurl.arg("toolfan.v1.ExecutorService/StreamTurn").output()).await;
    let output = output.expect("grpcurl must be on the PATH");
    assert!(output.status.success(), "{output:?}");
    let events = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let events: Vec<_> = events.map(Result::unwrap).collect();
    assert!(events.iter().any(|event| event["progress"]["toolUseId"] == "c0"));
    assert_says(events.last().unwrap()["result"]["messagesJson"].as_str().unwrap(), "2025-05-01");
}
