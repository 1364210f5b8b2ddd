//! One request for a turn, from its arrival to its answer.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use toolfan_proto::{TurnResult, turn_event::Event};

use super::context::Context;
use super::driver::Driver;
use super::registry::{Canceller, Presence};
use super::{Engine, Source, Watcher, calls, feed, opening, startup};
use crate::format::{ModelTurn, ToolCall};
use crate::refusal::Refusal;
use crate::turn::{Halted, KeyUse, Start};

/// None if the turn has been left to the next server process, so that its caller must send it again.
pub type End = Option<Result<TurnResult, Refusal>>;

/// Nothing runs until it is given a way to be heard: [`Attempt::result`] or [`Attempt::detach`].
pub struct Attempt(Box<Unstarted>);

struct Unstarted {
    context: Context,
    presence: Presence,
    source: Source,
}

impl Attempt {
    pub(super) fn new(context: Context, source: Source) -> Self {
        let presence =
            context.engine.running.enter(context.own_id, context.key, context.options.viewer);
        Self(Box::new(Unstarted { context, presence, source }))
    }

    pub fn canceller(&self) -> Canceller {
        self.0.presence.canceller()
    }

    /// Runs the turn. Dropping this future stops a turn that has no key, and lets one with a key
    /// go on.
    pub async fn result(self) -> End {
        let engine = self.0.context.key.map(|_| self.0.context.engine.clone());
        let mut running = Running { engine, run: Some(Box::pin(self.run(None))) };
        let end = running.run.as_mut()?.await;
        running.run = None;
        end.transpose()
    }

    /// Runs the turn in a task of its own, so that deadlines pass even while the watcher does not
    /// read. Without a key it stops when the watcher goes. `ended` learns whether it was refused.
    pub fn detach(self, watcher: Watcher, ended: impl FnOnce(Option<&Refusal>) + Send + 'static) {
        let Context { engine, permit, key, .. } = &self.0.context;
        let (engine, permit, is_keyed) = (engine.clone(), permit.clone(), key.is_some());
        engine.spawn(async move {
            let end = tokio::select! {
                biased;
                () = watcher.queue.closed(), if !is_keyed => return ended(None),
                end = self.run(Some(&watcher)) => end,
            };
            ended(end.as_ref().err());
            if let Some(end) = end.transpose() {
                watcher.send(end.map(Event::Result), Some(permit));
            }
        });
    }

    /// An accepted turn always ends with one result for each call, here or in the next process.
    async fn run(self, watcher: Option<&Watcher>) -> Result<Option<TurnResult>, Refusal> {
        let Unstarted { context, presence, source } = *self.0;
        let mut driver = Driver::new(&context, presence, watcher);
        match source {
            Source::Whole(turn) => {
                context.engine.pace.wait(turn.as_ref().map_or(0, |turn| turn.encoded_len())).await;
                let ModelTurn { format, calls, halt } = calls::read(turn, &context)?;
                driver.calls.format = format;
                driver.plan(calls, halt.as_deref()).await?;
                driver.calls.check_answers(&context)?;
                let start = driver.use_key(halt.map(|_| Halted::Whole)).await?;
                driver.seal(start);
            }
            Source::Feed(events) => {
                let accepted = Box::pin(feed::accept(&mut driver, events)).await;
                accepted.inspect_err(|_| driver.retract())?;
            }
        }
        Ok(driver.finish().await)
    }
}

/// A keyed turn gets a task of its own only if its caller leaves before it has ended.
struct Running {
    /// None for a turn without a key.
    engine: Option<Arc<Engine>>,
    run: Option<BoxFuture<'static, Result<Option<TurnResult>, Refusal>>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(engine) = &self.engine
            && let Some(run) = self.run.take().filter(|_| !std::thread::panicking())
        {
            engine.spawn(async move { drop(run.await) });
        }
    }
}

/// The steps by which a turn is accepted, whether it comes whole or in a feed. Whatever refuses a
/// turn does so in these, before any write runs.
impl Driver<'_> {
    /// Plans more of the turn's calls. None starts until the machine is given it.
    pub(super) async fn plan(
        &mut self,
        blocks: Vec<ToolCall>,
        halt: Option<&str>,
    ) -> Result<(), Refusal> {
        let context = self.context;
        let unplanned = self.calls.expand(blocks, context)?;
        context.permit.reserve(unplanned.held_bytes(context))?;
        if halt.is_none() && context.engine.startup.awaits_workers(context.started) {
            Box::pin(self.until_stopped(startup::wait_for_tools(context, &unplanned))).await;
        }
        if self.calls.plan(unplanned, halt, context).any(|step| step.is_stateful()) {
            Box::pin(self.outbox.join_conversation(context)).await;
        }
        Ok(())
    }

    /// Finds out whether the turn is new or a repeat.
    pub(super) async fn use_key(&mut self, halted: Option<Halted>) -> Result<Start, Refusal> {
        let (context, plans) = (self.context, self.calls.steps.iter().map(|step| &step.plan));
        let opening: BoxFuture<_> = match context.key {
            Some(key) => {
                let key_use = KeyUse::of(plans, halted);
                let (fingerprint, size) = self.calls.take_fingerprint(context);
                if key_use != KeyUse::Take && size > 1024 {
                    context.permit.charge(size);
                }
                let opening =
                    opening::Opening { context, inbox: self.inbox(), key, key_use, fingerprint };
                if opening.leads_at_once() {
                    return Ok(Start::Alone);
                }
                Box::pin(opening.open())
            }
            None if self.calls.steps.iter().any(|step| step.plan.write && step.work.is_some()) => {
                Box::pin(opening::open_unkeyed(context))
            }
            None => return Ok(Start::Alone),
        };
        let began = tokio::time::Instant::now();
        let (start, earlier) = self.alongside(opening).await?;
        self.tie_to(earlier);
        let waited = began.elapsed();
        let waiting = self.calls.steps.iter_mut().filter(|step| step.ready.is_none());
        waiting.for_each(|step| step.key_wait = waited);
        Ok(start)
    }
}
