//! What a call may touch, in a form that is quick to compare.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;
use smallvec::SmallVec;

/// Deeper keys count as their folder at this depth, which can only add conflicts.
const MOST_SEGMENTS: usize = 16;

/// Once a call has so many nodes, its further keys count as their whole scope. Each takes memory.
const MOST_NODES: usize = 128;

/// A place in the tree of all things, as the hashes of the nodes on the way to it: the scope, then
/// each folder. Two places overlap if one lies on the way to the other. A collision of hashes can
/// only add a conflict.
pub type Place = SmallVec<[u64; 4]>;

/// What a call reads or writes.
#[derive(Debug, Clone, Default)]
pub struct Footprint {
    /// Empty means that the call may touch anything.
    pub(super) places: Vec<Place>,
    /// Places that overlap the call's own without being touched by it.
    pub(super) aliases: Vec<Place>,
    nodes: usize,
}

impl Footprint {
    /// Adds the thing that `key` names in `scope`, or the whole scope.
    pub fn add(&mut self, scope: &str, key: Option<&str>) {
        let scope = child(0, scope);
        let has_room = self.nodes < MOST_NODES;
        let Some(key) = key.filter(|key| has_room && !key.contains("..") && !key.contains('~'))
        else {
            return self.places.push(Place::from_slice(&[scope]));
        };
        let key = key.to_lowercase();
        let drive = matches!(key.as_bytes(), [b'a'..=b'z', b':', b'/' | b'\\', ..]);
        let absolute = drive || key.starts_with(['/', '\\']);
        // A relative key could be any absolute one.
        self.aliases.push(Place::from_slice(&[scope, child(scope, !absolute)]));

        let mut node = child(scope, absolute);
        let mut place = Place::from_slice(&[scope, node]);
        let segments = key.split(['/', '\\']).filter(|segment| !matches!(*segment, "" | "."));
        for segment in segments.take(MOST_SEGMENTS) {
            // `7`, `7.0` and `07` may name the same thing, as may integers that are equal as floats.
            node = match segment.parse::<f64>() {
                Ok(number) => child(node, (number + 0.0).to_bits()),
                Err(_) => child(node, segment),
            };
            self.nodes += 1;
            place.push(node);
        }
        self.places.push(place);
    }
}

fn child(parent: u64, name: impl Hash) -> u64 {
    let mut hasher = FxHasher::default();
    (parent, name).hash(&mut hasher);
    hasher.finish()
}
