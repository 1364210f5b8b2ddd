//! The ledger's messages, and the requests that read them.

use std::{ops::Range, time::Duration};

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::stream::{RawMessageErrorKind, Stream};
use futures_util::StreamExt;
use prost::Message;

use crate::cluster::table::{Table, Trouble, Trouble::Unreachable};
use crate::{model::UnixMillis, store::Row};

/// About how much is read at once. It shares the connection with claims.
const WINDOW_BYTES: u64 = 1 << 20;

const WINDOW_WAIT: Duration = Duration::from_secs(10);

/// One message.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Rows {
    #[prost(message, repeated, tag = "1")]
    rows: Vec<Row>,
}

impl Rows {
    /// Into as few messages of `most` bytes as will hold them.
    pub fn pack(rows: &[Row], most: usize) -> Vec<Self> {
        let (mut messages, mut size) = (vec![Self::default()], 0);
        for mut row in rows.iter().cloned() {
            let size_of = |row: &Row| prost::encoding::message::encoded_len(1, row);
            if size_of(&row) > most
                && let Some(facts) = &mut row.facts
            {
                (facts.input, facts.input_clipped) = (String::new(), true);
            }
            if size > 0 && size + size_of(&row) > most {
                messages.push(Self::default());
                size = 0;
            }
            size += size_of(&row);
            messages.last_mut().expect("it starts with one").rows.push(row);
        }
        messages
    }

    fn read(payload: &[u8]) -> Result<Vec<Row>, Trouble> {
        Self::decode(payload).map(|message| message.rows).map_err(unreachable)
    }
}

pub struct Stored {
    pub sequence: u64,
    pub at: UnixMillis,
    pub rows: Vec<Row>,
}

/// What the stream holds. Only its oldest messages are ever dropped, so its sequence has no gaps.
pub struct Extent {
    pub sequences: Range<u64>,
    pub oldest: UnixMillis,
    bytes: u64,
}

impl Extent {
    /// How many messages to read at once.
    pub fn window(&self) -> u64 {
        (WINDOW_BYTES / self.mean_size()).max(8)
    }

    /// About how many must go for the rest to fit.
    pub fn messages_over(&self, room: usize) -> u64 {
        self.bytes.saturating_sub(room as u64).div_ceil(self.mean_size())
    }

    fn mean_size(&self) -> u64 {
        (self.bytes / (self.sequences.end - self.sequences.start).max(1)).max(1)
    }
}

pub struct Reader<'a> {
    table: &'a Table,
    stream: Stream<()>,
}

impl<'a> Reader<'a> {
    pub async fn new(table: &'a Table) -> Result<Self, Trouble> {
        Ok(Self { table, stream: table.stream().await? })
    }

    pub async fn extent(&self) -> Result<Extent, Trouble> {
        let state = self.stream.get_info().await.map_err(unreachable)?.state;
        let end = state.last_sequence + 1;
        Ok(Extent {
            sequences: if state.messages == 0 { end } else { state.first_sequence }..end,
            oldest: (state.first_timestamp.unix_timestamp_nanos() / 1_000_000) as UnixMillis,
            bytes: state.bytes,
        })
    }

    /// Asks the stream's leader, so it misses nothing that has been stored.
    pub async fn of_subject(&self, key: &str) -> Result<Vec<Row>, Trouble> {
        let (subject, mut rows, mut next) = (self.table.subject(key)?, Vec::new(), 1);
        loop {
            match self.stream.get_first_raw_message_by_subject(&subject, next).await {
                Ok(message) => {
                    rows.extend(Rows::read(&message.payload)?);
                    next = message.sequence + 1;
                }
                Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => {
                    return Ok(rows);
                }
                Err(error) => return Err(unreachable(error)),
            }
        }
    }

    /// The messages in this range that are still there, oldest first.
    pub async fn window(&self, sequences: Range<u64>) -> Result<Vec<Stored>, Trouble> {
        if sequences.is_empty() {
            return Ok(Vec::new());
        }
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: sequences.start },
            ack_policy: AckPolicy::None,
            inactive_threshold: WINDOW_WAIT,
            memory_storage: true,
            num_replicas: 1,
            ..pull::Config::default()
        };
        let consumer = self.stream.create_consumer(config).await.map_err(unreachable)?;
        let read = tokio::time::timeout(WINDOW_WAIT, fetch(&consumer, sequences)).await;
        let _ = self.stream.delete_consumer(&consumer.cached_info().name).await;
        read.map_err(unreachable)?
    }

    pub async fn purge_through(&self, sequence: u64) -> Result<(), Trouble> {
        self.stream.purge().sequence(sequence + 1).await.map(drop).map_err(unreachable)
    }
}

async fn fetch(consumer: &PullConsumer, sequences: Range<u64>) -> Result<Vec<Stored>, Trouble> {
    // It waits, since the copy of the stream that it reads may be a little behind the leader.
    let batch = consumer.batch().max_messages((sequences.end - sequences.start) as usize);
    let mut messages = batch.expires(WINDOW_WAIT / 2).messages().await.map_err(unreachable)?;
    let mut stored = Vec::new();
    while let Some(message) = messages.next().await {
        let message = message.map_err(unreachable)?;
        let info = message.info().map_err(unreachable)?;
        // A message that was lost on the way would leave a write out of the answer.
        if info.consumer_sequence != stored.len() as u64 + 1 {
            break;
        }
        let (sequence, at) =
            (info.stream_sequence, info.published.unix_timestamp_nanos() / 1_000_000);
        if sequence < sequences.end {
            stored.push(Stored {
                sequence,
                at: at as UnixMillis,
                rows: Rows::read(&message.payload)?,
            });
        }
        if sequence + 1 >= sequences.end {
            return Ok(stored);
        }
    }
    Err(Unreachable)
}

fn unreachable(error: impl std::fmt::Display) -> Trouble {
    tracing::debug!(%error, "the ledger in JetStream could not be read");
    Unreachable
}
