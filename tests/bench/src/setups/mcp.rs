//! The cheapest direct client of a stdio MCP server: a line out and a line back for each call.

use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::Mutex;

use super::{Caller, Setup};
use crate::work::Turn;

struct Session {
    requests: ChildStdin,
    responses: Lines<BufReader<ChildStdout>>,
    last_id: u64,
}

pub async fn start(command: &[String]) -> Result<Setup> {
    let (program, arguments) = command.split_first().context("it needs --mcp-server")?;
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut server = command.spawn()?;
    let mut session = Session {
        requests: server.stdin.take().context("no stdin")?,
        responses: BufReader::new(server.stdout.take().context("no stdout")?).lines(),
        last_id: 0,
    };
    let client = json!({"name": "bench", "version": "1"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    session.request("initialize", hello).await?;
    session.send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await?;
    Ok(Setup::new(Mutex::new(session), Vec::new(), server))
}

impl Session {
    async fn send(&mut self, message: Value) -> Result<()> {
        Ok(self.requests.write_all(format!("{message}\n").as_bytes()).await?)
    }

    async fn request(&mut self, method: &str, params: Value) -> Result<Value> {
        self.last_id += 1;
        let id = self.last_id;
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})).await?;
        let line = self.responses.next_line().await?.context("the MCP server has ended")?;
        Ok(serde_json::from_str(&line)?)
    }
}

#[tonic::async_trait]
impl Caller for Mutex<Session> {
    async fn execute(&self, turn: &Turn) -> Result<()> {
        let (mut session, mut responses) = (self.lock().await, Vec::new());
        for input in &turn.inputs {
            let call =
                json!({"name": "echo", "arguments": serde_json::from_slice::<Value>(input)?});
            responses.push(session.request("tools/call", call).await?);
        }
        turn.check(responses.iter().filter_map(|it| it["result"]["content"][0]["text"].as_str()))
    }
}
