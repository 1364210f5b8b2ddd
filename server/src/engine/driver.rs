//! Tells the machine what happens, and carries out what it decides.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll, Waker};

use tokio::time::{Instant, Sleep};
use toolfan_proto::{CallProgress, CallStarted, TurnResult, duration, turn_event};

use super::audience::{Audience, News};
use super::registry::{Inbox, Presence, Signal};
use super::{Watcher, attachments, report};
use super::{calls::Calls, context::Context, opening::Tie, outbox::Outbox, replies::Replies};
use crate::dispatch::Notice;
use crate::model::{CallId, Ending, LedgerId, Reach, Stop, TurnId, TurnName};
use crate::reply;
use crate::turn::{Action, Event, Start, Turn};

pub struct Driver<'a> {
    pub context: &'a Context,
    pub calls: Calls,
    pub outbox: Outbox,
    machine: Turn,
    replies: Replies,
    audience: Audience<'a>,
    presence: Presence,
    tie: Tie,
    timer: Option<Pin<Box<Sleep>>>,
    /// Set from when the caller is told that the turn is accepted until its end is reported.
    announced: bool,
}

impl<'a> Driver<'a> {
    pub fn new(context: &'a Context, presence: Presence, watcher: Option<&'a Watcher>) -> Self {
        let (audience, outbox) = (Audience::new(watcher), Outbox::default());
        if audience.is_watched() {
            outbox.watch();
        }
        Self {
            context,
            calls: Calls::new(context.options.format),
            outbox,
            machine: new_machine(context),
            replies: Replies::new(context),
            audience,
            presence,
            tie: Tie::None,
            timer: None,
            announced: false,
        }
    }

    pub fn inbox(&self) -> Inbox {
        self.presence.inbox.clone()
    }

    pub fn is_stopped(&self) -> bool {
        self.machine.stopped().is_some()
    }

    pub fn tie_to(&mut self, tie: Tie) {
        self.tie = tie;
    }

    /// Tells the caller that the turn is accepted, unless it has been told.
    pub fn announce(&mut self) {
        if !std::mem::replace(&mut self.announced, true) {
            self.audience.announce(self.turn_id());
        }
    }

    /// The turn is refused after all, so none of its calls is told or reported.
    pub fn retract(&mut self) {
        self.announced = false;
    }

    /// Lets the reads among the calls so far start, before the turn is whole.
    pub fn start_early(&mut self) {
        let first = self.add_planned();
        report::open_spans(first, &mut self.calls, self.context);
    }

    /// Accepts the turn with the calls that it has now.
    pub fn seal(&mut self, start: Start) {
        self.announce();
        self.audience.admit_joiners(self.turn_id(), &self.calls);
        let first = self.add_planned();
        self.machine.handle(Event::Sealed(start), Instant::now());
        if self.machine.has_run_calls() {
            report::open_spans(first, &mut self.calls, self.context);
        }
        self.presence.inbox.can_move.store(self.context.key.is_some(), Relaxed);
    }

    /// Forgets every call and every early result.
    pub fn start_over(&mut self) {
        self.outbox.withdraw_all(&mut self.calls, self.context);
        let stopped = std::mem::replace(&mut self.machine, new_machine(self.context)).stopped();
        stopped.into_iter().for_each(|stop| self.machine.handle(Event::Stop(stop), Instant::now()));
        (self.calls, self.replies) = (Calls::new(self.calls.format), Replies::new(self.context));
    }

    /// Keeps the turn going while it waits for something else.
    pub async fn alongside<T>(&mut self, mut work: impl Future<Output = T> + Unpin) -> T {
        poll_fn(|task| {
            let done = Pin::new(&mut work).poll(task);
            if done.is_pending() {
                self.advance(task);
            }
            done
        })
        .await
    }

    /// Like [`Driver::alongside`], but None as soon as the turn is stopped.
    pub async fn until_stopped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        poll_fn(|task| {
            self.advance(task);
            if self.is_stopped() { Poll::Ready(None) } else { work.as_mut().poll(task).map(Some) }
        })
        .await
    }

    /// Runs a sealed turn to its end. None if it is left to the next server process.
    pub async fn finish(&mut self) -> Option<TurnResult> {
        poll_fn(|task| {
            self.advance(task);
            let is_done = self.machine.is_over() || self.machine.can_leave();
            if is_done { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        if !self.machine.is_over() {
            self.hand_over();
            return None;
        }
        let (context, turn_id) = (self.context, self.turn_id());
        self.untie();
        if let Some(conversation) = self.outbox.conversation.take() {
            Box::pin(conversation.save(context)).await;
        }
        if self.calls.parts.iter().any(|part| part.reply.output.has_attachments()) {
            let was_stopped = self.is_stopped();
            Box::pin(attachments::share_response(&mut self.calls, was_stopped, context)).await;
        }
        // Only now, since a shutdown waits for those in the registry. Late joiners are still told all.
        self.presence.leave().into_iter().for_each(|signal| self.receive(signal, Instant::now()));
        let Calls { format, blocks, parts, .. } = &mut self.calls;
        let result = reply::build(*format, blocks, parts, context.options.budget);
        let (elapsed, trace_id) = (Some(duration(self.report_end(turn_id))), context.trace.id());
        Some(TurnResult { turn_id: turn_id.to_string(), elapsed, trace_id, ..result })
    }

    fn hand_over(&mut self) {
        let (dispatcher, now) = (&self.context.engine.dispatcher, Instant::now());
        let tickets = self.calls.steps.iter_mut().rev().filter_map(|step| step.ticket.take());
        tickets.for_each(|ticket| dispatcher.leave(ticket, now));
        self.presence.leave().into_iter().for_each(|signal| self.receive(signal, now));
        self.audience.tell_of_handover();
    }

    fn untie(&mut self) {
        if let Tie::Log(journal) = std::mem::take(&mut self.tie) {
            journal.close_in_background();
        }
    }

    /// A repeat takes on the id of the first attempt.
    fn turn_id(&self) -> TurnId {
        match &self.tie {
            Tie::None => self.context.own_id,
            Tie::Log(journal) => journal.turn_id(),
            Tie::Leader(turn_id, _) => *turn_id,
        }
    }

    /// Gives the machine the calls that it does not have yet, and returns the index of the first.
    fn add_planned(&mut self) -> usize {
        let first = self.machine.added();
        self.outbox.expect(self.calls.steps.len() - first);
        self.machine.add(self.calls.steps[first..].iter_mut().map(|step| step.take_plan()));
        first
    }

    fn report_end(&mut self, turn_id: TurnId) -> std::time::Duration {
        self.announced = false;
        report::turn_ended(turn_id, !self.machine.has_run_calls(), &self.calls, self.context)
    }

    /// Handles all that has happened, and arranges to be woken for what happens next.
    fn advance(&mut self, task: &mut task::Context) {
        loop {
            let now = Instant::now();
            self.gather_events(task, now);
            let mut expects_more = false;
            while let Some(action) = self.machine.next_action() {
                expects_more |= self.perform(action, now);
            }
            expects_more |= self.outbox.submit(self.turn_id(), &mut self.calls, self.context, now);
            if !expects_more && let Some(action) = self.machine.due_entry(now) {
                expects_more = self.perform(action, now);
            }
            let mut is_due = |tick| poll_timer(&mut self.timer, tick, task).is_ready();
            if !expects_more && !self.machine.next_tick().is_some_and(&mut is_due) {
                return;
            }
        }
    }

    fn gather_events(&mut self, task: &mut task::Context, now: Instant) {
        // Stops come first, so that nothing else starts a call of a turn that has been stopped.
        for signal in self.presence.inbox.signals.take(task.waker()) {
            self.receive(signal, now);
        }
        for notice in self.outbox.notices(task.waker()) {
            self.hear_dispatcher(notice, now);
        }
        while let Poll::Ready(call) = self.replies.poll(task, &mut self.calls, self.context) {
            self.machine.handle(Event::Composed(call), now);
        }
        if self.machine.is_sealed() {
            self.hear_other_attempts(task, now);
        }
        self.machine.handle(Event::Tick, now);
    }

    fn receive(&mut self, signal: Signal, now: Instant) {
        match signal {
            Signal::Stop(stop) => self.machine.handle(Event::Stop(stop), now),
            // An attempt that has joined another leaves when that one does.
            Signal::Leave if matches!(self.tie, Tie::Leader(..)) => {}
            Signal::Leave => self.machine.handle(Event::Leave, now),
            Signal::Joined(joiner) => {
                self.audience.add(joiner, &self.calls);
                self.outbox.watch();
            }
        }
    }

    fn hear_dispatcher(&mut self, notice: Notice, now: Instant) {
        let calls = &mut self.calls;
        let about = |call| (calls.block_of(call).id.clone(), Some(calls.parts[call].position));
        let event = match notice {
            Notice::Started { tag, worker, attempt } => {
                let (call, worker) = (CallId(tag as u32), worker.to_string());
                let ((tool_use_id, position), tool_name) =
                    (about(call), calls.name_of(call).into());
                let started = CallStarted { tool_use_id, tool_name, worker, attempt, position };
                turn_event::Event::Started(started)
            }
            Notice::Progress { tag, message, fraction } => {
                let (tool_use_id, position) = about(CallId(tag as u32));
                turn_event::Event::Progress(CallProgress {
                    tool_use_id,
                    message,
                    fraction,
                    position,
                })
            }
            Notice::Placed { tag, claim } => {
                return self.machine.handle(Event::Placed(CallId(tag as u32), claim), now);
            }
            Notice::NeverArrived { tag } => {
                calls.steps[tag as usize].ticket = None;
                return self.machine.handle(Event::NeverArrived(CallId(tag as u32)), now);
            }
            Notice::Ended { tag, ending, content, trail, receipt } => {
                let step = &mut calls.steps[tag as usize];
                if let Some(receipt) = receipt {
                    step.notes().receipt = Some(*receipt);
                }
                (step.ticket, step.returned, step.trail) = (None, content, trail);
                return self.machine.handle(Event::Ended(CallId(tag as u32), ending), now);
            }
            Notice::StreamLost { .. } | Notice::Granted { .. } => return,
        };
        self.audience.show(event, calls);
    }

    fn hear_other_attempts(&mut self, task: &mut task::Context, now: Instant) {
        match &mut self.tie {
            Tie::None => {}
            Tie::Log(journal) => {
                while let Poll::Ready(answer) = journal.poll(task, &mut self.calls) {
                    self.machine.handle(Event::Log(answer), now);
                }
            }
            Tie::Leader(_, queue) => {
                while let Poll::Ready(news) = queue.poll_recv(task) {
                    match news {
                        Some(News::Accepted(_)) => {}
                        Some(News::Live(event)) => self.audience.show(event, &self.calls),
                        Some(News::Told(call, reply)) => {
                            let ending = self.calls.steps[call].offer(reply);
                            self.machine.handle(Event::LeaderTold(call, ending), now);
                        }
                        Some(News::HandedOver) => {
                            self.tie = Tie::None;
                            return self.machine.handle(Event::Leave, now);
                        }
                        None => return self.machine.handle(Event::LeaderLeft, now),
                    }
                }
            }
        }
    }

    /// True if the action has begun something that must be polled.
    fn perform(&mut self, action: Action, now: Instant) -> bool {
        let (turn, context, calls) = (self.turn_id(), self.context, &mut self.calls);
        let (dispatcher, elapsed) = (&context.engine.dispatcher, || now - context.started);
        match action {
            Action::Ready { call, after } => calls.steps[call].ready = Some((elapsed(), after)),
            Action::Dispatch { call, deadline } => self.outbox.push(call, deadline),
            Action::Release { call, write_id } => {
                let step = &mut calls.steps[call];
                step.ticket
                    .into_iter()
                    .for_each(|ticket| dispatcher.release(ticket, write_id, now));
                return true;
            }
            Action::Recall { call, claim, deadline } => {
                self.outbox.recall(LedgerId { turn, call }, (claim, deadline), calls, context);
            }
            Action::Confirm(call) => {
                calls.steps[call].notes().receipt.into_iter().for_each(|it| dispatcher.confirm(it));
            }
            Action::Withdraw(call, stop) => {
                if self.outbox.withdraw(call, stop, calls, context, now) {
                    self.machine
                        .handle(Event::Ended(call, Ending::Stopped(stop, Reach::Order)), now);
                }
                return true;
            }
            Action::Compose { call, ending, write } => {
                if !self.replies.compose((call, ending, write), elapsed(), calls, context) {
                    return true;
                }
                self.machine.handle(Event::Composed(call), now);
            }
            Action::Hurry => {
                for call in self.replies.hurry(calls, context) {
                    self.machine.handle(Event::Composed(call), now);
                }
            }
            Action::Tell(call) => {
                calls.steps[call].told = true;
                if self.machine.has_run_calls() && !calls.steps[call].adopted {
                    report::call_ended(call, elapsed(), calls, context);
                }
                self.audience.tell(call, calls, context);
            }
            Action::Log(request) => {
                if let Tie::Log(journal) = &mut self.tie {
                    journal.ask(request, calls, context);
                }
                return true;
            }
            Action::TookOver => report::open_spans(0, calls, context),
            Action::PassCancelOn => {
                if let Some(key) = context.key {
                    let engine = context.engine.clone();
                    context
                        .engine
                        .spawn(async move { _ = engine.cancel(TurnName::Key(key)).await });
                }
            }
        }
        false
    }
}

impl Drop for Driver<'_> {
    /// A turn without a key stops its calls when its caller has gone, and is reported as it stands.
    fn drop(&mut self) {
        if self.announced && self.context.key.is_none() && !std::thread::panicking() {
            let (mut task, now) = (task::Context::from_waker(Waker::noop()), Instant::now());
            self.machine.handle(Event::Stop(Stop::Cancelled), now);
            if !self.machine.is_sealed() {
                self.seal(Start::Alone);
            }
            self.advance(&mut task);
            self.perform(Action::Hurry, now);
            self.advance(&mut task);
            self.machine.handle(Event::Abandon, now);
            self.advance(&mut task);
            self.report_end(self.turn_id());
            self.untie();
        }
        self.outbox.withdraw_all(&mut self.calls, self.context);
    }
}

fn new_machine(context: &Context) -> Turn {
    Turn::new(context.options.policy, context.options.deadline)
}

fn poll_timer(
    timer: &mut Option<Pin<Box<Sleep>>>,
    at: Instant,
    task: &mut task::Context,
) -> Poll<()> {
    let timer = timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(at)));
    if timer.deadline() != at {
        timer.as_mut().reset(at);
    }
    timer.as_mut().poll(task)
}
