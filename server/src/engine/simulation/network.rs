//! The way from one replica to the record and to the other replicas. It loses, delays and repeats
//! messages.

use std::collections::BTreeMap;
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{future::join_all, stream::BoxStream};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{World, chance, millis, replica::Replica};
use crate::dispatch::Holders;
use crate::engine::{Engine, Peers};
use crate::model::{ConversationId, Key, RecordFault, TurnId, TurnName};
use crate::store::sqlite::{Database, Namespace};
use crate::store::{Address, Change, Filter, Page, Record, Row};

const ANSWER_WAIT: Duration = Duration::from_millis(1500);

impl World {
    /// Takes as long as one message does. False if it is lost.
    pub async fn carry(&self) -> bool {
        sleep(if self.meets_fault() { millis(0..4000) } else { millis(0..4) }).await;
        !self.meets_fault()
    }

    /// Sends a request, and waits for its answer. It may be served twice, and even after the sender
    /// has given up or died.
    async fn ask<T: Send + 'static, Served: Future<Output = Option<T>> + Send>(
        self: &Arc<Self>,
        serve: impl Fn() -> Served + Clone + Send + 'static,
    ) -> Option<T> {
        let ((answers, mut answered), until) = (mpsc::channel(2), Instant::now() + ANSWER_WAIT);
        for _ in 0..if self.meets_fault() { 2 } else { 1 } {
            let (world, serve, answers) = (self.clone(), serve.clone(), answers.clone());
            tokio::spawn(async move {
                if world.carry().await
                    && let Some(answer) = serve().await
                    && world.carry().await
                {
                    let _ = answers.try_send(answer);
                }
            });
        }
        drop(answers);
        let answer = timeout_at(until, answered.recv()).await.ok().flatten();
        // Some failures show at once, as a closed connection does, and others only as silence.
        if answer.is_none() && chance(0.5) {
            sleep_until(until).await;
        }
        answer
    }

    async fn ask_record<T: Send + 'static>(
        self: &Arc<Self>,
        question: impl Fn(&mut Database, Namespace) -> Result<T, RecordFault> + Clone + Send + 'static,
    ) -> Result<T, RecordFault> {
        let world = self.clone();
        let serve = move || {
            let is_up = !world.record_is_down.load(Relaxed);
            std::future::ready(is_up.then(|| question(&mut world.record.lock(), world.namespace)))
        };
        self.ask(serve).await.unwrap_or(Err(RecordFault::Unreachable))
    }
}

pub struct Network {
    world: Arc<World>,
    replica: String,
    /// Until when the record is out of this replica's reach, for single keys.
    cut_off: Mutex<BTreeMap<Key, Instant>>,
}

impl Network {
    pub fn new(world: Arc<World>, replica: String) -> Self {
        Self { world, replica, cut_off: Mutex::default() }
    }

    /// Real outages hit all keys, but seldom begin between the appends of one turn, where they do the
    /// most harm. These always begin there.
    async fn may_append(&self, at: Address) -> bool {
        let now = Instant::now();
        if at.index > 0 && chance(self.world.setup.fault_rate.sqrt() / 2.0) {
            self.cut_off.lock().entry(at.key).or_insert(now + millis(0..8000));
        }
        let is_cut_off = self.cut_off.lock().get(&at.key).is_some_and(|until| now < *until);
        if is_cut_off {
            sleep(millis(0..300)).await;
        }
        !is_cut_off
    }

    async fn ask_replica(
        &self,
        peer: Arc<Replica>,
        question: impl Fn(&Engine) -> bool + Copy + Send + Sync + 'static,
    ) -> Option<bool> {
        let serve = move || {
            let peer = peer.clone();
            async move { peer.life.run(async { question(&peer.engine) }).await }
        };
        self.world.ask(serve).await
    }
}

#[tonic::async_trait]
impl Record for Network {
    fn id(&self) -> Option<Arc<str>> {
        Some(self.world.record.lock().record_id(self.world.namespace))
    }

    async fn admit(&self) -> Result<(), RecordFault> {
        self.world.ask_record(|record, _| record.admit()).await
    }

    async fn store(&self, change: Arc<Change>) -> Result<Option<Bytes>, RecordFault> {
        if let Some(append) = &change.append
            && !self.may_append(append.at).await
        {
            return Err(RecordFault::Unreachable);
        }
        let store =
            move |record: &mut Database, it| record.store(&[(it, change.clone())]).remove(0);
        self.world.ask_record(store).await
    }

    async fn entry(&self, at: Address) -> Result<Option<Bytes>, RecordFault> {
        self.world.ask_record(move |record, namespace| record.entry(namespace, at)).await
    }

    async fn output(&self, turn: TurnId, name: u64) -> Result<Option<Bytes>, RecordFault> {
        self.world.ask_record(move |record, namespace| record.output(namespace, turn, name)).await
    }

    async fn rows(&self, turn: TurnId) -> Result<Vec<Row>, RecordFault> {
        self.world.ask_record(move |record, namespace| record.rows(namespace, turn)).await
    }

    fn search(self: Arc<Self>, _: Filter) -> BoxStream<'static, Result<Page, RecordFault>> {
        unreachable!("the simulation has no operator")
    }
}

#[tonic::async_trait]
impl Peers for Network {
    fn is_linked(&self, replica: &str) -> bool {
        self.world.replicas.lock().iter().any(|peer| peer.name == replica)
    }

    fn is_connected(&self) -> bool {
        true
    }

    fn is_ready(&self) -> bool {
        true
    }

    async fn share_workers(&self) {}

    async fn cancel(&self, _: &str, turn: TurnName) -> bool {
        let peers = self.world.replicas.lock().clone().into_iter();
        let cancel = |peer| self.ask_replica(peer, move |engine| engine.running.cancel(turn));
        let asked = peers.filter(|peer| peer.name != self.replica).map(cancel);
        join_all(asked).await.contains(&Some(true))
    }

    async fn is_writing(&self, replica: &str, _: &str, key: Key) -> bool {
        let peer = self.world.replicas.lock().iter().find(|peer| peer.name == replica).cloned();
        let Some(peer) = peer else { return false };
        let answer = self.ask_replica(peer, move |engine| engine.running.is_writing(key)).await;
        // A silent replica may or may not have been taken for dead yet.
        answer.unwrap_or_else(|| chance(0.3))
    }

    async fn load_holders(&self, _: ConversationId, _: &Holders) {}

    async fn save_holders(&self, _: ConversationId, _: &Holders) {}
}
