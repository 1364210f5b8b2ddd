//! Builds Anthropic turns. Calls get the ids `c0`, `c1` and so on.

use std::time::Duration;

use serde_json::{Value, json};
use toolfan_proto::{Answer, Content, TurnOptions, TurnRequest, duration, turn_request::Turn};

/// Each call is a tool's name or `toolset/name`, then a space and its input, unless that is `{}`.
pub fn turn(calls: impl IntoIterator<Item = impl AsRef<str>>) -> TurnRequest {
    turn_json(message(calls, "tool_use"))
}

pub fn turn_json(text: impl ToString) -> TurnRequest {
    TurnRequest { turn: Some(Turn::TurnJson(text.to_string())), options: None }
}

/// The model's response as text, in which the inputs stand as they were written.
pub fn message(calls: impl IntoIterator<Item = impl AsRef<str>>, stop_reason: &str) -> String {
    let blocks = calls.into_iter().enumerate().map(|(index, call)| {
        let (tool, input) = name_and_input(call.as_ref());
        let route = match tool.split_once('/') {
            Some((toolset, name)) => format!(r#""toolset_name":"{toolset}","name":"{name}""#),
            None => format!(r#""name":"{tool}""#),
        };
        format!(r#"{{"type":"tool_use","id":"c{index}",{route},"input":{input}}}"#)
    });
    let content = blocks.collect::<Vec<_>>().join(",");
    format!(r#"{{"role":"assistant","stop_reason":"{stop_reason}","content":[{content}]}}"#)
}

/// A `batch_tool` call for [`turn`].
pub fn batch(calls: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let invocations = calls.into_iter().map(|call| {
        let (name, arguments) = name_and_input(call.as_ref());
        json!({"name": name, "arguments": arguments})
    });
    format!("batch_tool {}", json!({"invocations": invocations.collect::<Value>()}))
}

/// A call whose input holds so many bytes of text.
pub fn padded(tool: &str, bytes: usize) -> String {
    format!(r#"{tool} {{"pad":"{}"}}"#, "x".repeat(bytes))
}

pub fn name_and_input(call: &str) -> (&str, &str) {
    call.split_once(' ').unwrap_or((call, "{}"))
}

pub trait WithOptions: Sized {
    fn with(self, change: impl FnOnce(&mut TurnOptions)) -> Self;

    fn key(self, key: &str) -> Self {
        self.with(|options| options.idempotency_key = key.into())
    }

    fn call_timeout(self, timeout: Duration) -> Self {
        self.with(|options| options.call_timeout = Some(duration(timeout)))
    }

    fn turn_timeout(self, timeout: Duration) -> Self {
        self.with(|options| options.turn_timeout = Some(duration(timeout)))
    }

    fn timeout_of(self, id: &str, timeout: Duration) -> Self {
        self.with(|options| options.timeout_by_id.extend([(id.into(), duration(timeout))]))
    }

    fn conversation(self, name: &str) -> Self {
        self.with(|options| options.conversation = name.into())
    }

    fn allow(self, patterns: &[&str]) -> Self {
        self.with(|options| options.allowed_tools = patterns.iter().map(|&p| p.into()).collect())
    }

    fn answer(self, key: &str, answer: Result<&str, &str>) -> Self {
        let (Ok(text) | Err(text)) = answer;
        let answer = Answer { content: vec![Content::text(text)], is_error: answer.is_err() };
        self.with(|options| options.answers.extend([(key.into(), answer)]))
    }
}

impl WithOptions for TurnRequest {
    fn with(mut self, change: impl FnOnce(&mut TurnOptions)) -> Self {
        change(self.options.get_or_insert_default());
        self
    }
}

impl WithOptions for TurnOptions {
    fn with(mut self, change: impl FnOnce(&mut TurnOptions)) -> Self {
        change(&mut self);
        self
    }
}

/// The events of Anthropic's stream.
pub mod event {
    use serde_json::{Value, json};

    pub fn message_start() -> Value {
        let message = json!({"role": "assistant", "content": [], "stop_reason": null});
        json!({"type": "message_start", "message": message})
    }

    pub fn block_start(index: usize, block: Value) -> Value {
        json!({"type": "content_block_start", "index": index, "content_block": block})
    }

    /// The start, the input in two pieces, and the stop.
    pub fn call(index: usize, call: &str) -> [Value; 4] {
        let (name, input) = super::name_and_input(call);
        let block =
            json!({"type": "tool_use", "id": format!("c{index}"), "name": name, "input": {}});
        let piece = |piece| {
            let delta = json!({"type": "input_json_delta", "partial_json": piece});
            json!({"type": "content_block_delta", "index": index, "delta": delta})
        };
        let (head, tail) = input.split_at(input.len() / 2);
        let stop = json!({"type": "content_block_stop", "index": index});
        [block_start(index, block), piece(head), piece(tail), stop]
    }

    /// A message up to the end of its last call.
    pub fn opening(calls: &[&str]) -> Vec<Value> {
        let blocks = calls.iter().enumerate().flat_map(|(index, text)| call(index, text));
        std::iter::once(message_start()).chain(blocks).collect()
    }

    pub fn ending(stop_reason: &str) -> [Value; 2] {
        let delta = json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}});
        [delta, json!({"type": "message_stop"})]
    }
}
