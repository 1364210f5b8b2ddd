//! Holds the server's ledger against the tools' own.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use toolfan_client::proto::{Outcome, Write};

use super::{Ledger, Reply};

/// Fails unless each write that ran has one row, and all that a row is sure of is true. Returns how many
/// rows are in doubt.
pub fn audit_rows(rows: &[Write], replies: &[Reply], ledger: &Ledger) -> Result<usize> {
    let steps = replies.iter().flat_map(|reply| &reply.steps).filter(|step| step.write);
    let mut writes: HashMap<_, _> = steps.map(|step| (step.id.to_string(), step)).collect();
    let mut in_doubt = 0;
    for row in rows {
        let Some(step) = writes.remove(&row.tool_use_id) else {
            bail!("this row is for no write, or is a second one: {row:?}");
        };
        let runs = ledger.runs(step.id);
        let is_true = match row.outcome() {
            _ if row.in_doubt => true,
            _ if row.not_executed => runs.is_empty(),
            Outcome::Succeeded => runs.len() == 1 && !step.fails,
            Outcome::Failed => runs.len() == 1 && step.fails,
            _ => false,
        };
        ensure!(is_true, "a write that ran {} times has the row {row:?}", runs.len());
        in_doubt += usize::from(row.in_doubt);
    }
    if let Some(step) = writes.values().find(|step| !ledger.runs(step.id).is_empty()) {
        bail!("the write {} ran, and has no row", step.id);
    }
    let late = rows.iter().filter(|row| row.settled_late).count();
    println!(
        "the server's ledger agrees with the tools': {} rows, {late} settled late, {in_doubt} in doubt",
        rows.len()
    );
    Ok(in_doubt)
}
