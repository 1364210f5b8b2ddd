//! Puts rows together from parts that are read newest first.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use crate::{model::LedgerId, store::Row};

/// How many of the latest finished rows are remembered. A first part is stored twice only if its first
/// sending was slow, so its copy is never far away.
const REMEMBERED: usize = 100_000;

#[derive(Default)]
pub struct Assembly {
    /// Rows whose first parts have not come yet.
    unfinished: HashMap<LedgerId, Row>,
    /// The latest finished rows, and those before them.
    finished: [HashSet<LedgerId>; 2],
}

impl Assembly {
    /// Returns the row if this part finishes it.
    pub fn add(&mut self, mut part: Row) -> Option<Row> {
        let id = part.id();
        if self.finished.iter().any(|finished| finished.contains(&id)) {
            return None;
        }
        self.unfinished.remove(&id).into_iter().for_each(|later| part.merge(later));
        if !part.is_first {
            self.unfinished.insert(id, part);
            return None;
        }
        if self.finished[0].len() == REMEMBERED {
            self.finished[1] = std::mem::take(&mut self.finished[0]);
        }
        self.finished[0].insert(id);
        Some(part)
    }

    /// The rows whose first parts are gone, newest first. Those that were kept in doubt are among them.
    pub fn take_rest(&mut self) -> Vec<Row> {
        let mut rows = Vec::from_iter(std::mem::take(&mut self.unfinished).into_values());
        rows.sort_by_key(|row| Reverse((row.started_at(), row.id())));
        rows
    }
}
