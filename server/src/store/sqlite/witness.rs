//! Notices a database that has lost commits.
//!
//! SQLite takes a damaged or missing write-ahead log for one that ends early, and opens what is left
//! without a word. The writes that it has forgotten would run again. So the database counts its commits,
//! and a small file beside it repeats the count after each sync. That file is never synced: it may lag,
//! but it is never ahead of a database that is whole.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::Path;

pub const FILE: &str = "toolfan.commits";

pub struct Witness(pub File);

impl Witness {
    /// How many commits the database in this folder has had at least.
    pub fn count_in(folder: &Path) -> i64 {
        let text = std::fs::read_to_string(folder.join(FILE)).unwrap_or_default();
        text.trim().parse().unwrap_or(0)
    }

    pub fn note(&mut self, commits: i64) -> io::Result<()> {
        self.0.rewind()?;
        self.0.write_all(format!("{commits:020}\n").as_bytes())
    }
}
