//! What a replica's start changes in the streams that are there, and what it leaves alone.

use serde_json::{Value, json};
use toolfan_blackbox::*;
use toolfan_client::Worker;

const RECORD: &str = "toolfan_record_default";
const STREAMS: [&str; 2] = [RECORD, "toolfan_conversations"];

/// Speaks JetStream's API in plain JSON, since a typed client drops the settings it does not know.
struct Operator(async_nats::Client);

impl Operator {
    async fn of(nats: &Nats) -> Self {
        Self(async_nats::connect(nats.address(0)).await.unwrap())
    }

    /// Null while the stream has no leader to answer.
    async fn config(&self, stream: &str) -> Value {
        self.ask(format!("$JS.API.STREAM.INFO.{stream}"), json!({})).await["config"].take()
    }

    async fn update(&self, stream: &str, config: Value) {
        let answer = self.ask(format!("$JS.API.STREAM.UPDATE.{stream}"), config).await;
        assert!(answer["config"].is_object(), "{answer}");
    }

    async fn ask(&self, subject: String, request: Value) -> Value {
        let answer = self.0.request(subject, request.to_string().into()).await;
        answer.map_or(Value::Null, |answer| serde_json::from_slice(&answer.payload).unwrap())
    }
}

/// Starts a replica, and returns the id of the turn that holds the key `k` once it can tell.
async fn keyed_turn_on_new_replica(nats: &Nats, flags: &str) -> String {
    let replica = setup(flags).replica_on(nats).await;
    let worker = Worker::new("near").tool(echo(write("save")));
    let _worker = worker.start(replica.server()).await.unwrap();
    let (caller, mut result) = (replica.caller().await, None);
    until(async || {
        result = caller.try_execute(turn(["save"]).key("k")).await.ok();
        result.is_some()
    })
    .await;
    result.unwrap().turn_id
}

#[tokio::test]
async fn the_records_size_limit_is_raised_but_never_lowered() {
    let nats = start_nats("").await;
    let operator = Operator::of(&nats).await;
    let limit = async || operator.config(RECORD).await["max_bytes"].as_u64().unwrap();
    let turn_id = keyed_turn_on_new_replica(&nats, "--max-record-bytes 100MiB").await;
    let at_first = limit().await;
    assert_eq!(keyed_turn_on_new_replica(&nats, "--max-record-bytes 1MiB").await, turn_id);
    assert_eq!(limit().await, at_first);
    assert_eq!(keyed_turn_on_new_replica(&nats, "--max-record-bytes 200MiB").await, turn_id);
    assert!(limit().await > at_first);
}

#[tokio::test]
async fn the_number_of_copies_can_be_raised_and_keys_stay() {
    let nats = NatsSetup { topology: Topology::Cluster, ..nats_setup() }.start().await.unwrap();
    let operator = Operator::of(&nats).await;
    let mut turn_ids = Vec::new();
    for copies in [1, 3] {
        turn_ids.push(keyed_turn_on_new_replica(&nats, &format!("--nats-replicas {copies}")).await);
        for stream in STREAMS {
            until(async || operator.config(stream).await["num_replicas"] == copies).await;
        }
    }
    assert_eq!(turn_ids[0], turn_ids[1]);
}

#[tokio::test]
async fn an_operators_own_settings_survive_a_start_with_other_limits() {
    // Debian's NATS has neither compression nor metadata.
    let nats = NatsSetup { version: NatsVersion::Current, ..nats_setup() }.start().await.unwrap();
    let operator = Operator::of(&nats).await;
    keyed_turn_on_new_replica(&nats, "--max-record-bytes 100MiB").await;
    let mut own = operator.config(RECORD).await;
    own["description"] = "Ask the platform team".into();
    own["compression"] = "s2".into();
    own["metadata"]["owner"] = "platform".into();
    operator.update(RECORD, own.clone()).await;

    keyed_turn_on_new_replica(&nats, "--key-retention 2h --max-record-bytes 300MiB").await;
    let after = operator.config(RECORD).await;
    for limit in ["/max_age", "/max_bytes"] {
        assert_ne!(after.pointer(limit), own.pointer(limit), "{limit}");
    }
    for setting in ["/description", "/compression", "/metadata/owner"] {
        assert_eq!(after.pointer(setting), own.pointer(setting), "{setting}");
    }
}
