//! Replicas, NATS and workers, started together and replaced one at a time.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use tokio::sync::Mutex;
use toolfan_client::proto::{Outcome, Write};
use toolfan_client::{Client, Server};
use toolfan_kit::{
    Backends, Nats, NatsSetup, NatsVersion, PATIENCE, Process, Relay, Topology, eventually,
};
use toolfan_load::{Replica, myself, server_command};

use crate::ledger::Ledger;

pub struct Shape {
    pub replicas: usize,
    pub nats: Option<NatsSetup>,
    pub workers: usize,
    pub slots: usize,
    pub heartbeat: Duration,
    pub settings: Vec<String>,
}

impl Shape {
    /// One server with one worker.
    pub fn single(slots: usize) -> Self {
        let heartbeat = Duration::from_secs(5);
        Self { replicas: 1, nats: None, workers: 1, slots, heartbeat, settings: Vec::new() }
    }

    /// Six workers, on one server or on three replicas with a NATS cluster of this version.
    pub fn spread(cluster: Option<NatsVersion>) -> Self {
        let nats = cluster.map(|version| NatsSetup {
            version,
            topology: Topology::Cluster,
            ..NatsSetup::default()
        });
        Self { replicas: if nats.is_some() { 3 } else { 1 }, nats, workers: 6, ..Self::single(32) }
    }
}

pub struct Fleet {
    shape: Shape,
    folder: PathBuf,
    backends: Backends,
    pub nats: Option<Mutex<Nats>>,
    pub replicas: Vec<Mutex<Replica>>,
    pub workers: Vec<Mutex<Process>>,
    /// Each worker's own way to the replicas.
    pub relays: Vec<Relay>,
}

impl Fleet {
    /// Returns once every replica lists the tools. Workers begin spread evenly over the replicas.
    pub async fn start(mut shape: Shape, folder: &Path) -> Result<Self> {
        let nats = match shape.nats.take() {
            Some(setup) => {
                Some(NatsSetup { log_folder: Some(folder.into()), ..setup }.start().await?)
            }
            None => None,
        };
        shape.settings.extend(nats.iter().map(|nats| format!("--nats={}", nats.urls())));
        let mut fleet = Self {
            shape,
            folder: folder.into(),
            backends: Backends::default(),
            nats: nats.map(Mutex::new),
            replicas: Vec::new(),
            workers: Vec::new(),
            relays: Vec::new(),
        };
        for index in 0..fleet.shape.replicas {
            fleet.replicas.push(fleet.start_replica(index).await?.into());
        }
        for index in 0..fleet.shape.workers {
            fleet.relays.push(fleet.relay(index).await);
            fleet.workers.push(fleet.start_worker(index).await?.into());
        }
        for replica in &fleet.replicas {
            replica.lock().await.reaches("toolfan_tools", 3).await?;
        }
        Ok(fleet)
    }

    pub async fn relay(&self, first_replica: usize) -> Relay {
        Relay::balancing(self.backends.clone(), first_replica).await
    }

    /// Callers behind relays of their own, spread over the replicas. Half are multiplexed.
    pub async fn callers(&self, count: usize) -> Vec<(Client, Relay)> {
        let mut callers = Vec::new();
        for index in 0..count {
            let relay = self.relay(index).await;
            let client = Client::new(Server::new(&relay.address)).patience(PATIENCE);
            callers.push((if index % 2 == 0 { client } else { client.multiplexed() }, relay));
        }
        callers
    }

    /// A caller that is connected straight to the first replica.
    pub async fn direct_caller(&self) -> Result<Client> {
        let client = Client::new(Server::new(self.backends.lock()[0].clone()));
        client.list_tools(Default::default()).await?;
        Ok(client)
    }

    pub async fn start_replica(&self, index: usize) -> Result<Replica> {
        let mut command = server_command();
        command.args(&self.shape.settings).arg("--data-dir").arg(self.folder.join("data"));
        let replica =
            Replica::start(&format!("replica-{index}"), &mut command, &self.folder).await?;
        let mut backends = self.backends.lock();
        match backends.get_mut(index) {
            Some(backend) => *backend = replica.address.to_string(),
            None => backends.push(replica.address.to_string()),
        }
        Ok(replica)
    }

    pub async fn start_worker(&self, index: usize) -> Result<Process> {
        let mut command = myself();
        command.args(["worker", &self.relays[index].address]);
        command.arg(self.folder.join("ledger"));
        command.args([self.shape.slots.to_string(), self.shape.heartbeat.as_millis().to_string()]);
        let mut worker =
            Process::spawn_logged(&format!("worker-{index}"), &mut command, &self.folder)?;
        worker.announced("serving").await?;
        Ok(worker)
    }

    pub fn ledger(&self) -> Result<Ledger> {
        Ledger::read(&self.folder.join("ledger"))
    }

    /// The server's own ledger, once no write in it is running.
    pub async fn writes(&self) -> Result<Vec<Write>> {
        let client = self.direct_caller().await?;
        eventually("no write running", || async {
            let pages = client.list_writes(Default::default()).await?;
            let rows = pages.map_ok(|page| page.writes).try_concat().await?;
            let running = rows.iter().find(|row| row.outcome() == Outcome::Unspecified);
            ensure!(running.is_none(), "this one is: {running:?}");
            Ok(rows)
        })
        .await
    }

    /// Waits until each worker has one stream, and no replica holds anything.
    pub async fn settle(&self) -> Result<()> {
        for worker in &self.workers {
            worker.lock().await.ensure_running()?;
        }
        for replica in &self.replicas {
            let mut replica = replica.lock().await;
            replica.process.ensure_running()?;
            replica.idle().await?;
        }
        eventually("each worker connected once", || async {
            let mut streams = 0;
            for replica in &self.replicas {
                streams += replica.lock().await.metrics().await?.sum("toolfan_workers")?;
            }
            ensure!(streams == self.workers.len(), "there are {streams} streams");
            Ok(())
        })
        .await?;
        println!("afterwards no slot is taken, and no turn, call or byte is held");
        Ok(())
    }
}
