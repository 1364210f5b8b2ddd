//! How a worker's frames reach the server.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use prost::Message;
use tonic::Status;
use toolfan_proto::worker_service_client::WorkerServiceClient;
use toolfan_proto::{ServerFrame, WorkerFrame};

use super::MOST_FRAME_BYTES;
use crate::Server;
use crate::wire::{Failure, blame_body_limit};

/// A flag byte and a length go before each gRPC message.
const PREFIX: usize = 5;

/// How a worker reaches the server. [`Server`] does it over gRPC.
#[tonic::async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Opens a stream on a new connection.
    async fn open(
        &self,
        frames: BoxStream<'static, WorkerFrame>,
    ) -> Result<BoxStream<'static, Result<ServerFrame, Status>>, Status>;
}

#[tonic::async_trait]
impl Transport for Server {
    async fn open(
        &self,
        frames: BoxStream<'static, WorkerFrame>,
    ) -> Result<BoxStream<'static, Result<ServerFrame, Status>>, Status> {
        let failed = |failure| match failure {
            Failure::Unsent(_) => Status::unavailable(self.error(failure).to_string()),
            other => other.into_status(),
        };
        let mut stub = WorkerServiceClient::new(self.dial().await.map_err(failed)?)
            .max_decoding_message_size(MOST_FRAME_BYTES);
        let sent = Arc::new(AtomicUsize::new(0));
        let counted = sent.clone();
        let frames = frames.inspect(move |frame| {
            counted.fetch_add(PREFIX + frame.encoded_len(), Relaxed);
        });
        let request = self.authorized(frames.boxed()).map_err(failed)?;
        let opening: BoxFuture<_> = Box::pin(stub.work(request));
        let received = opening.await?.into_inner();
        Ok(received.map_err(move |status| blame_body_limit(status, sent.load(Relaxed))).boxed())
    }
}
