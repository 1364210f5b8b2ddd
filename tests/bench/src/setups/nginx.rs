//! nginx `grpc_pass` in front of a tonic worker. It cannot fan out, so the caller does.

use std::path::Path;

use anyhow::Result;
use tokio::process::Command;
use toolfan_load::{Process, eventually, free_port};

use super::floor::{Stub, connect, fan_out};
use super::{Caller, Setup, start_role};
use crate::work::Turn;

pub async fn start(folder: &Path) -> Result<Setup> {
    let (worker, upstream) = start_role(&["floor-worker"], folder).await?;
    let address = format!("127.0.0.1:{}", free_port()?);
    let config = include_str!("nginx.conf").replace("UPSTREAM", &upstream);
    std::fs::write(folder.join("nginx.conf"), config.replace("ADDRESS", &address))?;
    let mut command = Command::new("nginx");
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder);
    let nginx = Process::spawn("nginx", &mut command, folder)?;
    let stub = eventually("nginx listening", || connect(&address)).await?;
    Ok(Setup::new(Proxied(stub), vec![nginx.pid()], (nginx, worker)))
}

struct Proxied(Stub);

#[tonic::async_trait]
impl Caller for Proxied {
    async fn execute(&self, turn: &Turn) -> Result<()> {
        turn.check(fan_out(&self.0, &turn.inputs).await?)
    }
}
