//! Shows the ledger to operators, and takes their word on writes in doubt.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::stream::{self, BoxStream, StreamExt};
use toolfan_proto::{
    ListWritesRequest, ListWritesResponse, Outcome, Resolution, ResolveWriteRequest, Write,
    or_default,
};

use super::Engine;
use crate::model::{LedgerId, RecordFault, UnixMillis, millis, unix_millis};
use crate::store::row::{Resolved, Settlement, kept_text};
use crate::store::{Change, Filter, Page, Record, Row};
use crate::{patterns::Grant, text::clip};

const MOST_NOTE_BYTES: usize = 1024;

/// How long a write counts as running after its worker has said so, which it does every 5 s.
const HEARD_FOR: UnixMillis = 12_000;

/// So many rows stay below gRPC's usual limit on a message.
const ROWS_A_MESSAGE: usize = 250;

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error("{0}")]
    Invalid(String),
    #[error("the ledger has no write with this id")]
    NoSuchWrite,
    #[error("the write is not in doubt: {0}")]
    NotInDoubt(&'static str),
    #[error("the ledger is out of reach")]
    Unreachable,
    #[error(transparent)]
    Record(RecordFault),
}

impl From<RecordFault> for LedgerError {
    fn from(fault: RecordFault) -> Self {
        if fault == RecordFault::Unreachable { Self::Unreachable } else { Self::Record(fault) }
    }
}

impl Engine {
    pub fn list_writes(
        self: &Arc<Self>,
        request: ListWritesRequest,
        grant: Arc<Grant>,
    ) -> Result<BoxStream<'static, Result<ListWritesResponse, LedgerError>>, LedgerError> {
        let (only_doubts, limit) = (request.in_doubt, or_default(request.limit, usize::MAX));
        let (pages, engine) = (self.ledger()?.search(self.filter(request)?), self.clone());
        let next = move |(mut pages, left): (BoxStream<'static, _>, usize)| {
            let (engine, grant) = (engine.clone(), grant.clone());
            async move {
                let page = if left == 0 { return None } else { pages.next().await? };
                let Page { rows, searched } = match page {
                    Ok(page) => page,
                    Err(fault) => return Some((vec![Err(LedgerError::from(fault))], (pages, 0))),
                };
                let is_wanted = |write: &Write| {
                    grant.tools.allows(&write.tool) && (write.in_doubt || !only_doubts)
                };
                let writes = rows.into_iter().map(|row| engine.show(row)).filter(is_wanted);
                let writes: Vec<_> = writes.take(left).collect();
                let left = left - writes.len();
                Some((responses(writes, searched).into_iter().map(Ok).collect(), (pages, left)))
            }
        };
        Ok(stream::unfold((pages, limit), next).flat_map(stream::iter).boxed())
    }

    pub async fn resolve_write(
        &self,
        request: ResolveWriteRequest,
        grant: &Grant,
    ) -> Result<Write, LedgerError> {
        let resolution = request.resolution();
        if resolution == Resolution::Unspecified {
            return Err(LedgerError::Invalid("resolution must be done or not done".into()));
        }
        if request.note.len() > MOST_NOTE_BYTES {
            let problem = format!("note is over the limit of {MOST_NOTE_BYTES} bytes");
            return Err(LedgerError::Invalid(problem));
        }
        let id = LedgerId::parse(&request.id).ok_or(LedgerError::NoSuchWrite)?;
        let mut write = self.find_write(id, grant).await?;
        if write.in_doubt {
            let (mut part, note) = (Row::of(id), request.note.clone());
            part.resolved =
                Some(Resolved { at: unix_millis(), resolution: resolution.into(), note });
            self.ledger()?
                .store(Arc::new(Change { rows: vec![part], ..Change::default() }))
                .await?;
            tracing::info!(ledger_id = write.id, ?resolution, "an operator resolved a write");
            // Another operator, or the worker, may have been first.
            write = self.find_write(id, grant).await?;
        }
        let why = match (write.resolution(), write.outcome()) {
            (Resolution::Unspecified, Outcome::Unspecified) => "it is still running",
            _ if write.not_executed => "it was not executed",
            (found, Outcome::Succeeded)
                if found == Resolution::Unspecified || write.settled_late =>
            {
                "its tool reported that it succeeded"
            }
            (_, Outcome::Failed) => "its tool reported that it failed",
            (found, _) if found == resolution && write.note == request.note => return Ok(write),
            (Resolution::Done, _) => "it has been resolved as done",
            _ => "it has been resolved as not done",
        };
        Err(LedgerError::NotInDoubt(why))
    }

    fn ledger(&self) -> Result<Arc<dyn Record>, LedgerError> {
        self.record.get().cloned().ok_or(LedgerError::Unreachable)
    }

    async fn find_write(&self, id: LedgerId, grant: &Grant) -> Result<Write, LedgerError> {
        let row = self.ledger()?.rows(id.turn).await?.into_iter().find(|row| row.id() == id);
        let write = row.map(|row| self.show(row)).filter(|write| grant.tools.allows(&write.tool));
        write.ok_or(LedgerError::NoSuchWrite)
    }

    fn filter(&self, request: ListWritesRequest) -> Result<Filter, LedgerError> {
        let kept = &self.process.settings.ledger_context;
        // Finding nothing would read as "no write ran for this user".
        if let Some(name) = request.context.keys().find(|name| !kept.contains(name)) {
            return Err(LedgerError::Invalid(format!(
                "the ledger does not keep the context {:?}; add it to the setting ledger_context",
                clip(name, 100)
            )));
        }
        let age = request.since.map(Duration::try_from).transpose();
        let age = age.map_err(|_| LedgerError::Invalid("since must not be negative".into()))?;
        Ok(Filter {
            since: age.map_or(0, |age| unix_millis().saturating_sub(millis(age))),
            tool: kept_text(&request.tool),
            conversation: kept_text(&request.conversation),
            context: request.context.into_iter().map(|(name, it)| (name, kept_text(&it))).collect(),
            only_open: request.in_doubt,
        })
    }

    fn show(&self, row: Row) -> Write {
        let (id, settlement) = (row.id(), row.settlement());
        let (facts, claim) = (row.facts.unwrap_or_default(), row.claim.unwrap_or_default());
        let is_alive = *self.process.replica == claim.replica
            || self.peers().is_some_and(|peers| peers.is_linked(&claim.replica));
        let until = if is_alive { claim.deadline } else { 0 }.max(row.heard_at + HEARD_FOR);
        let is_running = row.end.is_none() && unix_millis() <= until;
        let told = row.end.as_ref().map_or(Outcome::WorkerLost, |end| end.outcome());
        let outcome = match settlement {
            Some(Settlement::Ran { is_error: false, .. }) => Outcome::Succeeded,
            Some(Settlement::Ran { is_error: true, .. }) => Outcome::Failed,
            None if is_running => Outcome::Unspecified,
            _ => told,
        };
        let settled_late =
            matches!(settlement, Some(Settlement::Ran { .. } | Settlement::NeverBegan));
        let ended_at = row.late.filter(|_| settled_late).map(|late| late.at);
        let resolved = row.resolved;
        Write {
            id: id.to_string(),
            turn_id: id.turn.to_string(),
            outcome: outcome.into(),
            in_doubt: settlement.is_none()
                && row.end.as_ref().map_or(!is_running, |end| end.in_doubt),
            not_executed: settlement == Some(Settlement::NeverBegan)
                || row.end.as_ref().is_some_and(|end| end.not_executed),
            settled_late,
            tool: facts.tool,
            tool_use_id: facts.tool_use_id,
            input_json: facts.input,
            input_clipped: facts.input_clipped,
            conversation: facts.conversation,
            context: facts.context.into_iter().collect(),
            idempotency_key: facts.idempotency_key,
            trace_id: facts.trace_id,
            worker: claim.worker,
            started_at: Some(timestamp(facts.started_at)),
            ended_at: ended_at.or(row.end.map(|end| end.at)).map(timestamp),
            resolved_at: resolved.as_ref().map(|resolved| timestamp(resolved.at)),
            resolution: resolved.as_ref().map_or(0, |resolved| resolved.resolution),
            note: resolved.map(|resolved| resolved.note).unwrap_or_default(),
        }
    }
}

/// At least one, so that the caller sees the search go on.
fn responses(writes: Vec<Write>, searched: f64) -> Vec<ListWritesResponse> {
    let (count, mut writes) = (writes.len().div_ceil(ROWS_A_MESSAGE).max(1), writes.into_iter());
    let next = |_| writes.by_ref().take(ROWS_A_MESSAGE).collect();
    (0..count).map(next).map(|writes| ListWritesResponse { writes, searched }).collect()
}

fn timestamp(time: UnixMillis) -> prost_types::Timestamp {
    (UNIX_EPOCH + Duration::from_millis(time)).into()
}
