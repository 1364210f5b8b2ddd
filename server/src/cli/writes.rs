//! `toolfan writes` and `toolfan resolve`

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use toolfan_proto::{ListWritesRequest, Outcome, Resolution, ResolveWriteRequest, Write};

use super::{escape_controls, print, table, target::Remote, try_print};
use crate::{telemetry::outcome_name, text::printable};

/// A table is for reading, and has to be whole before its first line can be printed.
const TABLE_ROWS: u32 = 100;

/// A search that takes longer shows how far it is.
const SILENT_WAIT: Duration = Duration::from_millis(500);

/// How often it says so where standard error is no terminal.
const PROGRESS_LINES_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    remote: Remote,
    /// Only writes that began at most this long ago, such as 30m or 1d
    #[arg(long, value_name = "TIME", value_parser = crate::settings::positive_time)]
    since: Option<Duration>,
    /// Only writes of this tool
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    tool: Option<String>,
    /// Only writes of this conversation
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    conversation: Option<String>,
    /// Only writes whose turn had this value in its context. May be repeated, for other names
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    context: Vec<(String, String)>,
    /// Only writes of which nobody knows whether they took effect
    #[arg(long)]
    in_doubt: bool,
    /// List at most so many, or all for 0 [default: 100 in a table, and all with --json]
    #[arg(long)]
    limit: Option<u32>,
    /// Print one JSON object a line instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ResolveArgs {
    #[command(flatten)]
    remote: Remote,
    /// The write's id, from `toolfan writes --in-doubt` or the server's log
    id: String,
    /// Whether the write took effect
    #[arg(long = "as")]
    finding: Finding,
    /// How you know. It is kept in the ledger, and the model never sees it
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Print the write as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Finding {
    Done,
    NotDone,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("must be NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

pub async fn list(args: Args) -> anyhow::Result<()> {
    let limit = args.limit.unwrap_or(if args.json { 0 } else { TABLE_ROWS });
    let is_cut_by_default = args.limit.is_none() && !args.json;
    let mut context = HashMap::new();
    for (name, value) in args.context {
        let is_new = context.insert(name.clone(), value).is_none();
        anyhow::ensure!(
            is_new,
            "--context gives {name:?} twice, and a turn has only one value for it"
        );
    }
    let request = ListWritesRequest {
        since: args.since.map(toolfan_proto::duration),
        tool: args.tool.unwrap_or_default(),
        conversation: args.conversation.unwrap_or_default(),
        context,
        in_doubt: args.in_doubt,
        // One more shows whether any are left out.
        limit: limit + u32::from(is_cut_by_default),
    };
    let mut pages = std::pin::pin!(args.remote.client().list_writes(request).await?);
    let (mut progress, mut rows) = (Progress::new(), Vec::new());
    while let Some(page) = pages.try_next().await? {
        progress.show(page.searched);
        if !args.json {
            rows.extend(page.writes.iter().map(table_row));
        } else if !page.writes.is_empty() {
            let lines: Vec<_> = page.writes.iter().map(json_line).collect::<Result<_, _>>()?;
            if !progress.bar.suspend(|| try_print(lines.join("\n")))? {
                break;
            }
        }
    }
    drop(progress);
    if args.json {
        return Ok(());
    }
    let has_more = is_cut_by_default && rows.len() > TABLE_ROWS as usize;
    rows.truncate(rows.len() - usize::from(has_more));
    print(table(["ID", "STARTED", "TOOL", "OUTCOME", "INPUT"], rows))?;
    if has_more {
        eprintln!("toolfan: these are the newest {TABLE_ROWS}; add --limit 0 for all");
    }
    Ok(())
}

pub async fn resolve(args: ResolveArgs) -> anyhow::Result<()> {
    let resolution = match args.finding {
        Finding::Done => Resolution::Done,
        Finding::NotDone => Resolution::NotDone,
    };
    let (id, note) = (args.id.trim().into(), args.note.unwrap_or_default());
    let request = ResolveWriteRequest { id, resolution: resolution.into(), note };
    let write = args.remote.client().resolve_write(request).await?;
    match args.json {
        true => print(json_line(&write)?),
        false => {
            print(printable(&format!("{} ({}): {}", write.id, write.tool, state(&write)), 500))
        }
    }
}

/// Shows how far a search is, once it has taken a while.
struct Progress {
    bar: ProgressBar,
    next: std::time::Instant,
}

impl Progress {
    fn new() -> Self {
        let style = ProgressStyle::with_template("searching the ledger {bar:30} {percent}%");
        let bar = ProgressBar::new(1000).with_finish(indicatif::ProgressFinish::AndClear);
        let bar = bar.with_style(style.expect("the template is valid"));
        Self { bar, next: std::time::Instant::now() + SILENT_WAIT }
    }

    fn show(&mut self, searched: f64) {
        let now = std::time::Instant::now();
        if now < self.next || searched >= 1.0 {
            return;
        }
        self.bar.set_position((searched * 1000.0) as u64);
        if self.bar.is_hidden() {
            eprintln!("toolfan: searched {:.0}% of the ledger", searched * 100.0);
            self.next = now + PROGRESS_LINES_EVERY;
        }
    }
}

fn outcome(write: &Write) -> &'static str {
    if write.outcome() == Outcome::Unspecified { "running" } else { outcome_name(write.outcome()) }
}

fn resolution(write: &Write) -> Option<&'static str> {
    match write.resolution() {
        Resolution::Unspecified => None,
        Resolution::Done => Some("done"),
        Resolution::NotDone => Some("not-done"),
    }
}

fn state(write: &Write) -> String {
    let outcome = outcome(write);
    match resolution(write) {
        _ if write.in_doubt => format!("IN DOUBT ({outcome})"),
        _ if write.not_executed => format!("not executed ({outcome})"),
        Some(found) if write.settled_late => format!("{outcome} (late, after resolved as {found})"),
        None if write.settled_late => format!("{outcome} (late)"),
        Some(found) => format!("resolved as {found}"),
        None => outcome.into(),
    }
}

fn time(at: Option<prost_types::Timestamp>) -> Option<SystemTime> {
    at?.try_into().ok()
}

fn table_row(write: &Write) -> [String; 5] {
    let started =
        time(write.started_at).map(|at| humantime::format_rfc3339_seconds(at).to_string());
    let (tool, input) = (printable(&write.tool, 64), printable(&write.input_json, 60));
    [printable(&write.id, 64), started.unwrap_or_default(), tool, state(write), input]
}

#[derive(Serialize)]
struct Line<'a> {
    id: &'a str,
    tool: &'a str,
    tool_use_id: &'a str,
    turn_id: &'a str,
    outcome: &'a str,
    in_doubt: bool,
    /// The JSON itself, so that its numbers keep every digit. One that was clipped is a string.
    input: Option<Box<RawValue>>,
    input_clipped: bool,
    not_executed: bool,
    settled_late: bool,
    conversation: &'a str,
    context: BTreeMap<&'a String, &'a String>,
    idempotency_key: &'a str,
    worker: &'a str,
    trace_id: &'a str,
    started_at: Option<String>,
    ended_at: Option<String>,
    resolution: Option<&'a str>,
    note: &'a str,
    resolved_at: Option<String>,
}

fn json_line(write: &Write) -> serde_json::Result<String> {
    let [started_at, ended_at, resolved_at] = [write.started_at, write.ended_at, write.resolved_at]
        .map(|at| time(at).map(|at| humantime::format_rfc3339_millis(at).to_string()));
    let input = Some(&write.input_json).filter(|input| !input.is_empty()).map(|input| {
        // In valid JSON a line break can stand only between values.
        let whole = (!write.input_clipped).then(|| input.replace(['\n', '\r'], " "));
        whole
            .and_then(|whole| RawValue::from_string(whole).ok())
            .map_or_else(|| to_raw_value(input), Ok)
    });
    let line = Line {
        id: &write.id,
        tool: &write.tool,
        tool_use_id: &write.tool_use_id,
        turn_id: &write.turn_id,
        outcome: outcome(write),
        in_doubt: write.in_doubt,
        input: input.transpose()?,
        input_clipped: write.input_clipped,
        not_executed: write.not_executed,
        settled_late: write.settled_late,
        conversation: &write.conversation,
        context: write.context.iter().collect(),
        idempotency_key: &write.idempotency_key,
        worker: &write.worker,
        trace_id: &write.trace_id,
        resolution: resolution(write),
        note: &write.note,
        started_at,
        ended_at,
        resolved_at,
    };
    serde_json::to_string(&line).map(|line| escape_controls(&line))
}
