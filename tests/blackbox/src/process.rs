//! Child processes that end with their test, and show their log if it fails.

use std::{
    env, fs,
    path::PathBuf,
    process::{ExitStatus, Stdio},
};

use tempfile::NamedTempFile;
use tokio::process::{Child, Command};

use crate::{soon, until};

/// The binary under test, without any settings from the environment of the tests.
pub fn toolfan_command() -> Command {
    let beside_tests = || {
        let tests = env::current_exe().unwrap();
        tests.ancestors().nth(2).unwrap().join(format!("toolfan{}", env::consts::EXE_SUFFIX))
    };
    let binary = env::var_os("TOOLFAN_BIN").map_or_else(beside_tests, PathBuf::from);
    let binary = binary.canonicalize().unwrap_or_else(|error| {
        panic!("{}: {error}; run `cargo build`, or set TOOLFAN_BIN", binary.display())
    });
    let mut command = Command::new(binary);
    for (name, _) in env::vars() {
        if ["TOOLFAN_", "OTEL_", "RUST_LOG"].iter().any(|prefix| name.starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.kill_on_drop(true);
    command
}

pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let file = log.as_file();
        command.stdout(file.try_clone().unwrap()).stderr(file.try_clone().unwrap());
        let child = command.stdin(Stdio::piped()).kill_on_drop(true).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("{command:?}: {error}")), log }
    }

    /// All that it has written to stdout and stderr.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into()
    }

    /// Waits for a whole line that holds `marker`, and returns what follows that.
    pub async fn announced(&mut self, marker: &str) -> String {
        let mut rest = None;
        until(async || {
            let log = self.log();
            let line = log.split_once(marker).and_then(|(_, rest)| rest.split_once('\n'));
            rest = line.map(|(line, _)| line.to_owned());
            assert!(rest.is_some() || self.is_running(), "the process has ended");
            rest.is_some()
        })
        .await;
        rest.unwrap()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// `name` is one that `kill` knows, such as `TERM`.
    pub fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.child.id().unwrap());
        assert!(std::process::Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        // Waiting would close its stdin, which is a request to stop.
        let _stdin = self.child.stdin.take();
        soon(self.child.wait()).await.unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let log = self.log();
        if std::thread::panicking() {
            let last: Vec<_> = log.lines().rev().take(12).collect();
            last.iter().rev().for_each(|line| eprintln!("log: {line:.300}"));
        } else {
            assert!(!log.contains("panicked at"), "{log}");
        }
    }
}
