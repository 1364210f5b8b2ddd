//! The running turns of a namespace, so that they can be cancelled and joined.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use toolfan_proto::turn_event::Event;

use crate::record::KeyHash;
use crate::reply::{Ending, Output};
use crate::{mailbox::Mailbox, refusal::Refusal, service::TurnName, turn::Stop};

pub type Inbox = Arc<Mailbox<Signal>>;

/// What a running turn is told by anyone but the dispatcher.
pub enum Signal {
    Stop(Stop),
    /// The images of a step are ready.
    Prepared(usize, Output),
    /// A repeat of the turn wants to hear what becomes of it.
    Joined(Inbox),
    /// These three go from the turn that runs to its repeats.
    Relayed(Event),
    Ended(usize, Ending),
    Left,
}

#[derive(Default)]
pub struct Registry(Mutex<Turns>);

#[derive(Default)]
struct Turns {
    by_id: FxHashMap<u128, Inbox>,
    /// Every request with a key, from its arrival on, by key and first id.
    keyed: BTreeMap<(KeyHash, u128), Inbox>,
    leaders: HashMap<KeyHash, Leader>,
}

/// The one turn with its key that this process runs.
struct Leader {
    turn_id: u128,
    fingerprint: blake3::Hash,
    inbox: Inbox,
    following: bool,
}

impl Registry {
    pub(super) fn enter(&self, id: u128, key: Option<KeyHash>, inbox: &Inbox) {
        let mut turns = self.0.lock();
        turns.by_id.insert(id, inbox.clone());
        turns.keyed.extend(key.map(|key| ((key, id), inbox.clone())));
    }

    /// Takes the id that the turn entered with. After this nobody can join it.
    pub(super) fn leave(&self, id: u128, key: Option<KeyHash>, leading: bool) {
        let mut turns = self.0.lock();
        turns.by_id.remove(&id);
        if let Some(key) = key {
            turns.keyed.remove(&(key, id));
            if leading && let Some(leader) = turns.leaders.remove(&key) {
                turns.by_id.remove(&leader.turn_id);
            }
        }
    }

    /// Makes the turn its key's leader, or joins the leader and returns that one's id.
    pub(super) fn lead(
        &self,
        key: KeyHash,
        fingerprint: blake3::Hash,
        turn_id: u128,
        inbox: &Inbox,
    ) -> Result<Option<u128>, Refusal> {
        let mut turns = self.0.lock();
        match turns.leaders.get(&key) {
            Some(leader) if leader.fingerprint != fingerprint => return Err(Refusal::KeyReused),
            Some(leader) => {
                leader.inbox.post(Signal::Joined(inbox.clone()));
                return Ok(Some(leader.turn_id));
            }
            None => turns.leaders.insert(
                key,
                Leader { turn_id, fingerprint, inbox: inbox.clone(), following: false },
            ),
        };
        Ok(None)
    }

    /// The leader has learnt that its turn began earlier, under another id, to which it now answers.
    pub(super) fn rename(&self, key: KeyHash, old: u128, new: u128) {
        let mut turns = self.0.lock();
        if let Some(inbox) = turns.by_id.remove(&old) {
            turns.by_id.insert(new, inbox);
        }
        if let Some(leader) = turns.leaders.get_mut(&key) {
            leader.turn_id = new;
        }
    }

    /// Notes whether the leader writes the turn's log, or only follows another replica that does.
    pub(super) fn set_following(&self, key: KeyHash, following: bool) {
        if let Some(leader) = self.0.lock().leaders.get_mut(&key) {
            leader.following = following;
        }
    }

    pub fn is_running(&self, key: &KeyHash) -> bool {
        self.0.lock().leaders.get(key).is_some_and(|leader| !leader.following)
    }

    /// True if the turn was running here.
    pub fn cancel(&self, name: TurnName) -> bool {
        let turns = self.0.lock();
        let stop = |inbox: &Inbox| inbox.post(Signal::Stop(Stop::Cancelled));
        match name {
            TurnName::Id(id) => turns.by_id.get(&id).map(stop).is_some(),
            TurnName::Key(key) => {
                let mut named = turns.keyed.range((key, 0)..=(key, u128::MAX)).peekable();
                let found = named.peek().is_some();
                named.for_each(|(_, inbox)| stop(inbox));
                found
            }
        }
    }

    pub fn stop_all(&self) {
        self.0.lock().by_id.values().for_each(|inbox| inbox.post(Signal::Stop(Stop::Shutdown)));
    }

    pub fn count(&self) -> usize {
        self.0.lock().by_id.len()
    }
}
