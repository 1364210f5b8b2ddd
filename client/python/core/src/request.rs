//! A request that runs on the side thread, and the two ways in which Python gets its answer.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::{exceptions::PyRuntimeError, prelude::*};
use tokio::{runtime::Handle, task::JoinHandle};

use crate::mailbox::{Letter, Mailbox, letter};
use crate::runtime::OfProcess;

/// How soon a thread that waits notices Ctrl-C.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// Where the answer goes, and under which number. With None, a thread waits for it.
pub type ReplyTo = Option<(Mailbox, u64)>;

#[pyclass(frozen, module = "toolfan._core")]
pub struct Request {
    running: Mutex<Option<OfProcess<Running>>>,
    answer: Mutex<Option<Receiver<Letter>>>,
}

struct Running {
    task: Mutex<Option<JoinHandle<()>>>,
    runtime: Handle,
    client: toolfan_client::Client,
}

enum Recipient {
    Loop(Mailbox, u64),
    Thread(SyncSender<Letter>),
}

impl Request {
    pub fn start(
        runtime: &Handle,
        client: &toolfan_client::Client,
        reply_to: ReplyTo,
        work: impl Future<Output = Letter> + Send + 'static,
    ) -> Self {
        let (recipient, answer) = match reply_to {
            Some((mailbox, number)) => (Recipient::Loop(mailbox, number), None),
            None => {
                let (sender, answer) = mpsc::sync_channel(1);
                (Recipient::Thread(sender), Some(answer))
            }
        };
        let task = runtime.spawn(async move {
            match recipient {
                Recipient::Loop(mailbox, number) => mailbox.post(number, work.await),
                Recipient::Thread(sender) => drop(sender.send(work.await)),
            }
        });
        let running =
            Running { task: Some(task).into(), runtime: runtime.clone(), client: client.clone() };
        Self { running: Some(OfProcess::new(running)).into(), answer: answer.into() }
    }
}

#[pymethods]
impl Request {
    fn wait(&self, py: Python) -> PyResult<Py<PyAny>> {
        let unanswered = || PyRuntimeError::new_err("the request ended without an answer");
        let mut answer = self.answer.lock().take().ok_or_else(unanswered)?;
        loop {
            let receiver = &mut answer;
            match py.detach(move || receiver.recv_timeout(SIGNAL_CHECK)) {
                Ok(open) => return open(py),
                Err(RecvTimeoutError::Timeout) => py.check_signals()?,
                Err(RecvTimeoutError::Disconnected) => return Err(unanswered()),
            }
        }
    }

    fn abandon(&self, reply_to: ReplyTo) -> PyResult<Self> {
        let running = self.running.lock().take().filter(OfProcess::is_ours);
        let running = running.ok_or(PyRuntimeError::new_err("the request is not running here"))?;
        let (task, client) = (running.task.lock().take(), running.client.clone());
        Ok(Self::start(&running.runtime, &running.client, reply_to, async move {
            if let Some(task) = task {
                task.abort();
                let _ = task.await;
            }
            client.flush().await;
            letter(None::<bool>)
        }))
    }
}
