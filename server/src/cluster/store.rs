//! A JetStream stream used as a table: one value for each subject, of any size.

use std::time::Duration;

use anyhow::Context as _;
use arc_swap::ArcSwapOption;
use async_nats::connection::State;
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::stream::{Config, DiscardPolicy, LastRawMessageErrorKind};
use async_nats::jetstream::{self, message::PublishMessage};
use async_nats::{Client, jetstream::Context};
use bytes::Bytes;

use crate::config::Settings;

/// Names the parts of a value that was too large for one message, and counts them.
const PARTS: &str = "Toolfan-Parts";

/// Room in a NATS message for its headers.
const HEADER_MARGIN: usize = 1024;

/// It may be down, or electing a leader. A write that fails so may still have been stored.
#[derive(Debug)]
pub struct Unreachable;

pub struct Store {
    client: Client,
    jetstream: Context,
    wanted: Config,
    root: String,
    /// Random, and part of every subject, so that nothing meant for a stream that was lost is
    /// stored in the one that replaces it.
    id: ArcSwapOption<String>,
}

impl Store {
    /// A store that is `full` refuses writes, or else forgets its oldest values.
    pub fn new(
        client: &Client,
        settings: &Settings,
        name: &str,
        max_age: Duration,
        max_bytes: usize,
        full: DiscardPolicy,
    ) -> Self {
        let root = format!("{}.{name}", settings.nats_prefix);
        let wanted = Config {
            name: root.replace('.', "_"),
            max_messages_per_subject: 1,
            max_age: max_age.max(Duration::from_secs(1)),
            duplicate_window: Duration::from_secs(1),
            max_bytes: max_bytes as i64,
            discard: full,
            num_replicas: settings.nats_replicas.unwrap_or_default(),
            ..Config::default()
        };
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(Duration::from_millis(1500));
        Self { client: client.clone(), jetstream, wanted, root, id: ArcSwapOption::empty() }
    }

    pub fn id(&self) -> Option<String> {
        self.id.load().as_deref().cloned()
    }

    /// Creates the stream if there is none, and returns its size.
    pub async fn maintain(&self) -> anyhow::Result<usize> {
        let mut wanted = self.wanted.clone();
        wanted.subjects = vec![format!("{}.{:016x}.>", self.root, rand::random::<u64>())];
        if wanted.num_replicas == 0 {
            wanted.num_replicas = if self.client.server_info().cluster.is_some() { 3 } else { 1 };
        }
        let stream = match self.jetstream.get_or_create_stream(wanted.clone()).await {
            Ok(stream) => stream,
            // Another replica may have created it in the same moment, under its own id.
            Err(error) => self.jetstream.get_stream(&wanted.name).await.map_err(|_| error)?,
        };
        let info = stream.cached_info();
        anyhow::ensure!(
            info.cluster
                .as_ref()
                .is_none_or(|cluster| cluster.leader.is_some() || cluster.name.is_none()),
            "the stream has no leader"
        );
        let id = info
            .config
            .subjects
            .first()
            .and_then(|subject| subject.strip_prefix(&self.root)?.split('.').nth(1));
        let id = id.with_context(|| format!("the stream {} is not toolfan's", wanted.name))?;
        // Only at the start, so that replicas with other settings do not undo each other for ever.
        if self.id().is_none()
            && (info.config.max_age, info.config.max_bytes) != (wanted.max_age, wanted.max_bytes)
        {
            let changed = Config {
                max_age: wanted.max_age,
                max_bytes: wanted.max_bytes,
                ..info.config.clone()
            };
            self.jetstream.update_stream(changed).await?;
        }
        self.id.store(Some(id.to_owned().into()));
        Ok(info.state.bytes as usize)
    }

    fn subject(&self, key: &str) -> Result<String, Unreachable> {
        let id = self
            .id()
            .filter(|_| self.client.connection_state() == State::Connected)
            .ok_or(Unreachable)?;
        Ok(format!("{}.{id}.{key}", self.root))
    }

    /// False if `only_new` and the key has a value already.
    pub async fn put(&self, key: &str, value: Bytes, only_new: bool) -> Result<bool, Unreachable> {
        // A value is read back as base64 inside JSON, which must fit a message too.
        let most = (self.client.max_payload().saturating_sub(HEADER_MARGIN) / 4 * 3).max(1);
        let mut message = PublishMessage::build();
        if value.len() > most {
            // Named by their content, so that neither a retry nor a rival can spoil them.
            let name = format!("part.{}.{most}", &blake3::hash(&value).to_hex()[..32]);
            for (index, part) in value.chunks(most).enumerate() {
                self.publish(
                    &format!("{name}.{index}"),
                    PublishMessage::build().payload(value.slice_ref(part)),
                )
                .await?;
            }
            message =
                message.header(PARTS, format!("{name} {}", value.len().div_ceil(most)).as_str());
        } else {
            message = message.payload(value);
        }
        self.publish(
            key,
            if only_new { message.expected_last_subject_sequence(0) } else { message },
        )
        .await
    }

    async fn publish(&self, key: &str, message: PublishMessage) -> Result<bool, Unreachable> {
        let sent = self
            .jetstream
            .send_publish(self.subject(key)?, message)
            .await
            .map_err(|_| Unreachable)?;
        match sent.await {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(false),
            Err(error) => {
                tracing::debug!(%error, "JetStream did not store a message");
                Err(Unreachable)
            }
        }
    }

    pub async fn get(&self, key: &str) -> Result<Option<Bytes>, Unreachable> {
        let Some(message) = self.last(key).await? else { return Ok(None) };
        let Some(parts) = message.headers.get(PARTS) else { return Ok(Some(message.payload)) };
        let (name, count) = parts.as_str().split_once(' ').ok_or(Unreachable)?;
        let mut value = Vec::new();
        for index in 0..count.parse::<usize>().map_err(|_| Unreachable)? {
            value.extend(self.last(&format!("{name}.{index}")).await?.ok_or(Unreachable)?.payload);
        }
        Ok(Some(value.into()))
    }

    /// Asks the stream's leader, since a direct read may be stale.
    async fn last(
        &self,
        key: &str,
    ) -> Result<Option<jetstream::message::StreamMessage>, Unreachable> {
        let stream =
            self.jetstream.get_stream_no_info(&self.wanted.name).await.map_err(|_| Unreachable)?;
        match stream.get_last_raw_message_by_subject(&self.subject(key)?).await {
            Ok(message) => Ok(Some(message)),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            Err(_) => Err(Unreachable),
        }
    }
}
