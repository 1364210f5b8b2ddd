//! A JetStream stream used as a table: one value for each subject, of any size.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::{error::Error, sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use async_nats::Client;
use async_nats::connection::State;
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::stream::{LastRawMessageErrorKind, Stream};
use async_nats::jetstream::{self, Context, ErrorCode, message::PublishMessage};
use bytes::Bytes;
use tokio::sync::Semaphore;

use self::Trouble::Unreachable;
use super::stream::Wanted;
use crate::model::RecordFault;

/// Names the parts of a value that was too large for one message, and counts them.
const PARTS: &str = "Toolfan-Parts";

/// Room in a NATS message for its headers.
const HEADER_MARGIN: usize = 1024;

/// How long JetStream has to answer, beside the time that the bytes in flight may take.
const ANSWER_WAIT: Duration = Duration::from_millis(1500);
const TRANSFER_WAIT: Duration = Duration::from_secs(5);

/// Everything shares one connection, so only this many bytes of large messages are on their way at
/// once. More would make each miss its timeout and be sent again, and would hold up the links.
const WINDOW: usize = 1 << 20;

/// A message up to this size, such as a claim, does not queue behind large ones.
const SMALL: usize = 4 << 10;

/// Bounds the reads of values that may be large, for the same reason.
const READS_AT_ONCE: usize = 16;

/// NATS 2.11 and later give this code while a rival's message for the subject is being replicated.
const RIVAL_IN_FLIGHT: ErrorCode = ErrorCode(10164);

#[derive(Debug)]
pub enum Trouble {
    /// It may be down, or electing a leader. A write that fails so may still have been stored.
    Unreachable,
    /// JetStream has said that it will not store a message.
    Rejected,
}

impl From<Trouble> for RecordFault {
    fn from(_: Trouble) -> Self {
        Self::Unreachable
    }
}

/// What the tables on one connection share.
pub struct JetStream {
    client: Client,
    quick: Context,
    /// For messages that may be large.
    patient: Context,
    window: Semaphore,
    reads: Semaphore,
}

impl JetStream {
    pub fn new(client: &Client) -> Arc<Self> {
        let [quick, patient] = [ANSWER_WAIT, ANSWER_WAIT + TRANSFER_WAIT].map(|timeout| {
            let mut context = jetstream::new(client.clone());
            context.set_timeout(timeout);
            context
        });
        let (window, reads) = (Semaphore::new(WINDOW), Semaphore::new(READS_AT_ONCE));
        Arc::new(Self { client: client.clone(), quick, patient, window, reads })
    }
}

pub struct Table {
    jetstream: Arc<JetStream>,
    stream: Wanted,
    /// Random, and part of every subject, so that nothing meant for a stream that was lost is
    /// stored in the one that replaces it.
    id: ArcSwapOption<Arc<str>>,
    room: AtomicUsize,
    cannot_grow: AtomicBool,
}

impl Table {
    pub fn new(jetstream: &Arc<JetStream>, stream: Wanted) -> Self {
        let (id, room, cannot_grow) = Default::default();
        Self { jetstream: jetstream.clone(), stream, id, room, cannot_grow }
    }

    pub fn id(&self) -> Option<Arc<str>> {
        self.id.load().as_deref().cloned()
    }

    /// Creates the stream if there is none, and returns its size.
    pub async fn maintain(&self) -> anyhow::Result<usize> {
        let jetstream = &self.jetstream.quick;
        let mut info = self.stream.find(jetstream).await?;
        let id = self.stream.id_of(&info)?;
        // Only at the start, so that replicas with other settings do not undo each other for ever.
        if self.id().is_none() {
            self.stream.apply(jetstream, &info.config).await?;
            info = self.stream.find(jetstream).await?;
        }
        self.room.store(self.stream.room_of(&info.config), Relaxed);
        self.id.store(Some(Arc::new(id.into())));
        let grown = self.stream.grow(jetstream, &info).await;
        if let (false, Err(error)) = (self.cannot_grow.swap(grown.is_err(), Relaxed), grown) {
            tracing::warn!(%error, "NATS gives a stream no more room, so it holds less than the settings say");
        }
        Ok(info.state.bytes as usize)
    }

    /// How many bytes the stream may hold for now.
    pub fn room(&self) -> usize {
        self.room.load(Relaxed)
    }

    /// The largest value that fits one message. It is read back as base64 inside JSON, which must fit too.
    pub fn most_in_a_message(&self) -> usize {
        let room = self.jetstream.client.max_payload().saturating_sub(HEADER_MARGIN);
        (room / 4 * 3).clamp(1, WINDOW)
    }

    /// For what reads the stream as a sequence of messages.
    pub async fn stream(&self) -> Result<Stream<()>, Trouble> {
        self.subject("")?;
        self.jetstream.patient.get_stream_no_info(&self.stream.name).await.map_err(|_| Unreachable)
    }

    pub fn subject(&self, key: &str) -> Result<String, Trouble> {
        let is_connected = self.jetstream.client.connection_state() == State::Connected;
        let id = self.id().filter(|_| is_connected).ok_or(Unreachable)?;
        Ok(format!("{}.{id}.{key}", self.stream.root))
    }

    /// False if `only_new` and the key has a value already, or is about to.
    pub async fn put(&self, key: &str, value: Bytes, only_new: bool) -> Result<bool, Trouble> {
        let most = self.most_in_a_message();
        let mut message = PublishMessage::build();
        if only_new {
            message = message.expected_last_subject_sequence(0);
        }
        if value.len() <= most {
            return self.publish(key, message, value).await;
        }
        // Named by their content, so that neither a retry nor a rival can spoil them.
        let name = format!("part.{}.{most}", &blake3::hash(&value).to_hex()[..32]);
        for (index, part) in value.chunks(most).enumerate() {
            let key = format!("{name}.{index}");
            self.publish(&key, PublishMessage::build(), value.slice_ref(part)).await?;
        }
        let parts = format!("{name} {}", value.len().div_ceil(most));
        self.publish(key, message.header(PARTS, parts.as_str()), Bytes::new()).await
    }

    async fn publish(
        &self,
        key: &str,
        message: PublishMessage,
        payload: Bytes,
    ) -> Result<bool, Trouble> {
        let JetStream { quick, patient, window, .. } = &*self.jetstream;
        let (context, _in_flight) = match payload.len() {
            0..=SMALL => (quick, None),
            size => (patient, window.acquire_many(size as u32).await.ok()),
        };
        let sent = context.send_publish(self.subject(key)?, message.payload(payload)).await;
        match sent.map_err(|_| Unreachable)?.await {
            Ok(_) => Ok(true),
            Err(error) if is_conflict(&error) => Ok(false),
            Err(error) => {
                tracing::debug!(%error, "JetStream did not store a message");
                Err(if answer_in(&error).is_some() { Trouble::Rejected } else { Unreachable })
            }
        }
    }

    /// For a value that is known to be small.
    pub async fn get_small(&self, key: &str) -> Result<Option<Bytes>, Trouble> {
        self.read(&self.jetstream.quick, key).await
    }

    pub async fn get(&self, key: &str) -> Result<Option<Bytes>, Trouble> {
        let _reading = self.jetstream.reads.acquire().await;
        self.read(&self.jetstream.patient, key).await
    }

    async fn read(&self, context: &Context, key: &str) -> Result<Option<Bytes>, Trouble> {
        let Some(message) = self.last(context, key).await? else { return Ok(None) };
        let Some(parts) = message.headers.get(PARTS) else { return Ok(Some(message.payload)) };
        let (name, count) = parts.as_str().split_once(' ').ok_or(Unreachable)?;
        let mut value = Vec::new();
        for index in 0..count.parse::<usize>().map_err(|_| Unreachable)? {
            // The parts are older, and so are dropped first.
            let Some(part) = self.last(context, &format!("{name}.{index}")).await? else {
                return Ok(None);
            };
            value.extend(part.payload);
        }
        Ok(Some(value.into()))
    }

    /// Asks the stream's leader, since a direct read may be stale.
    async fn last(
        &self,
        context: &Context,
        key: &str,
    ) -> Result<Option<jetstream::message::StreamMessage>, Trouble> {
        let stream =
            context.get_stream_no_info(&self.stream.name).await.map_err(|_| Unreachable)?;
        match stream.get_last_raw_message_by_subject(&self.subject(key)?).await {
            Ok(message) => Ok(Some(message)),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            Err(_) => Err(Unreachable),
        }
    }
}

fn is_conflict(error: &PublishError) -> bool {
    error.kind() == PublishErrorKind::WrongLastSequence
        || answer_in(error).is_some_and(|answer| answer.error_code() == RIVAL_IN_FLIGHT)
}

fn answer_in(error: &PublishError) -> Option<&jetstream::Error> {
    error.source()?.downcast_ref()
}
