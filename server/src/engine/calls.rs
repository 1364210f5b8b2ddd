//! The calls of one turn, as they are read, counted against the limits and planned.

use std::collections::HashSet;

use toolfan_proto::{Format, turn_request::Turn};

use super::context::Context;
use super::fingerprint::{Fingerprint, Transcript};
use super::planner::Planner;
use super::step::{self, Step, Written};
use super::suggestions::Suggestions;
use crate::format::{self, ModelTurn, ReadTurnError, ToolCall};
use crate::model::CallId;
use crate::reply::{Budget, Part};
use crate::{refusal::Refusal, text::clip};

/// What a call holds beside its input.
const STEP_BYTES: usize = 2048;

#[derive(Default)]
pub struct Calls {
    pub format: Format,
    /// What the model wrote. A batch is one block with several calls.
    pub blocks: Vec<ToolCall>,
    /// These two have one entry for each [`CallId`].
    pub steps: Vec<Step>,
    pub parts: Vec<Part>,
    /// Of the blocks so far, if the turn has a key.
    transcript: Transcript,
    least_response: usize,
    suggestions: Suggestions,
}

/// Calls that are within the limits, and have not been looked up in the catalog yet.
pub struct Unplanned {
    blocks: Vec<ToolCall>,
    /// The index in the turn of the first of `blocks`.
    first_block: usize,
    calls: Vec<Written>,
}

impl Unplanned {
    pub fn iter(&self) -> impl Iterator<Item = (&ToolCall, &Written)> {
        let block_of =
            |call: &Written| &self.blocks[call.position.call as usize - self.first_block];
        self.calls.iter().map(move |call| (block_of(call), call))
    }

    pub fn held_bytes(&self, context: &Context) -> usize {
        self.calls.len() * (STEP_BYTES + context.options.context_bytes)
    }
}

pub fn read(turn: Option<Turn>, context: &Context) -> Result<ModelTurn, ReadTurnError> {
    match turn.ok_or(ReadTurnError::Missing)? {
        Turn::TurnJson(text) => format::read_turn(&text, context.options.format),
        Turn::ToolUses(uses) => format::read_tool_uses(uses.calls, context.options.format),
    }
}

pub fn too_many_calls(limit: usize) -> Refusal {
    Refusal::OverLimit { what: "the number of calls", limit, setting: "max_calls" }
}

impl Calls {
    pub fn new(format: Format) -> Self {
        Self { format, ..Self::default() }
    }

    pub fn block_of(&self, call: CallId) -> &ToolCall {
        &self.blocks[self.parts[call].position.call as usize]
    }

    pub fn name_of(&self, call: CallId) -> &str {
        step::name_of(self.block_of(call), self.parts[call].position, &self.parts[call].invoked)
    }

    /// Whether the blocks so far are the first of `whole`.
    pub fn are_start_of(&self, whole: &[ToolCall]) -> bool {
        let same = |(a, b): (&ToolCall, &ToolCall)| a.id == b.id && a.superseded == b.superseded;
        self.blocks.len() <= whole.len() && self.blocks.iter().zip(whole).all(same)
    }

    /// Opens the batches among the turn's next blocks.
    pub fn expand(
        &mut self,
        mut blocks: Vec<ToolCall>,
        context: &Context,
    ) -> Result<Unplanned, Refusal> {
        let (limit, first_block) = (context.settings().max_calls, self.blocks.len());
        let room = limit.saturating_sub(self.steps.len());
        if context.key.is_some() {
            self.transcript.add(&blocks);
        }
        let mut calls = Vec::with_capacity(blocks.len().min(room));
        for (index, block) in (first_block..).zip(&mut blocks) {
            let before = calls.len();
            step::expand(block, index, &context.options, room - before, &mut calls);
            if calls.len() > room {
                return Err(too_many_calls(limit));
            }
            let least =
                |call: &Written| Budget::least_for(&block.id, call.name(block), block.echoed());
            self.least_response += calls[before..].iter().map(least).sum::<usize>();
        }
        let least = self.least_response + Budget::LEAST;
        if least > context.options.budget.response {
            return Err(Refusal::BadOption(format!(
                "max_response_bytes must be at least {least} to answer these calls"
            )));
        }
        Ok(Unplanned { blocks, first_block, calls })
    }

    /// Appends the calls, and returns their steps.
    pub fn plan(
        &mut self,
        Unplanned { mut blocks, calls, .. }: Unplanned,
        halt: Option<&str>,
        context: &Context,
    ) -> std::slice::Iter<'_, Step> {
        match self.blocks.is_empty() {
            true => self.blocks = blocks,
            false => self.blocks.append(&mut blocks),
        }
        let (first, catalog) = (self.steps.len(), context.engine.dispatcher.catalog());
        let planner = Planner::new(context, &catalog, self.format, halt);
        self.steps.reserve(calls.len());
        self.parts.reserve(calls.len());
        for call in calls {
            let block = &self.blocks[call.position.call as usize];
            let (step, part) = planner.plan(block, call, &mut self.suggestions);
            self.steps.push(step);
            self.parts.push(part);
        }
        self.steps[first..].iter()
    }

    /// An answer under a mistyped id would let a write run that a person refused.
    pub fn check_answers(&self, context: &Context) -> Result<(), Refusal> {
        let answers = &context.options.answers;
        if answers.is_empty() {
            return Ok(());
        }
        let key_of = |call| step::answer_key(self.block_of(call), self.parts[call].position);
        let keys: HashSet<String> = CallId::all(self.steps.len()).map(key_of).collect();
        match answers.keys().find(|key| !keys.contains(*key)) {
            Some(key) => {
                Err(Refusal::BadOption(format!("answers[{:?}] matches no call", clip(key, 100))))
            }
            None => Ok(()),
        }
    }

    /// To be taken once, when the turn is whole. Returns too how much it holds until it is worked out.
    pub fn take_fingerprint(&mut self, context: &Context) -> (Fingerprint, usize) {
        let (size, transcript) = (self.transcript.size(), std::mem::take(&mut self.transcript));
        (transcript.into_fingerprint(context.grant.clone(), self.steps.len()), size)
    }
}
