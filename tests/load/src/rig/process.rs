//! A child process that ends with its owner.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::Path;
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::PATIENCE;

/// A running child. Dropping it kills it.
pub struct Process {
    name: String,
    pid: u32,
    child: Child,
    stdout: Lines<BufReader<ChildStdout>>,
    /// Its closing tells the child that the owner is gone, even after a SIGKILL.
    _stdin: Option<ChildStdin>,
}

impl Process {
    /// Starts `command`, and appends its standard error to `NAME.log` in `folder`.
    pub fn spawn(name: &str, command: &mut Command, folder: &Path) -> Result<Self> {
        let log =
            File::options().create(true).append(true).open(folder.join(format!("{name}.log")))?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).kill_on_drop(true);
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot start {:?}", command.as_std().get_program()))?;
        Ok(Self {
            name: name.into(),
            pid: child.id().context("the child has no id")?,
            stdout: BufReader::new(child.stdout.take().context("the child has no stdout")?).lines(),
            _stdin: child.stdin.take(),
            child,
        })
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Waits for a line that begins with `prefix`, and returns the rest of it.
    pub async fn announced(&mut self, prefix: &str) -> Result<String> {
        loop {
            let line = timeout(PATIENCE, self.stdout.next_line()).await;
            let line = line.ok().and_then(|line| line.ok().flatten());
            let line = line.with_context(|| format!("{} never printed {prefix:?}", self.name))?;
            if let Some(rest) = line.strip_prefix(prefix) {
                return Ok(rest.into());
            }
        }
    }

    /// Fails if the process has ended, which it never should by itself.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.ensure_running()?;
        Ok(kill_process(Pid::from_raw(self.pid.try_into()?).context("bad process id")?, signal)?)
    }

    /// Fails if the process has ended.
    pub fn ensure_running(&mut self) -> Result<()> {
        let ended = self.child.try_wait()?;
        ensure!(ended.is_none(), "{} ended by itself: {ended:?}", self.name);
        Ok(())
    }

    /// Sends SIGKILL and waits for the end.
    pub async fn kill(&mut self) -> Result<()> {
        self.end(Signal::KILL).await.map(drop)
    }

    /// Sends SIGTERM and waits for a clean exit.
    pub async fn drain(&mut self) -> Result<()> {
        let status = self.end(Signal::TERM).await?;
        ensure!(status.success(), "{} answered SIGTERM with {status}", self.name);
        Ok(())
    }

    async fn end(&mut self, signal: Signal) -> Result<ExitStatus> {
        self.signal(signal)?;
        let ended = timeout(PATIENCE, self.child.wait()).await;
        Ok(ended.with_context(|| format!("{} did not end", self.name))??)
    }

    /// Resident bytes that no file backs, which is the heap and the stacks.
    pub fn heap_bytes(&self) -> Result<u64> {
        self.status_bytes("RssAnon:")
    }

    /// The most bytes that were ever resident.
    pub fn peak_bytes(&self) -> Result<u64> {
        self.status_bytes("VmHWM:")
    }

    fn status_bytes(&self, field: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let value = status.lines().find_map(|line| line.strip_prefix(field));
        let value = value.with_context(|| format!("{} has ended", self.name))?;
        Ok(value.trim_end_matches("kB").trim().parse::<u64>()? << 10)
    }
}

/// A command that runs this program again.
pub fn myself() -> Command {
    // Unlike the program's path, this still names it after a rebuild has replaced the file.
    Command::new(format!("/proc/{}/exe", std::process::id()))
}

/// Ends this process when its standard input closes.
pub fn exit_with_stdin() {
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        std::process::exit(0);
    });
}

/// A port for a program that cannot pick its own, or must keep one across restarts.
pub fn free_port() -> Result<u16> {
    // Below the range of outgoing connections, one of which could take it during a restart.
    let candidates = std::iter::repeat_with(|| rand::random_range(10_000..32_000)).take(100);
    let mut free = candidates.filter(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
    free.next().context("no free port")
}
