//! A simulated worker. Its tools note in the ledger what they really do, and never heed a cancel.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock, Weak};
use std::{future::poll_fn, task::Poll, time::Duration};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use toolfan_proto::{Call, CallResult, Content, Effect, Resource, Tool};

use super::{World, chance, millis};
use crate::catalog::Definition;
use crate::dispatch::{Connection, Worker};
use crate::engine::Engine;

pub const READ: &str = "look";
pub const WRITE: &str = "save";

/// Only some workers offer it, so that one replica may not know a tool that another runs.
pub const RARE_WRITE: &str = "pay";

static TOOLS: LazyLock<[Arc<Definition>; 3]> = LazyLock::new(|| {
    [(READ, Effect::Read), (WRITE, Effect::Write), (RARE_WRITE, Effect::Write)].map(
        |(name, effect)| {
            let thing = Resource { scope: "things".into(), key_pointer: "/thing".into() };
            let tool = Tool { name: name.into(), effect: effect.into(), ..Tool::default() };
            Arc::new(Definition::new(Tool { resources: vec![thing], ..tool }).unwrap())
        },
    )
});

/// One worker process, which may outlive its streams.
struct Process {
    world: Arc<World>,
    engine: Arc<Engine>,
    instance: Arc<str>,
    answers_recalls: bool,
    /// By `write_id`, until it is confirmed.
    writes: Mutex<HashMap<u64, Write>>,
    /// Writes that were said never to have arrived.
    barred: Mutex<HashSet<u64>>,
}

/// A stream, and a call's id on it.
type Route = (Weak<Connection>, u64);

enum Write {
    Running(Route),
    Ended(CallResult),
}

/// The replica's side of one worker, whose stream breaks now and then.
pub async fn serve(world: Arc<World>, engine: Arc<Engine>) {
    let has_faults = world.fault_rate > 0.0;
    loop {
        let process = Arc::new(Process {
            world: world.clone(),
            engine: engine.clone(),
            instance: fastrand::u64(..).to_string().into(),
            answers_recalls: chance(0.7),
            writes: Mutex::default(),
            barred: Mutex::default(),
        });
        for stream in 1..=fastrand::u64(1..5) {
            let worker = Worker {
                name: "worker".into(),
                instance: process.instance.clone(),
                may_return: false,
                stream_number: if process.answers_recalls { stream } else { 0 },
                oldest_open_stream: stream,
                slots: if has_faults { fastrand::usize(1..12) } else { 100 },
                max_frame_bytes: 1 << 20,
                remote: false,
            };
            let tools = TOOLS[..fastrand::usize(2..=3)].to_vec();
            let connection = Arc::new(engine.dispatcher.connect(worker, tools));
            let life = if has_faults { millis(100..10_000) } else { Duration::from_secs(86_400) };
            let sending = poll_fn(|task| {
                let outgoing = connection.take(task.waker());
                process.writes.lock().retain(|id, _| !outgoing.confirms.contains(id));
                for call in outgoing.calls {
                    tokio::spawn(
                        process.clone().receive(call.decode(), Arc::downgrade(&connection)),
                    );
                }
                Poll::<()>::Pending
            });
            let _ = timeout(life, sending).await;
            drop(connection);
            sleep(if world.meets_fault() { millis(0..5000) } else { millis(0..500) }).await;
        }
    }
}

impl Process {
    /// The worker's side of one call, which goes on whatever becomes of the replica.
    async fn receive(self: Arc<Self>, call: Call, connection: Weak<Connection>) {
        if !self.world.carry().await {
            return;
        }
        let route = (connection, call.id);
        let answer = if call.recall_from == 0 {
            self.run(call, route).await
        } else {
            self.recall(call, route)
        };
        let Some(((connection, call_id), result)) = answer else { return };
        for _ in 0..if self.world.meets_fault() { 2 } else { 1 } {
            if self.world.carry().await {
                let (connection, result) =
                    (connection.clone(), CallResult { call_id, ..result.clone() });
                self.engine.spawn(async move {
                    connection.upgrade().inspect(|it| it.receive(vec![], vec![result]));
                });
            }
        }
    }

    async fn run(&self, call: Call, route: Route) -> Option<(Route, CallResult)> {
        let (world, is_kept) = (&self.world, call.write_id != 0);
        if self.barred.lock().remove(&call.write_id) {
            return None;
        }
        if is_kept {
            self.writes.lock().insert(call.write_id, Write::Running(route.clone()));
        }
        let text = world.ledger.lock().begin_run(&call.tool_use_id);
        sleep(if world.meets_fault() { millis(0..5000) } else { millis(0..40) }).await;
        let is_error = chance(0.05);
        world.ledger.lock().end_run(&call.tool_use_id, &text, is_error);
        let (content, outcome_unknown) = (vec![Content::text(text)], world.meets_fault());
        let result = CallResult { content, is_error, outcome_unknown, ..CallResult::default() };
        let keep = || self.writes.lock().insert(call.write_id, Write::Ended(result.clone()));
        match is_kept.then(keep) {
            Some(Some(Write::Running(latest))) => Some((latest, result)),
            _ => Some((route, result)),
        }
    }

    fn recall(&self, recall: Call, route: Route) -> Option<(Route, CallResult)> {
        match self.writes.lock().get_mut(&recall.write_id) {
            Some(Write::Ended(result)) => Some((route, result.clone())),
            Some(Write::Running(latest)) => {
                *latest = route;
                None
            }
            None => {
                self.barred.lock().insert(recall.write_id);
                Some((route, CallResult { never_arrived: true, ..CallResult::default() }))
            }
        }
    }
}
