//! Opens the database, or says why it cannot be used. A file that is refused is left as it was.

use std::fs::{DirBuilder, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::{io::ErrorKind, path::Path, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use rusqlite::{Connection, ErrorCode, MAIN_DB, OpenFlags, config::DbConfig};

use super::disk::{Disk, PAGE_BYTES};
use super::witness::{self, Witness};
use crate::store::FORMAT_VERSION;

const FILE: &str = "toolfan.sqlite";
const LOG: &str = "toolfan.sqlite-wal";

/// "tfan", in the file's header.
const APPLICATION_ID: u32 = 0x7466_616e;

/// The process before this one may be just about to exit.
const LOCK_WAIT: Duration = Duration::from_secs(2);

/// A check reads every page, so a larger file would hold up each start. Damage to one is noticed when
/// the page is needed.
const CHECKED_BYTES: u64 = 32 << 20;

/// Most commits walk the whole cache, so a larger one is slower.
const CACHE_KIB: i32 = 4 << 10;

const TABLES: &str = "
    CREATE TABLE store (id TEXT NOT NULL);
    INSERT INTO store VALUES (lower(hex(randomblob(12))));

    CREATE TABLE namespaces (
        number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE,
        record_bytes INTEGER NOT NULL, output_bytes INTEGER NOT NULL, ledger_bytes INTEGER NOT NULL,
        commits INTEGER NOT NULL);

    CREATE TABLE entries (
        namespace INTEGER, turn BLOB, place INTEGER, key BLOB, turn_ends INTEGER NOT NULL,
        entry BLOB NOT NULL, PRIMARY KEY (namespace, turn, place)) WITHOUT ROWID;
    CREATE UNIQUE INDEX keys ON entries (key) WHERE key IS NOT NULL;

    CREATE TABLE outputs (
        namespace INTEGER NOT NULL, turn BLOB NOT NULL, name INTEGER NOT NULL, size INTEGER NOT NULL,
        contents BLOB NOT NULL, UNIQUE (namespace, turn, name));

    CREATE TABLE writes (
        number INTEGER PRIMARY KEY, namespace INTEGER NOT NULL, started_at INTEGER NOT NULL,
        tags INTEGER NOT NULL, is_open INTEGER NOT NULL, changed_at INTEGER NOT NULL, turn BLOB NOT NULL,
        call INTEGER NOT NULL, row BLOB NOT NULL, UNIQUE (namespace, turn, call));
    CREATE INDEX searches ON writes (number, namespace, started_at, tags);
    CREATE INDEX open_writes ON writes (number) WHERE is_open;
";

pub fn open(folder: Option<&Path>) -> anyhow::Result<(Connection, Option<(Disk, Witness)>)> {
    let Some(folder) = folder else {
        let connection = Connection::open_in_memory()?;
        set_up(&connection, true)?;
        return Ok((connection, None));
    };
    // SQLite would take such a file for a new one, and delete its log.
    let size_of = |name| folder.join(name).metadata().map_or(0, |file| file.len());
    if size_of(FILE) < PAGE_BYTES && size_of(FILE) + size_of(LOG) > 0 {
        return Err(damaged("it is missing, or cut short"));
    }
    let file = folder.join(FILE);
    create_private(folder, &file)?;
    let disk = Disk::of(file.clone()).context("cannot see how much of its disk is free")?;
    let connection = open_file(folder, &disk).map_err(explain)?;
    if !folder.join(witness::FILE).exists() {
        // Nothing shows that this is the whole record that callers have known under its id.
        connection.execute("UPDATE store SET id = lower(hex(randomblob(12)))", [])?;
    }
    let witness = private().create(true).open(folder.join(witness::FILE));
    let witness = witness.with_context(|| format!("cannot write {}", witness::FILE))?;
    Ok((connection, Some((disk, Witness(witness)))))
}

fn create_private(folder: &Path, file: &Path) -> anyhow::Result<()> {
    let created = DirBuilder::new().mode(0o700).recursive(true).create(folder);
    created.context("cannot create the folder")?;
    match private().create_new(true).open(file) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            Err(error).context("cannot write to the folder")
        }
        _ => Ok(()),
    }
}

/// The database holds inputs and outputs. SQLite gives its log the same mode.
fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

fn open_file(folder: &Path, disk: &Disk) -> anyhow::Result<Connection> {
    // An absolute path cannot be taken for a URI.
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(std::path::absolute(folder.join(FILE))?, flags)?;
    ensure!(!connection.is_readonly(MAIN_DB)?, "{FILE} is read-only");
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.busy_timeout(LOCK_WAIT)?;
    // The lock is held until the process ends, however it ends.
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")?;
    let is_new = check(&connection, &folder.join(FILE))?;
    let query = "SELECT ifnull(max(commits), 0) FROM namespaces";
    let commits = if is_new { 0 } else { connection.query_one(query, [], |row| row.get(0))? };
    ensure!(
        commits >= Witness::count_in(folder),
        "the store has lost its latest changes, so their writes could run again: {FILE} or {LOG} is \
         damaged, missing or an older copy. To go on with what is left, delete {}",
        witness::FILE
    );
    connection.execute_batch(&format!(
        "PRAGMA page_size = {PAGE_BYTES};
         PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         PRAGMA fullfsync = ON;
         PRAGMA wal_autocheckpoint = {pages};
         PRAGMA journal_size_limit = {log_bytes};",
        pages = disk.log_pages(),
        log_bytes = 2 * PAGE_BYTES * u64::from(disk.log_pages()),
    ))?;
    set_up(&connection, is_new)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    Ok(connection)
}

/// True if the database is empty.
fn check(connection: &Connection, file: &Path) -> anyhow::Result<bool> {
    let number = |query| connection.query_one(query, [], |row| row.get::<_, i64>(0));
    let (application, version) = (number("PRAGMA application_id")?, number("PRAGMA user_version")?);
    if version > FORMAT_VERSION.into() {
        bail!(
            "{FILE} is in format version {version}, which a later toolfan wrote. This one reads up \
             to version {FORMAT_VERSION}: run the later one"
        );
    }
    if (application, version, number("SELECT count(*) FROM sqlite_schema")?) == (0, 0, 0) {
        return Ok(true);
    }
    ensure!(application == i64::from(APPLICATION_ID), "{FILE} is the database of another program");
    if file.metadata()?.len() <= CHECKED_BYTES {
        let found: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if found != "ok" {
            return Err(damaged(found.lines().last().unwrap_or_default()));
        }
    }
    Ok(false)
}

fn set_up(connection: &Connection, is_new: bool) -> rusqlite::Result<()> {
    connection.set_prepared_statement_cache_capacity(64);
    // The image may have no other folder that can be written.
    connection
        .execute_batch(&format!("PRAGMA temp_store = MEMORY; PRAGMA cache_size = -{CACHE_KIB}"))?;
    if is_new {
        connection.execute_batch(&format!(
            "BEGIN;
             PRAGMA application_id = {APPLICATION_ID};
             PRAGMA user_version = {FORMAT_VERSION};
             {TABLES}
             COMMIT"
        ))?;
    }
    Ok(())
}

fn explain(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code) {
        Some(ErrorCode::DatabaseBusy) => {
            anyhow!(
                "it is in use by another server or program. Give each server a folder of its own"
            )
        }
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => damaged(error),
        Some(ErrorCode::DiskFull) => anyhow!("its disk is full"),
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => {
            anyhow!("the folder or {FILE} is read-only for this user ({error})")
        }
        _ => error,
    }
}

fn damaged(cause: impl std::fmt::Display) -> anyhow::Error {
    anyhow!(
        "{FILE} is damaged ({cause}), and was left as it is. To start afresh, without the keys and \
         the ledger, move the folder's files away"
    )
}
