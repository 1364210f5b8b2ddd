//! The running attempts of a namespace, so that they can be cancelled and joined.

use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::task::Waker;

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::audience::Joiner;
use super::fingerprint::{Fingerprint, Viewer};
use crate::mailbox::Mailbox;
use crate::model::{Key, Stop, TurnId, TurnName};

/// Callers choose the keys, so a predictable hash would let them make some collide.
type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;

pub type Inbox = Arc<Contact>;

/// How the registry reaches an attempt.
#[derive(Default)]
pub struct Contact {
    pub signals: Mailbox<Signal>,
    /// Its turn has a key and is whole, so its caller can send it to the next server process.
    pub can_move: AtomicBool,
}

impl Contact {
    fn post(&self, signal: Signal) {
        self.signals.post(signal);
    }
}

/// What an attempt is told through the registry.
pub enum Signal {
    Stop(Stop),
    /// The next server process is to take the turn over.
    Leave,
    /// Another attempt with the same key and calls wants to hear what becomes of them.
    Joined(Joiner),
}

/// Cancels one attempt.
pub struct Canceller(Inbox);

impl Canceller {
    pub fn cancel(&self) {
        self.0.post(Signal::Stop(Stop::Cancelled));
    }
}

#[derive(Default)]
pub struct Registry(Mutex<Attempts>);

#[derive(Default)]
struct Attempts {
    by_id: FxHashMap<TurnId, Inbox>,
    /// Every attempt with a key, from its arrival on.
    keyed: HashMap<Key, SmallVec<[Inbox; 1]>>,
    leaders: HashMap<(Key, Viewer), Leader>,
    /// How many attempts here append to each key's log. One may go on after it has answered.
    writers: HashMap<Key, usize>,
}

impl Attempts {
    fn with(&self, key: Key) -> impl Iterator<Item = &Inbox> {
        self.keyed.get(&key).into_iter().flatten()
    }
}

/// The one attempt in this process that deals with the record for its key. Others join it, unless they
/// may not read its outputs.
struct Leader {
    turn_id: TurnId,
    fingerprint: Fingerprint,
    inbox: Inbox,
}

impl Leader {
    fn new(fingerprint: &Fingerprint, (turn_id, inbox): (TurnId, &Inbox)) -> Self {
        Self { turn_id, fingerprint: fingerprint.clone(), inbox: inbox.clone() }
    }
}

/// What an attempt finds when it looks for its key's leader.
pub enum Meeting {
    NoLeader,
    Joined,
    OtherCalls,
}

impl Registry {
    pub(super) fn enter(
        self: &Arc<Self>,
        id: TurnId,
        key: Option<Key>,
        viewer: Viewer,
    ) -> Presence {
        let (inbox, mut attempts) = (Inbox::default(), self.0.lock());
        attempts.by_id.insert(id, inbox.clone());
        if let Some(key) = key {
            attempts.keyed.entry(key).or_default().push(inbox.clone());
        }
        Presence { registry: self.clone(), id, key, viewer, inbox, has_left: false }
    }

    /// Joins the key's leader. If there is none, the attempt given as `candidate` becomes it.
    pub(super) fn meet(
        &self,
        key: (Key, Viewer),
        fingerprint: &Fingerprint,
        joiner: impl FnOnce() -> Joiner,
        candidate: Option<(TurnId, &Inbox)>,
    ) -> Meeting {
        let mut attempts = self.0.lock();
        if let Some(theirs) = attempts.leaders.get(&key).map(|leader| leader.fingerprint.clone()) {
            // Working out a large turn's must not hold up every other turn.
            MutexGuard::unlocked(&mut attempts, || {
                [&theirs, fingerprint].map(|it| *LazyLock::force(it))
            });
        }
        match (attempts.leaders.entry(key), candidate) {
            (Entry::Occupied(leader), _) if **leader.get().fingerprint != ***fingerprint => {
                return Meeting::OtherCalls;
            }
            (Entry::Occupied(leader), _) => {
                leader.get().inbox.post(Signal::Joined(joiner()));
                return Meeting::Joined;
            }
            (Entry::Vacant(place), Some(candidate)) => {
                place.insert(Leader::new(fingerprint, candidate));
            }
            (Entry::Vacant(_), None) => {}
        }
        Meeting::NoLeader
    }

    /// False if the key has a leader already.
    pub(super) fn try_lead(
        &self,
        key: (Key, Viewer),
        fingerprint: &Fingerprint,
        candidate: (TurnId, &Inbox),
    ) -> bool {
        let mut attempts = self.0.lock();
        let Entry::Vacant(place) = attempts.leaders.entry(key) else { return false };
        place.insert(Leader::new(fingerprint, candidate));
        true
    }

    /// The key's leader has learnt that its turn began earlier, under an id that it now answers to.
    pub(super) fn rename_leader(&self, key: (Key, Viewer), turn_id: TurnId) {
        let Attempts { by_id, leaders, .. } = &mut *self.0.lock();
        if let Some(leader) = leaders.get_mut(&key) {
            by_id.remove(&std::mem::replace(&mut leader.turn_id, turn_id));
            by_id.insert(turn_id, leader.inbox.clone());
        }
    }

    pub(super) fn begin_writing(self: &Arc<Self>, key: Key) -> Writing {
        *self.0.lock().writers.entry(key).or_default() += 1;
        Writing { registry: self.clone(), key }
    }

    /// Whether an attempt in this process may still append to the key's log.
    pub fn is_writing(&self, key: Key) -> bool {
        self.0.lock().writers.contains_key(&key)
    }

    /// True if the turn was running here.
    pub fn cancel(&self, name: TurnName) -> bool {
        let attempts = self.0.lock();
        let stop = |inbox: &Inbox| inbox.post(Signal::Stop(Stop::Cancelled));
        match name {
            TurnName::Id(id) => attempts.by_id.get(&id).map(stop).is_some(),
            TurnName::Key(key) => attempts.with(key).inspect(|inbox| stop(inbox)).count() > 0,
        }
    }

    pub fn stop_all(&self) {
        self.0.lock().by_id.values().for_each(|inbox| inbox.post(Signal::Stop(Stop::Shutdown)));
    }

    pub fn can_all_move(&self) -> bool {
        self.0.lock().by_id.values().all(|inbox| inbox.can_move.load(Relaxed))
    }

    /// Has the turns that can move end without a result, so that their callers send them again.
    pub fn hand_over(&self) {
        let attempts = self.0.lock();
        let movable = attempts.by_id.values().filter(|inbox| inbox.can_move.load(Relaxed));
        movable.for_each(|inbox| inbox.post(Signal::Leave));
    }

    pub fn count(&self) -> usize {
        self.0.lock().by_id.len()
    }

    pub(super) fn count_with(&self, key: Key) -> usize {
        self.0.lock().with(key).count()
    }
}

/// An attempt's place in the registry, which it leaves when this is dropped.
pub struct Presence {
    registry: Arc<Registry>,
    id: TurnId,
    key: Option<Key>,
    viewer: Viewer,
    pub inbox: Inbox,
    has_left: bool,
}

impl Presence {
    pub fn canceller(&self) -> Canceller {
        Canceller(self.inbox.clone())
    }

    /// After this nobody can join the attempt. Returns what it was told at the last moment.
    pub fn leave(&mut self) -> Vec<Signal> {
        if std::mem::replace(&mut self.has_left, true) {
            return Vec::new();
        }
        let mut attempts = self.registry.0.lock();
        attempts.by_id.remove(&self.id);
        let Some(key) = self.key else { return Vec::new() };
        if let Entry::Occupied(mut others) = attempts.keyed.entry(key) {
            others.get_mut().retain(|inbox| !Arc::ptr_eq(inbox, &self.inbox));
            if others.get().is_empty() {
                others.remove();
            }
        }
        if let Entry::Occupied(leader) = attempts.leaders.entry((key, self.viewer))
            && Arc::ptr_eq(&leader.get().inbox, &self.inbox)
        {
            let turn_id = leader.remove().turn_id;
            attempts.by_id.remove(&turn_id);
        }
        self.inbox.signals.take(Waker::noop())
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.leave();
    }
}

/// While this is held, followers are told that the key's log is still being written.
pub struct Writing {
    registry: Arc<Registry>,
    key: Key,
}

impl Drop for Writing {
    fn drop(&mut self) {
        if let Entry::Occupied(mut writers) = self.registry.0.lock().writers.entry(self.key) {
            *writers.get_mut() -= 1;
            if *writers.get() == 0 {
                writers.remove();
            }
        }
    }
}
