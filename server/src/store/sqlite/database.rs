//! The transactions on the database, and what follows when one fails.

use std::{path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use rusqlite::{Connection, ErrorCode};
use tokio::time::Instant;

use super::disk::Disk;
use super::sizes::{Namespace, Part, RecordGauges, Sizes};
use super::witness::Witness;
use super::{ledger, logs, open, outputs};
use crate::model::{RecordFault, TurnId, UnixMillis, millis};
use crate::settings::StoreLimits;
use crate::store::{Address, Append, Change, Filter, Output, Page, Row};

/// After a failure, new turns with writes are refused for this long. They would otherwise be accepted
/// and then wait until their deadlines.
const WARY_FOR: Duration = Duration::from_secs(2);

pub type Stored = Result<Option<Bytes>, RecordFault>;

pub struct Database {
    connection: Connection,
    /// None in memory.
    disk: Option<Disk>,
    witness: Option<Witness>,
    id: String,
    limits: StoreLimits,
    sizes: Sizes,
    syncs: bool,
    failure: Option<(RecordFault, Instant)>,
}

impl Database {
    /// Opens the database in `folder`, or one in memory.
    pub fn open(folder: Option<&Path>, limits: StoreLimits) -> anyhow::Result<Self> {
        let (connection, files) = open::open(folder)?;
        let (disk, witness) = files.unzip();
        let id = connection.query_one("SELECT id FROM store", [], |row| row.get(0))?;
        let sizes = Sizes::read(&connection)?;
        Ok(Self { connection, disk, witness, id, limits, sizes, syncs: true, failure: None })
    }

    /// Finds or adds a namespace, whose record is counted in `gauges` from now on.
    pub fn namespace(&mut self, name: &str, gauges: RecordGauges) -> rusqlite::Result<Namespace> {
        self.sizes.serve(&self.connection, name, gauges)
    }

    pub fn record_id(&self, namespace: Namespace) -> Arc<str> {
        format!("{}{:x}", self.id, namespace.0).into()
    }

    pub fn admit(&mut self) -> Result<(), RecordFault> {
        match self.failure {
            Some((RecordFault::Damaged, _)) => return Err(RecordFault::Damaged),
            Some((fault, at)) if at.elapsed() < WARY_FOR => return Err(fault),
            _ => {}
        }
        match self.disk.as_ref().map_or(Ok(true), |disk| disk.has_room_for_turns(&self.connection))
        {
            Ok(true) => Ok(()),
            Ok(false) => Err(self.note(RecordFault::DiskFull, &"too little of it is free")),
            Err(error) => Err(self.fail(&error)),
        }
    }

    /// Stores the changes in one transaction, and says for each what [`Record::store`] does.
    ///
    /// [`Record::store`]: crate::store::Record::store
    pub fn store(&mut self, changes: &[(Namespace, Arc<Change>)]) -> Vec<Stored> {
        let opens = |change: &Change| change.append.as_ref().is_some_and(|it| it.at.index == 0);
        let openings = changes.iter().filter(|(_, change)| opens(change)).count();
        let admitted = if openings > 0 { self.admit() } else { Ok(()) };
        let attempt = |database: &mut Self, with_outputs: bool| {
            database.transact(openings < changes.len(), |database| {
                let apply = |(namespace, change): &(_, Arc<Change>)| {
                    database.apply(*namespace, change, admitted, with_outputs)
                };
                changes.iter().map(apply).collect()
            })
        };
        let stored = attempt(self, true).or_else(|fault| {
            // A checkpoint lets the next commit reuse the space of the write-ahead log.
            let _ = self.connection.pragma_update(None, "wal_checkpoint", "RESTART");
            attempt(self, false).map_err(|_| fault)
        });
        stored.unwrap_or_else(|fault| vec![Err(fault); changes.len()])
    }

    pub fn entry(&mut self, namespace: Namespace, at: Address) -> Stored {
        logs::entry(&self.connection, namespace, at).map_err(|error| self.fail(&error))
    }

    pub fn output(&mut self, namespace: Namespace, turn: TurnId, name: u64) -> Stored {
        outputs::read(&self.connection, namespace, turn, name).map_err(|error| self.fail(&error))
    }

    pub fn rows(&mut self, namespace: Namespace, turn: TurnId) -> Result<Vec<Row>, RecordFault> {
        ledger::of_turn(&self.connection, namespace, turn).map_err(|error| self.fail(&error))
    }

    /// One step of a search, and where the next one begins.
    pub fn search(
        &mut self,
        namespace: Namespace,
        filter: &Filter,
        below: i64,
    ) -> Result<(Page, Option<i64>), RecordFault> {
        ledger::search(&self.connection, namespace, filter, below).map_err(|it| self.fail(&it))
    }

    /// Frees some of what has expired or is over a limit. True if there may be more.
    pub fn tidy(&mut self, now: UnixMillis) -> Result<bool, RecordFault> {
        let [keys_before, rows_before] = [self.limits.key_retention, self.limits.ledger_retention]
            .map(|retention| now.saturating_sub(millis(retention)));
        self.transact(false, |database| {
            database.make_room_for_output(0)?;
            let Self { connection, sizes, limits, .. } = database;
            let mut has_more = false;
            for namespace in sizes.namespaces() {
                has_more |= logs::expire(connection, sizes, namespace, keys_before)?;
                has_more |= ledger::trim(connection, sizes, namespace, rows_before, usize::MAX)?;
            }
            if let Some(excess) = sizes.total(Part::Ledger).checked_sub(limits.ledger_bytes)
                && let Some(largest) = sizes.largest(Part::Ledger)
            {
                has_more |= ledger::trim(connection, sizes, largest, now, excess)?;
            }
            Ok(has_more)
        })
    }

    fn apply(
        &mut self,
        namespace: Namespace,
        Change { append, output, rows }: &Change,
        admitted: Result<(), RecordFault>,
        with_outputs: bool,
    ) -> rusqlite::Result<Stored> {
        if let Some(append @ Append { at, entry, .. }) = append {
            if let Some(found) = logs::entry(&self.connection, namespace, *at)? {
                return Ok(Ok(Some(found).filter(|found| found != entry)));
            }
            // A turn that was accepted must be able to finish, so only new ones are refused.
            let allowed = match at.index {
                0 if self.sizes.is_record_full(namespace) => Err(RecordFault::Full),
                0 => admitted,
                _ if logs::exists(&self.connection, namespace, at.turn_id)? => Ok(()),
                // The log has expired, and its key may have a new one by now.
                _ => Err(RecordFault::Unreachable),
            };
            if let Err(fault) = allowed {
                return Ok(Err(fault));
            }
            logs::append(&self.connection, &mut self.sizes, namespace, append)?;
        }
        if let Some(output @ Output { turn_id, contents, .. }) = output
            && with_outputs
            // An output is freed with its log.
            && logs::exists(&self.connection, namespace, *turn_id)?
            && self.make_room_for_output(contents.len())?
        {
            outputs::insert(&self.connection, &mut self.sizes, namespace, output)?;
        }
        for row in rows {
            ledger::merge(&self.connection, &mut self.sizes, namespace, row)?;
        }
        Ok(Ok(None))
    }

    /// Drops the oldest outputs of the namespace that has the most, until `bytes` more fit both the
    /// limit and the disk. False if they never will.
    fn make_room_for_output(&mut self, bytes: usize) -> rusqlite::Result<bool> {
        let Self { connection, disk, sizes, limits, .. } = self;
        let Some(limit) = limits.output_bytes.checked_sub(bytes) else { return Ok(false) };
        loop {
            let on_disk = |disk: &Disk| disk.has_room_for_output(connection, bytes);
            if sizes.total(Part::Outputs) <= limit && disk.as_ref().map_or(Ok(true), on_disk)? {
                return Ok(true);
            }
            match sizes.largest(Part::Outputs) {
                Some(largest) if outputs::drop_oldest(connection, sizes, largest)? => {}
                _ => return Ok(false),
            }
        }
    }

    fn transact<T>(
        &mut self,
        syncs: bool,
        work: impl FnOnce(&mut Self) -> rusqlite::Result<T>,
    ) -> Result<T, RecordFault> {
        let run = |database: &mut Self| {
            if database.syncs != syncs {
                let level = if syncs { "FULL" } else { "NORMAL" };
                database.connection.pragma_update(None, "synchronous", level)?;
                database.syncs = syncs;
            }
            database.connection.prepare_cached("BEGIN")?.execute([])?;
            let outcome = work(database)?;
            database.sizes.write(&database.connection)?;
            database.connection.prepare_cached("COMMIT")?.execute([])?;
            Ok(outcome)
        };
        let outcome = run(self).map_err(|error| {
            // It fails where SQLite has rolled back by itself.
            let _ = self.connection.execute_batch("ROLLBACK");
            self.fail(&error)
        });
        let before = self.sizes.commits;
        self.sizes.end_transaction(outcome.is_ok());
        if let Some(witness) =
            self.witness.as_mut().filter(|_| syncs && self.sizes.commits > before)
        {
            // One that lags does no harm.
            let _ = witness.note(self.sizes.commits);
        }
        outcome
    }

    fn fail(&mut self, error: &rusqlite::Error) -> RecordFault {
        let fault = match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => RecordFault::DiskFull,
            // Without a code, a stored value was not of the kind that was written.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => {
                RecordFault::Damaged
            }
            Some(_) => RecordFault::DiskFailed,
        };
        self.note(fault, error)
    }

    fn note(&mut self, fault: RecordFault, cause: &dyn std::fmt::Display) -> RecordFault {
        let lasting = self
            .failure
            .filter(|(fault, at)| *fault == RecordFault::Damaged || at.elapsed() < 5 * WARY_FOR);
        if lasting.is_none_or(|(known, _)| known != fault) {
            let file = self.connection.path();
            tracing::error!(file, %cause, "{fault}");
        }
        if lasting.is_none_or(|(known, _)| known != RecordFault::Damaged) {
            self.failure = Some((fault, Instant::now()));
        }
        fault
    }
}
