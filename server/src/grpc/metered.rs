//! Charges a message's declared length before the codec reserves memory for it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use tokio::time::Sleep;
use tonic::{Status, body::Body};

use super::{guard::Admitted, method::Kind, multiplex, status};
use crate::{admission::Permit, refusal::Refusal, service::Service};

/// A flag byte and a length go before each gRPC message.
const PREFIX: usize = 5;

/// A message this small always passes where it is not a turn of its own, so that a full server
/// still hears cancels.
const SMALL: usize = 128 << 10;

/// How long a caller that holds a place may send nothing in the middle of its request.
const STALL: Duration = Duration::from_secs(30);

pub struct Metered {
    body: Body,
    service: Arc<Service>,
    permit: Arc<Permit>,
    kind: Kind,
    /// On a stream only the latest message is held.
    streams: bool,
    prefix: smallvec::SmallVec<[u8; PREFIX]>,
    /// Of the latest message.
    charged: usize,
    unread: usize,
    stall: Option<Pin<Box<Sleep>>>,
}

impl Metered {
    pub fn new(body: Body, admitted: &Admitted, kind: Kind, streams: bool) -> Self {
        let (service, permit) = (admitted.pass.scope.service.clone(), admitted.permit.clone());
        Self {
            body,
            service,
            permit,
            kind,
            streams,
            prefix: Default::default(),
            charged: 0,
            unread: 0,
            stall: None,
        }
    }

    fn meter(&mut self, mut data: &[u8]) -> Result<(), Refusal> {
        loop {
            let skipped = self.unread.min(data.len());
            let (prefix, rest) =
                data[skipped..].split_at((PREFIX - self.prefix.len()).min(data.len() - skipped));
            self.unread -= skipped;
            self.prefix.extend_from_slice(prefix);
            let [_, a, b, c, d] = self.prefix[..] else { return Ok(()) };
            self.prefix.clear();
            (self.unread, data) = (u32::from_be_bytes([a, b, c, d]) as usize, rest);

            let limit = self.service.settings.max_request_bytes;
            let batch = if self.kind == Kind::Turns { multiplex::BATCH_BYTES } else { 0 };
            if self.unread > limit.max(batch) {
                return Err(Refusal::request_over(limit));
            }
            if self.streams {
                self.permit.refund(std::mem::take(&mut self.charged));
            }
            if self.unread > SMALL || (self.kind == Kind::Turn && !self.streams) {
                self.permit.reserve(self.unread)?;
                self.charged = self.unread;
            }
        }
    }
}

impl http_body::Body for Metered {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
            if self.streams && self.unread == 0 {
                return Poll::Pending;
            }
            ready!(
                self.stall
                    .get_or_insert_with(|| Box::pin(tokio::time::sleep(STALL)))
                    .as_mut()
                    .poll(context)
            );
            return Poll::Ready(Some(Err(Status::deadline_exceeded(
                "the request stopped arriving",
            ))));
        };
        self.stall = None;
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref())
            && let Err(refusal) = self.meter(data)
        {
            let status = if self.kind == Kind::Query {
                status::status(refusal)
            } else {
                status::refuse(&self.service, refusal)
            };
            return Poll::Ready(Some(Err(status)));
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
