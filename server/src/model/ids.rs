//! The names of turns, calls, keys and conversations. Each is a type, so that none can be given in
//! the place of another.

use std::fmt;
use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use super::UnixMillis;

/// The bits of a turn's id that follow its time.
const RANDOM_BITS: u32 = 80;

/// Names a turn. All attempts with one key share the id of the first. It begins with its time, so
/// that a store adds new turns at one end and drops old ones at the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TurnId(u128);

impl TurnId {
    pub const MIN: Self = Self(0);

    pub fn random() -> Self {
        // The simulation must get the same ids from the same seed.
        #[cfg(test)]
        return Self(fastrand::u128(..));
        #[cfg(not(test))]
        Self(Self::first_at(super::unix_millis()).0 | rand::random_range(0..1 << RANDOM_BITS))
    }

    /// The lowest id of a turn that began at this time.
    pub fn first_at(time: UnixMillis) -> Self {
        Self(u128::from(time) << RANDOM_BITS)
    }

    /// Reads the form that callers see.
    pub fn parse(text: &str) -> Option<Self> {
        u128::from_str_radix(text, 16).ok().map(Self)
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Some(Self(u128::from_be_bytes(bytes.try_into().ok()?)))
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }
}

impl fmt::Display for TurnId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(const_hex::Buffer::<16>::new().format(&self.to_bytes()))
    }
}

/// A call's place in its turn, counted from 0. Each invocation of a batch is a call of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub u32);

impl CallId {
    pub fn at(index: usize) -> Self {
        Self(index as u32)
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The ids of a turn with `count` calls.
    pub fn all(count: usize) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator + Clone {
        (0..count as u32).map(Self)
    }
}

impl<T> Index<CallId> for Vec<T> {
    type Output = T;

    fn index(&self, call: CallId) -> &T {
        &self[call.index()]
    }
}

impl<T> IndexMut<CallId> for Vec<T> {
    fn index_mut(&mut self, call: CallId) -> &mut T {
        &mut self[call.index()]
    }
}

/// Names a write's row in the ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LedgerId {
    pub turn: TurnId,
    pub call: CallId,
}

impl LedgerId {
    /// Reads the form that operators and workers see.
    pub fn parse(text: &str) -> Option<Self> {
        let (turn, call) = text.split_once('-')?;
        Some(Self { turn: TurnId::parse(turn)?, call: CallId(call.parse().ok()?) })
    }
}

impl fmt::Display for LedgerId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}-{}", self.turn, self.call.0)
    }
}

/// An idempotency key, as its hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key([u8; 16]);

impl Key {
    pub fn new(namespace: &str, key: &str) -> Self {
        Self(hash_name(namespace, key))
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0
    }
}

/// A conversation, as the hash of its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ConversationId([u8; 16]);

impl ConversationId {
    pub fn new(namespace: &str, conversation: &str) -> Self {
        Self(hash_name(namespace, conversation))
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0
    }
}

/// The two ways in which a caller can name a running turn.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum TurnName {
    Id(TurnId),
    Key(Key),
}

/// Hashes a user's name for something, so that it is short and means nothing in other namespaces.
pub fn hash_name(namespace: &str, name: &str) -> [u8; 16] {
    let mut hasher = blake3::Hasher::new();
    let hash = hasher.update(namespace.as_bytes()).update(b"\0").update(name.as_bytes()).finalize();
    std::array::from_fn(|index| hash.as_bytes()[index])
}
