//! Shows each call's state while a turn runs: in place on a terminal, and otherwise line by line.

use std::{collections::HashMap, time::Duration};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use toolfan_proto::{Position, turn_event::Event};

use super::timeline::outcome;
use crate::text::printable;

pub struct Live {
    board: MultiProgress,
    calls: HashMap<Option<Position>, ProgressBar>,
}

impl Live {
    pub fn new() -> Self {
        Self { board: MultiProgress::new(), calls: HashMap::new() }
    }

    pub fn update(&mut self, event: &Event) {
        let (position, name, state) = match event {
            Event::Started(call) => (
                call.position,
                call.tool_name.as_str(),
                format!("running on {}", printable(&call.worker, 60)),
            ),
            Event::Progress(call) => {
                let percent = call
                    .fraction
                    .map(|fraction| format!("{:.0}% ", 100.0 * fraction))
                    .unwrap_or_default();
                (call.position, "", percent + &printable(&call.message, 200))
            }
            Event::Finished(call) => {
                (call.position, call.tool_name.as_str(), outcome(call).to_string())
            }
            Event::Accepted(_) | Event::Result(_) => return,
        };
        let line = self.calls.entry(position).or_insert_with(|| {
            let style =
                ProgressStyle::with_template("{spinner} {prefix:28!} {elapsed:>3}  {wide_msg}")
                    .expect("the template is valid");
            let line = ProgressBar::no_length().with_style(style).with_prefix(printable(name, 128));
            self.board.add(line.with_finish(ProgressFinish::AndClear))
        });
        if self.board.is_hidden() {
            return eprintln!("{}: {state}", line.prefix());
        }
        match event {
            Event::Finished(_) => line.finish_with_message(state),
            _ => line.set_message(state),
        }
        // Each ticker is a thread, so a large turn goes without.
        if matches!(event, Event::Started(_))
            && position.is_some_and(|at| at.call + at.invocation() < 32)
        {
            line.enable_steady_tick(Duration::from_millis(80));
        }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.calls.values().for_each(ProgressBar::finish_and_clear);
        let _ = self.board.clear();
    }
}
