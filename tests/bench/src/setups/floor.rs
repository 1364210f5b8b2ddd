//! The floors: tonic relays that parse, validate and time nothing.

mod generated {
    tonic::include_proto!("floor");
}

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming, transport::Channel};

use self::generated::Frame;
use self::generated::floor_client::FloorClient;
use self::generated::floor_server::{Floor, FloorServer};
use super::{Caller, Setup, listen, start_role};
use crate::work::Turn;

const QUEUE: usize = 1 << 14;

pub type Stub = FloorClient<Channel>;
type Frames = BoxStream<'static, Result<Frame, Status>>;

#[derive(PartialEq)]
pub enum Kind {
    PerCall,
    DialIn,
    Multiplexed,
}

pub async fn start(kind: Kind, threads: usize, folder: &Path) -> Result<Setup> {
    let threads = threads.to_string();
    let (worker, relay);
    if kind == Kind::PerCall {
        worker = start_role(&["floor-worker"], folder).await?;
        relay = start_role(&["floor-relay", &threads, &worker.1], folder).await?;
    } else {
        relay = start_role(&["floor-relay", &threads], folder).await?;
        worker = start_role(&["floor-worker", &relay.1], folder).await?;
    }
    let (mut stub, middle) = (connect(&relay.1).await?, vec![relay.0.pid()]);
    if kind != Kind::Multiplexed {
        return Ok(Setup::new(stub, middle, (worker, relay)));
    }
    let exchange = Exchange::new();
    exchange.listen(stub.multiplex(exchange.questions()?).await?.into_inner());
    Ok(Setup::new(exchange, middle, (worker, relay)))
}

/// The SDK opens the connection, so that both sides have the same HTTP/2 settings.
pub async fn connect(address: &str) -> Result<Stub> {
    Ok(Stub::new(toolfan_client::Server::new(address).connect().await?))
}

/// Makes one RPC for each call, all at once.
pub async fn fan_out(stub: &Stub, calls: &[Bytes]) -> Result<Vec<Bytes>, Status> {
    let ask = |call: &Bytes| {
        let (mut stub, frame) = (stub.clone(), Frame { id: 0, calls: vec![call.clone()] });
        async move { stub.unary(frame).await }
    };
    let answers = try_join_all(calls.iter().map(ask)).await?;
    Ok(answers.into_iter().flat_map(|answer| answer.into_inner().calls).collect())
}

#[tonic::async_trait]
impl Caller for Stub {
    async fn execute(&self, turn: &Turn) -> Result<()> {
        let frame = Frame { id: 0, calls: turn.inputs.clone() };
        turn.check(self.clone().unary(frame).await?.into_inner().calls)
    }
}

#[tonic::async_trait]
impl Caller for Arc<Exchange> {
    async fn execute(&self, turn: &Turn) -> Result<()> {
        turn.check(self.ask(turn.inputs.clone()).await?.await?)
    }
}

/// Matches the answers on a stream with the questions that went out on it.
struct Exchange {
    last_id: AtomicU64,
    waiting: Mutex<FxHashMap<u64, oneshot::Sender<Vec<Bytes>>>>,
    sender: mpsc::Sender<Frame>,
    receiver: Mutex<Option<mpsc::Receiver<Frame>>>,
}

fn gone(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

impl Exchange {
    fn new() -> Arc<Self> {
        let (sender, receiver) = mpsc::channel(QUEUE);
        let receiver = Mutex::new(Some(receiver));
        Arc::new(Self { last_id: AtomicU64::new(0), waiting: Mutex::default(), sender, receiver })
    }

    fn questions(&self) -> Result<ReceiverStream<Frame>, Status> {
        self.receiver.lock().take().map(ReceiverStream::new).ok_or_else(|| gone("a second stream"))
    }

    fn listen(self: &Arc<Self>, mut answers: Streaming<Frame>) {
        let exchange = self.clone();
        tokio::spawn(async move {
            while let Ok(Some(Frame { id, calls })) = answers.message().await {
                let asker = exchange.waiting.lock().remove(&id);
                asker.map(|asker| asker.send(calls));
            }
            exchange.waiting.lock().clear();
        });
    }

    async fn ask(&self, calls: Vec<Bytes>) -> Result<oneshot::Receiver<Vec<Bytes>>, Status> {
        let (id, (asker, answer)) =
            (self.last_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.waiting.lock().insert(id, asker);
        self.sender.send(Frame { id, calls }).await.map_err(gone)?;
        Ok(answer)
    }
}

/// Where a process gets its answers from.
#[derive(Clone)]
enum Source {
    Echo,
    ListeningWorker(Stub),
    DialledInWorker(Arc<Exchange>),
}

impl Source {
    async fn answer(&self, Frame { id, mut calls }: Frame) -> Result<Frame, Status> {
        match self {
            Self::Echo => {}
            Self::ListeningWorker(stub) => calls = fan_out(stub, &calls).await?,
            Self::DialledInWorker(exchange) => {
                let mut answers = Vec::with_capacity(calls.len());
                for call in calls.drain(..) {
                    answers.push(exchange.ask(vec![call]).await?);
                }
                for answer in answers {
                    calls.extend(answer.await.map_err(gone)?);
                }
            }
        }
        Ok(Frame { id, calls })
    }

    async fn serve(self) -> Result<()> {
        let server = tonic::transport::Server::builder()
            .initial_stream_window_size(2 << 20)
            .initial_connection_window_size(64 << 20)
            .max_frame_size(256 << 10)
            .max_concurrent_streams(QUEUE as u32)
            .add_service(FloorServer::new(self));
        Ok(server.serve_with_incoming(listen()?).await?)
    }
}

#[tonic::async_trait]
impl Floor for Source {
    type MultiplexStream = Frames;
    type WorkStream = Frames;

    async fn unary(&self, request: Request<Frame>) -> Result<Response<Frame>, Status> {
        self.answer(request.into_inner()).await.map(Response::new)
    }

    async fn multiplex(
        &self,
        turns: Request<Streaming<Frame>>,
    ) -> Result<Response<Frames>, Status> {
        let source = self.clone();
        let answers = turns.into_inner().map_ok(move |turn| {
            let source = source.clone();
            async move { source.answer(turn).await }
        });
        Ok(Response::new(answers.try_buffer_unordered(QUEUE).boxed()))
    }

    async fn work(&self, results: Request<Streaming<Frame>>) -> Result<Response<Frames>, Status> {
        let Self::DialledInWorker(exchange) = self else { return Err(gone("it takes no worker")) };
        exchange.listen(results.into_inner());
        Ok(Response::new(exchange.questions()?.map(Ok).boxed()))
    }
}

pub async fn relay(worker: Option<String>) -> Result<()> {
    match worker {
        Some(worker) => Source::ListeningWorker(connect(&worker).await?).serve().await,
        None => Source::DialledInWorker(Exchange::new()).serve().await,
    }
}

pub async fn work(relay: Option<String>) -> Result<()> {
    let Some(relay) = relay else { return Source::Echo.serve().await };
    let (results, outgoing) = mpsc::channel(QUEUE);
    let mut calls = connect(&relay).await?.work(ReceiverStream::new(outgoing)).await?.into_inner();
    println!("serving");
    while let Some(call) = calls.message().await? {
        results.send(call).await?;
    }
    Ok(())
}
