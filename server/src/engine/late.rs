//! Settles the ledger with the results of writes that no turn waits for any more.

use std::collections::BTreeMap;
use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, stream};
use toolfan_proto::{Content, Outcome};

use super::{Engine, journal::insist};
use crate::dispatch::{LateResult, TicketId};
use crate::model::wording::{self, Missing};
use crate::model::{LedgerId, TurnId, unix_millis};
use crate::store::row::Settlement;
use crate::store::{Change, Contents, Output, Record, Row, row};

const TURNS_AT_ONCE: usize = 32;

const RECALLS_REVIEWED_EVERY: Duration = Duration::from_secs(1);

impl Engine {
    /// Runs for as long as it is polled.
    pub async fn keep_settling(&self) {
        let reviewing = async {
            loop {
                tokio::time::sleep(RECALLS_REVIEWED_EVERY).await;
                self.answer_waiting_recalls().await;
            }
        };
        tokio::join!(self.keep_storing_late_results(), reviewing);
    }

    async fn keep_storing_late_results(&self) {
        loop {
            let mut turns = BTreeMap::<TurnId, Vec<LateResult>>::new();
            for late in self.dispatcher.late_results().await {
                turns.entry(late.write.turn).or_default().push(late);
            }
            let Some(record) = self.record.get() else { continue };
            let settle = |(turn, results)| self.settle_turn(&**record, turn, results);
            stream::iter(turns).for_each_concurrent(TURNS_AT_ONCE, settle).await;
        }
    }

    async fn settle_turn(&self, record: &dyn Record, turn: TurnId, results: Vec<LateResult>) {
        let rows = insist(|| record.rows(turn)).await;
        for late in results {
            let (receipt, is_offer) = (late.receipt, late.is_offer);
            let row = rows.iter().find(|row| row.id() == late.write);
            if late.result.is_none() {
                if let Some(change) = row.and_then(|row| still_running(row, receipt.write_id)) {
                    // The worker will say so again.
                    let _ = record.store(Arc::new(change)).await;
                }
                continue;
            }
            if let Some(change) = row.and_then(|row| settlement(row, late)).map(Arc::new) {
                insist(|| record.store(change.clone())).await;
                let ledger_id = change.rows[0].id().to_string();
                tracing::info!(ledger_id, "a write's result came late, and is in the ledger");
            }
            // Until the write has an end, an attempt that takes its turn over may still recall it.
            match row.is_some_and(|row| row.end.is_some()) {
                _ if receipt.write_id == 0 => {}
                true => self.dispatcher.confirm(receipt),
                false if is_offer => self.dispatcher.note(receipt),
                false => {}
            }
        }
    }

    /// A worker that is leaving may offer a result and be gone before the write is recalled.
    async fn answer_waiting_recalls(&self) {
        let Some(record) = self.record.get() else { return };
        let answer = async |(ticket, write): (TicketId, LedgerId)| {
            let row =
                record.rows(write.turn).await.ok()?.into_iter().find(|row| row.id() == write)?;
            let Settlement::Ran { is_error, output } = row.settlement()? else { return None };
            let contents = record.output(write.turn, output).await.ok()?.and_then(Contents::read);
            let content = contents.and_then(|mut contents| contents.pop()).unwrap_or_else(|| {
                let outcome = if is_error { Outcome::Failed } else { Outcome::Succeeded };
                vec![Content::text(wording::without_output(outcome, false, true, Missing::Dropped))]
            });
            self.dispatcher.answer_recall(ticket, is_error, content);
            Some(())
        };
        let waiting = stream::iter(self.dispatcher.waiting_recalls());
        waiting.for_each_concurrent(TURNS_AT_ONCE, |recall| answer(recall).map(drop)).await;
    }
}

/// Keeps the ledger from showing a write as in doubt while it runs, unless its turn has been told so.
fn still_running(row: &Row, write_id: u64) -> Option<Change> {
    row.claim.as_ref().filter(|claim| claim.write_id == write_id && row.end.is_none())?;
    let mut part = Row::of(row.id());
    part.heard_at = unix_millis();
    Some(Change { rows: vec![part], ..Change::default() })
}

/// What the result adds to its row, if anything.
fn settlement(row: &Row, late: LateResult) -> Option<Change> {
    let LateResult { write, result, has_content, receipt, is_offer } = late;
    let result = result?;
    let is_last_sending = row.claim.as_ref().is_some_and(|it| it.write_id == receipt.write_id);
    let must_be_last_sending = is_offer || result.never_arrived;
    let is_known = row.has_certain_end() || row.late.as_ref().is_some_and(|it| it.never_began == 0);
    if is_known || result.outcome_unknown || (must_be_last_sending && !is_last_sending) {
        return None;
    }
    let is_wanted = has_content && !result.never_arrived && row.facts.as_ref()?.is_keyed;
    let output = is_wanted.then(|| Output::new(write.turn, Contents::write([result.content])));
    let mut part = Row::of(write);
    part.late = Some(row::Late {
        at: unix_millis(),
        is_error: result.is_error,
        output: output.as_ref().map_or(0, |output| output.name),
        never_began: if result.never_arrived { receipt.write_id } else { 0 },
    });
    Some(Change { append: None, output, rows: vec![part] })
}
