//! A simulated caller. It sends one turn, often several times and to any replica, and notes in the
//! ledger all that it is told.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, future::join_all, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use toolfan_proto::{Policy, TurnOptions, duration, turn_event::Event, turn_request::Turn};

use super::ledger::{Answer, Written};
use super::replica::{NAMESPACE, Replica};
use super::{World, chance, millis, worker};
use crate::engine::{Arrival, Request, Source, Watcher, update_queue};
use crate::model::{Key, TurnName};
use crate::{patterns::Grant, telemetry::Trace};

/// What a turn may take beyond its timeout: the wait for its log, and the rounding of timers.
const LATENESS: Duration = Duration::from_millis(110);

const MOST_RESENDS: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Whole,
    Fed,
    /// A feed that ends before its message does.
    BrokenOff,
}

struct Caller {
    world: Arc<World>,
    /// The turn's number in the ledger.
    turn: usize,
    blocks: Vec<Value>,
    options: TurnOptions,
}

pub async fn send_a_turn(world: Arc<World>) {
    let policy = match fastrand::u8(..10) {
        0 => Policy::Sequential,
        1 => Policy::Parallel,
        _ => Policy::Auto,
    };
    let calls: Vec<_> = (0..fastrand::usize(1..7)).map(|_| any_call()).collect();
    let turn = world.ledger.lock().add_turn(&calls, policy);
    let block = |(index, call): (usize, &Written)| {
        let (id, input) = (format!("{turn}-{index}"), json!({"thing": call.thing}));
        json!({"type": "tool_use", "id": id, "name": call.tool, "input": input})
    };
    let key = (!world.has_faults() || chance(0.9)).then(|| turn.to_string());
    // With kills alone, it acts as an SDK does.
    let resends = world.setup.kills && !world.has_faults();
    let attempts = if key.is_some() { fastrand::usize(1..5) } else { 1 };
    let options = TurnOptions {
        idempotency_key: key.unwrap_or_default(),
        policy: policy.into(),
        ..TurnOptions::default()
    };
    let caller =
        Caller { world, turn, blocks: calls.iter().enumerate().map(block).collect(), options };
    if resends {
        for _ in 0..MOST_RESENDS {
            if caller.attempt(0).await {
                break;
            }
            sleep(millis(25..500)).await;
        }
        return;
    }
    tokio::join!(biased; join_all((0..attempts).map(|number| caller.attempt(number))), caller.cancel());
}

fn any_call() -> Written {
    let tool = match fastrand::u8(..20) {
        0 => worker::RARE_WRITE,
        1..=11 => worker::WRITE,
        _ => worker::READ,
    };
    Written { tool, thing: ["a", "b", "c"][fastrand::usize(..3)] }
}

impl Caller {
    fn has_faults(&self) -> bool {
        self.world.has_faults()
    }

    /// True if it got a result.
    async fn attempt(&self, number: usize) -> bool {
        if number > 0 {
            sleep(millis(0..[5, 100, 3000, 15_000][fastrand::usize(..4)])).await;
        }
        let form = match fastrand::u8(..20) {
            0 if self.has_faults() => Form::BrokenOff,
            0..=3 => Form::Fed,
            _ => Form::Whole,
        };
        let (replica, sent) = (self.world.any_replica(), Instant::now());
        let turn_timeout =
            if self.has_faults() { millis(20..10_000) } else { millis(59_000..60_000) };
        let call_timeout =
            if self.has_faults() && chance(0.5) { millis(5..2000) } else { turn_timeout };
        let options = TurnOptions {
            turn_timeout: Some(duration(turn_timeout)),
            call_timeout: Some(duration(call_timeout)),
            ..self.options.clone()
        };
        let mut answer = Answer::new(form, sent);
        let patience =
            if self.world.meets_fault() { millis(0..200) } else { Duration::from_secs(600) };
        let listening = self.listen(&replica, options, &mut answer);
        let has_ended = timeout(patience, listening).await.is_ok();
        let was_disturbed = replica.was_paused_since(sent) || replica.life.killed.is_cancelled();
        answer.is_late = !was_disturbed && sent.elapsed() > turn_timeout + LATENESS;
        let may_be_handed_over =
            self.world.setup.replicas == 1 && !self.options.idempotency_key.is_empty();
        answer.must_be_whole =
            has_ended && !replica.life.killed.is_cancelled() && !may_be_handed_over;
        let has_result = answer.result.is_some();
        self.world.ledger.lock().add_answer(self.turn, answer);
        has_result
    }

    async fn listen(&self, replica: &Replica, options: TurnOptions, answer: &mut Answer) {
        let (queue, mut updates) = update_queue();
        let source = self.source(answer.form);
        let start = async move {
            let permit = Arc::new(replica.quotas.admit_turn().unwrap());
            let grant = Arc::new(Grant::new(&[]));
            let arrival = Arrival { grant, permit, trace: Trace::none(), rpc_deadline: None };
            let attempt = replica.engine.start(Request { arrival, options: Some(options), source });
            attempt.unwrap().detach(Watcher { queue, tag: 0, live: true }, |_| ());
        };
        replica.life.run(start).await;
        // What a process says while its tasks are dropped is not something that a real one could.
        while let Some(update) =
            updates.recv().await.filter(|_| !replica.life.killed.is_cancelled())
        {
            match update.event {
                Ok(Event::Finished(result)) => answer.finished.push(result),
                Ok(Event::Result(result)) => answer.result = Some(result),
                Ok(_) => {}
                Err(_) => answer.was_refused = true,
            }
        }
    }

    fn source(&self, form: Form) -> Source {
        if form == Form::Whole {
            let message = json!({"role": "assistant", "content": self.blocks});
            return Source::Whole(Some(Turn::TurnJson(message.to_string())));
        }
        let mut events = Vec::new();
        for (index, block) in self.blocks.iter().enumerate() {
            events.push(
                json!({"type": "content_block_start", "index": index, "content_block": block}),
            );
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        events.push(json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}}));
        match form {
            Form::BrokenOff => events.truncate(fastrand::usize(..=events.len())),
            _ => events.push(json!({"type": "message_stop"})),
        }
        events.insert(0, json!({"type": "message_start", "message": {"content": []}}));
        let slowly = |event: Value| async move {
            sleep(millis(0..10)).await;
            Ok(event.to_string())
        };
        Source::Feed(stream::iter(events).then(slowly).boxed())
    }

    async fn cancel(&self) {
        if self.has_faults() && chance(0.1) {
            sleep(millis(0..[50, 3000][fastrand::usize(..2)])).await;
            let name = TurnName::Key(Key::new(NAMESPACE, &self.options.idempotency_key));
            let replica = self.world.any_replica();
            replica.life.run(replica.engine.cancel(name)).await;
        }
    }
}
