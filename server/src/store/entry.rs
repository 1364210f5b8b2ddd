//! The stored form of a log's entries. `docs/design.md` describes the format's versions.

use bytes::Bytes;
use toolfan_proto::{Content, ToolResult};

use crate::model::{CallId, Claim};

/// The version of what this server stores. It reads every earlier one too.
pub const FORMAT_VERSION: u32 = 2;

/// The bits of [`Entry::needs`] that this server understands.
const UNDERSTOOD: u64 = 0;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Entry {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    /// Random for each attempt at the turn, so that it knows its own entry.
    #[prost(fixed64, tag = "2")]
    pub runner: u64,
    /// The first entry alone has these three.
    #[prost(bytes = "vec", tag = "3")]
    pub turn_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    pub fingerprint: Vec<u8>,
    /// Says who may read the outputs. Empty in version 1, which lets every repeat read them.
    #[prost(bytes = "vec", tag = "9")]
    pub viewer: Vec<u8>,
    /// The attempt's server process, in its first entry.
    #[prost(string, tag = "5")]
    pub replica: String,
    /// Writes that may be sent once this entry is stored, by their index among the turn's calls and
    /// invocations. A write is claimed again if it is proved not to have reached its worker.
    #[prost(uint32, repeated, tag = "6")]
    pub claims: Vec<u32>,
    /// Where those of the claims go that can be recalled.
    #[prost(message, repeated, tag = "10")]
    pub placements: Vec<Placement>,
    /// `position.call` holds the same index.
    #[prost(message, repeated, tag = "7")]
    pub results: Vec<ToolResult>,
    /// Unless it is 0, the results have no content, which is in the output of this name.
    #[prost(fixed64, tag = "11")]
    pub output: u64,
    /// The turn has ended, and its owner adds nothing more.
    #[prost(bool, tag = "8")]
    pub closes: bool,
    /// One bit for each kind of field that a reader must not overlook. So a field such as a held call
    /// can be added without a new version, and only the turns that use it are closed to older servers.
    #[prost(uint64, tag = "12")]
    pub needs: u64,
}

impl Entry {
    /// None for an entry of a later format, on which this server must not act.
    pub fn read(stored: Bytes) -> Option<Self> {
        let entry = <Self as prost::Message>::decode(stored).ok()?;
        let is_known = (1..=FORMAT_VERSION).contains(&entry.version);
        (is_known && entry.needs & !UNDERSTOOD == 0).then_some(entry)
    }
}

/// What a recall needs to find a write again.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Placement {
    #[prost(uint32, tag = "1")]
    pub call: u32,
    #[prost(string, tag = "2")]
    pub instance: String,
    #[prost(uint64, tag = "3")]
    pub stream_number: u64,
    #[prost(fixed64, tag = "4")]
    pub write_id: u64,
    /// The worker's name, for the ledger.
    #[prost(string, tag = "5")]
    pub worker: String,
}

impl Placement {
    pub fn new(call: CallId, claim: &Claim) -> Self {
        let Claim { write_id, stream_number, .. } = *claim;
        let (instance, worker) = (claim.instance.to_string(), claim.worker.to_string());
        Self { call: call.0, instance, stream_number, write_id, worker }
    }

    pub fn into_claim(self) -> Claim {
        let Self { instance, stream_number, write_id, worker, .. } = self;
        Claim { write_id, instance: instance.into(), stream_number, worker: worker.into() }
    }
}

/// The content of each of an entry's results, in their order, or of one late result.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Contents {
    #[prost(message, repeated, tag = "1")]
    results: Vec<Blocks>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Blocks {
    #[prost(message, repeated, tag = "1")]
    blocks: Vec<Content>,
}

impl Contents {
    pub fn write(results: impl IntoIterator<Item = Vec<Content>>) -> Bytes {
        let results = results.into_iter().map(|blocks| Blocks { blocks }).collect();
        prost::Message::encode_to_vec(&Self { results }).into()
    }

    pub fn read(stored: Bytes) -> Option<Vec<Vec<Content>>> {
        let contents = <Self as prost::Message>::decode(stored).ok()?;
        Some(contents.results.into_iter().map(|result| result.blocks).collect())
    }
}

#[test]
fn an_entry_is_read_unless_it_is_later_or_needs_what_is_unknown() {
    let reads = |version, needs| {
        let entry = Entry { version, needs, ..Entry::default() };
        Entry::read(prost::Message::encode_to_vec(&entry).into()).is_some()
    };
    assert_eq!(
        [reads(1, 0), reads(2, 0), reads(2, 1 << 63), reads(3, 0)],
        [true, true, false, false]
    );
}
