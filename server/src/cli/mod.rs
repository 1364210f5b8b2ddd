//! The command line.

mod demo;
mod history;
mod live;
mod mcp;
mod run;
mod serve;
mod target;
mod timeline;
mod tools;
mod writes;

use std::io::{Read, Write};
use std::{path::Path, process::ExitCode};

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::telemetry::Telemetry;
use crate::{config, text};

/// Runs the tool calls of a model's turn concurrently and returns the matched results.
#[derive(Parser)]
#[command(name = "toolfan", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a turn on demo tools, and compare it with running its calls one by one
    Demo(demo::Args),
    /// Run the service
    Serve(serve::Args),
    /// Execute a turn. The reply goes to stdout and progress to stderr
    Run(run::Args),
    /// List tools
    Tools(tools::Args),
    /// List the writes in the ledger, newest first
    Writes(writes::Args),
    /// Say whether a write in doubt took effect
    Resolve(writes::ResolveArgs),
    /// Offer an MCP server's tools as a worker
    Mcp(mcp::Args),
    /// Offer the backends of a config file as workers
    Backends(mcp::BackendsArgs),
    /// Ends the children of a toolfan that was killed
    #[command(hide = true)]
    Watchdog,
    /// Check an Anthropic conversation, and exit with 1 if it needs mending
    History(history::Args),
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    // It fails only if a provider is installed already.
    let _ = crate::grpc::cryptography().install_default();
    let matches = Cli::command().mut_subcommand("serve", config::with_settings).get_matches();
    let outcome = match Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command
    {
        Command::Demo(args) => block_on(None, "error", |telemetry| demo::demo(args, telemetry)),
        Command::Serve(args) => serve::serve(args, matches.subcommand_matches("serve")),
        Command::Run(args) => block_on(None, "warn", |telemetry| run::run(args, telemetry)),
        Command::History(args) => history::check(args),
        // This command names the tools that are left out itself, in their order.
        Command::Tools(args) => block_on(None, "warn,toolfan_client::caller=error", |telemetry| {
            tools::list(args, telemetry)
        }),
        Command::Writes(args) => block_on(None, "warn", |_| writes::list(args)),
        Command::Resolve(args) => block_on(Some(1), "warn", |_| writes::resolve(args)),
        Command::Mcp(args) => block_on(Some(1), "info", |_| mcp::bridge(args)),
        Command::Backends(args) => block_on(None, "info", |_| mcp::backends(args)),
        Command::Watchdog => {
            crate::bridge::watch_groups();
            Ok(())
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if let Some(usage) = error.downcast_ref::<clap::Error>() {
                usage.exit();
            }
            eprintln!("toolfan: {}", text::printable(&format!("{error:#}"), 2000));
            ExitCode::FAILURE
        }
    }
}

/// Runs a command with its runtime and telemetry, and flushes that afterwards.
fn block_on<F>(
    threads: Option<usize>,
    log_level: &str,
    command: impl FnOnce(crate::telemetry::Observer) -> F,
) -> anyhow::Result<()>
where
    F: Future<Output = anyhow::Result<()>>,
{
    let threads =
        threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    let runtime = crate::runtime::with_threads(threads)?;
    let outcome = runtime.block_on(async {
        let telemetry = Telemetry::start(log_level)?;
        let outcome = command(telemetry.observer()).await;
        telemetry.flush().await;
        outcome
    });
    // A read of standard input, or an export to a collector that is down, may never return.
    runtime.shutdown_background();
    outcome
}

/// Reads a file, or standard input for `-`.
fn read_input(path: &Path) -> anyhow::Result<String> {
    if path != Path::new("-") {
        return text::read_file(path);
    }
    let mut bytes = Vec::new();
    std::io::stdin()
        .read_to_end(&mut bytes)
        .and_then(|_| text::decode(&bytes))
        .context("cannot read standard input")
}

/// Writes a line to stdout. A reader that has had enough is no error.
fn print(line: impl std::fmt::Display) -> anyhow::Result<()> {
    try_print(line).map(drop)
}

/// False if the reader has had enough.
fn try_print(line: impl std::fmt::Display) -> anyhow::Result<bool> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
}

/// Lines up the rows under their heading.
fn table<const COLUMNS: usize>(
    heading: [&str; COLUMNS],
    mut rows: Vec<[String; COLUMNS]>,
) -> String {
    rows.insert(0, heading.map(String::from));
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; COLUMNS] = std::array::from_fn(width);
    let line = |row: &[String; COLUMNS]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Prints JSON, indented.
fn print_json(json: &str) -> anyhow::Result<()> {
    let indented = serde_json::from_str(json)
        .and_then(|value: serde_json::Value| serde_json::to_string_pretty(&value));
    print_verbatim_json(indented.as_deref().unwrap_or(json))
}

fn print_verbatim_json(json: &str) -> anyhow::Result<()> {
    print(escape_controls(json))
}

/// Escapes the characters that JSON itself allows, and that a terminal would obey.
fn escape_controls(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'.. if text::steers_display(character) => {
                escaped += &format!("\\u{:04x}", u32::from(character))
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

/// A provider's format, as a flag's value.
#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatName {
    Anthropic,
    OpenaiChat,
    OpenaiResponses,
    Gemini,
    BedrockConverse,
}

impl From<FormatName> for toolfan_proto::Format {
    fn from(name: FormatName) -> Self {
        match name {
            FormatName::Anthropic => Self::Anthropic,
            FormatName::OpenaiChat => Self::OpenaiChat,
            FormatName::OpenaiResponses => Self::OpenaiResponses,
            FormatName::Gemini => Self::Gemini,
            FormatName::BedrockConverse => Self::BedrockConverse,
        }
    }
}
