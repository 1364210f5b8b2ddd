//! Turns what other attempts have stored into replies for this one.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use toolfan_proto::{Content, Outcome, Resolution, ToolResult, time};

use crate::engine::calls::Calls;
use crate::model::wording::{self, Missing};
use crate::model::{CallId, Ending, Key, RecordFault, TurnId};
use crate::reply::{CallReply, Output};
use crate::store::{Address, Contents, Entry, Record, row::Settlement};
use crate::turn::Found;

#[derive(Clone)]
pub struct Reading {
    pub record: Arc<dyn Record>,
    pub turn_id: TurnId,
    /// The outputs are for another context, conversation or set of allowed tools.
    pub withholds: bool,
}

/// An entry, with all else that its replies are made of.
pub struct Loaded {
    pub entry: Entry,
    /// False if the entry's results lack their content.
    has_contents: bool,
    /// For those of its results that were in doubt.
    settled: Vec<Settled>,
}

pub struct Settled {
    call: CallId,
    settlement: Settlement,
    /// What its turn was told, if anything.
    told: Outcome,
    content: Option<Vec<Content>>,
}

impl Reading {
    /// None for an entry of a later format.
    pub async fn load(&self, stored: Bytes) -> Result<Option<Loaded>, RecordFault> {
        let Some(mut entry) = Entry::read(stored) else { return Ok(None) };
        let mut has_contents = entry.output == 0 && !self.withholds;
        if let Some(contents) = self.contents(entry.output).await? {
            entry.results.iter_mut().zip(contents).for_each(|(result, it)| result.content = it);
            has_contents = true;
        }
        let doubts = entry.results.iter().filter(|result| result.may_have_taken_effect);
        let settled = self.settlements(&Vec::from_iter(doubts.map(call_of))).await?;
        Ok(Some(Loaded { entry, has_contents, settled }))
    }

    /// The first entry is the first to expire.
    pub async fn has_first_entry(&self, key: Key) -> Result<bool, RecordFault> {
        let first = self.record.entry(Address::first(key, self.turn_id)).await?;
        Ok(first
            .and_then(Entry::read)
            .is_some_and(|first| first.turn_id == self.turn_id.to_bytes()))
    }

    pub async fn settlements(&self, writes: &[CallId]) -> Result<Vec<Settled>, RecordFault> {
        let mut settled = Vec::new();
        let rows =
            if writes.is_empty() { Vec::new() } else { self.record.rows(self.turn_id).await? };
        for row in rows {
            let call = row.id().call;
            let Some(settlement) = row.settlement().filter(|_| writes.contains(&call)) else {
                continue;
            };
            let content = match settlement {
                Settlement::Ran { output, .. } => self.contents(output).await?,
                _ => None,
            };
            let told = row.end.map_or(Outcome::WorkerLost, |end| end.outcome());
            settled.push(Settled {
                call,
                settlement,
                told,
                content: content.and_then(|mut it| it.pop()),
            });
        }
        Ok(settled)
    }

    async fn contents(&self, output: u64) -> Result<Option<Vec<Vec<Content>>>, RecordFault> {
        if output == 0 || self.withholds {
            return Ok(None);
        }
        Ok(self.record.output(self.turn_id, output).await?.and_then(Contents::read))
    }

    pub fn offer_entry(&self, loaded: Loaded, calls: &mut Calls) -> Found {
        let Loaded {
            entry: Entry { claims, placements, results, closes, .. },
            has_contents,
            settled,
        } = loaded;
        let count = calls.steps.len();
        let claims = claims.into_iter().map(|call| (CallId(call), None));
        let placed = placements.into_iter().map(|it| (CallId(it.call), Some(it.into_claim())));
        let mut claims: BTreeMap<_, _> = claims.chain(placed).collect();
        claims.retain(|call, _| call.index() < count);
        claims.keys().for_each(|&call| calls.steps[call].notes().has_row = true);

        let mut endings = BTreeMap::new();
        for result in results.into_iter().filter(|result| call_of(result).index() < count) {
            let (call, reply) = (call_of(&result), self.recorded_reply(result, has_contents));
            endings.insert(call, calls.steps[call].offer(reply));
        }
        let settled = settled.into_iter().filter(|settled| settled.call.index() < count);
        endings.extend(settled.map(|settled| self.offer_settled(settled, calls)));
        Found { claims: Vec::from_iter(claims), results: Vec::from_iter(endings), closes }
    }

    pub fn offer_settled(&self, settled: Settled, calls: &mut Calls) -> (CallId, Ending) {
        let Settled { call, settlement, told, content } = settled;
        let step = &mut calls.steps[call];
        let explained = |outcome, text: &str| CallReply::not_run(outcome, text.into());
        let reply = match settlement {
            Settlement::NeverBegan => explained(told, wording::NEVER_BEGAN),
            Settlement::Resolved(Resolution::Done) => {
                explained(Outcome::Succeeded, wording::RESOLVED_AS_DONE)
            }
            Settlement::Resolved(_) => explained(told, wording::RESOLVED_AS_NOT_DONE),
            Settlement::Ran { is_error, .. } => {
                let outcome = if is_error { Outcome::Failed } else { Outcome::Succeeded };
                step.notes().is_unprepared = true;
                let output = match content {
                    Some(content) => Output::new(content, is_error, step.accepts),
                    None => self.stand_in(outcome, false, true),
                };
                CallReply { outcome, output, ..CallReply::default() }
            }
        };
        let attempts = u32::from(settlement != Settlement::NeverBegan);
        (call, step.offer(CallReply { attempts, ..reply }))
    }

    fn recorded_reply(&self, result: ToolResult, has_content: bool) -> CallReply {
        let (outcome, in_doubt) = (result.outcome(), result.may_have_taken_effect);
        CallReply {
            outcome,
            may_have_taken_effect: in_doubt,
            attempts: result.attempts,
            waited: time(result.waited),
            ran: time(result.ran),
            output: match has_content {
                true => Output::recorded(result.content, result.truncated),
                false => self.stand_in(outcome, in_doubt, result.attempts > 0),
            },
        }
    }

    /// For an output that this attempt does not get.
    fn stand_in(&self, outcome: Outcome, in_doubt: bool, has_run: bool) -> Output {
        let why = if self.withholds { Missing::Withheld } else { Missing::Dropped };
        let mut output =
            Output::explanation(wording::without_output(outcome, in_doubt, has_run, why));
        output.truncated = true;
        output
    }
}

pub fn call_of(result: &ToolResult) -> CallId {
    CallId(result.position.unwrap_or_default().call)
}
