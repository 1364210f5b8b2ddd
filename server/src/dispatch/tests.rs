//! Drives a dispatcher directly, with workers that are only connections.

use std::task::Waker;

use toolfan_proto::{Call, CallResult, Effect, Tool};

use super::*;

const TOOL: &str = "look";

struct Rig {
    dispatcher: Arc<Dispatcher>,
    definition: Arc<Definition>,
    submitter: Arc<Submitter>,
}

impl Rig {
    fn new() -> Self {
        let tool = Tool { name: TOOL.into(), effect: Effect::Read.into(), ..Tool::default() };
        let wait = Duration::from_secs(10);
        Self {
            dispatcher: Arc::new(Dispatcher::new(wait, wait, Vec::new())),
            definition: Arc::new(Definition::new(tool).unwrap()),
            submitter: Arc::default(),
        }
    }

    /// A worker with one slot.
    fn join(&self) -> Connection {
        let (name, instance) = ("worker".into(), "process".into());
        let worker = Worker {
            name,
            instance,
            may_return: false,
            stream_number: 0,
            oldest_open_stream: 0,
            slots: 1,
            max_frame_bytes: 1 << 20,
            remote: false,
        };
        self.dispatcher.connect(worker, vec![self.definition.clone()])
    }

    fn submit(&self, count: u64) {
        let (tool, now) = (self.dispatcher.catalog().tools[TOOL].clone(), Instant::now());
        let job = |tag| Job {
            submitter: self.submitter.clone(),
            tag,
            tool: tool.clone(),
            call: EncodedCall::new(Call { input_json: "{}".into(), ..Call::default() }),
            verdicts: Default::default(),
        };
        let jobs = (0..count).map(|tag| (job(tag), now + Duration::from_secs(3600)));
        self.dispatcher.submit(jobs, now, |_, _| ());
    }

    fn endings(&self) -> Vec<Ending> {
        let notices = self.submitter.notices.take(Waker::noop()).into_iter();
        let ending =
            |notice| if let Notice::Ended { ending, .. } = notice { Some(ending) } else { None };
        notices.filter_map(ending).collect()
    }

    /// How many sessions have been looked at to place calls, since this was last asked.
    fn looks(&self) -> usize {
        std::mem::take(&mut self.dispatcher.state.lock().sessions_looked_at)
    }
}

fn take(worker: &Connection) -> Vec<u64> {
    worker.take(Waker::noop()).calls.iter().map(|call| call.id).collect()
}

fn answer(worker: &Connection, ids: Vec<u64>, outcome_unknown: bool) {
    let result = |call_id| CallResult { call_id, outcome_unknown, ..CallResult::default() };
    worker.receive(Vec::new(), ids.into_iter().map(result).collect());
}

#[test]
fn workers_that_come_and_go_beside_a_long_queue_cost_no_look_at_each_worker_for_each_call() {
    const WORKERS: usize = 100;
    let rig = Rig::new();
    let mut workers: Vec<_> = (0..WORKERS).map(|_| rig.join()).collect();
    rig.submit(2000);
    rig.looks();

    let newcomer = rig.join();
    let first = take(&newcomer);
    assert_eq!((first.len(), rig.looks()), (1, 0));
    for leaving in workers.drain(..WORKERS / 2) {
        drop(leaving);
        // Only the call that it had is placed anew.
        assert!(rig.looks() <= WORKERS);
    }
    workers.clear();
    answer(&newcomer, first, false);
    for _ in 1..2000 {
        answer(&newcomer, take(&newcomer), false);
    }
    assert_eq!(rig.endings(), [Ending::Answered { is_error: false }; 2000]);
}

#[test]
fn queued_calls_notice_when_their_last_worker_leaves_and_when_another_comes() {
    let rig = Rig::new();
    let workers = [rig.join(), rig.join()];
    rig.submit(5);
    drop(workers);
    let next = rig.join();
    answer(&next, take(&next), false);
    assert_eq!(rig.endings(), [Ending::Answered { is_error: false }]);
    drop(next);
    rig.dispatcher.update(|state| state.ring_alarms(Instant::now() + Duration::from_secs(11)));
    assert_eq!(rig.endings(), [Ending::Unavailable; 4]);
}

#[test]
fn a_reads_last_attempt_waits_for_a_worker_that_has_not_failed_it() {
    for other_leaves in [false, true] {
        let rig = Rig::new();
        let other = rig.join();
        rig.submit(1);
        let (busy_with, failing) = (take(&other), rig.join());
        rig.submit(1);
        (0..2).for_each(|_| answer(&failing, take(&failing), true));
        assert!(take(&failing).is_empty() && rig.endings().is_empty());

        if other_leaves {
            other.drain();
        }
        answer(&other, busy_with, false);
        let last = if other_leaves { &failing } else { &other };
        answer(last, take(last), false);
        assert_eq!(rig.endings(), [Ending::Answered { is_error: false }; 2]);
    }
}
