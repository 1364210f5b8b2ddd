//! Reads a turn's calls and plans them. Whatever refuses a turn does so here, before any call runs.

use std::{task::Poll, time::Duration};

use tokio::time::Instant;
use toolfan_proto::{
    InspectTurnResponse, InspectedCall, ToolUse, TurnAccepted, turn_event::Event,
    turn_request::Turn,
};

use super::step::{self, Planner, Request};
use super::{Run, fingerprint, hex};
use crate::catalog::Catalog;
use crate::dispatch::Affinity;
use crate::format::{self, ModelTurn, ReadTurnError, ToolCall};
use crate::refusal::Refusal;
use crate::reply::Budget;
use crate::turn::Fate;

/// What a step holds beside its input.
const STEP_BYTES: usize = 2048;

impl Run {
    /// Accepts the turn, which [`Run::finish`] then runs.
    pub async fn accept(&mut self, turn: Option<Turn>) -> Result<(), Refusal> {
        self.scope.namespace.pace.wait(turn.as_ref().map_or(0, Turn::encoded_len)).await;
        let ModelTurn { calls, halt, .. } = self.read(turn)?;
        self.add_calls(calls, halt.as_deref()).await?;
        self.check_answers()?;
        if self.is_keyed() {
            Box::pin(self.claim_key()).await?;
        }
        self.announce();
        Ok(())
    }

    /// Says what the turn holds, and runs nothing.
    pub fn inspect(&mut self, turn: Option<Turn>) -> Result<InspectTurnResponse, Refusal> {
        let ModelTurn { calls, halt, .. } = self.read(turn)?;
        let requests = self.expand(calls)?;
        let catalog = self.scope.namespace.dispatcher.catalog().clone();
        let planner = self.planner(&catalog, halt.as_deref());
        let inspect = |request: Request| {
            let (position, call) = (request.position, &self.calls[request.position.call as usize]);
            let name = step::name_of(call, position, &request.invoked).to_owned();
            let input_json = request.input.clone().unwrap_or_default();
            let is_object = serde_json::from_str::<serde::de::IgnoredAny>(&input_json).is_ok()
                && input_json.trim_start().starts_with('{');
            let (step, _) = planner.plan(call, request);
            InspectedCall {
                answer_key: step::answer_key(call, position),
                effect: step.tool.as_ref().map(|tool| tool.effect().into()).unwrap_or_default(),
                runnable: step.work.is_some()
                    || (step.tool.is_none()
                        && is_object
                        && matches!(step.plan.fate, Fate::Fails(_))),
                call: Some(ToolUse {
                    id: call.id.clone(),
                    name,
                    input_json,
                    toolset: step
                        .tool
                        .as_ref()
                        .map_or(&call.toolset, |tool| &tool.newest().spec.toolset)
                        .clone(),
                }),
                position: Some(position),
            }
        };
        Ok(InspectTurnResponse { calls: requests.into_iter().map(inspect).collect() })
    }

    fn read(&mut self, turn: Option<Turn>) -> Result<ModelTurn, ReadTurnError> {
        let turn = match turn.ok_or(ReadTurnError::Missing)? {
            Turn::TurnJson(text) => format::read_turn(&text, self.options.format)?,
            Turn::ToolUses(uses) => format::read_tool_uses(uses.calls, self.options.format)?,
        };
        self.format = turn.format;
        Ok(turn)
    }

    pub(super) fn announce(&mut self) {
        self.accepted = true;
        if self.watcher.as_ref().is_some_and(|watcher| watcher.live) {
            self.tell(Event::Accepted(TurnAccepted { turn_id: hex(self.id) }));
        }
    }

    /// Appends calls and their steps. Nothing starts until the machine is given them.
    pub(super) async fn add_calls(
        &mut self,
        calls: Vec<ToolCall>,
        halt: Option<&str>,
    ) -> Result<(), Refusal> {
        let requests = self.expand(calls)?;
        self.permit.reserve(requests.len() * (STEP_BYTES + self.options.context_bytes))?;
        if let Some(end) = self.scope.service.startup_ends(self.started)
            && self.scope.namespace.expects_workers()
        {
            Box::pin(self.await_returning_workers(&requests, halt, end)).await;
        }

        let first = self.steps.len();
        let (mut steps, mut parts) =
            (std::mem::take(&mut self.steps), std::mem::take(&mut self.parts));
        steps.reserve(requests.len());
        parts.reserve(requests.len());
        {
            let catalog = self.scope.namespace.dispatcher.catalog();
            let planner = self.planner(&catalog, halt);
            for request in requests {
                let (step, part) =
                    planner.plan(&self.calls[request.position.call as usize], request);
                steps.push(step);
                parts.push(part);
            }
        }
        (self.steps, self.parts) = (steps, parts);
        if self.steps[first..]
            .iter()
            .any(|step| step.tool.as_ref().is_some_and(|tool| tool.stateful))
        {
            Box::pin(self.find_conversation()).await;
        }
        Ok(())
    }

    fn expand(&mut self, mut calls: Vec<ToolCall>) -> Result<Vec<Request>, Refusal> {
        let limit = self.scope.service.settings.max_calls;
        let room = limit.saturating_sub(self.steps.len());
        let mut requests = Vec::with_capacity(calls.len().min(room));
        for (index, call) in calls.iter_mut().enumerate() {
            if let Some(hasher) = &mut self.fingerprint {
                [&call.id, &call.name, &call.toolset, &call.namespace]
                    .iter()
                    .for_each(|text| fingerprint::add_text(hasher, text));
                fingerprint::add_json(hasher, &call.input);
            }
            let before = requests.len();
            step::expand(
                call,
                self.calls.len() + index,
                &self.options,
                room - before,
                &mut requests,
            );
            if requests.len() > room {
                return Err(step::too_many_calls(limit));
            }
            let names = requests[before..]
                .iter()
                .map(|request| step::name_of(call, request.position, &request.invoked));
            self.least_response +=
                names.map(|name| Budget::least_for(&call.id, name, call.echoed())).sum::<usize>();
        }
        if self.least_response + Budget::LEAST > self.options.budget.response {
            let least = self.least_response + Budget::LEAST;
            return Err(Refusal::BadOption(format!(
                "max_response_bytes must be at least {least} to answer these calls"
            )));
        }
        match self.calls.is_empty() {
            true => self.calls = calls,
            false => self.calls.append(&mut calls),
        }
        Ok(requests)
    }

    fn planner<'a>(&'a self, catalog: &'a Catalog, halt: Option<&'a str>) -> Planner<'a> {
        let service = &self.scope.service;
        let starting = service.startup_ends(self.started).is_some()
            && service.startup_ends(Instant::now()).is_some();
        Planner {
            scope: &self.scope,
            options: &self.options,
            catalog,
            format: self.format,
            halt,
            starting,
        }
    }

    /// An answer under a mistyped id would let a write run that a person refused.
    pub(super) fn check_answers(&self) -> Result<(), Refusal> {
        if self.options.answers.is_empty() {
            return Ok(());
        }
        let keys = (0..self.steps.len())
            .map(|step| step::answer_key(self.call_of(step), self.parts[step].position));
        let keys: std::collections::HashSet<String> = keys.collect();
        match self.options.answers.keys().find(|key| !keys.contains(*key)) {
            Some(key) => Err(Refusal::BadOption(format!(
                "answers[{:?}] matches no call",
                crate::text::clip(key, 100)
            ))),
            None => Ok(()),
        }
    }

    /// Holds the turn back while tools that it calls may be reconnecting after a restart. Their
    /// effects decide its order, so no call can start without them.
    async fn await_returning_workers(
        &mut self,
        requests: &[Request],
        halt: Option<&str>,
        end: Instant,
    ) {
        let dispatcher = self.scope.namespace.dispatcher.clone();
        let mut changes = dispatcher.changes();
        // Half of the turn's time is left for its other calls.
        let end = end
            .min(self.started + self.options.deadline.saturating_duration_since(self.started) / 2);
        while self.scope.namespace.expects_workers() {
            let patience = {
                let catalog = dispatcher.catalog();
                let planner = self.planner(&catalog, halt);
                let calls = requests
                    .iter()
                    .map(|request| (&self.calls[request.position.call as usize], request));
                let timeouts = calls.filter(|(call, request)| planner.misses(call, request)).map(
                    |(call, request)| {
                        self.options
                            .timeout_for(&call.id, [&request.invoked, &call.name])
                            .unwrap_or(Duration::MAX)
                    },
                );
                timeouts.max()
            };
            let Some(patience) = patience else { return };
            let until =
                self.started.checked_add(patience).map_or(end, |deadline| deadline.min(end));
            let stopped = std::future::poll_fn(|context| {
                self.inbox
                    .take(context.waker())
                    .into_iter()
                    .for_each(|signal| drop(self.receive(signal, Instant::now())));
                self.machine.stopped().map_or(Poll::Pending, Poll::Ready)
            });
            tokio::select! {
                _ = changes.changed() => {}
                _ = stopped => return,
                () = tokio::time::sleep_until(until) => return,
            }
        }
    }

    async fn find_conversation(&mut self) {
        if self.options.conversation.is_empty() || self.conversation.is_some() {
            return;
        }
        let namespace = self.scope.namespace.clone();
        let name = namespace.hash(&self.options.conversation);
        let holders = namespace.holders(name);
        if let Some(peers) = self.scope.service.peers.get().cloned() {
            let _ =
                tokio::time::timeout_at(self.options.deadline, peers.load_holders(name, &holders))
                    .await;
        }
        self.conversation = Some((name, holders.lock().clone()));
        let seed = u128::from_le_bytes(name) as u64;
        self.owner.affinity.get_or_init(|| Affinity::of_conversation(holders, seed));
    }
}
