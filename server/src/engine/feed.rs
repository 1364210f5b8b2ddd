//! Accepts a turn that the model is still writing. Reads start early; writes wait for its end.

use futures_util::{Stream, StreamExt};
use toolfan_proto::Format;

use super::calls::too_many_calls;
use super::context::Context;
use super::driver::Driver;
use crate::format::ModelTurn;
use crate::format::stream::{Assembler, Progress};
use crate::refusal::Refusal;
use crate::turn::Halted;

pub async fn accept(
    driver: &mut Driver<'_>,
    mut events: impl Stream<Item = Result<String, Refusal>> + Unpin,
) -> Result<(), Refusal> {
    let context = driver.context;
    if !matches!(context.options.format, Format::Unspecified | Format::Anthropic) {
        return Err(Refusal::BadOption("format must be Anthropic's for a feed".into()));
    }
    driver.calls.format = Format::Anthropic;
    driver.announce();
    let (mut assembler, mut starts_early) = (Assembler::default(), true);
    while let Some(event) = driver.until_stopped(events.next()).await.flatten() {
        let size_before = assembler.size();
        let progress = assembler.push(&event?)?;
        admit_growth(&assembler, size_before, context)?;
        let fresh = assembler.complete().get(driver.calls.blocks.len()..).unwrap_or_default();
        match progress {
            Progress::Ended => break,
            Progress::FellBack => {
                driver.start_over();
                starts_early = false;
            }
            Progress::Continues if starts_early && !fresh.is_empty() => {
                driver.plan(fresh.to_vec(), None).await?;
                driver.start_early();
            }
            Progress::Continues => {}
        }
    }
    if !driver.is_stopped() {
        assembler.check_started()?;
    }
    accept_whole(driver, assembler.finish()?).await
}

fn admit_growth(fed: &Assembler, size_before: usize, context: &Context) -> Result<(), Refusal> {
    let settings = context.settings();
    context.permit.reserve(2 * (fed.size() - size_before))?;
    if fed.begun() > settings.max_calls {
        return Err(too_many_calls(settings.max_calls));
    }
    if fed.size() > settings.max_request_bytes {
        let (what, limit) = ("the size of the calls", settings.max_request_bytes);
        return Err(Refusal::OverLimit { what, limit, setting: "max_request_bytes" });
    }
    Ok(())
}

async fn accept_whole(driver: &mut Driver<'_>, turn: ModelTurn) -> Result<(), Refusal> {
    let ModelTurn { calls, halt, .. } = turn;
    // The end of a message can void or remove calls that had looked complete.
    if halt.is_some() || !driver.calls.are_start_of(&calls) {
        driver.start_over();
    }
    let early = driver.calls.blocks.len();
    driver.plan(calls[early..].to_vec(), halt.as_deref()).await?;
    if halt.is_none() {
        driver.calls.check_answers(driver.context)?;
    }
    let start = driver.use_key(halt.map(|_| Halted::Fed)).await?;
    // A repeat's early reads may have seen the first attempt's later writes, so they do not count.
    if early > 0 && !start.runs_calls() {
        driver.start_over();
        driver.plan(calls, None).await?;
    }
    driver.seal(start);
    Ok(())
}
