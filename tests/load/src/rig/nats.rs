//! `nats-server` with JetStream, alone or as a cluster.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::{net::TcpStream, process::Command};

use crate::{Process, eventually, free_port};

/// NATS nodes that keep their ports and stores across restarts.
pub struct Nats {
    folder: PathBuf,
    /// Each node's port for clients, and for its peers.
    ports: Vec<(u16, u16)>,
    nodes: Vec<Process>,
}

impl Nats {
    /// Starts `count` nodes, and waits until each takes connections.
    pub async fn start(count: usize, folder: &Path) -> Result<Self> {
        let ports = (0..count).map(|_| Ok((free_port()?, free_port()?))).collect::<Result<_>>()?;
        let mut nats = Self { folder: folder.into(), ports, nodes: Vec::new() };
        for node in 0..count {
            nats.nodes.push(nats.launch(node).await?);
        }
        Ok(nats)
    }

    /// The nodes' URLs, separated by commas.
    pub fn urls(&self) -> String {
        urls(self.ports.iter().map(|(clients, _)| *clients))
    }

    /// The nodes' processes.
    pub fn nodes(&mut self) -> &mut [Process] {
        &mut self.nodes
    }

    /// Starts a node again after it was killed.
    pub async fn revive(&mut self, node: usize) -> Result<()> {
        self.nodes[node] = self.launch(node).await?;
        Ok(())
    }

    async fn launch(&self, node: usize) -> Result<Process> {
        let (name, (clients, peers)) = (format!("nats-{node}"), self.ports[node]);
        let mut command = Command::new("nats-server");
        command.args(["-js", "-a", "127.0.0.1", "-p", &clients.to_string(), "-n", &name, "-sd"]);
        command.arg(self.folder.join(&name));
        if self.ports.len() > 1 {
            let routes = urls(self.ports.iter().map(|(_, peers)| *peers));
            command.args(["--cluster_name", "load", "--routes", &routes]);
            command.args(["--cluster", &urls([peers].into_iter())]);
        }
        let process = Process::spawn(&name, &mut command, &self.folder)?;
        eventually(&name, || async { Ok(TcpStream::connect(("127.0.0.1", clients)).await?) })
            .await?;
        Ok(process)
    }
}

fn urls(ports: impl Iterator<Item = u16>) -> String {
    ports.map(|port| format!("nats://127.0.0.1:{port}")).collect::<Vec<_>>().join(",")
}
