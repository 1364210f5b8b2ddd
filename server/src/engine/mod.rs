//! Runs turns. It reads a request, carries out what the machine in [`crate::turn`] decides, and
//! builds the reply.
//!
//! Each request is an [`Attempt`] at its turn. An attempt is one future, with no task for any call.

mod attachments;
mod attempt;
mod audience;
mod calls;
mod context;
mod conversation;
mod driver;
mod feed;
mod fingerprint;
mod inspect;
mod journal;
mod late;
mod ledger;
mod opening;
mod options;
mod outbox;
mod pace;
mod peers;
mod planner;
mod registry;
mod replies;
mod report;
#[cfg(test)]
mod simulation;
mod startup;
mod step;
mod suggestions;
mod watch;

use std::sync::{Arc, OnceLock};

use futures_util::{future::BoxFuture, stream::BoxStream};
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use toolfan_proto::{InspectTurnResponse, TurnOptions, turn_request};

pub use self::attempt::Attempt;
use self::context::Context;
use self::conversation::Conversations;
pub use self::ledger::LedgerError;
use self::pace::Pace;
pub use self::peers::Peers;
pub use self::registry::Canceller;
use self::registry::Registry;
use self::startup::Startup;
pub use self::watch::{Update, Watcher, update_queue};
use crate::admission::{Backlog, Permit};
use crate::dispatch::Dispatcher;
use crate::model::TurnName;
use crate::patterns::Grant;
use crate::refusal::Refusal;
use crate::settings::Settings;
use crate::store::Record;
use crate::telemetry::{Observer, Trace};

/// Runs the turns of one namespace.
pub struct Engine {
    pub namespace: Arc<str>,
    pub dispatcher: Arc<Dispatcher>,
    pub running: Arc<Registry>,
    pub startup: Startup,
    pub pace: Pace,
    /// Empty until the store has been opened.
    pub record: OnceLock<Arc<dyn Record>>,
    pub backlog: Backlog,
    conversations: Conversations,
    process: Process,
}

/// What the engines of one server process share.
#[derive(Clone)]
pub struct Process {
    /// Names the process. It is random, so that a restarted one is another replica.
    pub replica: Arc<str>,
    pub settings: Arc<Settings>,
    pub observer: Arc<Observer>,
    pub peers: Arc<OnceLock<Arc<dyn Peers>>>,
    /// New turns are refused once this is cancelled.
    pub draining: CancellationToken,
    pub tasks: Arc<dyn Spawn>,
}

/// Owns the work that goes on without its caller.
pub trait Spawn: Send + Sync {
    fn spawn(&self, task: BoxFuture<'static, ()>);
}

impl Spawn for TaskTracker {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        TaskTracker::spawn(self, task);
    }
}

/// What the transport knows of a request.
pub struct Arrival {
    pub grant: Arc<Grant>,
    pub permit: Arc<Permit>,
    pub trace: Trace,
    pub rpc_deadline: Option<Instant>,
}

pub struct Request {
    pub arrival: Arrival,
    pub options: Option<TurnOptions>,
    pub source: Source,
}

/// Where the model's turn comes from.
pub enum Source {
    Whole(Option<turn_request::Turn>),
    /// The events of a message that the model is still writing. They end when the feed does, for
    /// whatever reason.
    Feed(BoxStream<'static, Result<String, Refusal>>),
}

impl Engine {
    /// Until `startup_end`, workers of an earlier process may still be coming back.
    pub fn new(
        namespace: Arc<str>,
        dispatcher: Arc<Dispatcher>,
        backlog: Backlog,
        startup_end: Instant,
        process: Process,
    ) -> Arc<Self> {
        Arc::new(Self {
            namespace,
            startup: Startup::new(startup_end, dispatcher.clone()),
            dispatcher,
            running: Arc::default(),
            pace: Pace::new(),
            record: OnceLock::new(),
            backlog,
            conversations: Conversations::default(),
            process,
        })
    }

    /// The one way to begin a turn. From here on it can be cancelled.
    pub fn start(self: &Arc<Self>, request: Request) -> Result<Attempt, Refusal> {
        let Request { arrival, options, source } = request;
        Ok(Attempt::new(Context::new(self, arrival, options)?, source))
    }

    /// Says what a turn holds, and runs nothing.
    pub fn inspect(
        self: &Arc<Self>,
        arrival: Arrival,
        request: toolfan_proto::TurnRequest,
    ) -> Result<InspectTurnResponse, Refusal> {
        inspect::inspect(&Context::new(self, arrival, request.options)?, request.turn)
    }

    /// True if the turn was running on any replica.
    pub async fn cancel(&self, turn: TurnName) -> bool {
        let here = self.running.cancel(turn);
        // An attempt that was found here may only be following one that runs elsewhere.
        match self.peers() {
            Some(peers) => peers.cancel(&self.namespace, turn).await || here,
            None => here,
        }
    }

    fn peers(&self) -> Option<&Arc<dyn Peers>> {
        self.process.peers.get()
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.process.tasks.spawn(Box::pin(task));
    }
}
