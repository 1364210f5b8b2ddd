//! The service under test: one process, or two replicas on NATS.

use std::{env, fs, path::PathBuf, sync::Arc};

use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use toolfan_client::{Client, RunningWorker, Server, Tool, Worker};

use crate::{Caller, Nats, Process, RawWorker, hello, soon, start_nats, toolfan_command, until};

/// What a server is started with. It runs in a folder of its own, so files go by their names.
#[derive(Clone)]
pub struct Setup {
    folder: Arc<TempDir>,
    flags: Vec<String>,
    variables: Vec<(String, String)>,
    soft_file_limit: Option<u32>,
}

/// `flags` are separated by spaces.
pub fn setup(flags: &str) -> Setup {
    let folder = Arc::new(TempDir::new().unwrap());
    Setup { folder, flags: Vec::new(), variables: Vec::new(), soft_file_limit: None }.flags(flags)
}

pub async fn serve(flags: &str) -> Service {
    setup(flags).start().await
}

impl Setup {
    pub fn flags(mut self, flags: &str) -> Self {
        self.flags.extend(flags.split_whitespace().map(String::from));
        self
    }

    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub fn soft_file_limit(self, open_files: u32) -> Self {
        Self { soft_file_limit: Some(open_files), ..self }
    }

    pub fn config(self, toml: &str) -> Self {
        self.write("toolfan.toml", toml);
        self.flags("--config toolfan.toml")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces a file in one step, as Kubernetes does.
    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path("next"), text).unwrap();
        fs::rename(self.path("next"), self.path(name)).unwrap();
    }

    /// In the topology that `TOOLFAN_TEST_TOPOLOGY` names.
    pub async fn start(&self) -> Service {
        match env::var("TOOLFAN_TEST_TOPOLOGY").as_deref() {
            Err(_) | Ok("" | "single") => self.single().await,
            Ok("cluster") => self.cluster(start_nats("").await).await,
            Ok(other) => panic!("TOOLFAN_TEST_TOPOLOGY is {other}, not single or cluster"),
        }
    }

    pub async fn single(&self) -> Service {
        Service { front: self.replica().await, back: None, nats: None }
    }

    pub async fn cluster(&self, nats: Nats) -> Service {
        let (front, back) = tokio::join!(self.replica_on(&nats), self.replica_on(&nats));
        Service { front, back: Some(back), nats: Some(nats) }
    }

    pub async fn replica_on(&self, nats: &Nats) -> Replica {
        self.replica_at(&nats.urls()).await
    }

    pub async fn replica_at(&self, nats_url: &str) -> Replica {
        let replica = self.clone().flags(&format!("--nats {nats_url}")).replica().await;
        until(async || replica.admin_status("/readyz").await == 200).await;
        replica
    }

    pub async fn replica(&self) -> Replica {
        let mut process = self.spawn();
        let address = process.announced("listening on ").await.unwrap();
        Replica { address, admin: process.announced("admin on ").await.unwrap(), process }
    }

    /// What a server says when it refuses to start.
    pub async fn complaint(&self) -> String {
        let mut process = self.spawn();
        assert!(!process.exit().await.unwrap().success());
        process.log()
    }

    pub fn spawn(&self) -> Process {
        let mut command = toolfan_command(self.soft_file_limit);
        command.current_dir(self.folder.path()).args(["serve", "--exit-with-stdin"]);
        command.env("TOOLFAN_LISTEN", "127.0.0.1:0").env("TOOLFAN_ADMIN_LISTEN", "127.0.0.1:0");
        command.env("XDG_STATE_HOME", self.path("state"));
        command.args(&self.flags).envs(self.variables.clone());
        Process::spawn("toolfan", &mut command).unwrap()
    }
}

pub struct Replica {
    pub address: String,
    pub admin: String,
    pub process: Process,
}

impl Replica {
    pub fn server(&self) -> Server {
        Server::new(&self.address)
    }

    pub async fn caller(&self) -> Caller {
        Caller::connect(self.server()).await
    }

    /// The whole HTTP response.
    pub async fn admin_get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(&self.admin).await.unwrap();
        let request = format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        soon(stream.read_to_string(&mut response)).await.unwrap();
        response
    }

    /// The sum of a metric's series.
    pub async fn metric(&self, name: &str) -> usize {
        let page = self.admin_get("/metrics").await;
        let series = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let values = series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|sum, value| sum + value).expect("the metric is there") as usize
    }

    pub async fn admin_status(&self, path: &str) -> u16 {
        self.admin_get(path).await.split(' ').nth(1).unwrap().parse().unwrap()
    }
}

pub struct Service {
    /// The replica that callers reach.
    pub front: Replica,
    pub back: Option<Replica>,
    pub nats: Option<Nats>,
}

impl Service {
    /// The replica that workers reach.
    pub fn back(&self) -> &Replica {
        self.back.as_ref().unwrap_or(&self.front)
    }

    pub async fn caller(&self) -> Caller {
        self.front.caller().await
    }

    pub fn client(&self) -> Client {
        Client::new(self.front.server())
    }

    pub async fn worker(&self, tools: impl IntoIterator<Item = Tool>) -> RunningWorker {
        let worker = soon(Worker::new("sdk").tools(tools).start(self.back().server())).await;
        self.replicas_agree().await;
        worker.unwrap()
    }

    pub async fn raw_worker(
        &self,
        tools: impl IntoIterator<Item = toolfan_proto::Tool>,
    ) -> RawWorker {
        self.raw_worker_with(hello(tools)).await
    }

    pub async fn raw_worker_with(&self, hello: toolfan_proto::Hello) -> RawWorker {
        let worker = RawWorker::join(&self.back().server(), hello).await.unwrap();
        self.replicas_agree().await;
        worker
    }

    /// A welcome waits only briefly for other replicas, which a busy machine can outlast.
    async fn replicas_agree(&self) {
        if let Some(back) = &self.back {
            let (front, back) = (self.caller().await, back.caller().await);
            until(async || front.listed().await == back.listed().await).await;
        }
    }
}
