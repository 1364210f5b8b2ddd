//! One call of a turn: as the model wrote it, and as the engine carries it to its end.

use std::{sync::Arc, time::Duration};

use toolfan_proto::{Answer, Content, Position};

use super::options::Options;
use crate::catalog::{Listing, Verdicts};
use crate::dispatch::{Receipt, TicketId};
use crate::format::{Accepts, ToolCall, batch};
use crate::model::{CallId, Ending, Trail};
use crate::store::row::MOST_INPUT_BYTES;
use crate::{reply::CallReply, telemetry::CallSpan, turn::Plan};

/// A plain call, or one invocation of a batch.
pub struct Written {
    pub position: Position,
    /// The invoked tool, in a batch. Otherwise the block itself has the name.
    pub invoked: String,
    pub input: Result<String, &'static str>,
}

impl Written {
    pub fn name<'a>(&'a self, block: &'a ToolCall) -> &'a str {
        name_of(block, self.position, &self.invoked)
    }
}

/// What the engine keeps of a call. The call's state is the machine's.
pub struct Step {
    /// None if there is no such tool, or none that this turn may use.
    pub tool: Option<Arc<Listing>>,
    pub plan: Plan,
    pub accepts: Accepts,
    /// Its input, while it may yet be sent.
    pub work: Option<(String, Verdicts)>,
    pub ticket: Option<TicketId>,
    /// What its worker sent, until the reply is composed.
    pub returned: Vec<Content>,
    /// The reply that another attempt gave it, which the machine may adopt.
    pub offered: Option<Box<CallReply>>,
    /// Its reply is finished.
    pub composed: bool,
    pub told: bool,
    /// How far into the turn its order let it start, and the call that it last waited for.
    pub ready: Option<(Duration, Option<CallId>)>,
    /// How long the turn's key took to look up or claim, if the call was waiting then.
    pub key_wait: Duration,
    /// When it went to the dispatcher, which is after `ready` if a gate held it.
    pub submitted: Option<Duration>,
    pub trail: Trail,
    pub span: Option<Box<CallSpan>>,
    /// Its reply is another attempt's, which has counted it in the metrics.
    pub adopted: bool,
    pub write: Option<Box<WriteNotes>>,
}

/// What the engine keeps only of a write.
#[derive(Default)]
pub struct WriteNotes {
    /// For its row in the ledger.
    pub input: String,
    pub input_clipped: bool,
    /// This attempt or an earlier one has claimed it.
    pub has_row: bool,
    pub has_given_facts: bool,
    pub receipt: Option<Receipt>,
    /// Its offered reply is a late result as the worker sent it, whose images have not been prepared.
    pub is_unprepared: bool,
}

impl WriteNotes {
    pub fn with_input(input: &str) -> Box<Self> {
        let kept = &input[..input.floor_char_boundary(MOST_INPUT_BYTES)];
        Box::new(Self {
            input: kept.into(),
            input_clipped: kept.len() < input.len(),
            ..Self::default()
        })
    }
}

impl Step {
    pub fn new(
        tool: Option<Arc<Listing>>,
        plan: Plan,
        accepts: Accepts,
        work: Option<(String, Verdicts)>,
    ) -> Self {
        Self {
            tool,
            plan,
            accepts,
            work,
            ticket: None,
            returned: Vec::new(),
            offered: None,
            composed: false,
            told: false,
            ready: None,
            key_wait: Duration::ZERO,
            submitted: None,
            trail: Trail::default(),
            span: None,
            adopted: false,
            write: None,
        }
    }

    pub fn notes(&mut self) -> &mut WriteNotes {
        self.write.get_or_insert_default()
    }

    pub fn is_stateful(&self) -> bool {
        self.tool.as_ref().is_some_and(|tool| tool.stateful)
    }

    /// Keeps the reply that another attempt gave the call, and returns its ending for the machine.
    pub fn offer(&mut self, reply: CallReply) -> Ending {
        let CallReply { outcome, may_have_taken_effect, .. } = reply;
        self.offered = Some(Box::new(reply));
        Ending::Adopted { outcome, may_have_taken_effect }
    }

    /// The plan for the machine, which takes the parts that only it needs.
    pub fn take_plan(&mut self) -> Plan {
        let Plan { footprint, toolset, .. } = &mut self.plan;
        Plan { footprint: std::mem::take(footprint), toolset: std::mem::take(toolset), ..self.plan }
    }
}

/// Appends the calls of `block`, which is the turn's block number `index`.
pub fn expand(
    block: &mut ToolCall,
    index: usize,
    options: &Options,
    room: usize,
    calls: &mut Vec<Written>,
) {
    let position = Position { call: index as u32, invocation: None };
    let input = std::mem::take(&mut block.input);
    if block.name != batch::NAME
        || !block.toolset.is_empty()
        || answer_for(options, block, position).is_some()
    {
        return calls.push(Written { position, invoked: String::new(), input: Ok(input) });
    }
    // One more than there is room for is enough to refuse the turn.
    match batch::read(&input, room + 1) {
        Ok(invocations) => {
            calls.extend((0..).zip(invocations).map(|(number, invocation)| Written {
                position: Position { invocation: Some(number), ..position },
                invoked: invocation.name,
                input: invocation.input,
            }))
        }
        Err(problem) => {
            calls.push(Written { position, invoked: String::new(), input: Err(problem) })
        }
    }
}

pub fn name_of<'a>(block: &'a ToolCall, position: Position, invoked: &'a str) -> &'a str {
    if position.invocation.is_some() { invoked } else { &block.name }
}

/// What answers the call in `TurnOptions.answers`.
pub fn answer_key(block: &ToolCall, position: Position) -> String {
    match position.invocation {
        Some(invocation) => format!("#{}.{invocation}", position.call),
        None if block.id.is_empty() => format!("#{}", position.call),
        None => block.id.clone(),
    }
}

pub fn answer_for<'a>(
    options: &'a Options,
    block: &ToolCall,
    position: Position,
) -> Option<&'a Answer> {
    if options.answers.is_empty() {
        None
    } else {
        options.answers.get(&answer_key(block, position))
    }
}
