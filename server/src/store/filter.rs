//! Which rows a search of the ledger wants.

use std::collections::BTreeMap;

use super::Row;
use crate::model::UnixMillis;

/// Rows are stored in the order of their times only as far as clocks agree and run steadily.
const CLOCK_MARGIN: UnixMillis = 10 * 60 * 1000;

/// What is empty lets every row through.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub since: UnixMillis,
    pub tool: String,
    pub conversation: String,
    pub context: BTreeMap<String, String>,
    pub only_open: bool,
}

impl Filter {
    pub fn admits(&self, row: &Row) -> bool {
        let is_as_wanted = |found: &str, wanted: &str| wanted.is_empty() || found == wanted;
        row.facts.as_ref().is_some_and(|facts| {
            facts.started_at >= self.since
                && is_as_wanted(&facts.tool, &self.tool)
                && is_as_wanted(&facts.conversation, &self.conversation)
                && self.context.iter().all(|(name, value)| facts.context.get(name) == Some(value))
                && (!self.only_open || row.is_open())
        })
    }

    /// Whether a search that has come to a row of this time can stop.
    pub fn is_past(&self, time: UnixMillis) -> bool {
        time.saturating_add(CLOCK_MARGIN) < self.since
    }
}
