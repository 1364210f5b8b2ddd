//! The turns that every setup gets. A tool answers with its input, and no two inputs are alike.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde_json::{Value, json};

/// `CALLSxAT_ONCE` or `CALLSxAT_ONCExBYTES`.
#[derive(Clone)]
pub struct Load {
    pub name: String,
    pub calls: usize,
    pub at_once: usize,
    pub bytes: usize,
}

impl FromStr for Load {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let numbers = name.split('x').map(str::parse).collect::<Result<Vec<usize>, _>>()?;
        ensure!(!numbers.contains(&0), "each number must be positive");
        let (calls, at_once, bytes) = match numbers[..] {
            [calls, at_once] => (calls, at_once, 100),
            [calls, at_once, bytes] => (calls, at_once, bytes),
            _ => bail!("expected CALLSxAT_ONCE or CALLSxAT_ONCExBYTES"),
        };
        Ok(Self { name: name.into(), calls, at_once, bytes })
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Shape {
    /// Reads with one string as input
    Plain,
    /// Reads with a nested input under a schema with enums, patterns and bounds
    Realistic,
    /// Writes, each with a resource key of its own
    Keyed,
    /// Plain reads as the invocations of one batch_tool call
    Batch,
    /// Plain reads in a response of OpenAI's Chat Completions
    OpenaiChat,
    /// Reads that never end
    #[value(skip)]
    Held,
}

impl Shape {
    pub fn tool(self) -> &'static str {
        match self {
            Self::Plain | Self::Batch | Self::OpenaiChat => "echo",
            Self::Realistic => "search",
            Self::Keyed => "put",
            Self::Held => "hold",
        }
    }

    pub fn schema(self) -> Value {
        let text = json!({"type": "string"});
        match self {
            Self::Realistic => serde_json::from_str(include_str!("search.schema.json"))
                .expect("the schema is JSON"),
            Self::Keyed => json!({
                "type": "object",
                "properties": {"path": text, "text": text},
                "required": ["path", "text"],
            }),
            _ => json!({"type": "object", "properties": {"text": text}, "required": ["text"]}),
        }
    }

    fn input(self, tag: &str, bytes: usize) -> Value {
        let mut text = format!("{tag} ");
        let filler = "the quick brown fox jumps over the lazy dog ".chars().cycle();
        text.extend(filler.take(bytes.saturating_sub(text.len() + r#"{"text":""}"#.len())));
        match self {
            Self::Realistic => json!({
                "query": text,
                "repository": "tools/search-index",
                "filters": [
                    {"field": "state", "operator": "equals", "value": "open"},
                    {"field": "label", "operator": "any_of", "value": ["bug", "regression"]},
                ],
                "created_after": "2025-05-01",
                "sort": {"by": "updated", "descending": true},
                "limit": 25,
            }),
            Self::Keyed => json!({"path": format!("src/module/file-{tag}.rs"), "text": text}),
            _ => json!({"text": text}),
        }
    }
}

/// One turn, in each form that a setup may need, so that none is built while the clock runs.
pub struct Turn {
    pub ids: Vec<String>,
    pub inputs: Vec<Bytes>,
    pub is_batch: bool,
    /// The provider's response.
    pub json: String,
    /// The same as an Anthropic stream.
    pub events: Vec<String>,
}

impl Turn {
    pub fn new(number: usize, load: &Load, shape: Shape) -> Self {
        let tags = (0..load.calls).map(|call| format!("{number}-{call}"));
        let inputs: Vec<_> = tags.map(|tag| shape.input(&tag, load.bytes)).collect();
        let invocation =
            |input: &Value| json!({"name": shape.tool(), "arguments": input.to_string()});
        let calls: Vec<_> = match shape {
            Shape::Batch => {
                let invocations: Vec<_> = inputs.iter().map(invocation).collect();
                vec![("batch_tool", json!({"invocations": invocations}))]
            }
            _ => inputs.iter().map(|input| (shape.tool(), input.clone())).collect(),
        };
        let ids: Vec<_> =
            (0..calls.len()).map(|call| format!("toolu_{number:012}{call:012}")).collect();
        let message = |content: &[Value], stop_reason: Option<&str>| json!({"type": "message", "role": "assistant", "content": content, "stop_reason": stop_reason});
        let mut events = vec![json!({"type": "message_start", "message": message(&[], None)})];
        let mut content = Vec::new();
        for (index, (id, (name, input))) in ids.iter().zip(calls).enumerate() {
            let block = |input| json!({"type": "tool_use", "id": id, "name": name, "input": input});
            let delta = json!({"type": "input_json_delta", "partial_json": input.to_string()});
            events.extend([
                json!({"type": "content_block_start", "index": index, "content_block": block(json!({}))}),
                json!({"type": "content_block_delta", "index": index, "delta": delta}),
                json!({"type": "content_block_stop", "index": index}),
            ]);
            content.push(block(input));
        }
        events.push(json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}}));
        events.push(json!({"type": "message_stop"}));
        let response = match shape {
            Shape::OpenaiChat => chat_completion(&content),
            _ => message(&content, Some("tool_use")),
        };
        Self {
            ids,
            inputs: inputs.iter().map(|input| input.to_string().into()).collect(),
            is_batch: shape == Shape::Batch,
            json: response.to_string(),
            events: events.iter().map(Value::to_string).collect(),
        }
    }

    /// Fails unless the answers are the inputs, in order.
    pub fn check<A: AsRef<[u8]>>(&self, answers: impl IntoIterator<Item = A>) -> Result<()> {
        let mut answers = answers.into_iter();
        for (call, input) in self.inputs.iter().enumerate() {
            let answer = answers.next().with_context(|| format!("call {call} has no answer"))?;
            let answer = answer.as_ref();
            ensure!(answer == input, "call {call} got {:.300}", String::from_utf8_lossy(answer));
        }
        ensure!(answers.next().is_none(), "there are more answers than calls");
        Ok(())
    }
}

fn chat_completion(blocks: &[Value]) -> Value {
    let call = |block: &Value| {
        let function = json!({"name": block["name"], "arguments": block["input"].to_string()});
        json!({"id": block["id"], "type": "function", "function": function})
    };
    let calls: Value = blocks.iter().map(call).collect();
    let message = json!({"role": "assistant", "content": null, "tool_calls": calls});
    json!({"choices": [{"index": 0, "finish_reason": "tool_calls", "message": message}]})
}

#[test]
fn only_the_inputs_in_order_pass_the_check() {
    let load = "2x1x500".parse().unwrap();
    let [turn, other] = [0, 1].map(|number| Turn::new(number, &load, Shape::Plain));
    let [first, second] = [&turn.inputs[0], &turn.inputs[1]];
    assert_eq!(first.len(), 500);
    assert!(turn.check([first, second]).is_ok());
    for wrong in [vec![first], vec![second, first], vec![first, second, second]] {
        assert!(turn.check(wrong).is_err());
    }
    assert!(turn.check(&other.inputs).is_err());
}
