//! Creates a JetStream stream, and brings one that exists into line with the settings.

use std::time::Duration;

use anyhow::Context as _;
use async_nats::jetstream::context::{CreateStreamError, CreateStreamErrorKind};
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::{Config, DiscardPolicy, Info};
use async_nats::jetstream::{Context, ErrorCode};
use serde_json::{Value, json};

use crate::settings::Settings;

/// Copies on a NATS cluster, unless `nats_replicas` says otherwise.
const CLUSTER_COPIES: usize = 3;

/// How large a stream may be, in bytes. NATS sets aside all that a stream may take, and refuses one that
/// would not fit its disk. So the room starts small, and doubles whenever half of it is used.
#[derive(Clone, Copy)]
pub struct Room {
    pub first: usize,
    pub most: usize,
    /// Is set aside beyond the room.
    pub spare: usize,
}

/// A stream as this replica's settings describe it.
pub struct Wanted {
    pub name: String,
    /// The start of every subject.
    pub root: String,
    /// Zero for a stream that keeps every message until it is purged.
    max_age: Duration,
    room: Room,
    when_full: DiscardPolicy,
    copies: Option<usize>,
}

impl Wanted {
    /// With a `max_age`, the stream has one message for each subject. Without, it keeps them all.
    pub fn new(
        settings: &Settings,
        name: &str,
        max_age: Option<Duration>,
        room: Room,
        when_full: DiscardPolicy,
    ) -> Self {
        let root = format!("{}.{name}", settings.nats_prefix);
        Self {
            name: root.replace('.', "_"),
            root,
            max_age: max_age.map_or(Duration::ZERO, |age| age.max(Duration::from_secs(1))),
            room: Room { first: room.first.min(room.most), ..room },
            when_full,
            copies: settings.nats_replicas,
        }
    }

    /// Creates the stream if there is none.
    pub async fn find(&self, jetstream: &Context) -> anyhow::Result<Info> {
        // Only JetStream knows whether it is clustered: a lone leaf node has a cluster's name too.
        let mut found = jetstream.get_or_create_stream(self.config(CLUSTER_COPIES)).await;
        if self.copies.is_none() && found.as_ref().is_err_and(is_not_clustered) {
            found = jetstream.get_or_create_stream(self.config(1)).await;
        }
        let stream = match found {
            Ok(stream) => stream,
            // Another replica may have created it in the same moment, under its own id.
            Err(error) => jetstream.get_stream(&self.name).await.map_err(|_| error)?,
        };
        let info = stream.cached_info();
        let has_leader =
            info.cluster.as_ref().is_none_or(|it| it.leader.is_some() || it.name.is_none());
        anyhow::ensure!(has_leader, "the stream has no leader");
        Ok(info.clone())
    }

    /// The random part of the stream's subjects.
    pub fn id_of(&self, info: &Info) -> anyhow::Result<String> {
        let subject = info.config.subjects.first();
        let id = subject
            .and_then(|it| it.strip_prefix(&self.root)?.strip_suffix(".>")?.strip_prefix('.'));
        let id = id.filter(|id| !id.contains('*'));
        id.map(String::from).with_context(|| format!("the stream {} is not toolfan's", self.name))
    }

    /// The room that the stream has now. A negative size means no limit.
    pub fn room_of(&self, found: &Config) -> usize {
        let set_aside = usize::try_from(found.max_bytes).unwrap_or(usize::MAX);
        set_aside.saturating_sub(self.room.spare).min(self.room.most)
    }

    /// Changes what the settings name, and nothing else.
    pub async fn apply(&self, jetstream: &Context, found: &Config) -> anyhow::Result<()> {
        let wanted = self.max_bytes(self.room_of(found).max(self.room.first));
        let max_bytes = match self.when_full {
            DiscardPolicy::Old => wanted,
            // NATS may drop messages to meet a lower size, and with them keys. Each replica keeps to
            // its own limit in any case.
            DiscardPolicy::New if found.max_bytes < 0 => found.max_bytes,
            DiscardPolicy::New => found.max_bytes.max(wanted),
        };
        let copies = self.copies.unwrap_or(found.num_replicas);
        if (found.max_age, found.max_bytes, found.num_replicas) == (self.max_age, max_bytes, copies)
        {
            return Ok(());
        }
        let max_age = self.max_age.as_nanos() as u64;
        let change = |config: &mut Value| {
            let window = config["duplicate_window"].as_u64();
            if max_age > 0 && window > Some(max_age) {
                config["duplicate_window"] = max_age.into();
            }
            config["max_age"] = max_age.into();
            config["max_bytes"] = max_bytes.into();
            config["num_replicas"] = copies.into();
        };
        self.update(jetstream, change).await
    }

    /// Doubles the stream's room if that is due.
    pub async fn grow(&self, jetstream: &Context, info: &Info) -> anyhow::Result<()> {
        let room = self.room_of(&info.config);
        if room == self.room.most || info.state.bytes < room as u64 / 2 {
            return Ok(());
        }
        let wanted = self.max_bytes((2 * room).clamp(self.room.first, self.room.most));
        // Another replica may have given it more meanwhile.
        let raise = |config: &mut Value| {
            config["max_bytes"] = config["max_bytes"].as_i64().max(Some(wanted)).into();
        };
        self.update(jetstream, raise).await
    }

    fn max_bytes(&self, room: usize) -> i64 {
        (room + self.room.spare) as i64
    }

    /// As plain JSON, since the client's own type would drop the settings that it does not know.
    async fn update(&self, jetstream: &Context, change: impl Fn(&mut Value)) -> anyhow::Result<()> {
        let mut config = self.call(jetstream, "INFO", &json!({})).await?["config"].take();
        change(&mut config);
        self.call(jetstream, "UPDATE", &config).await.map(drop)
    }

    async fn call(&self, jetstream: &Context, verb: &str, body: &Value) -> anyhow::Result<Value> {
        match jetstream.request(format!("STREAM.{verb}.{}", self.name), body).await? {
            Response::Ok(answer) => Ok(answer),
            Response::Err { error } => {
                anyhow::bail!("cannot change the stream {}: {error}", self.name)
            }
        }
    }

    fn config(&self, default_copies: usize) -> Config {
        Config {
            name: self.name.clone(),
            subjects: vec![format!("{}.{:016x}.>", self.root, rand::random::<u64>())],
            max_messages_per_subject: if self.max_age.is_zero() { -1 } else { 1 },
            max_age: self.max_age,
            duplicate_window: Duration::from_secs(1),
            max_bytes: self.max_bytes(self.room.first),
            discard: self.when_full,
            num_replicas: self.copies.unwrap_or(default_copies),
            ..Config::default()
        }
    }
}

fn is_not_clustered(error: &CreateStreamError) -> bool {
    matches!(error.kind(), CreateStreamErrorKind::JetStream(error)
        if error.error_code() == ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED)
}
