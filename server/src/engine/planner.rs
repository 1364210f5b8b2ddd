//! Looks a call up in the catalog, checks its input, and says whether and how it can run.

use std::sync::Arc;

use tokio::time::Instant;
use toolfan_proto::{Answer, Format, Outcome};

use super::context::Context;
use super::step::{Step, WriteNotes, Written, answer_for, name_of};
use super::suggestions::Suggestions;
use crate::catalog::{Catalog, Listing, tool_key};
use crate::format::{self, ToolCall};
use crate::model::{Ending, wording};
use crate::reply::{CallReply, Output, Part};
use crate::turn::Plan;

pub struct Planner<'a> {
    context: &'a Context,
    catalog: &'a Catalog,
    format: Format,
    /// The stop reason, if the message ended with one under which no call runs.
    halt: Option<&'a str>,
    /// Workers may still be on their way to a server that has just started.
    starting: bool,
}

impl<'a> Planner<'a> {
    pub fn new(
        context: &'a Context,
        catalog: &'a Catalog,
        format: Format,
        halt: Option<&'a str>,
    ) -> Self {
        let startup = &context.engine.startup;
        let starting = startup.lasts_at(context.started) && startup.lasts_at(Instant::now());
        Self { context, catalog, format, halt, starting }
    }

    fn find(&self, block: &ToolCall, name: &str) -> Option<&'a Arc<Listing>> {
        let namespaced = Some(&block.namespace).filter(|namespace| !namespace.is_empty());
        let namespaced = namespaced.and_then(|namespace| self.catalog.find(namespace, name));
        namespaced
            .or_else(|| self.catalog.find(&block.toolset, name))
            .filter(|tool| self.context.allows(&tool.key))
    }

    /// Whether the call names a tool that it may use and that no worker has offered.
    pub fn misses(&self, block: &ToolCall, call: &Written) -> bool {
        let name = call.name(block);
        let allows = |group: &str| self.context.allows(&tool_key(group, name));
        self.find(block, name).is_none()
            && call.input.is_ok()
            && self.halt.is_none()
            && answer_for(&self.context.options, block, call.position).is_none()
            && (allows(&block.toolset) || !block.namespace.is_empty() && allows(&block.namespace))
    }

    /// The part holds the call's reply already if it cannot run.
    pub fn plan(
        &self,
        block: &ToolCall,
        call: Written,
        suggestions: &mut Suggestions,
    ) -> (Step, Part) {
        let (settings, options) = (self.context.settings(), &self.context.options);
        let tool = self.find(block, call.name(block));
        let missing = tool.is_none() && self.starting && self.misses(block, &call);
        let Written { position, invoked, input } = call;
        let name = name_of(block, position, &invoked);
        let (footprint, verdicts) = match (tool, &input) {
            (Some(tool), Ok(input)) => {
                let checked = tool.check(input, settings.max_input_depth);
                (checked.footprint, Some(checked.verdicts))
            }
            _ => Default::default(),
        };
        let mut accepts = format::accepts(self.format, block);
        if position.invocation.is_some() {
            accepts.blocks = &[];
        }

        let write = tool.is_none_or(|tool| tool.write);
        let kept_input = input.as_deref().ok().filter(|_| write && settings.ledger_inputs);
        let notes = kept_input.map(WriteNotes::with_input);

        let unfit = |outcome, text| (Ending::Unfit(outcome), CallReply::not_run(outcome, text));
        let invalid = |problem: &str| unfit(Outcome::InvalidInput, wording::invalid_input(problem));
        let work = match (answer_for(options, block, position), self.halt, input, verdicts) {
            (Some(Answer { content, is_error }), ..) => {
                let outcome = if *is_error { Outcome::Failed } else { Outcome::Succeeded };
                let output = Output::new(content.clone(), *is_error, accepts);
                Err((Ending::Given(outcome), CallReply { outcome, output, ..CallReply::default() }))
            }
            (_, Some(reason), ..) => {
                let reply = CallReply::not_run(Outcome::Skipped, format::stop::explain(reason));
                Err((Ending::Given(Outcome::Skipped), reply))
            }
            _ if block.superseded => {
                let reply = CallReply::not_run(Outcome::Skipped, wording::SUPERSEDED.into());
                Err((Ending::Given(Outcome::Skipped), reply))
            }
            (.., Err(problem), _) => Err(invalid(problem)),
            (.., None) if missing && self.context.engine.startup.expects_workers() => {
                Err(unfit(Outcome::Unavailable, wording::not_connected_yet()))
            }
            (.., None) => {
                let nearest = suggestions.nearest(name, self.catalog, self.context);
                Err(unfit(Outcome::UnknownTool, wording::unknown_tool(name, &nearest, missing)))
            }
            (.., Some(Err(problem))) => Err(invalid(&problem)),
            (.., Ok(input), Some(Ok(verdicts))) => Ok((input, verdicts)),
        };
        let (work, ending, reply) = match work {
            Ok(work) => (Some(work), None, CallReply::default()),
            // A superseded call was never meant to run, so it holds nothing up.
            Err((_, reply)) if block.superseded => {
                (None, Some(Ending::Given(Outcome::Succeeded)), reply)
            }
            Err((ending, reply)) => (None, Some(ending), reply),
        };

        let given = options.timeout_for(&block.id, [name, &block.name]);
        let timeout = [given, tool.and_then(|tool| tool.timeout)].into_iter().flatten().min();
        let plan = Plan {
            write,
            footprint,
            toolset: block.toolset.clone(),
            timeout: timeout.unwrap_or(settings.call_timeout),
            ending,
        };
        let step = Step { write: notes, ..Step::new(tool.cloned(), plan, accepts, work) };
        (step, Part { position, invoked, reply })
    }
}
