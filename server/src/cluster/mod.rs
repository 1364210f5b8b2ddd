//! Replicas that act as one service, over NATS.
//!
//! Every two replicas keep a link, over which each lends the other its workers. Keyed turns, the
//! ledger and the holders of conversations are stored in JetStream.

mod channel;
mod connect;
mod host;
mod ledger;
mod link;
mod mirror;
mod record;
mod roster;
mod stream;
mod table;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_nats::jetstream::stream::DiscardPolicy;
use async_nats::{Client, Subscriber, connection::State};
use futures_util::{StreamExt, future::join_all};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use self::stream::{Room, Wanted};
use self::table::{JetStream, Table};
use self::{record::SharedRecord, roster::Roster};
use crate::dispatch::{Holder, Holders};
use crate::model::{ConversationId, Key, TurnName};
use crate::{background::Background, engine::Peers, service::Service};

/// How long a conversation's holders are remembered after its last turn.
const CONVERSATION_AGE: Duration = Duration::from_secs(24 * 3600);
const CONVERSATION_ROOM: Room = Room { first: 64 << 20, most: 64 << 20, spare: 0 };

/// How long a new replica gives the others to introduce their workers.
const INTRODUCTIONS: Duration = Duration::from_millis(200);

struct Cluster {
    client: Client,
    roster: Arc<Roster>,
    conversations: Table,
    record_usable: AtomicBool,
}

/// What one replica asks another. The answer is a JSON boolean.
#[derive(Serialize, Deserialize)]
enum Question {
    Cancel {
        namespace: String,
        turn: TurnName,
    },
    /// Replicas of other versions know the question by this name.
    #[serde(rename = "IsRunning")]
    IsWriting {
        namespace: String,
        key: Key,
    },
}

/// Makes the service one of several. It does not wait for a NATS that is down.
pub async fn join(
    service: &Arc<Service>,
    servers: &str,
    background: &mut Background,
) -> anyhow::Result<()> {
    let settings = &service.settings;
    let client = connect::connect(settings, servers).await?;
    let roster = Roster::start(service, &client, background).await?;
    let questions = client.subscribe(roster.subject("ask", &roster.replica)).await?;
    background.keep("answers other replicas", answer(service.clone(), client.clone(), questions));

    let (jetstream, mut records) = (JetStream::new(&client), Vec::new());
    for namespace in service.namespaces.values() {
        let record = Arc::new(SharedRecord::new(&jetstream, settings, namespace));
        namespace.engine.record.get_or_init(|| record.clone());
        background.keep("trims the ledger", record.ledger.clone().keep_trimmed());
        records.push(record);
    }
    let conversations = Wanted::new(
        settings,
        "conversations",
        Some(CONVERSATION_AGE),
        CONVERSATION_ROOM,
        DiscardPolicy::Old,
    );
    let conversations = Table::new(&jetstream, conversations);
    let cluster =
        Arc::new(Cluster { client, roster, conversations, record_usable: AtomicBool::new(false) });
    service.peers.get_or_init(|| cluster.clone());
    background.keep("looks after the streams in JetStream", cluster.clone().maintain(records));
    if cluster.is_connected() {
        // So that a caller who connects as soon as the port is open finds the other replicas' tools.
        let settled = async {
            sleep(INTRODUCTIONS).await;
            while !cluster.is_ready() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = timeout(Duration::from_secs(2), settled).await;
    }
    Ok(())
}

async fn answer(service: Arc<Service>, client: Client, mut questions: Subscriber) {
    while let Some(message) = questions.next().await {
        let running = |namespace: &str| {
            service.namespaces.get(namespace).map(|namespace| &namespace.engine.running)
        };
        let yes = match serde_json::from_slice(&message.payload) {
            Ok(Question::Cancel { namespace, turn }) => {
                running(&namespace).is_some_and(|turns| turns.cancel(turn))
            }
            Ok(Question::IsWriting { namespace, key }) => {
                running(&namespace).is_some_and(|turns| turns.is_writing(key))
            }
            Err(_) => continue,
        };
        if let Some(reply) = message.reply {
            let _ = client.publish(reply, yes.to_string().into()).await;
        }
    }
}

impl Cluster {
    /// Creates the streams, also after NATS has lost them, and follows their size.
    async fn maintain(self: Arc<Self>, records: Vec<Arc<SharedRecord>>) {
        let mut last_problem = None;
        loop {
            if self.is_connected() {
                let (records, conversations) = tokio::join!(
                    join_all(records.iter().map(|record| record.maintain())),
                    self.conversations.maintain()
                );
                let problem = records
                    .into_iter()
                    .find_map(Result::err)
                    .or(conversations.err())
                    .map(|error| error.to_string());
                if let Some(error) = problem.as_ref().filter(|_| problem != last_problem) {
                    tracing::warn!(error, "the record in JetStream is not usable");
                }
                self.record_usable.fetch_or(problem.is_none(), Relaxed);
                last_problem = problem;
            }
            let healthy = self.is_connected() && last_problem.is_none();
            sleep(Duration::from_millis(if healthy { 2000 } else { rand::random_range(50..250) }))
                .await;
        }
    }

    async fn ask(&self, replica: &str, question: &Question) -> Option<bool> {
        let question = serde_json::to_vec(question).ok().filter(|_| self.is_connected())?;
        let reply =
            self.client.request(self.roster.subject("ask", replica), question.into()).await.ok()?;
        serde_json::from_slice(&reply.payload).ok()
    }
}

#[tonic::async_trait]
impl Peers for Cluster {
    fn is_linked(&self, replica: &str) -> bool {
        self.roster.peers().iter().any(|peer| peer == replica)
    }

    fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    fn is_ready(&self) -> bool {
        self.record_usable.load(Relaxed) || !self.is_connected()
    }

    async fn share_workers(&self) {
        if self.is_connected() {
            let _ = timeout(Duration::from_millis(500), self.roster.share()).await;
        }
    }

    async fn cancel(&self, namespace: &str, turn: TurnName) -> bool {
        let (question, peers) =
            (Question::Cancel { namespace: namespace.into(), turn }, self.roster.peers());
        join_all(peers.iter().map(|peer| self.ask(peer, &question))).await.contains(&Some(true))
    }

    async fn is_writing(&self, replica: &str, namespace: &str, key: Key) -> bool {
        let answer =
            self.ask(replica, &Question::IsWriting { namespace: namespace.into(), key }).await;
        // A replica that is only slow to answer still has its link.
        answer.unwrap_or_else(|| self.is_linked(replica))
    }

    async fn load_holders(&self, conversation: ConversationId, holders: &Holders) {
        let stored = self
            .conversations
            .get_small(&const_hex::encode(conversation.to_bytes()))
            .await
            .ok()
            .flatten();
        if let Some(stored) =
            stored.and_then(|stored| serde_json::from_slice::<Vec<Holder>>(&stored).ok())
        {
            *holders.lock() = stored;
        }
    }

    async fn save_holders(&self, conversation: ConversationId, holders: &Holders) {
        let stored = serde_json::to_vec(&*holders.lock()).unwrap_or_default();
        let _ = self
            .conversations
            .put(&const_hex::encode(conversation.to_bytes()), stored.into(), false)
            .await;
    }
}
