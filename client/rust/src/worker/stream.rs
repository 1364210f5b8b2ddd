//! One stream to the server, and the calls that arrive on it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{SemaphorePermit, oneshot, watch};
use tonic::Status;
use toolfan_proto::{self as proto, CallResult, Effect, ServerFrame};
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::outbox::Outbox;
use super::tool::Outcome;
use super::{Call, Shared, Tool, Tools};
use crate::{error::cause, trace};

const WELCOME_WAIT: Duration = Duration::from_secs(30);

/// Slots come free in bursts, and one hello is enough for a burst.
const HELLO_GAP: Duration = Duration::from_millis(100);

/// How often the kept results are looked at.
const KEEPING: Duration = Duration::from_secs(1);

/// How often the server is told of the running writes that have lost their streams.
const NAMING: Duration = Duration::from_secs(5);

pub struct Stream {
    shared: Arc<Shared>,
    number: u64,
    outbox: Arc<Outbox>,
    frames: BoxStream<'static, Result<ServerFrame, Status>>,
    tools: watch::Receiver<Tools>,
    held_slots: watch::Receiver<u32>,
    /// Dropped once the worker should open another stream.
    wanted: Option<oneshot::Sender<()>>,
    ended_in_order: bool,
}

impl Stream {
    /// Returns once the server has welcomed the worker. The receiver is ready when the stream is
    /// draining or gone.
    pub async fn open(
        shared: Arc<Shared>,
        returning: bool,
    ) -> Result<(Self, oneshot::Receiver<()>), Status> {
        let (tools, held_slots) = (shared.tools.subscribe(), shared.held_slots.subscribe());
        let number = shared.keeper.open_stream();
        // Queued first, since a server may send no headers until it has read something.
        let outbox =
            Arc::new(Outbox::new(shared.hello(number, returning), shared.held_slots.clone()));
        let sent = outbox.clone();
        let (wanted, replace) = oneshot::channel();
        let (frames, wanted) = (stream::empty().boxed(), Some(wanted));
        let mut opened = Self {
            shared,
            number,
            outbox,
            frames,
            tools,
            held_slots,
            wanted,
            ended_in_order: false,
        };
        let welcomed = async {
            opened.frames = opened
                .shared
                .transport
                .open(stream::poll_fn(move |context| sent.poll_frame(context)).boxed())
                .await?;
            while let Some(frame) = opened.frames.next().await.transpose()? {
                let is_welcome = frame.welcome.is_some();
                opened.receive(frame);
                if is_welcome {
                    opened.shared.keeper.note_return();
                    return Ok(());
                }
            }
            Err(Status::unavailable("the server ended the stream"))
        };
        tokio::time::timeout(WELCOME_WAIT, welcomed)
            .await
            .map_err(|_| Status::unavailable("the server sent no welcome"))??;
        Ok((opened, replace))
    }

    pub async fn serve(mut self) {
        let (shared, every) = (self.shared.clone(), self.shared.heartbeat);
        let mut ticks = tokio::time::interval(every / 2);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let (mut tools, mut held_slots) = (self.tools.clone(), self.held_slots.clone());
        let (outbox, number) = (self.outbox.clone(), self.number);
        let mut errands = std::pin::pin!(async {
            let keep_hello_true = async {
                loop {
                    tokio::select! {
                        _ = tools.changed() => {}
                        _ = held_slots.changed() => tokio::time::sleep(HELLO_GAP).await,
                    }
                    held_slots.mark_unchanged();
                    outbox.hello(shared.hello(number, true));
                }
            };
            tokio::select! {
                () = keep_hello_true => {}
                () = shared.draining.cancelled() => leave(&shared, &outbox, number).await,
            }
            std::future::pending::<()>().await;
        });
        let mut keeping = tokio::time::interval_at((Instant::now() + KEEPING).into(), KEEPING);
        keeping.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut naming = tokio::time::interval(NAMING);
        naming.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut silent_ticks = 0;
        loop {
            tokio::select! {
                biased;
                frame = self.frames.next() => match frame {
                    Some(Ok(frame)) => {
                        silent_ticks = 0;
                        self.receive(frame);
                    }
                    Some(Err(status)) => return (shared.warn)("lost the server", &cause(&status)),
                    None => return self.ended_in_order = true,
                },
                _ = ticks.tick() => {
                    silent_ticks += 1;
                    if silent_ticks > 6 {
                        return (shared.warn)("lost the server", "it missed three heartbeats");
                    }
                    self.outbox.heartbeat();
                }
                _ = keeping.tick() => {
                    shared.keeper.offer(Instant::now(), number, &self.outbox, false);
                    shared.keeper.sweep(Instant::now());
                }
                _ = naming.tick() => shared.keeper.name_stranded(&self.outbox),
                () = &mut errands => {}
            }
        }
    }

    fn receive(&mut self, frame: ServerFrame) {
        let ServerFrame { welcome, calls, cancels, drain, confirms, noted } = frame;
        self.shared.keeper.acknowledge(&confirms, &noted);
        if let Some(welcome) = welcome {
            self.outbox.limit_frames(welcome.max_frame_bytes as usize);
            for (tool, reason) in welcome.refused {
                tracing::warn!(tool = ?tool, reason = ?reason, "a tool was left out");
            }
        }
        let (tools, now) = (self.tools.borrow().clone(), Instant::now());
        // A task gains nothing on one thread, so there a call gets one only if it has to wait.
        let is_alone = Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread;
        for call in calls {
            if call.recall_from != 0 {
                self.shared.keeper.answer_recall(&call, self.number, &self.outbox);
                continue;
            }
            let in_toolset = |tool: &&Arc<Tool>| tool.spec.toolset.bytes().eq(call.toolset.bytes());
            let tool = tools.get(&call.tool).and_then(|named| named.iter().find(in_toolset));
            let is_write = tool.is_some_and(|tool| tool.spec.effect() != Effect::Read);
            let call = Call::new(call, is_write, now, self.outbox.clone());
            self.outbox.begin(call.raw().id, &call);
            if !self.shared.keeper.begin(&call, self.number) {
                call.cancel();
            }
            let mut answering = Box::pin(answer(self.shared.clone(), tool.cloned(), call));
            if !is_alone || answering.as_mut().now_or_never().is_none() {
                self.shared.tasks.spawn(answering);
            }
        }
        cancels.into_iter().for_each(|id| self.outbox.cancel(id));
        if drain {
            self.wanted = None;
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.outbox.close();
        self.shared.keeper.close_stream(self.number, self.ended_in_order);
    }
}

/// Asks the server to end the stream. That waits while a recall may still come on it.
async fn leave(shared: &Shared, outbox: &Outbox, stream: u64) {
    if shared.keeper.has_stranded() {
        // This hello leaves no slot for new calls.
        outbox.hello(shared.hello(stream, true));
        while shared.keeper.has_stranded() {
            tokio::time::sleep(HELLO_GAP).await;
        }
    }
    shared.keeper.offer(Instant::now(), stream, outbox, true);
    outbox.drain();
}

/// What is rarely needed is boxed, since this future is made and moved for every call.
async fn answer(shared: Arc<Shared>, tool: Option<Arc<Tool>>, call: Call) {
    // The server counts slots for each stream, and during a drain there are two.
    let slot = match shared.slots.try_acquire() {
        Ok(slot) => Some(slot),
        Err(_) => Box::pin(wait_for_slot(&shared, &call)).await,
    };
    let (is_kept, is_too_late) =
        (call.raw().write_id != 0, call.is_unwanted() || call.time_left().is_zero());
    let outcome = match tool {
        _ if is_too_late => Err("Not executed: the call was cancelled or timed out first.".into()),
        None => Err("Not executed: the worker no longer offers this tool.".into()),
        Some(tool) if call.raw().traceparent.is_empty() => run(&tool, &call).await,
        Some(tool) => Box::pin(run(&tool, &call).instrument(span(call.raw()))).await,
    };
    drop(slot);
    let outcome = match outcome {
        Err(error) if !shared.reveals_errors => Err(error.masked(&call.raw().tool)),
        outcome => outcome,
    };
    let (content, is_error, outcome_unknown) = match outcome {
        Ok(content) => (content, false, false),
        // The ledger would otherwise say that the write failed.
        Err(error) if error.ran_to_its_end && call.is_write() => (error.content, false, false),
        // A write that fails once it is told to stop may have stopped half way.
        Err(error) => {
            let was_stopped = is_kept && !is_too_late && call.is_cancelled();
            (error.content, true, error.outcome_unknown || was_stopped)
        }
    };
    let never_arrived = is_kept && is_too_late;
    let result = CallResult { call_id: 0, content, is_error, outcome_unknown, never_arrived };
    shared.keeper.finish(&call, result);
}

async fn wait_for_slot<'a>(shared: &'a Shared, call: &Call) -> Option<SemaphorePermit<'a>> {
    tokio::select! {
        slot = shared.slots.acquire() => slot.ok(),
        () = call.unwanted() => None,
    }
}

async fn run(tool: &Tool, call: &Call) -> Outcome {
    let is_read = !call.is_write();
    let running = AssertUnwindSafe(async { (tool.handler)(call.clone()).await }).catch_unwind();
    let outcome = tokio::select! {
        biased;
        outcome = running => outcome,
        () = call.cancelled(), if is_read && !tool.stops_itself => Ok(Err("The call was cancelled.".into())),
        never = cancel_when_late(call), if !is_read || call.raw().write_id != 0 => never,
    };
    // A panic's message may hold what the model should not read, and the panic hook has shown it.
    let crashed = if is_read {
        "The tool crashed."
    } else {
        "The tool crashed part way. It may have taken effect: check before repeating it."
    };
    let outcome = outcome.unwrap_or_else(|_| Err(crashed.into()));
    if outcome.is_err() && !call.raw().traceparent.is_empty() {
        tracing::Span::current().record("otel.status_code", "error");
    }
    outcome
}

/// The server cancels a call at its deadline. For a write whose stream is lost, that is done here.
async fn cancel_when_late<Never>(call: &Call) -> Never {
    call.unwanted().await;
    Box::pin(tokio::time::sleep(call.time_left())).await;
    call.cancel();
    std::future::pending().await
}

fn span(call: &proto::Call) -> tracing::Span {
    let span = tracing::info_span!(
        parent: None,
        "tool",
        otel.name = call.tool,
        otel.kind = "consumer",
        otel.status_code = tracing::field::Empty,
        gen_ai.tool.name = call.tool,
    );
    // It fails only where no OpenTelemetry layer is installed, and then there is no trace to join.
    if !span.is_disabled()
        && let Err(error) = span.set_parent(trace::extract(&call.traceparent, &call.tracestate))
    {
        tracing::trace!(%error, "the call's trace is not continued");
    }
    span
}
