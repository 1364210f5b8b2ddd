//! A namespace's store in JetStream: a stream each for the logs, the outputs and the ledger.

use std::{sync::Arc, time::Duration};

use async_nats::jetstream::stream::DiscardPolicy;
use bytes::Bytes;
use futures_util::stream::BoxStream;

use super::ledger::SharedLedger;
use super::stream::{Room, Wanted};
use super::table::{JetStream, Table, Trouble};
use crate::model::{RecordFault, TurnId};
use crate::store::{Address, Append, Change, Filter, Output, Page, Record, Row};
use crate::{
    admission::Gauge,
    service::Namespace,
    settings::{Settings, StoreLimits},
};

/// After a conflict, how long to wait for the rival's entry before each further try.
const RIVAL_WAITS: [Duration; 4] = [
    Duration::from_millis(2),
    Duration::from_millis(20),
    Duration::from_millis(200),
    Duration::from_secs(1),
];

/// What JetStream stores beside an entry.
const OVERHEAD: usize = 200;

/// Entries expire by their own age, so this much is added to the retention for the turn itself.
const MOST_EXTRA_AGE: Duration = Duration::from_secs(3600);

pub struct SharedRecord {
    logs: Table,
    outputs: Table,
    pub ledger: Arc<SharedLedger>,
    size: Arc<Gauge>,
}

impl SharedRecord {
    pub fn new(jetstream: &Arc<JetStream>, settings: &Settings, namespace: &Namespace) -> Self {
        let StoreLimits { key_retention, record_bytes, output_bytes, .. } = namespace.limits;
        let age = key_retention + key_retention.min(MOST_EXTRA_AGE);
        let table = |kind, room, when_full| {
            let name = format!("{kind}.{}", namespace.name);
            Table::new(jetstream, Wanted::new(settings, &name, Some(age), room, when_full))
        };
        // The spare room lets accepted turns finish while new ones are refused.
        let logs = Room { first: 256 << 20, most: record_bytes, spare: 64 << 20 };
        let outputs = Room { first: 128 << 20, most: output_bytes, spare: 0 };
        Self {
            logs: table("record", logs, DiscardPolicy::New),
            outputs: table("outputs", outputs, DiscardPolicy::Old),
            ledger: Arc::new(SharedLedger::new(jetstream, settings, namespace)),
            size: namespace.quotas.0[0].record.clone(),
        }
    }

    pub async fn maintain(&self) -> anyhow::Result<()> {
        let (size, ..) = tokio::try_join!(
            self.logs.maintain(),
            self.outputs.maintain(),
            self.ledger.maintain()
        )?;
        self.size.set(size);
        Ok(())
    }

    /// Returns the entry that had the place already, which an earlier try may have stored.
    async fn append(
        &self,
        Append { at, entry, .. }: &Append,
    ) -> Result<Option<Bytes>, RecordFault> {
        if at.index == 0 {
            self.admit().await?;
            if self.size.is_full() || self.size.used() >= self.logs.room() {
                return self.entry(*at).await?.ok_or(RecordFault::Full).map(Some);
            }
        }
        let mut waits = RIVAL_WAITS.into_iter();
        while !self.logs.put(&key(*at), entry.clone(), true).await? {
            // The rival's entry cannot be read until it is replicated, and may yet be lost.
            match self.entry(*at).await? {
                Some(found) => return Ok(Some(found)),
                None => tokio::time::sleep(waits.next().ok_or(RecordFault::Unreachable)?).await,
            }
        }
        self.size.force(entry.len() + OVERHEAD);
        Ok(None)
    }

    /// An output for which JetStream has no room is dropped.
    async fn keep(&self, Output { turn_id, name, contents }: &Output) -> Result<(), Trouble> {
        if contents.len() >= self.outputs.room() {
            return Ok(());
        }
        match self.outputs.put(&output_key(*turn_id, *name), contents.clone(), false).await {
            Ok(_) | Err(Trouble::Rejected) => Ok(()),
            Err(trouble) => Err(trouble),
        }
    }
}

fn key(at: Address) -> String {
    match at.index {
        0 => const_hex::encode(at.key.to_bytes()),
        index => format!("{}.{index}", at.turn_id),
    }
}

fn output_key(turn_id: TurnId, name: u64) -> String {
    format!("{turn_id}.{name:x}")
}

#[tonic::async_trait]
impl Record for SharedRecord {
    fn id(&self) -> Option<Arc<str>> {
        self.logs.id()
    }

    async fn admit(&self) -> Result<(), RecordFault> {
        self.ledger.is_in_reach().then_some(()).ok_or(RecordFault::Unreachable)
    }

    /// The streams share no transaction. So the output comes first, for whoever reads the entry, and the
    /// rows come last, when it is known that they count.
    async fn store(&self, change: Arc<Change>) -> Result<Option<Bytes>, RecordFault> {
        if let Some(output) = &change.output {
            self.keep(output).await?;
        }
        if let Some(append) = &change.append
            && let Some(found) = self.append(append).await?.filter(|found| *found != append.entry)
        {
            return Ok(Some(found));
        }
        self.ledger.add(&change.rows).await?;
        Ok(None)
    }

    async fn entry(&self, at: Address) -> Result<Option<Bytes>, RecordFault> {
        Ok(match at.index {
            0 => self.logs.get_small(&key(at)).await?,
            _ => self.logs.get(&key(at)).await?,
        })
    }

    async fn output(&self, turn_id: TurnId, name: u64) -> Result<Option<Bytes>, RecordFault> {
        Ok(self.outputs.get(&output_key(turn_id, name)).await?)
    }

    async fn rows(&self, turn_id: TurnId) -> Result<Vec<Row>, RecordFault> {
        Ok(self.ledger.of_turn(turn_id).await?)
    }

    fn search(self: Arc<Self>, filter: Filter) -> BoxStream<'static, Result<Page, RecordFault>> {
        self.ledger.clone().search(filter)
    }
}
