//! The worker: offers tools, and keeps a stream to the server open.

mod call;
mod error;
mod keeper;
mod outbox;
mod stream;
mod tool;
mod transport;

use std::{sync::Arc, time::Duration};

use rustc_hash::FxHashMap;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tonic::Code;
use toolfan_proto::Hello;
use tracing::subscriber::NoSubscriber;

pub use self::call::Call;
pub use self::error::ToolError;
pub use self::tool::{IntoContent, Json, Tool};
pub use self::transport::Transport;
use self::{keeper::Keeper, stream::Stream};
use crate::{Error, MOST_MESSAGE_BYTES, Server, backoff};

/// Room for a call with the largest input.
const MOST_FRAME_BYTES: usize = MOST_MESSAGE_BYTES + (1 << 20);

/// How long the server waits for a worker whose stream has broken.
const RETURN_WAIT: Duration = Duration::from_secs(5);

type Warn = Box<dyn Fn(&str, &str) + Send + Sync>;

/// By name. Toolsets may share one.
type Tools = Arc<FxHashMap<String, Vec<Arc<Tool>>>>;

/// A set of tools to offer.
pub struct Worker {
    hello: Hello,
    heartbeat: Duration,
    reveals_errors: bool,
    tools: Vec<Tool>,
    warn: Warn,
}

struct Shared {
    hello: Hello,
    heartbeat: Duration,
    reveals_errors: bool,
    tools: watch::Sender<Tools>,
    transport: Box<dyn Transport>,
    warn: Warn,
    keeper: Keeper,
    slots: Semaphore,
    /// How many calls of lost streams are still running.
    held_slots: watch::Sender<u32>,
    tasks: TaskTracker,
    draining: CancellationToken,
}

impl Worker {
    /// `name` is for people: a pod's name, for example.
    pub fn new(name: impl Into<String>) -> Self {
        let hello = Hello {
            name: name.into(),
            slots: 64,
            max_frame_bytes: MOST_FRAME_BYTES as u32,
            instance: format!("{:032x}", rand::random::<u128>()),
            ..Hello::default()
        };
        Self {
            hello,
            heartbeat: Duration::from_secs(5),
            reveals_errors: false,
            tools: Vec::new(),
            warn: Box::new(log_trouble),
        }
    }

    /// Adds a tool.
    pub fn tool(self, tool: Tool) -> Self {
        self.tools([tool])
    }

    /// Adds tools.
    pub fn tools(mut self, tools: impl IntoIterator<Item = Tool>) -> Self {
        self.tools.extend(tools);
        self
    }

    /// How many calls run at once. The default is 64.
    pub fn slots(mut self, slots: u32) -> Self {
        self.hello.slots = slots.clamp(1, 1 << 20);
        self
    }

    /// How often each side shows that it is alive. Three misses end the stream. The default is 5 s.
    pub fn heartbeat(self, every: Duration) -> Self {
        Self { heartbeat: every.max(Duration::from_millis(10)), ..self }
    }

    /// Lets the model read the message of every error, not only of those [meant for it](ToolError).
    pub fn reveal_errors(self, reveals_errors: bool) -> Self {
        Self { reveals_errors, ..self }
    }

    /// Reports trouble with the connection here instead of to `tracing` or stderr: what happened, and why.
    pub fn on_trouble(self, warn: impl Fn(&str, &str) + Send + Sync + 'static) -> Self {
        Self { warn: Box::new(warn), ..self }
    }

    /// Serves the other tools, with a warning, if the server cannot take some.
    pub fn partial(mut self) -> Self {
        self.hello.partial = true;
        self
    }

    /// Has a server that has just started expect more workers, as after a restart.
    pub fn returning(mut self) -> Self {
        self.hello.returning = true;
        self
    }

    /// Serves until SIGTERM or Ctrl-C, and then drains.
    pub async fn run(self, server: Server) -> Result<(), Error> {
        let mut stop = std::pin::pin!(shutdown_signal());
        let running = tokio::select! {
            started = self.start(server) => started?,
            () = &mut stop => return Ok(()),
        };
        stop.await;
        running.drain().await;
        Ok(())
    }

    /// Returns once the tools can be called. It waits for a server that is down, and fails if the
    /// server refuses the tools or the credentials.
    pub async fn start(self, transport: impl Transport) -> Result<RunningWorker, Error> {
        let shared = Arc::new(Shared {
            slots: Semaphore::new(self.hello.slots as usize),
            hello: Hello { heartbeat: Some(toolfan_proto::duration(self.heartbeat)), ..self.hello },
            heartbeat: self.heartbeat,
            reveals_errors: self.reveals_errors,
            tools: watch::Sender::new(index(self.tools)),
            transport: Box::new(transport),
            warn: self.warn,
            keeper: Keeper::default(),
            held_slots: watch::Sender::new(0),
            tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
        });
        let first = connect(&shared, false).await?;
        Ok(RunningWorker {
            task: AbortOnDropHandle::new(tokio::spawn(stay_connected(shared.clone(), first))),
            shared,
        })
    }
}

/// A worker that is serving. Dropping it cuts its streams off, as a crash would.
pub struct RunningWorker {
    shared: Arc<Shared>,
    task: AbortOnDropHandle<()>,
}

impl RunningWorker {
    /// Replaces the tools on offer.
    pub fn replace_tools(&self, tools: Vec<Tool>) {
        self.shared.tools.send_replace(index(tools));
    }

    /// Takes no more calls, answers those that it has, and leaves.
    pub async fn drain(self) {
        self.shared.draining.cancel();
        let _ = self.task.await;
    }

    /// Serves until `leave` is ready, and then drains. Whenever `hurry` is ready, it cuts its
    /// streams off instead, stops the reads and waits only for the writes that have begun.
    pub async fn serve_until(
        mut self,
        leave: impl Future<Output = ()>,
        hurry: impl Future<Output = ()>,
    ) {
        let drained = async {
            leave.await;
            self.shared.draining.cancel();
            let _ = (&mut self.task).await;
        };
        tokio::select! {
            () = drained => return,
            () = hurry => self.task.abort(),
        }
        self.shared.tasks.close();
        self.shared.tasks.wait().await;
    }
}

impl Shared {
    fn hello(&self, stream_number: u64, returning: bool) -> Hello {
        Hello {
            stream_number,
            tools: self.tools.borrow().values().flatten().map(|tool| tool.spec.clone()).collect(),
            returning: returning || self.hello.returning,
            oldest_open_stream: self.keeper.oldest_open_stream(),
            // A worker that is leaving connects only to answer recalls, which need no slot.
            held_slots: match self.draining.is_cancelled() {
                true => self.hello.slots,
                false => *self.held_slots.borrow(),
            },
            ..self.hello.clone()
        }
    }
}

fn log_trouble(trouble: &str, cause: &str) {
    // A program without a subscriber must be able to learn why it serves nothing.
    if tracing::dispatcher::get_default(|current| current.is::<NoSubscriber>()) {
        eprintln!("toolfan: {trouble}: {cause:?}");
    } else {
        tracing::warn!(cause, "{trouble}");
    }
}

fn index(tools: Vec<Tool>) -> Tools {
    let mut named = FxHashMap::<_, Vec<_>>::default();
    tools
        .into_iter()
        .for_each(|tool| named.entry(tool.spec.name.clone()).or_default().push(Arc::new(tool)));
    Arc::new(named)
}

type Opened = (Stream, oneshot::Receiver<()>);

async fn connect(shared: &Arc<Shared>, returning: bool) -> Result<Opened, Error> {
    let (mut delays, mut last_cause) = (backoff(), String::new());
    loop {
        let status = match Stream::open(shared.clone(), returning).await {
            Ok(opened) => return Ok(opened),
            Err(status) => status,
        };
        // A worker that once served keeps trying: its credentials may be in the middle of a rotation.
        let is_final = matches!(
            status.code(),
            Code::Unauthenticated
                | Code::PermissionDenied
                | Code::InvalidArgument
                | Code::OutOfRange
                | Code::Unimplemented
        );
        if is_final && !returning {
            return Err(Error::Refused(status.into()));
        }
        let cause = crate::error::cause(&status);
        if cause != last_cause {
            (shared.warn)("cannot serve yet; trying again", &cause);
            last_cause = cause;
        }
        tokio::time::sleep(delays.next().unwrap_or_default()).await;
    }
}

async fn stay_connected(shared: Arc<Shared>, mut opened: Opened) {
    let mut streams = JoinSet::new();
    loop {
        let (stream, replace) = opened;
        streams.spawn(stream.serve());
        while streams.try_join_next().is_some() {}
        let next = async {
            let _ = replace.await;
            tokio::time::sleep(Duration::from_millis(rand::random_range(0..25))).await;
            connect(&shared, true).await
        };
        match shared.draining.run_until_cancelled(next).await {
            Some(Ok(next)) => opened = next,
            Some(Err(_)) | None => break,
        }
    }
    streams.join_all().await;
    hand_over(&shared).await;
    shared.tasks.close();
    shared.tasks.wait().await;
}

/// A worker that is leaving comes back for as long as it has writes that no server has heard of. Once
/// they have all ended, it waits only briefly for one.
async fn hand_over(shared: &Arc<Shared>) {
    while shared.keeper.awaits_recalls() {
        let was_running = shared.keeper.has_stranded();
        match tokio::time::timeout(RETURN_WAIT, connect(shared, true)).await {
            Ok(Ok((stream, _))) => stream.serve().await,
            _ if was_running => {}
            _ => return,
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// Is ready after SIGTERM or Ctrl-C. It listens from when it is called, not from when it is polled.
pub fn shutdown_signal() -> impl Future<Output = ()> {
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        [SignalKind::terminate(), SignalKind::interrupt()]
            .map(|kind| signal(kind).expect("these signals can be handled"))
    };
    #[cfg(windows)]
    let signals = [tokio::signal::windows::ctrl_c().expect("Ctrl-C can be handled")];
    async {
        futures_util::future::select_all(
            signals.map(|mut signal| Box::pin(async move { signal.recv().await })),
        )
        .await;
    }
}
