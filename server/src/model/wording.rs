//! Everything that toolfan itself says to the model: what happened, whether the call ran, and what
//! could be tried.

use std::time::Duration;

use toolfan_proto::Outcome;

use super::{CallId, Ending, Gate, Reach, Stop};
use crate::text::clip;

const IN_DOUBT: &str = "It may have taken effect: check before repeating it.";
const STATE_LOST: &str = "The tool's state is lost, and its next call starts afresh.";

pub const EMPTY_ERROR: &str = "The tool failed without giving a reason.";
/// Opens an error where the provider has no flag for one.
pub const ERROR_MARK: &str = "Error: ";
pub const FIRST_FRAME: &str = "[the image is the first frame of an animation]";
pub const NO_OUTPUT: &str = "(no output)";
pub const ATTACHED_BELOW: &str = "[output attached below]";
/// Stand in messages that a mend has emptied.
pub const MOVED: &str = "[a tool result was moved from here to follow its call]";
pub const BLANK: &str = "[empty message]";
/// Stands for a blank name, where the provider takes none.
pub const UNNAMED_TOOL: &str = "unnamed_tool";
pub const NO_TAB_STATE: &str =
    "The action ran, but its tool gave no valid list of the open tabs. Do not repeat it.";
pub const BROKEN_OFF: &str =
    "Not executed: the message broke off before its end. Make the call again.";
pub const SUPERSEDED: &str =
    "Not executed: another model took over after this call was written. Call it again if needed.";

/// For a write that was in doubt when its turn was first answered.
pub const NEVER_BEGAN: &str =
    "Not executed: the call was stopped before it began. It can be tried again.";
pub const RESOLVED_AS_DONE: &str = "No result came back for this call, but an operator found that it took effect. Do not repeat it.";
pub const RESOLVED_AS_NOT_DONE: &str = "No result came back for this call, and an operator found that it had no effect. It can be tried again.";

/// Why a repeat of a turn does not get a call's output.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Missing {
    Dropped,
    /// The repeat has another context, conversation or set of allowed tools.
    Withheld,
}

/// What the wording needs to know of a call.
pub struct Subject<'a> {
    pub write: bool,
    pub toolset: &'a str,
    pub timeout: Duration,
    /// An earlier attempt reached a worker.
    pub attempted: bool,
}

/// The text for an ending that has no content of its own. `name` describes an earlier call.
pub fn explain(ending: Ending, call: &Subject, name: impl Fn(CallId) -> String) -> Option<String> {
    let aftermath =
        if call.write { IN_DOUBT } else { "It changed nothing and can be tried again." };
    let opening = if call.attempted { "Not completed" } else { "Not executed" };
    let not_run = |why: &str| format!("{opening}: {why}.");
    Some(match ending {
        Ending::Answered { .. } | Ending::Unfit(_) | Ending::Given(_) | Ending::Adopted { .. } => {
            return None;
        }
        Ending::Unknown { .. } => unreported(call.write),
        Ending::Lost { stateful: true } => {
            format!("The worker was lost during the call. {aftermath} {STATE_LOST}")
        }
        Ending::Lost { .. } => format!("The worker was lost during the call. {aftermath}"),
        Ending::StateLost => {
            format!("Not executed: the worker of this conversation is gone. {STATE_LOST}")
        }
        Ending::TooLarge { limit } => not_run(&format!(
            "the input is too large for this tool, which takes less than {limit} bytes. Send less"
        )),
        Ending::Unavailable
        | Ending::Stopped(Stop::CallDeadline | Stop::TurnDeadline, Reach::NoWorker) => {
            not_run("the tool is unavailable right now. Try again later, or do without it")
        }
        Ending::Stopped(stop, reach) => {
            let what = match stop {
                Stop::CallDeadline => format!("timed out after {:?}", call.timeout),
                Stop::TurnDeadline => "timed out at the turn's deadline".into(),
                Stop::Cancelled => "was cancelled".into(),
                Stop::Shutdown => "was cancelled by a shutdown of the tool service".into(),
            };
            let waiting = match reach {
                Reach::Delivered => {
                    return Some(format!("The call {what} while running. {aftermath}"));
                }
                Reach::Order => "before it could start",
                Reach::Held(Gate::Record) => "while waiting to be recorded",
                Reach::NoWorker | Reach::NoSlot => "while waiting for a free worker",
            };
            not_run(&format!("the call {what} {waiting}. It can be tried again"))
        }
        Ending::Skipped { after } => not_run(&format!(
            "the earlier call {} did not succeed. Call this again if it is still needed",
            name(after)
        )),
        Ending::SkippedInDoubt { after } => not_run(&format!(
            "the earlier call {} may still be running and could change the result. Try again later",
            name(after)
        )),
        // The provider prescribes these two.
        Ending::SkippedInToolset if call.toolset == "computer" => {
            "Not executed: an earlier computer action in this turn failed.".into()
        }
        Ending::SkippedInToolset => "Not executed: an earlier action in this turn failed.".into(),
    })
}

pub fn cut_off(stop_reason: &str) -> String {
    format!(
        "Not executed: the message was cut off ({}), so the input may be incomplete. \
         Call again and send less at once.",
        clip(stop_reason, 60)
    )
}

pub fn halted(stop_reason: &str) -> String {
    let reason = clip(stop_reason, 60);
    format!(
        "Not executed: the message ended with the stop reason {reason}, under which no call runs."
    )
}

/// `nearest` are the names to suggest in its place.
pub fn unknown_tool(name: &str, nearest: &[&str], just_started: bool) -> String {
    let name = clip(name, 64);
    let mut text = match just_started {
        true => format!("Not executed: unknown tool {name:?}, unless it is still starting up."),
        false => format!("Not executed: unknown tool {name:?}."),
    };
    if !nearest.is_empty() {
        text += &format!(" The nearest available tools are: {}.", nearest.join(", "));
    }
    text
}

pub fn not_connected_yet() -> String {
    "Not executed: the tool service has just started and this tool has not connected yet. Try again.".into()
}

pub fn invalid_input(problem: &str) -> String {
    format!("Not executed: invalid input: {problem}. Correct it and call again.")
}

/// For a call that an earlier attempt at the turn took on and never reported.
pub fn unreported(write: bool) -> String {
    let aftermath = if write { IN_DOUBT } else { "It can be tried again." };
    format!("No result came back for this call. {aftermath}")
}

/// How an earlier attempt at the turn ended a call, in place of its output.
pub fn without_output(outcome: Outcome, in_doubt: bool, has_run: bool, why: Missing) -> String {
    let missing = match why {
        Missing::Dropped => "is no longer stored",
        Missing::Withheld => "was for a request with another context, and is withheld",
    };
    match outcome {
        _ if in_doubt => unreported(true),
        Outcome::Succeeded => format!(
            "The call succeeded, but its output {missing}. Do not repeat it if it changes anything."
        ),
        Outcome::Failed => format!(
            "The call failed, and its output {missing}. If it changes anything, check before repeating it."
        ),
        _ if has_run => {
            format!("The call did not finish, and changed nothing. The reason {missing}.")
        }
        _ => format!("Not executed: the reason {missing}."),
    }
}

/// Stands where text was cut out.
pub fn cut_mark(original: usize) -> String {
    format!("\n[… cut from {original} bytes …]\n")
}

/// Stands for content that could not be passed on.
pub fn omitted(what: &str, why: &str) -> String {
    format!("[{what} omitted: {why}]")
}

pub fn scaled(from: (u32, u32), to: (u32, u32)) -> String {
    format!("[image reduced from {}x{} to {}x{} px to fit a limit]", from.0, from.1, to.0, to.1)
}

/// Points from a batch's JSON to one of the images that follow it, counted from 1.
pub fn attached_image(number: usize) -> String {
    format!("[image {number}, attached]")
}

/// Heads images and files that have to travel in a user's message.
pub fn output_of(call_id: &str) -> String {
    format!("[output of tool call {call_id}, not from the user]")
}

/// Heads the content of a result that cannot stay one. `fields` are its others, as JSON.
pub fn stray_result(fields: &str) -> String {
    format!("[tool output, not from the user, that no call here waits for: {fields}]")
}

/// Stands for a call that can get no result.
pub fn unsettled_call(block: &str) -> String {
    format!("[tool call whose outcome is unknown: {block}]")
}

/// Stands for a `tool_reference` that cannot be sent as one.
pub fn tool_reference(name: &str) -> String {
    format!("[reference to the tool {name}]")
}

/// Keeps a name that was too long to stay in its call.
pub fn renamed_call(name: &str) -> String {
    format!("[the next tool call was written with this name: {name}]")
}

/// Adds what a tool said when it gave its call up. The explanation stays first, where no cut takes it.
pub fn with_cause(explanation: String, cause: &str) -> String {
    match cause.is_empty() {
        true => explanation,
        false => format!("{explanation} The tool said: {}", clip(cause, 4000)),
    }
}
