//! An attempt's dealings with the dispatcher: it hands calls over, takes them back and hears of them.

use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::task::Waker;

use tokio::time::Instant;
use toolfan_proto::{Call, Effect, Tool};

use super::{calls::Calls, context::Context, conversation::Conversation};
use crate::catalog::{Definition, Listing};
use crate::dispatch::{CallEncoder, EncodedCall, Job, Notice, Submitter};
use crate::model::{CallId, Claim, LedgerId, Stop, TurnId};

/// About what a call takes on the wire beside its input and the caller's context.
const CALL_BYTES: usize = 146;

#[derive(Default)]
pub struct Outbox {
    submitter: Arc<Submitter>,
    /// Calls with their deadlines. Those that start together are submitted under one lock.
    startable: Vec<(CallId, Instant)>,
    pub conversation: Option<Box<Conversation>>,
}

impl Outbox {
    pub fn expect(&mut self, calls: usize) {
        self.submitter.notices.expect(calls);
        self.startable.reserve(calls);
    }

    /// Asks to hear of starts and progress too.
    pub fn watch(&self) {
        self.submitter.watched.store(true, Relaxed);
    }

    pub fn notices(&self, reader: &Waker) -> Vec<Notice> {
        self.submitter.notices.take(reader)
    }

    /// Sends stateful calls to the workers that hold the state of the turn's conversation.
    pub async fn join_conversation(&mut self, context: &Context) {
        if self.conversation.is_none() && !context.options.conversation.is_empty() {
            let conversation =
                self.conversation.insert(Box::new(Conversation::load(context).await));
            self.submitter.affinity.get_or_init(|| conversation.affinity());
        }
    }

    pub fn push(&mut self, call: CallId, deadline: Instant) {
        self.startable.push((call, deadline));
    }

    /// True if the call had not been submitted yet, so that no notice will come.
    pub fn withdraw(
        &self,
        call: CallId,
        stop: Stop,
        calls: &mut Calls,
        context: &Context,
        now: Instant,
    ) -> bool {
        let step = &mut calls.steps[call];
        let Some(ticket) = step.ticket.take() else { return step.work.take().is_some() };
        context.engine.dispatcher.withdraw(ticket, stop, now);
        false
    }

    /// Asks after a write that an earlier attempt claimed. Its input is kept, in case it never arrived.
    pub fn recall(
        &self,
        write: LedgerId,
        (claim, deadline): (Claim, Instant),
        calls: &mut Calls,
        context: &Context,
    ) {
        let tool =
            calls.steps[write.call].tool.clone().unwrap_or_else(|| unlisted(write.call, calls));
        let Tool { name, toolset, .. } = &tool.newest().spec;
        let (name, toolset, ledger_id) = (name.clone(), toolset.clone(), write.to_string());
        let call = EncodedCall::new(Call { tool: name, toolset, ledger_id, ..Call::default() });
        let (submitter, tag) = (self.submitter.clone(), write.call.0.into());
        let job = Job { submitter, tag, tool, call, verdicts: Default::default() };
        let ticket =
            context.engine.dispatcher.recall(job, claim, deadline, context.engine.startup.end);
        let step = &mut calls.steps[write.call];
        (step.ticket, step.submitted) = (Some(ticket), Some(context.started.elapsed()));
    }

    /// Takes every call back, and forgets what the dispatcher says of them.
    pub fn withdraw_all(&mut self, calls: &mut Calls, context: &Context) {
        for ticket in calls.steps.iter_mut().rev().filter_map(|step| step.ticket.take()) {
            context.engine.dispatcher.withdraw(ticket, Stop::Cancelled, Instant::now());
        }
        self.notices(Waker::noop());
    }

    /// True if a write was among the calls, so that the dispatcher may have a claim to ask for.
    pub fn submit(
        &mut self,
        turn: TurnId,
        calls: &mut Calls,
        context: &Context,
        now: Instant,
    ) -> bool {
        self.startable.retain(|&(call, _)| calls.steps[call].work.is_some());
        if self.startable.is_empty() {
            return false;
        }
        let (encoded, elapsed) =
            (self.encode(turn, calls, context).finish(), now - context.started);
        let mut jobs = Vec::with_capacity(self.startable.len());
        for ((id, deadline), call) in self.startable.drain(..).zip(encoded) {
            let step = &mut calls.steps[id];
            step.submitted = Some(elapsed);
            if let (Some((_, verdicts)), Some(tool)) = (step.work.take(), &step.tool) {
                let (submitter, tool) = (self.submitter.clone(), tool.clone());
                jobs.push((Job { submitter, tag: id.0.into(), tool, call, verdicts }, deadline));
            }
        }
        let has_write = jobs.iter().any(|(job, _)| job.tool.write);
        let issued = |tag, ticket| calls.steps[tag as usize].ticket = Some(ticket);
        context.engine.dispatcher.submit(jobs.into_iter(), now, issued);
        has_write
    }

    fn encode(&self, turn: TurnId, calls: &mut Calls, context: &Context) -> CallEncoder {
        let Context { options, trace, .. } = context;
        let inputs = self.startable.iter().filter_map(|&(id, _)| calls.steps[id].work.as_ref());
        let size = inputs.map(|(input, _)| input.len() + CALL_BYTES + options.context_bytes);
        let mut encoder = CallEncoder::with_capacity(self.startable.len(), size.sum());
        // One message serves all, so that what they share is not copied for each.
        let mut call = Call {
            idempotency_key: String::with_capacity(48),
            turn_id: turn.to_string(),
            context: options.context.clone(),
            ..Call::default()
        };
        for &(id, _) in &self.startable {
            call.tool_use_id.clone_from(&calls.block_of(id).id);
            context.write_call_key(calls.parts[id].position, &mut call.idempotency_key);
            let step = &mut calls.steps[id];
            if let (Some((input, _)), Some(tool)) = (&mut step.work, &step.tool) {
                call.input_json = std::mem::take(input);
                call.tool.clone_from(&tool.newest().spec.name);
                call.toolset.clone_from(&tool.newest().spec.toolset);
                let row = tool.write.then(|| LedgerId { turn, call: id }.to_string());
                call.ledger_id = row.unwrap_or_default();
            }
            if trace.is_traced() {
                (call.traceparent, call.tracestate) =
                    step.span.as_ref().map_or_else(|| trace.headers(), |span| span.headers());
            }
            encoder.push(&call);
        }
        encoder
    }
}

/// Stands for the tool of a recalled write, if no worker has offered it to this server yet.
fn unlisted(call: CallId, calls: &Calls) -> Arc<Listing> {
    let define = |name: &str, toolset: &str| {
        let (name, toolset, effect) = (name.into(), toolset.into(), Effect::Write.into());
        Definition::new(Tool { name, toolset, effect, ..Tool::default() })
    };
    let definition = define(calls.name_of(call), &calls.block_of(call).toolset);
    let definition = definition.or_else(|_| define("unknown", "")).expect("this name is valid");
    Arc::new(Listing::new(vec![Arc::new(definition)]))
}
