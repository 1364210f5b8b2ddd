//! What the tools really did.
//!
//! All workers append to one file, a line a system call. So a line survives SIGKILL, and the order
//! of lines is the order of events, with no clock involved.

mod check;
mod rows;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs::File, io::Write, path::Path};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use self::check::{Reply, audit};
pub use self::rows::audit_rows;
use crate::plan::CallId;

/// Names one run of a call. It is the tool's output, so a result says which run it came from.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub call: CallId,
    pub worker: u32,
    pub serial: u64,
}

#[derive(Serialize, Deserialize)]
enum Line {
    Began(Receipt),
    Ended(Receipt),
}

pub struct Pen {
    file: File,
    serial: AtomicU64,
}

/// A run that has begun. It ends when it is dropped, as a cancelled read is.
pub struct Running<'a> {
    pen: &'a Pen,
    pub receipt: Receipt,
}

impl Pen {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(path)?;
        Ok(Self { file, serial: AtomicU64::new(0) })
    }

    pub fn begin(&self, call: CallId) -> Running<'_> {
        let serial = self.serial.fetch_add(1, Ordering::Relaxed);
        let receipt = Receipt { call, worker: std::process::id(), serial };
        self.write(&Line::Began(receipt));
        Running { pen: self, receipt }
    }

    fn write(&self, line: &Line) {
        // SIGKILL can stop a write between two pages, and lines of this size never span them.
        let line = format!("{:127}\n", serde_json::to_string(line).expect("a line is plain data"));
        if let Err(error) = (&self.file).write_all(line.as_bytes()) {
            eprintln!("cannot write the ledger: {error}");
            std::process::abort();
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.pen.write(&Line::Ended(self.receipt));
    }
}

/// A run, and the lines at which it began and ended.
struct Run {
    receipt: Receipt,
    began: usize,
    /// None if its worker was killed, or it is still running.
    ended: Option<usize>,
}

pub struct Ledger(HashMap<CallId, Vec<Run>>);

impl Ledger {
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path)?;
        Self::from_lines(text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    }

    fn from_lines(lines: Vec<Line>) -> Result<Self> {
        let mut runs = HashMap::<_, Vec<_>>::new();
        for (number, line) in lines.into_iter().enumerate() {
            let (Line::Began(receipt) | Line::Ended(receipt)) = line;
            let runs = runs.entry(receipt.call).or_default();
            match line {
                Line::Began(_) => runs.push(Run { receipt, began: number, ended: None }),
                Line::Ended(_) => {
                    let run = runs.iter_mut().find(|run| run.receipt == receipt);
                    run.context("the ledger ends a run that never began")?.ended = Some(number);
                }
            }
        }
        Ok(Self(runs))
    }

    fn runs(&self, call: CallId) -> &[Run] {
        self.0.get(&call).map_or(&[], Vec::as_slice)
    }

    /// How many runs each worker process began.
    pub fn runs_by_worker(&self) -> HashMap<u32, usize> {
        let mut counts = HashMap::new();
        self.0
            .values()
            .flatten()
            .for_each(|run| *counts.entry(run.receipt.worker).or_default() += 1);
        counts
    }
}
