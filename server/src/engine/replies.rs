//! Makes each call's reply from its ending, and keeps what the replies hold within the turn's budget.

use std::task::{self, Poll, ready};
use std::time::Duration;

use super::{attachments::Attachments, calls::Calls, context::Context};
use crate::model::wording::{self, Subject};
use crate::model::{CallId, Ending};
use crate::reply::{self, CallReply, Output, attachment};
use crate::text::clip;

/// Bounds what one turn holds, and adds to the record, before its images share the response.
const HELD_ATTACHMENTS: usize = 64 << 20;

pub struct Replies {
    text_held: usize,
    /// What images and files may take, and still may, counted as in the response.
    attachment_limit: usize,
    attachment_room: usize,
    finished: usize,
    attachments: Option<Box<Attachments>>,
}

impl Replies {
    pub fn new(context: &Context) -> Self {
        let held = HELD_ATTACHMENTS.min(context.settings().max_held_bytes / 2);
        let attachment_limit = held.max(2 * context.options.budget.response);
        let attachment_room = attachment_limit;
        Self { text_held: 0, attachment_limit, attachment_room, finished: 0, attachments: None }
    }

    /// True if the reply is finished. Otherwise its images and files are being prepared.
    pub fn compose(
        &mut self,
        (call, ending, write): (CallId, Ending, bool),
        elapsed: Duration,
        calls: &mut Calls,
        context: &Context,
    ) -> bool {
        let step = &mut calls.steps[call];
        step.work = None;
        step.adopted = matches!(ending, Ending::Adopted { .. });
        match ending {
            Ending::Adopted { .. } => {
                calls.parts[call].reply = *step.offered.take().unwrap_or_default();
            }
            // Planning has made their replies.
            Ending::Unfit(_) | Ending::Given(_) => {}
            _ => calls.parts[call].reply = own_reply(call, ending, write, elapsed, calls, context),
        }
        let output = &mut calls.parts[call].reply.output;
        let step = &calls.steps[call];
        let is_prepared = step.adopted && step.write.as_ref().is_none_or(|it| !it.is_unprepared);
        if !is_prepared && output.has_attachments() {
            if self.attachments.get_or_insert_default().push(call, output, context) {
                return false;
            }
            attachment::omit_all(output, "the tool service is short of memory");
        }
        self.finish(call, calls, context);
        true
    }

    /// Ready with a call whose reply is now finished.
    pub fn poll(
        &mut self,
        task: &mut task::Context,
        calls: &mut Calls,
        context: &Context,
    ) -> Poll<CallId> {
        let Some(attachments) = &mut self.attachments else { return Poll::Pending };
        // Half of the limit is kept for the calls in equal shares, so that the last get images too.
        let count = calls.steps.len().max(1);
        let share = self.attachment_limit / 2 / count;
        let spare =
            self.attachment_room.saturating_sub(share * count.saturating_sub(self.finished));
        let call = ready!(attachments.poll(task, share, spare, calls, context));
        self.finish(call, calls, context);
        Poll::Ready(call)
    }

    /// Finishes the replies that are still being prepared, without their images and files.
    pub fn hurry(&mut self, calls: &mut Calls, context: &Context) -> Vec<CallId> {
        let unfinished = self.attachments.take().map(|it| it.abandon()).unwrap_or_default();
        for &call in &unfinished {
            attachment::omit_all(&mut calls.parts[call].reply.output, attachment::TOO_LATE);
            self.finish(call, calls, context);
        }
        unfinished
    }

    /// A result's final share can only fall as more arrive, so cutting early loses nothing.
    fn finish(&mut self, call: CallId, calls: &mut Calls, context: &Context) {
        let (permit, response) = (&context.permit, context.options.budget.response);
        let budget = context.options.budget.text.min(response / 2);
        self.finished += usize::from(!std::mem::replace(&mut calls.steps[call].composed, true));
        let output = &mut calls.parts[call].reply.output;
        output.cut_to(budget);
        // Images may still shrink to share the response, but a file that cannot fit now never will.
        let room = self.attachment_room;
        reply::omit_attachments(output, &mut self.attachment_room, response);
        if self.attachment_room < room {
            permit.charge((room - self.attachment_room) / 2);
        }
        let size = output.text_held();
        self.text_held += size;
        if size > 1024 {
            permit.charge(size);
        }
        if self.text_held > 2 * budget.max(64 << 10) + 256 * calls.steps.len() {
            let held = share_text(budget, calls);
            permit.refund(std::mem::replace(&mut self.text_held, held).saturating_sub(held));
        }
    }
}

/// The reply for an ending that this attempt came to itself.
fn own_reply(
    call: CallId,
    ending: Ending,
    write: bool,
    elapsed: Duration,
    calls: &mut Calls,
    context: &Context,
) -> CallReply {
    let returned = std::mem::take(&mut calls.steps[call].returned);
    let step = &calls.steps[call];
    let (toolset, attempted) = (&calls.block_of(call).toolset, step.trail.attempts > 0);
    let subject = Subject { write, toolset, timeout: step.plan.timeout, attempted };
    let name = |earlier| clip(calls.name_of(earlier), 64).into();
    let output = match wording::explain(ending, &subject, name) {
        None => Output::new(returned, ending == Ending::Answered { is_error: true }, step.accepts),
        // A worker that gave the call up may have said why.
        Some(text) if matches!(ending, Ending::Lost { .. }) => {
            let said: Vec<_> = returned.iter().filter_map(|content| content.as_text()).collect();
            Output::explanation(wording::with_cause(text, said.join("\n").trim()))
        }
        Some(text) => Output::explanation(text),
    };
    let may_have_taken_effect = ending.may_have_taken_effect(write);
    let waited = step.trail.first_delivered.map_or(elapsed, |at| elapsed.min(at - context.started));
    CallReply {
        outcome: ending.outcome(),
        may_have_taken_effect,
        // No attempts would read as "did not run".
        attempts: step.trail.attempts.max(may_have_taken_effect.into()),
        waited,
        ran: elapsed - waited,
        output,
    }
}

/// Cuts the finished replies to their fair share of `budget`, and returns the text that they hold.
fn share_text(budget: usize, calls: &mut Calls) -> usize {
    let sizes = calls.parts.iter().map(|part| part.reply.output.text_size());
    let share = reply::fair_share(sizes, budget);
    let finished = calls.parts.iter_mut().zip(&calls.steps).filter(|(_, step)| step.composed);
    let cut = finished.map(|(part, _)| {
        part.reply.output.cut_to(share);
        part.reply.output.text_held()
    });
    cut.sum()
}
