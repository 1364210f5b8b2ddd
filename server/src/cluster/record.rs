//! The record of keyed turns in JetStream: one stream for each namespace, one message for each entry.

use std::sync::Arc;

use async_nats::{Client, jetstream::stream::DiscardPolicy};
use bytes::Bytes;

use super::store::{Store, Unreachable};
use crate::record::{Address, Record, RecordError};
use crate::{admission::Gauge, config::Settings, service::Namespace};

/// What JetStream stores beside an entry.
const OVERHEAD: usize = 200;

/// Kept free above the limit, so that accepted turns can finish while new ones are refused.
const HEADROOM: usize = 64 << 20;

pub struct SharedRecord {
    store: Store,
    size: Arc<Gauge>,
}

impl SharedRecord {
    pub fn new(client: &Client, settings: &Settings, namespace: &Namespace) -> Self {
        let size = namespace.quotas.0[0].record.clone();
        // Entries expire by their own age, and a keyed turn may last as long as the retention.
        let (name, age) = (format!("record.{}", namespace.name), 2 * settings.key_retention);
        Self {
            store: Store::new(
                client,
                settings,
                &name,
                age,
                size.limit() + HEADROOM,
                DiscardPolicy::New,
            ),
            size,
        }
    }

    pub async fn maintain(&self) -> anyhow::Result<()> {
        self.store.maintain().await.map(|bytes| self.size.set(bytes))
    }
}

fn key(at: Address) -> String {
    match at.index {
        0 => const_hex::encode(at.key),
        index => format!("{:032x}.{index}", at.turn_id),
    }
}

impl From<Unreachable> for RecordError {
    fn from(_: Unreachable) -> Self {
        Self::Unreachable
    }
}

#[tonic::async_trait]
impl Record for SharedRecord {
    fn id(&self) -> Option<String> {
        self.store.id()
    }

    async fn append(
        &self,
        at: Address,
        entry: Bytes,
        _closes: bool,
    ) -> Result<Option<Bytes>, RecordError> {
        if at.index == 0 && self.size.is_full() {
            return self.read(at).await?.ok_or(RecordError::Full).map(Some);
        }
        let size = entry.len();
        if self.store.put(&key(at), entry, true).await? {
            self.size.force(size + OVERHEAD);
            return Ok(None);
        }
        self.read(at).await?.ok_or(RecordError::Unreachable).map(Some)
    }

    async fn read(&self, at: Address) -> Result<Option<Bytes>, RecordError> {
        Ok(self.store.get(&key(at)).await?)
    }
}
