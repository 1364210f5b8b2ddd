//! The turns to send, each derived from the seed and its number.

use std::fmt;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Names a call within a run, and serves as its tool_use id.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
pub struct CallId {
    pub turn: usize,
    pub position: usize,
}

impl fmt::Display for CallId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "call_{}_{}", self.turn, self.position)
    }
}

/// A call of the ledger's tools, which is also their input.
#[derive(Debug, Clone, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Step {
    pub id: CallId,
    pub write: bool,
    /// None touches everything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub millis: u64,
    pub fails: bool,
    /// Spaces to add to its result.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub padding: usize,
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}

impl Step {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let apart = self.key.as_ref().zip(other.key.as_ref()).is_some_and(|(a, b)| a != b);
        (self.write || other.write) && !apart
    }

    pub fn tool(&self) -> &'static str {
        if self.write { "write" } else { "read" }
    }
}

pub fn random(seed: u64, turn: usize) -> StdRng {
    StdRng::seed_from_u64(seed.rotate_left(32) ^ turn as u64)
}

/// Up to six calls on few enough keys that most turns hold a conflict.
pub fn mixed_turn(random: &mut StdRng, turn: usize) -> Vec<Step> {
    (0..random.random_range(1..=6))
        .map(|position| Step {
            id: CallId { turn, position },
            write: random.random_bool(0.4),
            key: random.random_bool(0.9).then(|| format!("file-{}", random.random_range(0..3))),
            millis: random.random_range(0..6),
            ..Step::default()
        })
        .collect()
}

pub fn to_json(steps: &[Step]) -> String {
    turn_json(steps.iter().map(|step| (step.id, step.tool(), json!(step))))
}

/// An Anthropic response with these calls.
pub fn turn_json<'a>(calls: impl IntoIterator<Item = (CallId, &'a str, Value)>) -> String {
    let block = |(id, name, input): (CallId, &str, Value)| {
        let id = id.to_string();
        json!({"type": "tool_use", "id": id, "name": name, "input": input})
    };
    let content: Vec<_> = calls.into_iter().map(block).collect();
    json!({"role": "assistant", "stop_reason": "tool_use", "content": content}).to_string()
}
