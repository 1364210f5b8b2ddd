//! Counts what each namespace has stored. The counts are stored too, since adding up a large file would
//! hold up each start.

use std::{collections::BTreeMap, sync::Arc};

use rusqlite::Connection;

use crate::admission::Gauge;

/// A namespace's number in the database.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Namespace(pub(super) i64);

/// The size of one namespace's logs, and of all.
pub type RecordGauges = [Arc<Gauge>; 2];

#[derive(Clone, Copy)]
pub enum Part {
    Record,
    Outputs,
    Ledger,
}

type Counts = [i64; 3];

#[derive(Default)]
pub struct Sizes {
    /// Also of namespaces that the config no longer has, whose data expires like any other.
    counts: BTreeMap<Namespace, Counts>,
    totals: Counts,
    /// Of the transactions that stored anything. It shares the page of the sizes, which each of them changes.
    pub commits: i64,
    /// The counts that the open transaction has changed, as they were before it.
    before: BTreeMap<Namespace, Counts>,
    gauges: BTreeMap<Namespace, RecordGauges>,
}

impl Sizes {
    pub fn read(connection: &Connection) -> rusqlite::Result<Self> {
        let query =
            "SELECT number, record_bytes, output_bytes, ledger_bytes, commits FROM namespaces";
        let (mut query, mut sizes) = (connection.prepare(query)?, Self::default());
        for row in query.query_map([], |row| row.try_into())? {
            let (number, record, outputs, ledger, commits) = row?;
            sizes.commits = sizes.commits.max(commits);
            sizes.set(Namespace(number), [record, outputs, ledger]);
        }
        Ok(sizes)
    }

    pub fn serve(
        &mut self,
        connection: &Connection,
        name: &str,
        gauges: RecordGauges,
    ) -> rusqlite::Result<Namespace> {
        connection
            .execute("INSERT OR IGNORE INTO namespaces VALUES (NULL, ?, 0, 0, 0, 0)", [name])?;
        let query = "SELECT number FROM namespaces WHERE name = ?";
        let namespace = Namespace(connection.query_one(query, [name], |row| row.get(0))?);
        self.gauges.insert(namespace, gauges);
        self.set(namespace, self.counts.get(&namespace).copied().unwrap_or_default());
        Ok(namespace)
    }

    pub fn namespaces(&self) -> Vec<Namespace> {
        self.counts.keys().copied().collect()
    }

    pub fn total(&self, part: Part) -> usize {
        self.totals[part as usize] as usize
    }

    /// The namespace that has the most of it, if any has some.
    pub fn largest(&self, part: Part) -> Option<Namespace> {
        let sizes =
            self.counts.iter().map(|(namespace, counts)| (counts[part as usize], *namespace));
        sizes.max().filter(|(size, _)| *size > 0).map(|(_, namespace)| namespace)
    }

    pub fn is_record_full(&self, namespace: Namespace) -> bool {
        self.gauges[&namespace].iter().any(|gauge| gauge.is_full())
    }

    pub fn add(&mut self, namespace: Namespace, part: Part, bytes: i64) {
        let mut counts = self.counts[&namespace];
        self.before.entry(namespace).or_insert(counts);
        counts[part as usize] += bytes;
        self.set(namespace, counts);
    }

    pub fn write(&self, connection: &Connection) -> rusqlite::Result<()> {
        for namespace in self.before.keys() {
            let [record, outputs, ledger] = self.counts[namespace];
            let update =
                "UPDATE namespaces SET record_bytes = ?, output_bytes = ?, ledger_bytes = ?,
                          commits = ? WHERE number = ?";
            connection.prepare_cached(update)?.execute([
                record,
                outputs,
                ledger,
                self.commits + 1,
                namespace.0,
            ])?;
        }
        Ok(())
    }

    pub fn end_transaction(&mut self, was_committed: bool) {
        let before = std::mem::take(&mut self.before);
        self.commits += i64::from(was_committed && !before.is_empty());
        if !was_committed {
            before.into_iter().for_each(|(namespace, counts)| self.set(namespace, counts));
        }
    }

    fn set(&mut self, namespace: Namespace, counts: Counts) {
        let old = self.counts.insert(namespace, counts).unwrap_or_default();
        self.totals = std::array::from_fn(|part| self.totals[part] + counts[part] - old[part]);
        if let Some([own, _]) = self.gauges.get(&namespace) {
            own.set(counts[Part::Record as usize] as usize);
        }
        if let Some([_, all]) = self.gauges.values().next() {
            all.set(self.total(Part::Record));
        }
    }
}
