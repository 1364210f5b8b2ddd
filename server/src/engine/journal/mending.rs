//! Gives the ledger the ends that a log has and it lacks.
//!
//! JetStream stores an entry and its rows in two steps. So the last entry of a replica that was killed may
//! have results whose rows are still open.

use std::{collections::BTreeMap, sync::Arc};

use super::reading::call_of;
use crate::model::{CallId, RecordFault, TurnId, unix_millis};
use crate::store::{Change, Entry, Record, Row, row::End};

#[derive(Default)]
pub struct Ends(BTreeMap<CallId, End>);

impl Ends {
    pub fn of(entry: &Entry) -> Self {
        let ends = entry.results.iter().map(|result| {
            let (in_doubt, not_executed) = (result.may_have_taken_effect, result.attempts == 0);
            (
                call_of(result),
                End { at: unix_millis(), outcome: result.outcome, in_doubt, not_executed },
            )
        });
        Self(ends.collect())
    }

    pub async fn add_where_missing(
        mut self,
        record: Arc<dyn Record>,
        turn: TurnId,
    ) -> Result<(), RecordFault> {
        if self.0.is_empty() {
            return Ok(());
        }
        let part = |unended: Row| {
            let mut part = Row::of(unended.id());
            part.end = Some(self.0.remove(&part.id().call)?);
            Some(part)
        };
        let unended = record.rows(turn).await?.into_iter().filter(|row| row.end.is_none());
        let rows: Vec<_> = unended.filter_map(part).collect();
        if !rows.is_empty() {
            record.store(Arc::new(Change { rows, ..Change::default() })).await?;
        }
        Ok(())
    }
}
