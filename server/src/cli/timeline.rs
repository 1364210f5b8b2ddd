//! Draws which calls of a turn overlapped.

use std::{fmt::Write, time::Duration};

use console::{Alignment, Style, StyledObject, Term, pad_str};
use toolfan_proto::{ToolResult, TurnResult, time};

use crate::{telemetry::outcome_name, text::printable};

pub fn millis(time: Duration) -> String {
    format!("{:.*} ms", usize::from(time < Duration::from_millis(10)), time.as_secs_f64() * 1000.0)
}

/// The calls, with each batch replaced by its invocations.
pub fn calls(turn: &TurnResult) -> impl Iterator<Item = &ToolResult> + Clone {
    turn.results.iter().flat_map(|call| {
        if call.invocations.is_empty() { std::slice::from_ref(call) } else { &call.invocations }
    })
}

fn colour(call: &ToolResult) -> Style {
    if call.is_error { Style::new().red() } else { Style::new().green() }.for_stderr()
}

pub fn outcome(call: &ToolResult) -> StyledObject<String> {
    let doubt = if call.may_have_taken_effect { ", may have taken effect" } else { "" };
    colour(call).apply_to(outcome_name(call.outcome()).replace('_', " ") + doubt)
}

/// A dotted line is time spent waiting, and a solid one running.
pub fn draw(turn: &TurnResult) -> String {
    let names = calls(turn)
        .map(|call| console::measure_text_width(&printable(&call.tool_name, 128)))
        .max()
        .unwrap_or(0)
        .min(32);
    let width = usize::from(Term::stderr().size().1).saturating_sub(names + 28).clamp(10, 50);
    let whole = time(turn.elapsed).max(Duration::from_nanos(1));
    let column =
        |at: Duration| ((at.div_duration_f64(whole) * width as f64).round() as usize).min(width);
    let mut text = String::from("\n");
    for call in calls(turn) {
        let (waited, ran) = (time(call.waited), time(call.ran));
        let start = column(waited).min(width - 1);
        let length =
            if call.attempts == 0 { 0 } else { column(waited + ran).saturating_sub(start).max(1) };
        let name = printable(&call.tool_name, 128);
        let (name, bar) = (
            pad_str(&name, names, Alignment::Left, Some("…")),
            colour(call).apply_to("█".repeat(length)),
        );
        let (before, after) = ("·".repeat(start), " ".repeat(width - start - length));
        let _ =
            writeln!(text, "{name}  {before}{bar}{after} {:>9}  {}", millis(ran), outcome(call));
    }
    let count = calls(turn).count();
    text + &format!("{count} call{} in {}\n\n", if count == 1 { "" } else { "s" }, millis(whole))
}
