//! Ends the children of a toolfan that was killed.
//!
//! A second process is told of every group through a pipe, which the system closes however toolfan
//! ends. Linux's parent-death signal would reach only the child itself.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid};
use parking_lot::Mutex;

use super::{GRACE, POLL};

static WATCHED: Mutex<Watched> = Mutex::new(Watched { groups: BTreeSet::new(), watchdog: None });

struct Watched {
    groups: BTreeSet<Pid>,
    watchdog: Option<Child>,
}

/// Starts a child that leads a group and reads the pipe with the inode `stdin`.
///
/// The child may be well under way before its id is known here, so the pipe is announced first.
pub fn watch<T>(
    stdin: u64,
    spawn: impl FnOnce() -> anyhow::Result<(T, Pid)>,
) -> anyhow::Result<(T, Pid)> {
    let mut watched = WATCHED.lock();
    watched.prepare();
    watched.tell('?', stdin);
    let (child, group) = spawn()?;
    watched.groups.insert(group);
    watched.tell('+', group);
    Ok((child, group))
}

pub fn remove(group: Pid) {
    let mut watched = WATCHED.lock();
    watched.groups.remove(&group);
    watched.tell('-', group);
}

impl Watched {
    fn prepare(&mut self) {
        if self.watchdog.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None))) {
            return;
        }
        let started = start().inspect_err(|error| {
            tracing::warn!(%error, "cannot start the watchdog: children may outlive a SIGKILL");
        });
        self.watchdog = started.ok();
        self.groups.clone().into_iter().for_each(|group| self.tell('+', group));
    }

    /// A watchdog that has died is replaced at the next start.
    fn tell(&mut self, change: char, subject: impl std::fmt::Display) {
        if let Some(pipe) = self.watchdog.as_mut().and_then(|child| child.stdin.as_mut()) {
            let _ = pipe.write_all(format!("{change}{subject}\n").as_bytes());
        }
    }
}

fn start() -> io::Result<Child> {
    // This path still works after an upgrade has replaced the file.
    let program =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    // In a group of its own, a signal to toolfan's whole group misses it.
    command.arg0("toolfan").arg("watchdog").process_group(0).env_clear().current_dir("/");
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

/// The watchdog's whole life.
pub fn watch_groups() {
    let (mut groups, mut announced) = (BTreeSet::new(), None);
    for line in io::stdin().lines().map_while(Result::ok) {
        announced = line.strip_prefix('?').map(str::to_owned);
        // To `killpg`, 0 and 1 mean much more than one group.
        match line.parse::<i32>() {
            Ok(added @ 2..) => groups.insert(Pid::from_raw(added)),
            Ok(removed @ ..0) => groups.remove(&Pid::from_raw(removed.saturating_neg())),
            _ => continue,
        };
    }
    groups.extend(announced.iter().flat_map(|pipe| leaders_reading(pipe)));
    groups.retain(|group| killpg(*group, Signal::SIGTERM).is_ok());
    let asked = Instant::now();
    while !groups.is_empty() && asked.elapsed() < GRACE {
        std::thread::sleep(POLL);
        groups.retain(|group| killpg(*group, None).is_ok());
    }
    for group in groups {
        let _ = killpg(group, Signal::SIGKILL);
    }
}

/// The leaders of groups whose stdin is this pipe. Only Linux tells.
fn leaders_reading(inode: &str) -> impl Iterator<Item = Pid> {
    let pipe = PathBuf::from(format!("pipe:[{inode}]"));
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |process| {
        let id = Pid::from_raw(process.file_name().to_str()?.parse().ok()?);
        let reads_it = process.path().join("fd/0").read_link().ok()? == pipe;
        (reads_it && getpgid(Some(id)) == Ok(id)).then_some(id)
    })
}
