//! The ledger in JetStream. Each message has parts of the rows of one turn, under that turn's subject.
//! Messages are only ever added, and whoever reads a row merges its parts.

mod assembly;
mod reading;

use std::collections::{BTreeMap, BTreeSet};
use std::{sync::Arc, time::Duration};

use async_nats::jetstream::stream::DiscardPolicy;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use prost::Message;

use self::assembly::Assembly;
use self::reading::{Reader, Rows, Stored};
use super::stream::{Room, Wanted};
use super::table::{JetStream, Table, Trouble};
use crate::model::{LedgerId, RecordFault, TurnId, millis, unix_millis};
use crate::store::{Filter, Page, Row};
use crate::{service::Namespace, settings::Settings};

const LOOKUPS_AT_ONCE: usize = 16;

const TRIM_EVERY: Duration = Duration::from_secs(5);

pub struct SharedLedger {
    table: Table,
    retention: Duration,
}

impl SharedLedger {
    pub fn new(jetstream: &Arc<JetStream>, settings: &Settings, namespace: &Namespace) -> Self {
        // NATS expires nothing here, since it would drop the writes in doubt too.
        let room = Room { first: 32 << 20, most: namespace.limits.ledger_bytes, spare: 32 << 20 };
        let name = format!("ledger.{}", namespace.name);
        let stream = Wanted::new(settings, &name, None, room, DiscardPolicy::New);
        Self { table: Table::new(jetstream, stream), retention: namespace.limits.ledger_retention }
    }

    pub async fn maintain(&self) -> anyhow::Result<usize> {
        self.table.maintain().await
    }

    pub fn is_in_reach(&self) -> bool {
        self.table.subject("").is_ok()
    }

    /// Adds parts of the rows of one turn.
    pub async fn add(&self, rows: &[Row]) -> Result<(), Trouble> {
        let Some(first) = rows.first() else { return Ok(()) };
        let turn = first.id().turn.to_string();
        for message in Rows::pack(rows, self.table.most_in_a_message()) {
            self.table.put(&turn, message.encode_to_vec().into(), false).await?;
        }
        Ok(())
    }

    pub async fn of_turn(&self, turn: TurnId) -> Result<Vec<Row>, Trouble> {
        let parts = Reader::new(&self.table).await?.of_subject(&turn.to_string()).await?;
        Ok(merged(parts).into_values().filter(|row| row.facts.is_some()).collect())
    }

    /// Reads the stream from its end, a window at a time.
    pub fn search(
        self: Arc<Self>,
        filter: Filter,
    ) -> BoxStream<'static, Result<Page, RecordFault>> {
        let start = async move {
            let extent = Reader::new(&self.table).await?.extent().await?;
            let search = (self, filter, Assembly::default(), extent.sequences.end);
            let step = move |search: Option<(Arc<Self>, Filter, Assembly, u64)>| {
                let (all, window) = (extent.sequences.clone(), extent.window());
                async move {
                    let Some((ledger, filter, mut assembly, end)) = search else { return Ok(None) };
                    let start = end.saturating_sub(window).max(all.start);
                    let messages = Reader::new(&ledger.table).await?.window(start..end).await?;
                    let is_last = start == all.start
                        || messages.first().is_some_and(|oldest| filter.is_past(oldest.at));
                    let parts = messages.into_iter().flat_map(|message| message.rows).rev();
                    let mut rows: Vec<_> = parts.filter_map(|part| assembly.add(part)).collect();
                    let mut searched =
                        (all.end - start) as f64 / (all.end - all.start).max(1) as f64;
                    if is_last {
                        rows.extend(assembly.take_rest());
                        searched = 1.0;
                    }
                    rows.retain(|row| filter.admits(row));
                    ledger.complete(&mut rows).await?;
                    rows.retain(|row| filter.admits(row));
                    let next = (!is_last).then_some((ledger, filter, assembly, start));
                    Ok::<_, Trouble>(Some((Page { rows, searched }, next)))
                }
            };
            Ok::<_, Trouble>(stream::try_unfold(Some(search), step))
        };
        stream::once(start).try_flatten().err_into().boxed()
    }

    /// Reads the rows that have no end again. A replica that was paused may store a row's first part after
    /// another replica has stored the rest.
    async fn complete(&self, rows: &mut [Row]) -> Result<(), Trouble> {
        let unended = rows.iter().filter(|row| row.end.is_none()).map(|row| row.id().turn);
        let turns = stream::iter(BTreeSet::from_iter(unended)).map(|turn| self.of_turn(turn));
        let mut whole = merged(turns.buffer_unordered(LOOKUPS_AT_ONCE).try_concat().await?);
        for row in rows {
            whole.remove(&row.id()).into_iter().for_each(|whole| row.merge(whole));
        }
        Ok(())
    }

    /// Every replica does this. What one has done, another finds nothing left of, or repeats harmlessly.
    pub async fn keep_trimmed(self: Arc<Self>) {
        loop {
            if !matches!(self.trim().await, Ok(true)) {
                tokio::time::sleep(TRIM_EVERY.mul_f64(rand::random_range(0.5..1.5))).await;
            }
        }
    }

    /// Drops the oldest messages that have expired or are over the limit. Rows that must stay are first
    /// added again, whole. True if more is due.
    async fn trim(&self) -> Result<bool, Trouble> {
        let reader = Reader::new(&self.table).await?;
        let (extent, expiry) =
            (reader.extent().await?, unix_millis().saturating_sub(millis(self.retention)));
        let excess = extent.messages_over(self.table.room());
        if extent.sequences.is_empty() || (excess == 0 && extent.oldest >= expiry) {
            return Ok(false);
        }
        let start = extent.sequences.start;
        let mut messages =
            reader.window(start..extent.sequences.end.min(start + extent.window())).await?;
        let read = messages.len();
        messages.truncate(messages.partition_point(|it| it.at < expiry).max(excess as usize));
        let Some(&Stored { sequence: last, .. }) = messages.last() else { return Ok(false) };
        let has_more = messages.len() == read;

        let dropped = merged(messages.into_iter().flat_map(|message| message.rows));
        let is_whole = |row: &&Row| row.facts.is_some();
        let unended = dropped.values().filter(is_whole).filter(|row| !row.has_certain_end());
        let mut kept = 0;
        for turn in BTreeSet::from_iter(unended.map(|row| row.id().turn)) {
            let mut rows = self.of_turn(turn).await?;
            // One that was settled lately gets its retention time too, while there is room.
            let stays = |row: &Row| row.is_open() || (excess == 0 && row.changed_at() >= expiry);
            rows.retain(|row| stays(row) && dropped.contains_key(&row.id()));
            rows.iter_mut().for_each(|row| row.is_first = false);
            self.add(&rows).await?;
            kept += rows.len();
        }
        reader.purge_through(last).await?;
        // A ledger that is full of writes in doubt must not be copied round without a pause.
        Ok(has_more && kept < dropped.len() / 2)
    }
}

fn merged(parts: impl IntoIterator<Item = Row>) -> BTreeMap<LedgerId, Row> {
    let mut rows = BTreeMap::new();
    for part in parts {
        rows.entry(part.id()).or_insert_with(|| Row::of(part.id())).merge(part);
    }
    rows
}
