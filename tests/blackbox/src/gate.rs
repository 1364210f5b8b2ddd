//! An SDK tool whose calls wait for their test.

use tokio::sync::{mpsc, oneshot};
use toolfan_client::{Call, Tool};

use crate::soon;

pub struct Gate(mpsc::Receiver<Held>);

pub struct Held {
    pub call: Call,
    /// Closed once the tool's future has been dropped.
    pub answer: oneshot::Sender<&'static str>,
}

pub fn gated(spec: toolfan_proto::Tool) -> (Tool, Gate) {
    let (arrivals, arrived) = mpsc::channel(1024);
    let tool = Tool::raw(spec, move |call| {
        let (answer, answered) = oneshot::channel();
        let _ = arrivals.try_send(Held { call, answer });
        async { Ok(answered.await?) }
    });
    (tool, Gate(arrived))
}

impl Gate {
    pub async fn next(&mut self) -> Held {
        soon(self.0.recv()).await.unwrap()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Held {
    pub fn finish(self, text: &'static str) {
        self.answer.send(text).expect("the call was stopped");
    }
}
