//! `disable_parallel_tool_use`: where it belongs, and what it does to the calls per turn.

use super::findings::{self, Findings};
use super::json::Object;

const SETTING: &str = "disable_parallel_tool_use";

/// Mends the setting, and says so if it is why calls come one at a time.
pub fn check(body: &mut Object, calls_per_turn: f64, findings: &mut Findings) -> Option<String> {
    let given = body.original("tool_choice").filter(|choice| *choice != "null");
    let mut choice = given.and_then(Object::read).unwrap_or_else(|| {
        let mut choice = Object::default();
        choice.set("type", given.unwrap_or(r#""auto""#));
        choice
    });
    let (kind, in_force) = (choice.string("type"), choice.get(SETTING) == Some("true"));
    if let Some(value) = body.remove(SETTING) {
        findings.add_for_field(findings::MISPLACED_SETTING, SETTING);
        // `none` has no such field, and a value that is in its place already wins.
        if value != "null" && kind.as_deref() != Some("none") && choice.get(SETTING).is_none() {
            choice.set(SETTING, value);
            body.set("tool_choice", choice.write());
        }
    }
    let limit = match kind.as_deref() {
        Some("any" | "tool") => "exactly one call",
        _ => "at most one call",
    };
    (choice.get(SETTING) == Some("true") && calls_per_turn == 1.0).then(|| {
        let holds = if in_force { "holds" } else { "will hold" };
        format!(
            "tool_choice.{SETTING} {holds} calls per turn at 1: it allows {limit} in a turn. \
             Remove it to get parallel calls."
        )
    })
}
