//! Hands the steps that may start to the dispatcher.

use tokio::time::Instant;
use toolfan_proto::{Call, Position};

use super::{Run, journal::Held};
use crate::dispatch::{CallEncoder, Job};

/// About what a call takes on the wire beside its input and the caller's context.
const CALL_BYTES: usize = 112;

impl Run {
    pub(super) fn submit(&mut self, mut startable: Vec<Held>, now: Instant) {
        // A step that was withdrawn while it was held has no work left.
        startable.retain(|(index, _)| self.steps[*index].work.is_some());
        if startable.is_empty() {
            return;
        }
        let (calls, elapsed) = (self.encode(&startable).finish(), now - self.started);
        let mut jobs = Vec::with_capacity(startable.len());
        for ((index, deadline), call) in startable.into_iter().zip(calls) {
            let step = &mut self.steps[index];
            step.submitted = Some(elapsed);
            if let (Some((_, verdicts)), Some(tool)) = (step.work.take(), &step.tool) {
                let (owner, tool) = (self.owner.clone(), tool.clone());
                jobs.push((Job { owner, tag: index as u64, tool, call, verdicts }, deadline));
            }
        }
        let issued = |tag, ticket| self.steps[tag as usize].ticket = Some(ticket);
        self.scope.namespace.dispatcher.submit(jobs.into_iter(), now, issued);
    }

    fn encode(&mut self, startable: &[Held]) -> CallEncoder {
        let inputs = startable.iter().filter_map(|(index, _)| self.steps[*index].work.as_ref());
        let size = inputs.map(|(input, _)| input.len() + CALL_BYTES + self.options.context_bytes);
        let mut encoder = CallEncoder::with_capacity(startable.len(), size.sum());
        let mut idempotency_key = String::with_capacity(48);
        let key = self.key.unwrap_or(self.id.to_be_bytes());
        idempotency_key.push_str(const_hex::Buffer::<16>::new().format(&key));
        let turn_part = idempotency_key.len();
        // One message serves all, so that what they share is not copied for each.
        let mut call =
            Call { idempotency_key, context: self.options.context.clone(), ..Call::default() };
        for &(index, _) in startable {
            call.tool_use_id.clone_from(&self.call_of(index).id);
            call.idempotency_key.truncate(turn_part);
            add_position(&mut call.idempotency_key, self.parts[index].position);
            let step = &mut self.steps[index];
            if let (Some((input, _)), Some(tool)) = (&mut step.work, &step.tool) {
                call.input_json = std::mem::take(input);
                call.tool.clone_from(&tool.newest().spec.name);
                call.toolset.clone_from(&tool.newest().spec.toolset);
            }
            if self.trace.is_traced() {
                (call.traceparent, call.tracestate) =
                    step.span.as_ref().map_or_else(|| self.trace.headers(), |span| span.headers());
            }
            encoder.push(&call);
        }
        encoder
    }
}

/// Makes a turn's key the same on every attempt at a call, and different for every call.
fn add_position(key: &mut String, position: Position) {
    for number in [Some(position.call), position.invocation].into_iter().flatten() {
        key.push('-');
        key.push_str(itoa::Buffer::new().format(number));
    }
}
