//! Tells a turn's progress and its final replies to those who listen: its own caller, and the
//! attempts that have joined it.

use prost::Message;
use tokio::sync::mpsc;
use toolfan_proto::{Content, ToolResult, TurnAccepted, turn_event::Event};

use super::watch::{Watcher, has_room};
use super::{calls::Calls, context::Context};
use crate::model::{CallId, TurnId, wording};
use crate::reply::{self, Budget, CallReply, Part};

/// What a leader sends to an attempt that has joined it. The queue closes when the leader has gone.
pub enum News {
    /// Always the first.
    Accepted(TurnId),
    Live(Event),
    Told(CallId, CallReply),
    /// The leader has left the turn to the next server process.
    HandedOver,
}

pub type Joiner = mpsc::Sender<News>;

pub struct Audience<'a> {
    /// Only one that wants events as they happen.
    watcher: Option<&'a Watcher>,
    joiners: Vec<Joiner>,
    /// They hear nothing until the turn is accepted. If it is refused, they try for themselves.
    waiting: Vec<Joiner>,
    accepted: Option<TurnId>,
}

impl<'a> Audience<'a> {
    pub fn new(watcher: Option<&'a Watcher>) -> Self {
        let watcher = watcher.filter(|watcher| watcher.live);
        Self { watcher, joiners: Vec::new(), waiting: Vec::new(), accepted: None }
    }

    pub fn is_watched(&self) -> bool {
        self.watcher.is_some()
    }

    pub fn announce(&self, turn: TurnId) {
        if let Some(watcher) = self.watcher {
            watcher.send(Ok(Event::Accepted(TurnAccepted { turn_id: turn.to_string() })), None);
        }
    }

    pub fn admit_joiners(&mut self, turn: TurnId, calls: &Calls) {
        self.accepted = Some(turn);
        std::mem::take(&mut self.waiting).into_iter().for_each(|joiner| self.add(joiner, calls));
    }

    /// Brings the joiner up to date.
    pub fn add(&mut self, joiner: Joiner, calls: &Calls) {
        let Some(turn) = self.accepted else { return self.waiting.push(joiner) };
        let _ = joiner.try_send(News::Accepted(turn));
        for call in CallId::all(calls.steps.len()).filter(|&call| calls.steps[call].told) {
            let _ = joiner.try_send(News::Told(call, calls.parts[call].reply.clone()));
        }
        self.joiners.retain(|known| !known.is_closed());
        self.joiners.push(joiner);
    }

    pub fn tell_of_handover(&self) {
        self.joiners.iter().for_each(|joiner| drop(joiner.try_send(News::HandedOver)));
    }

    /// Passes on that a call has started or made progress.
    pub fn show(&self, event: Event, calls: &Calls) {
        let count = calls.steps.len();
        for joiner in self.joiners.iter().filter(|joiner| has_room(joiner, &event, count)) {
            let _ = joiner.try_send(News::Live(event.clone()));
        }
        if let Some(watcher) = self.watcher.filter(|it| has_room(&it.queue, &event, count)) {
            watcher.send(Ok(event), None);
        }
    }

    pub fn tell(&self, call: CallId, calls: &Calls, context: &Context) {
        let Part { reply, position, .. } = &calls.parts[call];
        for joiner in &self.joiners {
            let _ = joiner.try_send(News::Told(call, reply.clone()));
        }
        let Some(watcher) = self.watcher else { return };
        let block = calls.block_of(call);
        let summary = reply.summary(&block.id, calls.name_of(call), *position);
        send_finished(
            watcher,
            ToolResult { content: reply.output.content.clone(), ..summary },
            context,
        );

        if let Some(invocation) = position.invocation {
            let first = call.index() - invocation as usize;
            let in_block = |part: &Part| part.position.call == position.call;
            let batch = first..first + calls.parts[first..].partition_point(in_block);
            if calls.steps[batch.clone()].iter().rev().all(|step| step.told) {
                send_finished(
                    watcher,
                    reply::fold_batch(block, calls.parts[batch].iter()),
                    context,
                );
            }
        }
    }
}

fn send_finished(watcher: &Watcher, mut result: ToolResult, context: &Context) {
    let (size, most) = (result.encoded_len(), context.options.budget.response);
    if size + Budget::LEAST > most {
        let note = wording::omitted("content", "it is too large for this event");
        (result.content, result.truncated) = (vec![Content::text(note)], true);
    }
    context.permit.charge(size.min(most));
    watcher.send(Ok(Event::Finished(result)), None);
}
