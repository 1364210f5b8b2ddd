//! Keeps the database from filling its disk. Outputs give way first, and then new turns, so that the
//! turns which were accepted can still store how they ended.

use std::path::PathBuf;

use rusqlite::Connection;

pub const PAGE_BYTES: u64 = 4096;

pub struct Disk {
    file: PathBuf,
    total: u64,
}

impl Disk {
    pub fn of(file: PathBuf) -> std::io::Result<Self> {
        Ok(Self { total: fs4::total_space(&file)?, file })
    }

    /// How many pages the write-ahead log holds before they are copied to the file, which takes syncs.
    pub fn log_pages(&self) -> u32 {
        (self.part(16, 16 << 20) / PAGE_BYTES).max(16) as u32
    }

    pub fn has_room_for_turns(&self, connection: &Connection) -> rusqlite::Result<bool> {
        Ok(self.room(connection)? >= self.part(16, 4 << 20))
    }

    /// An output is written twice, first to the log.
    pub fn has_room_for_output(
        &self,
        connection: &Connection,
        bytes: usize,
    ) -> rusqlite::Result<bool> {
        Ok(self.room(connection)? >= self.part(4, 64 << 20) + 2 * bytes as u64)
    }

    /// So many bytes, or this fraction of a small disk.
    fn part(&self, divisor: u64, bytes: u64) -> u64 {
        bytes.min(self.total / divisor)
    }

    /// What is free on the disk or inside the file, less what the log has yet to add to the file.
    fn room(&self, connection: &Connection) -> rusqlite::Result<u64> {
        let bytes = |pragma| -> rusqlite::Result<u64> {
            let pages: u32 = connection.prepare_cached(pragma)?.query_one([], |row| row.get(0))?;
            Ok(u64::from(pages) * PAGE_BYTES)
        };
        let (size, unused) = (bytes("PRAGMA page_count")?, bytes("PRAGMA freelist_count")?);
        // If the file cannot be looked at, the next commit tells whether it can be written.
        let (Ok(free), Ok(file)) = (fs4::available_space(&self.file), self.file.metadata()) else {
            return Ok(u64::MAX);
        };
        Ok(free.saturating_add(unused).saturating_sub(size.saturating_sub(file.len())))
    }
}
