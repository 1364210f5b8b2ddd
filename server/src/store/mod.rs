//! What a server stores: a log for each keyed turn, the outputs of those turns, and the ledger.
//!
//! A log can only be appended to, and only the first append at an index succeeds. So the attempt that
//! wrote the last entry owns the turn, and another takes it over by appending, after which the old one
//! can claim no more writes. The ledger has a row for every claimed write, keyed or not.

mod entry;
mod filter;
pub mod row;
pub mod sqlite;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::BoxStream;

pub use self::entry::{Contents, Entry, FORMAT_VERSION, Placement};
pub use self::filter::Filter;
pub use self::row::Row;
use crate::model::{Key, RecordFault, TurnId, UnixMillis};

/// Where an entry stands.
#[derive(Debug, Clone, Copy)]
pub struct Address {
    pub key: Key,
    /// From the first entry. It keeps a key's expired log apart from its next one.
    pub turn_id: TurnId,
    pub index: u32,
}

impl Address {
    pub fn first(key: Key, turn_id: TurnId) -> Self {
        Self { key, turn_id, index: 0 }
    }
}

/// An entry for a log.
#[derive(Debug, Clone)]
pub struct Append {
    pub at: Address,
    pub entry: Bytes,
    /// When the turn has ended, or will have. The retention time counts from the last entry's.
    pub turn_ends: UnixMillis,
}

/// Encoded [`Contents`], under a random name that an entry or a row holds. They are stored apart, so
/// that they can be dropped when room runs out.
#[derive(Debug, Clone)]
pub struct Output {
    pub turn_id: TurnId,
    pub name: u64,
    pub contents: Bytes,
}

impl Output {
    pub fn new(turn_id: TurnId, contents: Bytes) -> Self {
        Self { turn_id, name: rand::random_range(1..=u64::MAX), contents }
    }
}

/// What is stored together. If another entry has the place of `append`, the rest counts for nothing.
#[derive(Debug, Clone, Default)]
pub struct Change {
    pub append: Option<Append>,
    pub output: Option<Output>,
    /// All of one turn. Each is merged into the ledger's row for its write.
    pub rows: Vec<Row>,
}

impl Change {
    /// About how much memory it holds.
    pub fn size(&self) -> usize {
        self.append.as_ref().map_or(0, |append| append.entry.len())
            + self.output.as_ref().map_or(0, |output| output.contents.len())
            + self.rows.iter().map(prost::Message::encoded_len).sum::<usize>()
    }
}

/// A part of the answer to a search of the ledger.
#[derive(Debug, Default)]
pub struct Page {
    pub rows: Vec<Row>,
    /// From 0 to 1.
    pub searched: f64,
}

/// The store of one namespace.
#[tonic::async_trait]
pub trait Record: Send + Sync {
    /// Differs between any two records that do not hold the same logs. None until it is known.
    fn id(&self) -> Option<Arc<str>>;

    /// Fails if a turn with writes should not begin now. A log's first entry fails then too.
    async fn admit(&self) -> Result<(), RecordFault>;

    /// Returns the entry of another attempt, if that has the place. A change that failed may still have
    /// been stored, and storing it twice is harmless.
    ///
    /// A log's first entry allows nothing, so it may be lost in a power cut. All else is synced.
    async fn store(&self, change: Arc<Change>) -> Result<Option<Bytes>, RecordFault>;

    /// May miss an entry that was only just stored.
    async fn entry(&self, at: Address) -> Result<Option<Bytes>, RecordFault>;

    /// None if it has been dropped.
    async fn output(&self, turn_id: TurnId, name: u64) -> Result<Option<Bytes>, RecordFault>;

    /// The ledger's rows for one turn.
    async fn rows(&self, turn_id: TurnId) -> Result<Vec<Row>, RecordFault>;

    /// The rows that the filter lets through, newest first.
    fn search(self: Arc<Self>, filter: Filter) -> BoxStream<'static, Result<Page, RecordFault>>;
}
