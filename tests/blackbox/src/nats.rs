//! A stock NATS server with JetStream.

use tempfile::TempDir;
use tokio::process::Command;

use crate::{Process, Relay};

pub struct Nats {
    pub process: Process,
    /// Keeps the address the same across a restart.
    relay: Relay,
    command: Command,
    _store: TempDir,
}

impl Nats {
    pub async fn start(arguments: &[&str]) -> Self {
        let store = TempDir::new().unwrap();
        let mut command = Command::new("nats-server");
        command.args(["-js", "-a", "127.0.0.1", "-p", "-1", "-sd"]).arg(store.path());
        let (process, address) = launch(command.args(arguments)).await;
        Self { process, relay: Relay::to(&address).await, command, _store: store }
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.relay.address)
    }

    /// Starts it again after it was killed, on what it had stored.
    pub async fn restart(&mut self) {
        let (process, address) = launch(&mut self.command).await;
        self.process = process;
        self.relay.point_at(&address);
    }

    pub async fn kill(&mut self) {
        self.relay.close();
        self.process.kill().await;
    }
}

async fn launch(command: &mut Command) -> (Process, String) {
    let mut process = Process::spawn(command);
    let address = process.announced("Listening for client connections on ").await;
    process.announced("Server is ready").await;
    (process, address)
}
