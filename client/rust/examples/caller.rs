//! Sends one turn to the worker example.

use std::time::Duration;
use toolfan_client::{Client, Server};

#[tokio::main]
async fn main() -> Result<(), toolfan_client::Error> {
    let response = r#"{"role": "assistant", "stop_reason": "tool_use", "content": [
        {"type": "tool_use", "id": "toolu_01", "name": "save_note",
         "input": {"path": "plan.md", "text": "Pour on Monday."}}]}"#;
    let client = Client::new(Server::from_env());
    let turn = client.turn(response).timeout(Duration::from_secs(30));
    let result = turn.on_event(|event| eprintln!("{event:?}")).await?;
    println!("{}", result.messages_json);
    Ok(())
}
