//! Runs a turn: from its request, through the state machine and the dispatcher, to its reply.
//!
//! Every RPC makes a [`Run`]. It is one future, with no task for any call.

mod admit;
mod conclude;
mod drive;
mod feed;
mod fingerprint;
mod journal;
mod keyed;
mod options;
mod pace;
mod registry;
mod step;
mod submit;
mod watch;

use std::pin::Pin;
use std::sync::{Arc, atomic::Ordering::Relaxed};

use tokio::time::{Instant, Sleep};
use tokio_util::task::AbortOnDropHandle;
use toolfan_proto::{Format, TurnOptions, turn_event::Event};

use self::journal::Journal;
use self::keyed::Repeat;
use self::options::Options;
pub use self::pace::Pace;
pub use self::registry::{Inbox, Registry, Signal};
use self::step::Step;
pub use self::watch::{Dispatch, Watcher, event_queue};
use crate::admission::Permit;
use crate::dispatch::{Holder, Owner};
use crate::format::ToolCall;
use crate::record::KeyHash;
use crate::refusal::Refusal;
use crate::reply::Part;
use crate::service::Scope;
use crate::telemetry::Trace;
use crate::turn::{Action, Turn};

/// Bounds what one turn holds, and adds to the record, before its images are shrunk to fit.
const HELD_ATTACHMENTS: usize = 64 << 20;

/// What the transport knows of a turn.
pub struct Arrival {
    pub scope: Arc<Scope>,
    pub permit: Arc<Permit>,
    pub trace: Trace,
    pub rpc_deadline: Option<Instant>,
}

pub struct Run {
    scope: Arc<Scope>,
    permit: Arc<Permit>,
    trace: Trace,
    options: Options,
    /// The turn's id. A repeat takes on that of the first attempt.
    id: u128,
    registered_id: Option<u128>,
    key: Option<KeyHash>,
    started: Instant,

    format: Format,
    calls: Vec<ToolCall>,
    steps: Vec<Step>,
    /// The ending of each step.
    parts: Vec<Part>,
    fingerprint: Option<Box<blake3::Hasher>>,
    least_response: usize,
    text_held: usize,
    /// What images and files may still take, counted as in the response.
    attachment_room: usize,

    machine: Turn,
    actions: Vec<Action>,
    owner: Arc<Owner>,
    inbox: Inbox,
    timer: Option<Pin<Box<Sleep>>>,
    images: Vec<AbortOnDropHandle<()>>,
    preparing: usize,
    /// The conversation, and its holders as the turn found them.
    conversation: Option<(KeyHash, Vec<Holder>)>,

    watcher: Option<Watcher>,
    /// It is the one that runs its key in this process.
    leading: bool,
    followers: Vec<Inbox>,
    /// It has been attempted before, or since.
    repeated: bool,
    repeat: Option<Box<Repeat>>,
    journal: Option<Box<Journal>>,
    /// It was accepted, and has not been reported as ended.
    accepted: bool,
}

impl Run {
    pub fn new(arrival: Arrival, options: Option<TurnOptions>) -> Result<Box<Self>, Refusal> {
        let Arrival { scope, permit, trace, rpc_deadline } = arrival;
        if scope.service.phase.draining.is_cancelled() {
            return Err(Refusal::ShuttingDown);
        }
        let started = Instant::now();
        let options = Options::read(
            options.unwrap_or_default(),
            &scope.service.settings,
            started,
            rpc_deadline,
        )?;
        let key = (!options.key.is_empty()).then(|| scope.namespace.hash(&options.key));
        let (id, inbox) = (rand::random(), Inbox::default());
        scope.namespace.running.enter(id, key, &inbox);
        Ok(Box::new(Self {
            machine: Turn::new(options.policy, options.deadline),
            format: options.format,
            attachment_room: options.budget.response.max(HELD_ATTACHMENTS),
            fingerprint: key.map(|_| Box::default()),
            scope,
            permit,
            trace,
            options,
            id,
            registered_id: Some(id),
            key,
            started,
            calls: Vec::new(),
            steps: Vec::new(),
            parts: Vec::new(),
            least_response: 0,
            text_held: 0,
            actions: Vec::new(),
            owner: Arc::default(),
            inbox,
            timer: None,
            images: Vec::new(),
            preparing: 0,
            conversation: None,
            watcher: None,
            leading: false,
            followers: Vec::new(),
            repeated: false,
            repeat: None,
            journal: None,
            accepted: false,
        }))
    }

    /// With a key a turn outlives its RPC.
    pub fn is_keyed(&self) -> bool {
        self.key.is_some()
    }

    pub fn inbox(&self) -> &Inbox {
        &self.inbox
    }

    pub fn watch(&mut self, watcher: Watcher) {
        self.owner.watched.store(watcher.live, Relaxed);
        self.watcher = Some(watcher);
    }

    /// Gives the watcher its last event.
    pub fn tell_end(mut self: Box<Self>, end: Result<toolfan_proto::TurnResult, Refusal>) {
        if let Some(watcher) = self.watcher.take() {
            watcher.send(end.map(Event::Result), Some(self.permit.clone()));
        }
    }

    fn tell(&self, event: Event) {
        if matches!(event, Event::Started(_) | Event::Progress(_)) {
            self.followers
                .iter()
                .for_each(|follower| follower.offer(Signal::Relayed(event.clone())));
        }
        if let Some(watcher) = &self.watcher {
            watcher.tell(event, self.steps.len());
        }
    }

    fn call_of(&self, step: usize) -> &ToolCall {
        &self.calls[self.parts[step].position.call as usize]
    }

    fn name_of(&self, step: usize) -> &str {
        step::name_of(self.call_of(step), self.parts[step].position, &self.parts[step].invoked)
    }
}

/// A turn's id as callers see it.
pub fn hex(id: u128) -> String {
    const_hex::encode(id.to_be_bytes())
}
