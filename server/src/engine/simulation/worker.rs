//! A simulated worker. Its tools note in the ledger what they really do, and never heed a cancel.

use std::sync::{Arc, LazyLock, Weak};
use std::{future::poll_fn, task::Poll, time::Duration};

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

/// The replica's side of one worker, whose stream breaks now and then.
pub async fn serve(world: Arc<World>, engine: Arc<Engine>) {
    loop {
        let has_faults = world.fault_rate > 0.0;
        let worker = Worker {
            name: "worker".into(),
            instance: fastrand::u64(..).to_string().into(),
            may_return: false,
            stream_number: 0,
            slots: if has_faults { fastrand::usize(1..12) } else { 100 },
            max_frame_bytes: 1 << 20,
            remote: false,
        };
        let tools = TOOLS[..fastrand::usize(2..=3)].to_vec();
        let connection = Arc::new(engine.dispatcher.connect(worker, tools));
        let life = if has_faults { millis(500..20_000) } else { Duration::from_secs(86_400) };
        let sending = poll_fn(|task| {
            for call in connection.take(task.waker()).calls {
                let (world, engine) = (world.clone(), engine.clone());
                tokio::spawn(run(call.decode(), world, engine, Arc::downgrade(&connection)));
            }
            Poll::<()>::Pending
        });
        let _ = timeout(life, sending).await;
        drop(connection);
        sleep(millis(0..1500)).await;
    }
}

/// The worker's side of one call, which goes on whatever becomes of the replica.
async fn run(call: Call, world: Arc<World>, engine: Arc<Engine>, connection: Weak<Connection>) {
    if !world.carry().await {
        return;
    }
    let text = world.ledger.lock().begin_run(&call.tool_use_id);
    sleep(if world.meets_fault() { millis(0..5000) } else { millis(0..40) }).await;
    let is_error = chance(0.05);
    world.ledger.lock().end_run(&call.tool_use_id, &text, is_error);
    let (content, outcome_unknown) = (vec![Content::text(text)], world.meets_fault());
    let result =
        CallResult { call_id: call.id, content, is_error, outcome_unknown, never_arrived: false };
    for _ in 0..if world.meets_fault() { 2 } else { 1 } {
        if world.carry().await {
            let (connection, results) = (connection.clone(), vec![result.clone()]);
            engine.spawn(async move {
                connection.upgrade().into_iter().for_each(|it| it.receive(vec![], results.clone()));
            });
        }
    }
}
