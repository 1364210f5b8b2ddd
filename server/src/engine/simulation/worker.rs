//! A simulated worker. Its tools note in the ledger what they really do, and never heed a cancel.
//!
//! It has a stream to every replica, which stands for the links over which replicas share workers.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, LazyLock, Weak};
use std::{future::poll_fn, task::Poll, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use toolfan_proto::{Call, CallResult, Content, Effect, Offer, Resource, Tool};

use super::{World, chance, millis, replica::Replica};
use crate::catalog::Definition;
use crate::dispatch::{Connection, Worker};

pub const READ: &str = "look";
pub const WRITE: &str = "save";

/// Only some streams offer it, so that one replica may not know a tool that another runs.
pub const RARE_WRITE: &str = "pay";

const FOR_EVER: Duration = Duration::from_secs(86_400);

static TOOLS: LazyLock<[Arc<Definition>; 3]> = LazyLock::new(|| {
    [(READ, Effect::Read), (WRITE, Effect::Write), (RARE_WRITE, Effect::Write)].map(
        |(name, effect)| {
            let thing = Resource { scope: "things".into(), key_pointer: "/thing".into() };
            let tool = Tool { name: name.into(), effect: effect.into(), ..Tool::default() };
            Arc::new(Definition::new(Tool { resources: vec![thing], ..tool }).unwrap())
        },
    )
});

/// So that their calls wait for a worker on a replica that has just started. The wait that a real server has
/// for that wakes its turns in a random order.
pub fn always_listed() -> Vec<(Arc<Definition>, Option<Duration>)> {
    TOOLS[..2].iter().map(|tool| (tool.clone(), None)).collect()
}

/// One worker process, which may outlive its streams.
struct Process {
    world: Arc<World>,
    instance: Arc<str>,
    answers_recalls: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last_stream: u64,
    /// For each open stream, the writes that were said never to have arrived on it.
    barred: BTreeMap<u64, HashSet<u64>>,
    /// Until they are confirmed. A list, since the ids differ between two runs of one seed.
    writes: Vec<Write>,
}

#[derive(Clone)]
struct Stream {
    number: u64,
    replica: Arc<Replica>,
    connection: Weak<Connection>,
}

struct Write {
    id: u64,
    ledger_id: String,
    /// Where its result goes, and its id there.
    route: (Stream, u64),
    result: Option<CallResult>,
    is_noted: bool,
}

/// One worker process after another.
pub async fn serve(world: Arc<World>) {
    loop {
        let process = Arc::new(Process {
            world: world.clone(),
            instance: fastrand::u64(..).to_string().into(),
            answers_recalls: !world.has_faults() || chance(0.7),
            state: Mutex::default(),
        });
        let links = (0..world.setup.replicas).map(|index| process.keep_linked(index));
        let life = if world.has_faults() { millis(1000..30_000) } else { FOR_EVER };
        let _ = timeout(life, join_all(links)).await;
    }
}

impl Process {
    async fn keep_linked(self: &Arc<Self>, index: usize) {
        let world = &self.world;
        loop {
            let replica = world.replicas.lock()[index].clone();
            let number = self.state.lock().open_stream();
            let life = if world.has_faults() { millis(100..10_000) } else { FOR_EVER };
            let _ = timeout(life, replica.life.run(self.serve_stream(&replica, number))).await;
            self.state.lock().barred.remove(&number);
            sleep(if world.meets_fault() { millis(0..8000) } else { millis(1..300) }).await;
        }
    }

    async fn serve_stream(self: &Arc<Self>, replica: &Arc<Replica>, number: u64) {
        let worker = Worker {
            name: "worker".into(),
            instance: self.instance.clone(),
            may_return: false,
            stream_number: if self.answers_recalls { number } else { 0 },
            oldest_open_stream: 0,
            slots: if self.world.has_faults() { fastrand::usize(1..12) } else { 100 },
            max_frame_bytes: 1 << 20,
            remote: false,
        };
        let tools = TOOLS[..fastrand::usize(2..=3)].to_vec();
        let connection = Arc::new(replica.engine.dispatcher.connect(worker, tools));
        let stream =
            Stream { number, replica: replica.clone(), connection: Arc::downgrade(&connection) };
        let sending = poll_fn(|task| {
            let outgoing = connection.take(task.waker());
            self.state.lock().acknowledge(&outgoing.confirms, &[]);
            for call in outgoing.calls {
                tokio::spawn(self.clone().receive(call.decode(), stream.clone()));
            }
            Poll::<()>::Pending
        });
        let offering = async {
            loop {
                sleep(millis(500..4000)).await;
                let (confirms, noted) = connection.take_acknowledgements();
                self.state.lock().acknowledge(&confirms, &noted);
                connection.receive_offers(self.state.lock().offers());
            }
        };
        tokio::join!(biased; sending, offering);
    }

    /// The worker's side of one call, which goes on whatever becomes of the replica.
    async fn receive(self: Arc<Self>, call: Call, stream: Stream) {
        if !self.world.carry().await || !self.state.lock().barred.contains_key(&stream.number) {
            return;
        }
        let route = (stream, call.id);
        let answer = match call.recall_from {
            0 => Some(self.run(call, route).await),
            _ => self.state.lock().recall(&call, route),
        };
        let Some(((stream, call_id), result)) = answer else { return };
        for _ in 0..if self.world.meets_fault() { 2 } else { 1 } {
            if self.world.carry().await {
                let (connection, result) =
                    (stream.connection.clone(), CallResult { call_id, ..result.clone() });
                stream.replica.engine.spawn(async move {
                    connection.upgrade().inspect(|it| it.receive(vec![], vec![result]));
                });
            }
        }
    }

    async fn run(&self, call: Call, route: (Stream, u64)) -> ((Stream, u64), CallResult) {
        let (world, id) = (&self.world, call.write_id);
        if self.state.lock().barred[&route.0.number].contains(&id) {
            return (route, never_arrived());
        }
        let (ledger_id, is_noted) = (call.ledger_id, false);
        let write = Write { id, ledger_id, route: route.clone(), result: None, is_noted };
        self.state.lock().writes.extend((id != 0).then_some(write));

        let text = world.ledger.lock().begin_run(&call.tool_use_id);
        let is_slow = world.meets_fault() || (world.setup.kills && chance(0.03));
        sleep(if is_slow { millis(0..5000) } else { millis(0..40) }).await;
        let is_error = chance(0.05);
        world.ledger.lock().end_run(&call.tool_use_id, &text, is_error);

        let (content, outcome_unknown) = (vec![Content::text(text)], world.meets_fault());
        let result = CallResult { content, is_error, outcome_unknown, ..CallResult::default() };
        let mut state = self.state.lock();
        let Some(write) = state.find(id) else { return (route, result) };
        write.result = Some(result.clone());
        (write.route.clone(), result)
    }
}

impl State {
    fn open_stream(&mut self) -> u64 {
        self.last_stream += 1;
        self.barred.insert(self.last_stream, HashSet::new());
        self.last_stream
    }

    fn find(&mut self, write_id: u64) -> Option<&mut Write> {
        self.writes.iter_mut().find(|write| write.id == write_id)
    }

    fn recall(
        &mut self,
        recall: &Call,
        route: (Stream, u64),
    ) -> Option<((Stream, u64), CallResult)> {
        match self.find(recall.write_id) {
            Some(Write { result: Some(result), .. }) => Some((route, result.clone())),
            Some(running) => {
                let given_up = CallResult { outcome_unknown: true, ..CallResult::default() };
                Some((std::mem::replace(&mut running.route, route), given_up))
            }
            None => {
                self.barred.get_mut(&recall.recall_from).map(|it| it.insert(recall.write_id));
                Some((route, never_arrived()))
            }
        }
    }

    fn acknowledge(&mut self, confirms: &[u64], noted: &[u64]) {
        self.writes.retain(|write| !confirms.contains(&write.id));
        self.writes.iter_mut().for_each(|write| write.is_noted |= noted.contains(&write.id));
    }

    /// Sooner than a real worker's, so that they often cross a turn's own result.
    fn offers(&self) -> Vec<Offer> {
        let due = self.writes.iter().filter(|write| !write.is_noted);
        let offer = |write: &Write| Offer {
            ledger_id: write.ledger_id.clone(),
            write_id: write.id,
            result: write.result.clone(),
        };
        due.map(offer).collect()
    }
}

fn never_arrived() -> CallResult {
    CallResult { never_arrived: true, ..CallResult::default() }
}
