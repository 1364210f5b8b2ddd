//! The ledger's filter and rows, as Python's dicts.

use std::collections::HashMap;

use pyo3::prelude::*;
use toolfan_client::proto::{ListWritesRequest, Outcome, Resolution, Write, duration};

use crate::{results::plain_name, settings::seconds};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct WriteFilter {
    since: Option<f64>,
    tool: String,
    conversation: String,
    context: HashMap<String, String>,
    in_doubt: bool,
    limit: u32,
}

impl From<WriteFilter> for ListWritesRequest {
    fn from(filter: WriteFilter) -> Self {
        let WriteFilter { since, tool, conversation, context, in_doubt, limit } = filter;
        let since = since.map(|since| duration(seconds(since)));
        Self { since, tool, conversation, context, in_doubt, limit }
    }
}

#[derive(IntoPyObject)]
pub struct Fields {
    id: String,
    tool: String,
    tool_use_id: String,
    turn_id: String,
    outcome: String,
    in_doubt: bool,
    not_executed: bool,
    settled_late: bool,
    input_json: String,
    input_clipped: bool,
    conversation: String,
    context: HashMap<String, String>,
    idempotency_key: String,
    worker: String,
    trace_id: String,
    /// Times are in seconds since 1970.
    started_at: Option<f64>,
    ended_at: Option<f64>,
    resolution: Option<String>,
    note: String,
    resolved_at: Option<f64>,
}

impl From<Write> for Fields {
    fn from(write: Write) -> Self {
        let times = [write.started_at, write.ended_at, write.resolved_at];
        let [started_at, ended_at, resolved_at] =
            times.map(|time| time.map(|time| time.seconds as f64 + f64::from(time.nanos) / 1e9));
        let resolution = Some(write.resolution()).filter(|it| *it != Resolution::Unspecified);
        Self {
            outcome: match write.outcome() {
                Outcome::Unspecified => "running".into(),
                outcome => plain_name(outcome.as_str_name()),
            },
            resolution: resolution.map(|resolution| plain_name(resolution.as_str_name())),
            id: write.id,
            tool: write.tool,
            tool_use_id: write.tool_use_id,
            turn_id: write.turn_id,
            in_doubt: write.in_doubt,
            not_executed: write.not_executed,
            settled_late: write.settled_late,
            input_json: write.input_json,
            input_clipped: write.input_clipped,
            conversation: write.conversation,
            context: write.context,
            idempotency_key: write.idempotency_key,
            worker: write.worker,
            trace_id: write.trace_id,
            note: write.note,
            started_at,
            ended_at,
            resolved_at,
        }
    }
}
