//! What the simulated tools did and what the callers were told, and the check that the two agree.

use std::hash::{DefaultHasher, Hash, Hasher};

use tokio::time::Instant;
use toolfan_proto::{Outcome, Policy, ToolResult, TurnResult};

use super::{caller::Form, worker};
use crate::store::row::{Row, Settlement};

#[derive(Debug, Clone, Copy)]
pub struct Written {
    pub tool: &'static str,
    pub thing: &'static str,
}

/// All that one attempt told its caller.
pub struct Answer {
    pub form: Form,
    sent: Instant,
    pub finished: Vec<ToolResult>,
    pub result: Option<TurnResult>,
    pub was_refused: bool,
    pub is_late: bool,
    /// Its replica lived, and its caller listened to the end.
    pub must_be_whole: bool,
}

impl Answer {
    pub fn new(form: Form, sent: Instant) -> Self {
        let (finished, result) = (Vec::new(), None);
        Self {
            form,
            sent,
            finished,
            result,
            was_refused: false,
            is_late: false,
            must_be_whole: false,
        }
    }

    fn results(&self) -> &[ToolResult] {
        self.result.as_ref().map_or(&[], |result| &result.results)
    }
}

struct Call {
    written: Written,
    runs: Vec<Run>,
}

struct Run {
    began: Instant,
    /// When, and whether with an error.
    ended: Option<(Instant, bool)>,
    /// No two runs have the same.
    output: String,
}

impl Call {
    fn is_write(&self) -> bool {
        self.written.tool != worker::READ
    }

    /// A write that ran has one row, and whatever a row is sure of is true.
    fn agrees_with(&self, rows: &[&Row]) -> bool {
        let row = match rows {
            [] => return !self.is_write() || self.runs.is_empty(),
            [row] if self.is_write() => row,
            _ => return false,
        };
        let is_error = self.runs.first().and_then(|run| run.ended).map(|(_, is_error)| is_error);
        match (row.settlement(), &row.end) {
            (Some(Settlement::Ran { is_error: said, .. }), _) => is_error == Some(said),
            (Some(_), _) => self.runs.is_empty(),
            (None, Some(end)) if end.not_executed => self.runs.is_empty(),
            (None, Some(end)) if !end.in_doubt => {
                is_error == Some(end.outcome() == Outcome::Failed)
            }
            (None, _) => true,
        }
    }

    /// The run that the result came from, if it came from one.
    fn run_of(&self, result: &ToolResult) -> Option<&Run> {
        self.runs.iter().find(|run| run.output == text_of(result))
    }
}

struct Turn {
    policy: Policy,
    calls: Vec<Call>,
    answers: Vec<Answer>,
}

/// Counts of what happened, to show that a clean run was not an empty one.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Summary {
    pub turns: usize,
    /// Turns of which any attempt got a result.
    pub answered: usize,
    pub attempts: usize,
    pub refusals: usize,
    pub writes_run: usize,
    /// These count writes of which any attempt said so.
    pub not_executed: usize,
    pub in_doubt: usize,
    /// In doubt for one attempt, and certain for another.
    pub refined: usize,
    /// Rows of the server's ledger that stayed in doubt, and that a late result settled.
    pub open_rows: usize,
    pub settled_rows: usize,
    /// Of every event and its time.
    pub digest: u64,
}

impl Summary {
    pub fn add(&mut self, other: Self) {
        self.turns += other.turns;
        self.answered += other.answered;
        self.open_rows += other.open_rows;
        self.settled_rows += other.settled_rows;
        self.attempts += other.attempts;
        self.refusals += other.refusals;
        self.writes_run += other.writes_run;
        self.not_executed += other.not_executed;
        self.in_doubt += other.in_doubt;
        self.refined += other.refined;
        self.digest ^= other.digest;
    }
}

pub struct Ledger {
    turns: Vec<Turn>,
    has_panicked: bool,
    start: Instant,
    digest: DefaultHasher,
}

macro_rules! ensure {
    ($holds:expr, $($problem:tt)*) => {
        if !$holds {
            return Err(format!($($problem)*));
        }
    };
}

impl Ledger {
    pub fn new() -> Self {
        let (start, digest) = (Instant::now(), DefaultHasher::new());
        Self { turns: Vec::new(), has_panicked: false, start, digest }
    }

    /// Returns the turn's number. Its calls have the ids `NUMBER-INDEX`.
    pub fn add_turn(&mut self, calls: &[Written], policy: Policy) -> usize {
        let calls = calls.iter().map(|&written| Call { written, runs: Vec::new() });
        self.turns.push(Turn { policy, calls: calls.collect(), answers: Vec::new() });
        self.turns.len() - 1
    }

    /// Returns the run's output.
    pub fn begin_run(&mut self, id: &str) -> String {
        let runs = &mut self.call(id).runs;
        let output = format!("run {} of {id}", runs.len());
        runs.push(Run { began: Instant::now(), ended: None, output: output.clone() });
        output
    }

    pub fn end_run(&mut self, id: &str, output: &str, is_error: bool) {
        let run = self.call(id).runs.iter_mut().find(|run| run.output == output);
        run.unwrap().ended = Some((Instant::now(), is_error));
    }

    pub fn add_answer(&mut self, turn: usize, answer: Answer) {
        let outcomes: Vec<_> = answer.results().iter().map(|result| result.outcome).collect();
        (turn, outcomes, self.start.elapsed()).hash(&mut self.digest);
        self.turns[turn].answers.push(answer);
    }

    pub fn note_panic(&mut self) {
        self.has_panicked = true;
    }

    fn call(&mut self, id: &str) -> &mut Call {
        (id, self.start.elapsed()).hash(&mut self.digest);
        let (turn, index) = id.split_once('-').unwrap();
        &mut self.turns[turn.parse::<usize>().unwrap()].calls[index.parse::<usize>().unwrap()]
    }

    /// `rows` are the server's own ledger.
    pub fn check(&self, rows: &[Row]) -> Result<Summary, String> {
        ensure!(!self.has_panicked, "a task of a replica panicked");
        let mut summary = Summary { digest: self.digest.finish(), ..Summary::default() };
        for (number, turn) in self.turns.iter().enumerate() {
            turn.check(number).map_err(|problem| format!("turn {number}: {problem}"))?;
            summary.add(turn.summary());
            for (index, call) in turn.calls.iter().enumerate() {
                let id = format!("{number}-{index}");
                let is_its = |row: &&Row| row.facts.as_ref().unwrap().tool_use_id == id;
                let its = Vec::from_iter(rows.iter().filter(is_its));
                ensure!(call.agrees_with(&its), "call {id} ran {} times: {its:?}", call.runs.len());
            }
        }
        summary.open_rows = rows.iter().filter(|row| row.is_open()).count();
        summary.settled_rows = rows.iter().filter(|row| row.settlement().is_some()).count();
        Ok(summary)
    }
}

impl Turn {
    fn check(&self, number: usize) -> Result<(), String> {
        self.check_runs()?;
        for answer in &self.answers {
            self.check_form(number, answer)?;
            self.check_reads(answer)?;
            let told = answer.finished.iter().chain(answer.results());
            told.into_iter().try_for_each(|result| self.check_truth(result, answer))?;
        }
        Ok(())
    }

    /// No write runs twice, or before the writes that it must follow have succeeded.
    fn check_runs(&self) -> Result<(), String> {
        let writes = || self.calls.iter().enumerate().filter(|(_, call)| call.is_write());
        for (index, write) in writes() {
            ensure!(write.runs.len() <= 1, "the write {index} ran {} times", write.runs.len());
            let Some(run) = write.runs.first() else { continue };
            for (earlier, before) in writes().take_while(|(earlier, _)| *earlier < index) {
                let ended = before.runs.first().and_then(|run| run.ended);
                let succeeded = ended.is_some_and(|(at, is_error)| at <= run.began && !is_error);
                let is_right = succeeded || !self.must_follow(write, before);
                ensure!(is_right, "the write {index} did not wait for {earlier}");
            }
        }
        Ok(())
    }

    fn must_follow(&self, write: &Call, earlier: &Call) -> bool {
        match self.policy {
            Policy::Sequential => true,
            Policy::Parallel => false,
            _ => earlier.written.thing == write.written.thing,
        }
    }

    /// A read's result is from before the writes behind it, unless those are said to be in doubt.
    fn check_reads(&self, answer: &Answer) -> Result<(), String> {
        let told: Vec<_> = self.calls.iter().zip(answer.results()).collect();
        for (index, (read, result)) in told.iter().enumerate() {
            let Some((ended, _)) = read.run_of(result).and_then(|run| run.ended) else { continue };
            let writes = told[index + 1..].iter().filter(|(call, result)| {
                call.is_write() && !result.may_have_taken_effect && self.must_follow(call, read)
            });
            let is_early = writes.flat_map(|(write, _)| &write.runs).all(|run| ended <= run.began);
            ensure!(is_early, "call {index} was answered from after a later write");
        }
        Ok(())
    }

    /// An attempt ends on time, with one result for each call, in order, as its events told them.
    fn check_form(&self, number: usize, answer: &Answer) -> Result<(), String> {
        ensure!(!answer.is_late, "an attempt ended late");
        let Some(TurnResult { results, .. }) = &answer.result else {
            ensure!(answer.was_refused || !answer.must_be_whole, "an attempt had no result");
            return Ok(());
        };
        // A feed that is stopped or breaks off has only the calls that came.
        let is_whole = answer.form == Form::Whole;
        ensure!(!is_whole || results.len() == self.calls.len(), "a result is missing");
        for (index, result) in results.iter().enumerate() {
            ensure!(result.tool_use_id == format!("{number}-{index}"), "results are out of order");
            let told = answer.finished.iter().filter(|told| told.tool_use_id == result.tool_use_id);
            let told: Vec<_> = told.collect();
            ensure!(told.last() == Some(&result), "call {index} changed after it was told");
            // A feed's early results may be replaced when its message ends.
            let may_be_told_again = !is_whole && !self.calls[index].is_write();
            ensure!(told.len() == 1 || may_be_told_again, "call {index} was told twice");
        }
        Ok(())
    }

    fn check_truth(&self, result: &ToolResult, answer: &Answer) -> Result<(), String> {
        let (call, text) = (&self.calls[index_of(result)], text_of(result));
        let lie =
            || format!("call {} ran {:?}, and read {text:?}", index_of(result), call.runs.len());
        if matches!(result.outcome(), Outcome::Succeeded | Outcome::Failed) {
            let ended = call.run_of(result).and_then(|run| run.ended);
            ensure!(ended.is_some_and(|(_, is_error)| is_error == result.is_error), "{}", lie());
        } else if result.may_have_taken_effect {
            ensure!(text.contains("may have taken effect"), "{}", lie());
        } else if call.is_write() {
            // A message that broke off leaves its key free, for the whole message to use later.
            let is_allowed = |run: &Run| text.contains("broke off") && run.began >= answer.sent;
            ensure!(
                text.starts_with("Not executed") && call.runs.iter().all(is_allowed),
                "{}",
                lie()
            );
        }
        Ok(())
    }

    fn summary(&self) -> Summary {
        let refusals = self.answers.iter().filter(|answer| answer.was_refused).count();
        let answered = self.answers.iter().any(|answer| answer.result.is_some()).into();
        let mut summary = Summary {
            turns: 1,
            answered,
            attempts: self.answers.len(),
            refusals,
            ..Summary::default()
        };
        for (index, write) in self.calls.iter().enumerate().filter(|(_, call)| call.is_write()) {
            let results = || self.answers.iter().filter_map(|answer| answer.results().get(index));
            let in_doubt = results().any(|result| result.may_have_taken_effect);
            summary.writes_run += write.runs.len();
            summary.not_executed +=
                usize::from(results().any(|it| text_of(it).starts_with("Not executed")));
            summary.in_doubt += usize::from(in_doubt);
            summary.refined +=
                usize::from(in_doubt && results().any(|it| !it.may_have_taken_effect));
        }
        summary
    }
}

fn index_of(result: &ToolResult) -> usize {
    result.position.unwrap_or_default().call as usize
}

fn text_of(result: &ToolResult) -> &str {
    result.content.first().and_then(|content| content.as_text()).unwrap_or_default()
}
