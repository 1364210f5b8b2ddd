//! Turns what the machine wants stored into an entry, an output and rows of the ledger.

use prost::Message;
use toolfan_proto::{Position, ToolResult};

use crate::engine::fingerprint::Viewer;
use crate::engine::{calls::Calls, context::Context};
use crate::model::{CallId, Claim, LedgerId, TurnId, unix_millis, unix_millis_at};
use crate::store::row::{self, Facts, kept_text};
use crate::store::{
    Address, Append, Change, Contents, Entry, FORMAT_VERSION, Output, Placement, Row,
};
use crate::turn::Draft;

/// Results with no more content than this stay in their entry, which saves a message.
const MOST_INLINE_BYTES: usize = 256;

pub struct Drafting<'a> {
    pub(super) context: &'a Context,
    pub(super) turn_id: TurnId,
    pub(super) index: u32,
    pub(super) runner: u64,
}

impl Drafting<'_> {
    pub fn opening(self, fingerprint: &[u8], viewer: Viewer) -> Change {
        let (turn_id, fingerprint) = (self.turn_id.to_bytes().into(), fingerprint.into());
        let entry = Entry { turn_id, fingerprint, viewer: viewer.into(), ..self.owners_entry() };
        Change { append: Self { index: 0, ..self }.place(entry), ..Change::default() }
    }

    /// The rows name this replica, so that the ledger shows the writes as running again.
    pub(super) fn takeover(self, recalled: Vec<(CallId, Claim)>, calls: &mut Calls) -> Change {
        let rows =
            recalled.iter().map(|(call, claim)| self.claim_row(*call, claim, calls)).collect();
        Change { append: self.place(self.owners_entry()), output: None, rows }
    }

    pub(super) fn append(
        self,
        Draft { claims, results, closes }: Draft,
        calls: &mut Calls,
    ) -> Change {
        let mut rows: Vec<_> =
            claims.iter().map(|(call, it)| self.claim_row(*call, it, calls)).collect();
        rows.extend(results.iter().filter_map(|&call| self.end_row(call, calls)));
        if self.context.key.is_none() {
            return Change { rows, ..Change::default() };
        }
        let recallable = claims.iter().filter(|(_, claim)| claim.can_be_recalled());
        let mut entry = Entry {
            claims: claims.iter().map(|(call, _)| call.0).collect(),
            placements: recallable.map(|(call, claim)| Placement::new(*call, claim)).collect(),
            results: results.into_iter().map(|call| stored_result(call, calls)).collect(),
            closes,
            ..self.empty_entry()
        };
        let output = self.take_output(&mut entry);
        Change { append: self.place(entry), output, rows }
    }

    fn take_output(&self, entry: &mut Entry) -> Option<Output> {
        let blocks = entry.results.iter().flat_map(|result| &result.content);
        if blocks.map(Message::encoded_len).sum::<usize>() <= MOST_INLINE_BYTES {
            return None;
        }
        let contents = entry.results.iter_mut().map(|result| std::mem::take(&mut result.content));
        let output = Output::new(self.turn_id, Contents::write(contents));
        entry.output = output.name;
        Some(output)
    }

    fn place(&self, entry: Entry) -> Option<Append> {
        let at = Address { key: self.context.key?, turn_id: self.turn_id, index: self.index };
        let turn_ends = if entry.closes { unix_millis() } else { self.deadline() };
        Some(Append { at, entry: entry.encode_to_vec().into(), turn_ends })
    }

    fn empty_entry(&self) -> Entry {
        Entry { version: FORMAT_VERSION, runner: self.runner, ..Entry::default() }
    }

    fn owners_entry(&self) -> Entry {
        Entry { replica: self.context.engine.process.replica.to_string(), ..self.empty_entry() }
    }

    fn deadline(&self) -> u64 {
        unix_millis_at(self.context.options.deadline.answer)
    }

    fn claim_row(&self, call: CallId, claim: &Claim, calls: &mut Calls) -> Row {
        let is_first = !std::mem::replace(&mut calls.steps[call].notes().has_row, true);
        let mut row = self.row(call, calls);
        row.is_first = is_first;
        row.claim = Some(row::Claim {
            entry: self.index,
            replica: self.context.engine.process.replica.to_string(),
            worker: claim.worker.to_string(),
            write_id: claim.write_id,
            deadline: self.deadline(),
        });
        row
    }

    /// None for a call that was never claimed.
    fn end_row(&self, call: CallId, calls: &mut Calls) -> Option<Row> {
        calls.steps[call].write.as_ref().filter(|notes| notes.has_row)?;
        let (mut row, reply) = (self.row(call, calls), &calls.parts[call].reply);
        row.end = Some(row::End {
            at: unix_millis(),
            outcome: reply.outcome.into(),
            in_doubt: reply.may_have_taken_effect,
            not_executed: reply.attempts == 0,
        });
        Some(row)
    }

    /// Each attempt gives the facts once, since an earlier one may have died before it stored them.
    fn row(&self, call: CallId, calls: &mut Calls) -> Row {
        let mut row = Row::of(LedgerId { turn: self.turn_id, call });
        if !std::mem::replace(&mut calls.steps[call].notes().has_given_facts, true) {
            row.facts = Some(self.facts(call, calls));
        }
        row
    }

    fn facts(&self, call: CallId, calls: &mut Calls) -> Facts {
        let Context { options, key, trace, .. } = self.context;
        let notes = calls.steps[call].notes();
        let (input, input_clipped) = (std::mem::take(&mut notes.input), notes.input_clipped);
        let named = |name: &String| Some((name.clone(), kept_text(options.context.get(name)?)));
        let tool = calls.steps[call].tool.as_ref().map_or(calls.name_of(call), |tool| &tool.key);
        let mut idempotency_key = String::new();
        self.context.write_call_key(calls.parts[call].position, &mut idempotency_key);
        Facts {
            started_at: unix_millis(),
            tool: kept_text(tool),
            tool_use_id: kept_text(&calls.block_of(call).id),
            input,
            input_clipped,
            conversation: kept_text(&options.conversation),
            context: self.context.settings().ledger_context.iter().filter_map(named).collect(),
            idempotency_key,
            trace_id: trace.id(),
            is_keyed: key.is_some(),
        }
    }
}

/// A call's reply in the form of [`Entry::results`].
fn stored_result(call: CallId, calls: &Calls) -> ToolResult {
    let reply = &calls.parts[call].reply;
    let summary = reply.summary("", "", Position { call: call.0, invocation: None });
    ToolResult { content: reply.output.content.clone(), ..summary }
}
