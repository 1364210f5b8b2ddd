//! Reads output of any size in bounded memory.

use std::collections::VecDeque;

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

/// The beginning and the end of some bytes.
pub struct Clipped {
    pub head: Vec<u8>,
    pub tail: VecDeque<u8>,
    total: usize,
    limits: (usize, usize),
}

impl Clipped {
    pub fn new(head: usize, tail: usize) -> Self {
        Self { head: Vec::new(), tail: VecDeque::new(), total: 0, limits: (head, tail) }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len();
        let (head, rest) = bytes.split_at(bytes.len().min(self.limits.0 - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(&rest[rest.len().saturating_sub(self.limits.1)..]);
        self.tail.drain(..self.tail.len().saturating_sub(self.limits.1));
    }

    pub fn is_whole(&self) -> bool {
        self.total == self.head.len() + self.tail.len()
    }

    /// What was kept, with a mark in place of what was not.
    pub fn into_bytes(mut self) -> Vec<u8> {
        if !self.is_whole() {
            let left_out = self.total - self.head.len() - self.tail.len();
            self.head.extend(format!("[… {left_out} bytes left out …]").bytes());
        }
        self.head.extend(self.tail);
        self.head
    }

    pub fn into_text(self) -> String {
        String::from_utf8_lossy(&self.into_bytes()).into_owned()
    }

    /// Leaves an empty one with the same limits.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.limits.0, self.limits.1))
    }

    /// Reads to the end. Stopping this half way loses nothing that was read.
    pub async fn fill_from(&mut self, source: impl AsyncRead + Unpin) {
        let mut source = BufReader::with_capacity(64 << 10, source);
        while let Ok(chunk @ [_, ..]) = source.fill_buf().await {
            self.push(chunk);
            let taken = chunk.len();
            source.consume(taken);
        }
    }
}

/// Lines that are clipped if they are long.
pub struct Lines<R> {
    source: BufReader<R>,
    line: Clipped,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    /// `line` is empty, and sets the limits.
    pub fn new(source: R, line: Clipped) -> Self {
        Self { source: BufReader::with_capacity(64 << 10, source), line }
    }

    /// The next line that is not empty. A carriage return ends one too, as in a progress bar.
    /// Stopping this half way loses nothing.
    pub async fn next(&mut self) -> Option<Clipped> {
        loop {
            // A flood of lines must not keep the thread from other tasks.
            tokio::task::coop::consume_budget().await;
            let Ok(chunk @ [_, ..]) = self.source.fill_buf().await else {
                return (self.line.total > 0).then(|| self.line.take());
            };
            let end = memchr::memchr2(b'\n', b'\r', chunk);
            self.line.push(&chunk[..end.unwrap_or(chunk.len())]);
            let taken = end.map_or(chunk.len(), |end| end + 1);
            self.source.consume(taken);
            if end.is_some() && self.line.total > 0 {
                return Some(self.line.take());
            }
        }
    }
}
