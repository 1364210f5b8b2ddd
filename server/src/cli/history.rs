//! `toolfan history`

use std::path::PathBuf;

use anyhow::Context;

use super::{print, print_verbatim_json, read_input};
use crate::history;

#[derive(clap::Args)]
pub struct Args {
    /// File with an Anthropic request body or its `messages` as JSON, or - for standard input
    file: PathBuf,
    /// Print the conversation mended, and the findings on stderr
    #[arg(long)]
    repair: bool,
}

pub fn check(args: Args) -> anyhow::Result<()> {
    let report = history::check(&read_input(&args.file)?)
        .with_context(|| format!("cannot check {}", args.file.display()))?;
    let findings = report.findings.iter();
    let mut lines: Vec<_> = findings
        .map(|found| format!("{}: {}: {}", found.pointer, found.rule, found.message))
        .collect();
    if report.unlisted_findings > 0 {
        lines.push(format!("… and {} more", report.unlisted_findings));
    }
    lines.push(format!("calls per turn: {:.2}", report.calls_per_turn));
    lines.extend(report.notes);
    let summary = match report.findings.len() + report.unlisted_findings as usize {
        0 => "no findings".into(),
        1 => "1 finding".into(),
        count => format!("{count} findings"),
    };

    let (lines, sound) = (lines.join("\n"), report.findings.is_empty());
    if args.repair {
        print_verbatim_json(report.repaired_json.trim_end())?;
        eprintln!("{lines}\n{summary}{}", if sound { "" } else { " mended" });
        return Ok(());
    }
    print(lines)?;
    anyhow::ensure!(sound, "{summary}; --repair prints the conversation mended");
    print(summary)
}
