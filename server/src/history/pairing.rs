//! Decides which result answers which call, and gives every call an id of its own.

use std::collections::{HashMap, HashSet, VecDeque};

use super::conversation::{Block, Kind, Message};
use super::findings::{self, Findings, Rule};
use super::json;

/// The indices of a message and of one of its blocks.
pub type Place = (usize, usize);

pub struct Call {
    /// None for a call of the thread that the conversation continues.
    pub place: Option<Place>,
    /// The index of the message that follows its turn, where its result belongs.
    pub reply: usize,
    pub result: Option<Place>,
    /// The result stands elsewhere than in the user's messages from `reply` on.
    pub misplaced: bool,
    renamed: Option<String>,
    /// Its last result, and where the turn begins in which that belongs.
    latest: Option<(Place, usize)>,
}

/// The calls that came in under one id, by index.
#[derive(Default)]
struct Namesakes {
    /// Without a result, and of the last turn that had any.
    waiting: VecDeque<usize>,
    /// Without a result, and of earlier turns.
    overdue: Vec<usize>,
    answered_last: Option<usize>,
}

struct Pairing<'m, 'a> {
    messages: &'m mut [Message<'a>],
    findings: &'m mut Findings,
    calls: Vec<Call>,
    by_id: HashMap<String, Namesakes>,
    /// Every id of the input.
    taken: HashSet<String>,
    renames: usize,
    /// Results that come before any call with their id.
    early: Vec<Place>,
}

/// Returns the calls in order. A result that answers none is marked as a stray.
pub fn pair(
    messages: &mut [Message],
    continues_thread: bool,
    findings: &mut Findings,
) -> Vec<Call> {
    // The API reads neighbours of one role as one turn.
    let turns: Vec<_> = messages.chunk_by(|a, b| a.role == b.role).map(<[_]>::len).collect();
    let taken =
        messages.iter().flat_map(|message| &message.blocks).map(|block| block.id.clone()).collect();
    let (calls, by_id, early) = Default::default();
    let mut pairing = Pairing { messages, findings, calls, by_id, taken, renames: 0, early };
    let mut start = 0;
    for length in turns {
        let end = start + length;
        for message in start..end {
            let inherits = continues_thread && start == 0 && pairing.messages[message].is_user();
            for place in (0..pairing.messages[message].blocks.len()).map(|at| (message, at)) {
                match pairing.block(place) {
                    block if block.kind == Kind::Call => pairing.call(place, end),
                    block if block.is_result() => pairing.result(place, start, inherits),
                    _ => {}
                }
            }
        }
        start = end;
    }
    for place in std::mem::take(&mut pairing.early) {
        match pairing.unanswered(place) {
            Some(call) => pairing.answer(call, place, None),
            None => pairing.set_aside(place, findings::ORPHANED_RESULT, Kind::Stray),
        }
    }
    pairing.calls
}

impl<'a> Pairing<'_, 'a> {
    fn block(&self, (message, block): Place) -> &Block<'a> {
        &self.messages[message].blocks[block]
    }

    fn block_to_change(&mut self, (message, block): Place) -> &mut Block<'a> {
        self.messages[message].changed = true;
        &mut self.messages[message].blocks[block]
    }

    fn report(&mut self, rule: Rule, (message, block): Place) {
        self.findings.add(rule, &self.messages[message].blocks[block]);
    }

    fn call(&mut self, place: Place, reply: usize) {
        let id = self.block(place).id.clone();
        let is_legal = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        let broken = match id.is_empty() || !id.chars().all(is_legal) {
            true => Some(findings::INVALID_CALL_ID),
            false => self.by_id.contains_key(&id).then_some(findings::REPEATED_CALL_ID),
        };
        let renamed = broken.map(|rule| {
            self.report(rule, place);
            let renamed = self.fresh_id(&id.replace(|c| !is_legal(c), "_"));
            self.block_to_change(place).edit(|call| call.set("id", json::quote(&renamed)));
            renamed
        });
        self.register(id, Some(place), reply, renamed);
    }

    fn fresh_id(&mut self, stem: &str) -> String {
        loop {
            self.renames += 1;
            let id = format!("{stem}_{}", self.renames);
            if !self.taken.contains(&id) {
                return id;
            }
        }
    }

    fn register(
        &mut self,
        id: String,
        place: Option<Place>,
        reply: usize,
        renamed: Option<String>,
    ) {
        let namesakes = self.by_id.entry(id).or_default();
        if namesakes.waiting.front().is_some_and(|call| self.calls[*call].reply != reply) {
            namesakes.overdue.extend(namesakes.waiting.drain(..));
        }
        namesakes.waiting.push_back(self.calls.len());
        self.calls.push(Call {
            place,
            reply,
            result: None,
            misplaced: false,
            renamed,
            latest: None,
        });
    }

    /// `turn` is the index of the first message of the result's turn.
    fn result(&mut self, place: Place, turn: usize, inherits: bool) {
        let id = self.block(place).id.clone();
        if inherits && !id.is_empty() && !self.by_id.contains_key(&id) {
            self.register(id.clone(), None, 0, None);
        }
        let turn = self.messages[place.0].is_user().then_some(turn);
        let Some(namesakes) = self.by_id.get(&id) else { return self.early.push(place) };
        let earlier = namesakes.answered_last;
        // A second result in one reply repeats the first, even if an older namesake has none.
        let repeats = namesakes.waiting.is_empty()
            && earlier.is_some_and(|call| Some(self.calls[call].reply) == turn);
        match (if repeats { None } else { self.unanswered(place) }, earlier) {
            (Some(call), _) => self.answer(call, place, turn),
            (None, Some(call)) => self.answer_again(call, place, turn),
            (None, None) => self.early.push(place),
        }
    }

    /// Takes the call that most likely waits for this result.
    fn unanswered(&mut self, (message, block): Place) -> Option<usize> {
        let namesakes = self.by_id.get_mut(&self.messages[message].blocks[block].id)?;
        let call = namesakes.waiting.pop_front().or_else(|| namesakes.overdue.pop())?;
        namesakes.answered_last = Some(call);
        Some(call)
    }

    fn answer(&mut self, index: usize, place: Place, turn: Option<usize>) {
        let call = &mut self.calls[index];
        let (reply, misplaced) = (call.reply, turn != Some(call.reply));
        (call.result, call.misplaced) = (Some(place), misplaced);
        if misplaced {
            self.report(findings::MISPLACED_RESULT, place);
            self.messages[place.0].changed = true;
        }
        self.accept(index, place, reply);
    }

    fn answer_again(&mut self, index: usize, place: Place, turn: Option<usize>) {
        let Some((latest, latest_turn)) = self.calls[index].latest else { return };
        let is_open = self.block(latest).kind == Kind::RunningResult;
        match turn {
            Some(turn) if is_open && turn != latest_turn => self.accept(index, place, turn),
            // A turn takes one result for each call, and the later says how the call stands.
            Some(turn) if is_open => {
                let result = &mut self.calls[index].result;
                *result = result.map(|first| if first == latest { place } else { first });
                self.set_aside(latest, findings::REPEATED_RESULT, Kind::Stray);
                self.accept(index, place, turn);
            }
            _ if turn == Some(latest_turn) && self.block(latest).json == self.block(place).json => {
                self.set_aside(place, findings::REPEATED_RESULT, Kind::Moved);
            }
            _ => self.set_aside(place, findings::REPEATED_RESULT, Kind::Stray),
        }
    }

    fn accept(&mut self, index: usize, place: Place, turn: usize) {
        self.calls[index].latest = Some((place, turn));
        if let Some(id) = self.calls[index].renamed.as_deref().map(json::quote) {
            self.block_to_change(place).edit(|result| result.set("tool_use_id", id));
        }
    }

    fn set_aside(&mut self, place: Place, rule: Rule, kind: Kind) {
        self.report(rule, place);
        self.block_to_change(place).kind = kind;
    }
}
