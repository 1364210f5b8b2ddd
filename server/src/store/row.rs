//! A row of the ledger: all that is known of one write.
//!
//! Its parts come from different processes at different times, and may come twice. Merging gives the
//! same row in any order, so nobody needs to read a row before adding to it.

use std::collections::BTreeMap;

use toolfan_proto::{Outcome, Resolution};

use crate::model::{CallId, LedgerId, TurnId, UnixMillis};

pub const MOST_INPUT_BYTES: usize = 2048;

/// What a row keeps of a name or a value. A search clips what it looks for in the same way.
pub fn kept_text(text: &str) -> String {
    crate::text::clip(text, 300).into()
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Row {
    #[prost(bytes = "vec", tag = "1")]
    turn_id: Vec<u8>,
    #[prost(uint32, tag = "2")]
    call: u32,
    #[prost(message, optional, tag = "3")]
    pub facts: Option<Facts>,
    #[prost(message, optional, tag = "4")]
    pub claim: Option<Claim>,
    #[prost(message, optional, tag = "5")]
    pub end: Option<End>,
    #[prost(message, optional, tag = "6")]
    pub late: Option<Late>,
    #[prost(message, optional, tag = "7")]
    pub resolved: Option<Resolved>,
    /// No part of this row was stored before this one.
    #[prost(bool, tag = "8")]
    pub is_first: bool,
    /// When its worker last said that it still runs it, or 0.
    #[prost(uint64, tag = "9")]
    pub heard_at: UnixMillis,
}

/// What the write is.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Facts {
    #[prost(uint64, tag = "1")]
    pub started_at: UnixMillis,
    #[prost(string, tag = "2")]
    pub tool: String,
    #[prost(string, tag = "3")]
    pub tool_use_id: String,
    #[prost(string, tag = "4")]
    pub input: String,
    #[prost(bool, tag = "5")]
    pub input_clipped: bool,
    #[prost(string, tag = "6")]
    pub conversation: String,
    #[prost(btree_map = "string, string", tag = "7")]
    pub context: BTreeMap<String, String>,
    #[prost(string, tag = "8")]
    pub idempotency_key: String,
    #[prost(string, tag = "9")]
    pub trace_id: String,
    /// Its turn has a log, so a repeat may ask for a late result.
    #[prost(bool, tag = "10")]
    pub is_keyed: bool,
}

/// Who sends it, and where to.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Claim {
    /// The index of its entry in the turn's log. The highest one counts.
    #[prost(uint32, tag = "1")]
    pub entry: u32,
    #[prost(string, tag = "2")]
    pub replica: String,
    #[prost(string, tag = "3")]
    pub worker: String,
    #[prost(fixed64, tag = "4")]
    pub write_id: u64,
    /// When that replica stops waiting for it, at the latest.
    #[prost(uint64, tag = "5")]
    pub deadline: UnixMillis,
}

/// What its turn was told. No attempt sends or recalls the write once this is stored.
#[derive(Clone, PartialEq, prost::Message)]
pub struct End {
    #[prost(uint64, tag = "1")]
    pub at: UnixMillis,
    #[prost(enumeration = "Outcome", tag = "2")]
    pub outcome: i32,
    #[prost(bool, tag = "3")]
    pub in_doubt: bool,
    #[prost(bool, tag = "4")]
    pub not_executed: bool,
}

/// What its worker said when no turn was listening.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Late {
    #[prost(uint64, tag = "1")]
    pub at: UnixMillis,
    #[prost(bool, tag = "2")]
    pub is_error: bool,
    /// The name of the output that holds its content, or 0.
    #[prost(fixed64, tag = "3")]
    pub output: u64,
    /// Unless it is 0, the worker says only that the sending with this `write_id` never began.
    #[prost(fixed64, tag = "4")]
    pub never_began: u64,
}

/// What an operator found.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Resolved {
    #[prost(uint64, tag = "1")]
    pub at: UnixMillis,
    #[prost(enumeration = "Resolution", tag = "2")]
    pub resolution: i32,
    #[prost(string, tag = "3")]
    pub note: String,
}

/// What has ended the doubt about a write.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Settlement {
    Ran { is_error: bool, output: u64 },
    NeverBegan,
    Resolved(Resolution),
}

impl Row {
    pub fn of(LedgerId { turn, call }: LedgerId) -> Self {
        Self { turn_id: turn.to_bytes().into(), call: call.0, ..Self::default() }
    }

    pub fn id(&self) -> LedgerId {
        let turn = TurnId::from_bytes(&self.turn_id).unwrap_or(TurnId::MIN);
        LedgerId { turn, call: CallId(self.call) }
    }

    pub fn merge(&mut self, other: Self) {
        keep_least(&mut self.facts, other.facts, |facts| facts.started_at);
        keep_least(&mut self.claim, other.claim, |claim| !claim.entry);
        keep_least(&mut self.end, other.end, |end| (end.in_doubt, end.at));
        keep_least(&mut self.late, other.late, |late| (late.never_began != 0, !late.at));
        keep_least(&mut self.resolved, other.resolved, |it| (it.at, it.resolution));
        self.is_first |= other.is_first;
        self.heard_at = self.heard_at.max(other.heard_at);
    }

    pub fn has_certain_end(&self) -> bool {
        self.end.as_ref().is_some_and(|end| !end.in_doubt)
    }

    /// The write is running or in doubt. Such a row is never dropped.
    pub fn is_open(&self) -> bool {
        !self.has_certain_end() && self.settlement().is_none()
    }

    /// A worker knows better than an operator.
    pub fn settlement(&self) -> Option<Settlement> {
        let last_sending = self.claim.as_ref().map(|claim| claim.write_id);
        match self.late {
            _ if self.has_certain_end() => None,
            Some(Late { never_began: 0, is_error, output, .. }) => {
                Some(Settlement::Ran { is_error, output })
            }
            // Until the write has an end, another attempt may still send it again.
            Some(Late { never_began, .. })
                if self.end.is_some() && Some(never_began) == last_sending =>
            {
                Some(Settlement::NeverBegan)
            }
            _ => self.resolved.as_ref().map(|it| Settlement::Resolved(it.resolution())),
        }
    }

    pub fn started_at(&self) -> UnixMillis {
        self.facts.as_ref().map_or(0, |facts| facts.started_at)
    }

    /// The retention time counts from here.
    pub fn changed_at(&self) -> UnixMillis {
        let (end, late) = (self.end.as_ref().map(|it| it.at), self.late.as_ref().map(|it| it.at));
        let times = [end, late, self.resolved.as_ref().map(|it| it.at)];
        times.into_iter().flatten().fold(self.started_at(), u64::max)
    }
}

fn keep_least<T, Rank: Ord>(kept: &mut Option<T>, other: Option<T>, rank: impl Fn(&T) -> Rank) {
    *kept = kept.take().into_iter().chain(other).min_by_key(rank);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(entry: u32, write_id: u64) -> Row {
        Row { claim: Some(Claim { entry, write_id, ..Claim::default() }), ..Row::default() }
    }

    fn doubt() -> Row {
        Row { end: Some(End { in_doubt: true, ..End::default() }), ..Row::default() }
    }

    fn late(never_began: u64) -> Row {
        Row { late: Some(Late { never_began, ..Late::default() }), ..Row::default() }
    }

    fn resolved(at: UnixMillis, resolution: Resolution) -> Row {
        let resolved = Resolved { at, resolution: resolution.into(), note: String::new() };
        Row { resolved: Some(resolved), ..Row::default() }
    }

    /// Checks too that the order of the parts does not matter.
    fn settlement<const N: usize>(mut parts: [Row; N]) -> Option<Settlement> {
        let merged = |parts: &[Row]| {
            let mut row = Row::default();
            parts.iter().for_each(|part| row.merge(part.clone()));
            row
        };
        let row = merged(&parts);
        for _ in 0..50 {
            fastrand::shuffle(&mut parts);
            assert_eq!(merged(&parts), row);
        }
        row.settlement()
    }

    #[test]
    fn that_a_sending_never_began_settles_only_the_last_one_of_a_write_that_has_ended() {
        assert_eq!(settlement([claim(1, 7), late(7)]), None);
        assert_eq!(settlement([claim(1, 7), claim(3, 8), doubt(), late(7)]), None);
        let last = settlement([claim(1, 7), claim(3, 8), doubt(), late(8)]);
        assert_eq!(last, Some(Settlement::NeverBegan));
    }

    #[test]
    fn the_first_resolution_counts_until_the_worker_reports() {
        let (first, second) = (resolved(1, Resolution::NotDone), resolved(2, Resolution::Done));
        let by_operator = settlement([doubt(), first.clone(), second]);
        assert_eq!(by_operator, Some(Settlement::Resolved(Resolution::NotDone)));
        let by_worker = settlement([doubt(), first, late(7), late(0)]);
        assert_eq!(by_worker, Some(Settlement::Ran { is_error: false, output: 0 }));
    }
}
