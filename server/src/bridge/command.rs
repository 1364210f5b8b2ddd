//! Command tools: one process for each call, with the input on its stdin.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;
use toolfan_client::{Call, Tool, ToolError};
use toolfan_proto::{Content, Effect};

use super::call::{input_line, overdue, trace_fields};
use super::clipped::{Clipped, Lines};
use super::process::{Group, Launch, Pipes};
use super::{MOST_OUTPUT_BYTES, config::CommandTool, content};

/// A process that has left the group may hold the pipes open for good.
const LAST_OUTPUT_WAIT: Duration = Duration::from_millis(500);

pub fn tool(name: &str, config: &CommandTool, ending: CancellationToken) -> Tool {
    let spec = config.to_proto(name);
    let (config, is_write) = (Arc::new(config.clone()), spec.effect() == Effect::Write);
    let handler = move |call| {
        let (config, ending) = (config.clone(), ending.clone());
        async move { run(&config, is_write, &call, &ending).await }
    };
    Tool::raw(spec, handler).stops_itself()
}

fn start(config: &CommandTool, call: &Call) -> anyhow::Result<(Group, Pipes)> {
    let cwd = config.folder.join(config.cwd.clone().unwrap_or_default());
    let mut launch = Launch::new(config.command.clone(), config.args.clone(), cwd);
    launch.add_env(&config.env, &config.folder)?;
    let context = serde_json::to_string(&BTreeMap::from_iter(call.context()))?;
    let own = [
        ("toolfan_idempotency_key", call.idempotency_key().into()),
        ("toolfan_turn_id", call.turn_id().into()),
        ("toolfan_context", context),
    ];
    launch
        .env
        .extend(trace_fields(call).chain(own).map(|(name, value)| (name.to_uppercase(), value)));
    launch.start()
}

async fn run(
    config: &CommandTool,
    is_write: bool,
    call: &Call,
    ending: &CancellationToken,
) -> Result<Content, ToolError> {
    let (mut group, Pipes { mut stdin, stdout, stderr }) =
        start(config, call).map_err(|error| {
            tracing::warn!(
                tool = call.raw().tool,
                cause = format!("{error:#}"),
                "a command failed"
            );
            "Not executed: the tool's command cannot be started."
        })?;
    let mut output = Clipped::new(MOST_OUTPUT_BYTES / 2, MOST_OUTPUT_BYTES / 2);
    let mut errors = Clipped::new(2048, 6144);

    let feed = async move {
        // A command need not read its input.
        let _ = stdin.write_all((input_line(call) + "\n").as_bytes()).await;
    };
    let report = async {
        let mut lines = Lines::new(stderr, Clipped::new(1024, 0));
        while let Some(line) = lines.next().await.map(Clipped::into_text) {
            errors.push(format!("{line}\n").as_bytes());
            call.progress(line, None);
        }
    };
    let piped = async { tokio::join!(feed, output.fill_from(stdout), report) };
    let exited = CancellationToken::new();
    let supervised = async {
        let mut status = exit_before(&mut group, call.cancelled(), ending).await;
        // A write is told of a cancel, and has until its deadline to finish or to clean up.
        if status.is_none() && is_write {
            group.terminate();
            status = exit_before(&mut group, overdue(call), ending).await;
        }
        group.end().await;
        exited.cancel();
        status
    };
    let abandoned = async {
        exited.cancelled().await;
        tokio::time::sleep(LAST_OUTPUT_WAIT).await;
    };
    let read = async {
        tokio::select! {
            biased;
            _ = piped => {}
            () = abandoned => {}
        }
    };
    let (status, ()) = tokio::join!(supervised, read);

    let output = content::from_bytes(output.into_bytes(), None);
    let summary = match status {
        Some(status) if status.success() => return Ok(output),
        Some(status) if status.code().is_some() || !is_write => {
            format!("The command failed ({status}).\n{}", errors.into_text())
        }
        _ => return Err(ToolError::outcome_unknown()),
    };
    Err(ToolError::with_content(vec![Content::text(summary.trim_end()), output]))
}

/// How the command ended, unless the wait is called off first.
async fn exit_before(
    group: &mut Group,
    when: impl Future<Output = ()>,
    ending: &CancellationToken,
) -> Option<std::process::ExitStatus> {
    tokio::select! {
        biased;
        status = group.exited() => status,
        () = when => None,
        () = ending.cancelled() => None,
    }
}
