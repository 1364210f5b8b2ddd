//! Tools, and a worker that does only what its test tells it to.

use std::collections::VecDeque;

use serde_json::Value;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};
use toolfan_client::{Server, Tool as SdkTool, ToolError};
use toolfan_proto::{
    Call, CallResult, Content, Effect, Hello, Resource, ServerFrame, Tool, Welcome, WorkerFrame,
    worker_service_client::WorkerServiceClient,
};

use crate::{Caller, soon, turn};

/// `name` may be `toolset/name`.
pub fn read(name: &str) -> Tool {
    let (toolset, name) = name.split_once('/').unwrap_or(("", name));
    Tool {
        name: name.into(),
        toolset: toolset.into(),
        input_schema_json: r#"{"type":"object"}"#.into(),
        effect: Effect::Read.into(),
        ..Tool::default()
    }
}

pub fn write(name: &str) -> Tool {
    Tool { effect: Effect::Write.into(), ..read(name) }
}

pub trait Declare {
    fn schema(self, schema: Value) -> Self;
    fn touching(self, scope: &str, key_pointer: &str) -> Self;
}

impl Declare for Tool {
    fn schema(self, schema: Value) -> Self {
        Self { input_schema_json: schema.to_string(), ..self }
    }

    fn touching(mut self, scope: &str, key_pointer: &str) -> Self {
        self.resources.push(Resource { scope: scope.into(), key_pointer: key_pointer.into() });
        self
    }
}

/// Answers with its input, as it arrived.
pub fn echo(spec: Tool) -> SdkTool {
    SdkTool::raw(spec, async |call| Ok(call.input_json().to_owned()))
}

pub fn returning(spec: Tool, content: impl Into<Vec<Content>>) -> SdkTool {
    let content = content.into();
    SdkTool::raw(spec, move |_| std::future::ready(Ok(content.clone())))
}

pub fn saying(spec: Tool, text: &str) -> SdkTool {
    returning(spec, [Content::text(text)])
}

pub fn failing(spec: Tool, content: impl Into<Vec<Content>>) -> SdkTool {
    let content = content.into();
    SdkTool::raw(spec, move |_| {
        std::future::ready(Err::<(), _>(ToolError::with_content(content.clone())))
    })
}

pub fn hanging(spec: Tool) -> SdkTool {
    SdkTool::raw(spec, |_| std::future::pending::<Result<(), _>>())
}

pub fn hello(tools: impl IntoIterator<Item = Tool>) -> Hello {
    Hello { name: "raw".into(), tools: tools.into_iter().collect(), ..Hello::default() }
}

/// It reads its stream only while it is asked for something. Dropping it is a crash.
#[derive(Debug)]
pub struct RawWorker {
    pub welcome: Welcome,
    frames: mpsc::Sender<WorkerFrame>,
    incoming: Streaming<ServerFrame>,
    calls: VecDeque<Call>,
    cancels: VecDeque<u64>,
    confirms: Vec<u64>,
}

impl RawWorker {
    pub async fn join(server: &Server, hello: Hello) -> Result<Self, Status> {
        let most = Some(hello.max_frame_bytes as usize).filter(|bytes| *bytes > 0);
        let (frames, sent) = mpsc::channel(1024);
        frames.try_send(WorkerFrame { hello: Some(hello), ..WorkerFrame::default() }).unwrap();
        let mut stub = WorkerServiceClient::new(server.connect().await.unwrap())
            .max_decoding_message_size(most.unwrap_or(4 << 20));
        let request = server.request(ReceiverStream::new(sent)).unwrap();
        let incoming = soon(stub.work(request)).await?.into_inner();
        let (welcome, calls, cancels, confirms) = Default::default();
        let mut worker = Self { welcome, frames, incoming, calls, cancels, confirms };
        worker.welcomed().await?;
        Ok(worker)
    }

    async fn welcomed(&mut self) -> Result<(), Status> {
        loop {
            if let Some(welcome) = self.frame().await?.expect("no welcome came").welcome {
                self.welcome = welcome;
                return Ok(());
            }
        }
    }

    pub async fn replace_tools(&mut self, hello: Hello) {
        self.send(WorkerFrame { hello: Some(hello), ..WorkerFrame::default() }).await;
        self.welcomed().await.unwrap();
    }

    /// The next frame, whose calls and cancels are kept for [`Self::call`] and [`Self::cancel`].
    pub async fn frame(&mut self) -> Result<Option<ServerFrame>, Status> {
        let frame = soon(self.incoming.message()).await?;
        if let Some(frame) = &frame {
            self.calls.extend(frame.calls.clone());
            self.cancels.extend(&frame.cancels);
            self.confirms.extend(&frame.confirms);
        }
        Ok(frame)
    }

    async fn read_until(&mut self, done: impl Fn(&Self, Option<&ServerFrame>) -> bool) {
        let mut last = None;
        soon(async {
            while !done(self, last.as_ref()) {
                last = Some(self.frame().await.unwrap().expect("the server ended the stream"));
            }
        })
        .await;
    }

    pub async fn call(&mut self) -> Call {
        self.read_until(|worker, _| !worker.calls.is_empty()).await;
        self.calls.pop_front().unwrap()
    }

    /// The next calls, sorted by their tool_use ids.
    pub async fn calls<const COUNT: usize>(&mut self) -> [Call; COUNT] {
        self.read_until(|worker, _| worker.calls.len() >= COUNT).await;
        let mut calls: Vec<_> = self.calls.drain(..COUNT).collect();
        calls.sort_by(|a, b| a.tool_use_id.cmp(&b.tool_use_id));
        calls.try_into().unwrap()
    }

    pub fn unread_calls(&self) -> usize {
        self.calls.len()
    }

    /// The id of the next call that it is told to stop.
    pub async fn cancel(&mut self) -> u64 {
        self.read_until(|worker, _| !worker.cancels.is_empty()).await;
        self.cancels.pop_front().unwrap()
    }

    pub async fn told_to_forget(&mut self, write_id: u64) {
        self.read_until(|worker, _| worker.confirms.contains(&write_id)).await;
    }

    pub async fn told_to_drain(&mut self) {
        self.read_until(|_, frame| frame.is_some_and(|frame| frame.drain)).await;
    }

    /// Reads to the end of the stream.
    pub async fn end(&mut self) -> Result<(), Status> {
        soon(async {
            while self.frame().await?.is_some() {}
            Ok(())
        })
        .await
    }

    pub async fn send(&self, frame: WorkerFrame) {
        soon(self.frames.send(frame)).await.unwrap();
    }

    pub async fn report(&self, result: CallResult) {
        self.send(WorkerFrame { results: vec![result], ..WorkerFrame::default() }).await;
    }

    pub async fn reply(&self, call: &Call, text: &str) {
        let content = vec![Content::text(text)];
        self.report(CallResult { call_id: call.id, content, ..CallResult::default() }).await;
    }

    pub async fn fail(&self, call: &Call, text: &str) {
        let (call_id, content) = (call.id, vec![Content::text(text)]);
        self.report(CallResult { call_id, content, is_error: true, ..CallResult::default() }).await;
    }

    pub async fn progress(&self, call: &Call, message: &str, fraction: Option<f64>) {
        let progress =
            toolfan_proto::Progress { call_id: call.id, message: message.into(), fraction };
        self.send(WorkerFrame { progress: vec![progress], ..WorkerFrame::default() }).await;
    }

    /// Takes the next call and answers it.
    pub async fn serve(&mut self, text: &str) -> Call {
        let call = self.call().await;
        self.reply(&call, text).await;
        call
    }

    /// No call is on its way: one to the read `probe`, which it must offer, is the next to arrive.
    pub async fn assert_idle(&mut self, caller: &Caller) {
        let probing = caller.stream(turn(["probe"])).await;
        let call = self.serve("here").await;
        assert_eq!(call.tool, "probe", "{} started too soon, or twice", call.tool_use_id);
        probing.result().await;
    }
}

/// The next call that any of the workers gets, with that worker's index.
pub async fn first_call(workers: &mut [RawWorker]) -> (usize, Call) {
    let calls = workers.iter_mut().map(|worker| Box::pin(worker.call()));
    let (call, index, _) = futures_util::future::select_all(calls).await;
    (index, call)
}
