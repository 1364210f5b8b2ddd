//! Finds the other replicas, and keeps one link to each.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, Subscriber, connection::State};
use futures_util::{StreamExt, future::join_all};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::link::{Input, Link};
use super::wire::Packet;
use crate::{background::Background, service::Service};

const BEACON: Duration = Duration::from_millis(500);

pub struct Roster {
    pub replica: String,
    prefix: String,
    /// Each peer's link, with its epoch.
    links: Mutex<HashMap<String, (u64, mpsc::Sender<Input>)>>,
}

impl Roster {
    pub async fn start(
        service: &Arc<Service>,
        client: &Client,
        background: &mut Background,
    ) -> anyhow::Result<Arc<Self>> {
        let (replica, prefix) = (service.replica.to_string(), service.settings.nats_prefix.clone());
        let roster = Arc::new(Self { replica, prefix, links: Mutex::default() });
        let packets = client.subscribe(roster.subject("link", &roster.replica)).await?;
        let beacons = client.subscribe(roster.subject("link", "all")).await?;
        background.keep(
            "hears other replicas",
            roster.clone().receive(service.clone(), client.clone(), [packets, beacons]),
        );
        background.keep("announces this replica", roster.clone().announce(client.clone()));
        for namespace in service.namespaces.values() {
            let (roster, mut changes) = (roster.clone(), namespace.dispatcher.changes());
            background.keep("tells other replicas of workers", async move {
                while changes.changed().await.is_ok() {
                    join_all(roster.inputs().iter().map(|link| link.send(Input::Share(None))))
                        .await;
                }
            });
        }
        Ok(roster)
    }

    pub fn subject(&self, kind: &str, replica: &str) -> String {
        format!("{}.{kind}.{replica}", self.prefix)
    }

    pub fn peers(&self) -> Vec<String> {
        self.links
            .lock()
            .iter()
            .filter(|(_, (_, link))| !link.is_closed())
            .map(|(peer, _)| peer.clone())
            .collect()
    }

    fn inputs(&self) -> Vec<mpsc::Sender<Input>> {
        self.links.lock().values().map(|(_, link)| link.clone()).collect()
    }

    /// Returns once every peer knows this replica's workers as they are now.
    pub async fn share(&self) {
        join_all(self.inputs().into_iter().map(async |link| {
            let (done, confirmed) = oneshot::channel();
            let _ = link.send(Input::Share(Some(done))).await;
            let _ = confirmed.await;
        }))
        .await;
    }

    /// A beacon is a packet of no link.
    async fn announce(self: Arc<Self>, client: Client) {
        let beacon = bytes::Bytes::from(
            Packet { from: self.replica.clone(), ..Packet::default() }.encode_to_vec(),
        );
        loop {
            if client.connection_state() == State::Connected {
                let _ = client.publish(self.subject("link", "all"), beacon.clone()).await;
            }
            self.links.lock().retain(|_, (_, link)| !link.is_closed());
            tokio::time::sleep(BEACON).await;
        }
    }

    async fn receive(
        self: Arc<Self>,
        service: Arc<Service>,
        client: Client,
        [packets, beacons]: [Subscriber; 2],
    ) {
        let (mut messages, mut tasks) =
            (futures_util::stream::select(packets, beacons), JoinSet::new());
        // A link that began again under a used epoch would take old calls for new ones.
        let mut highest_epoch = 0;
        while let Some(message) = messages.next().await {
            let Some(packet) =
                Packet::decode(message.payload).ok().filter(|packet| packet.from != self.replica)
            else {
                continue;
            };
            let mut links = self.links.lock();
            let new_epoch = match links.get(&packet.from).filter(|(_, link)| !link.is_closed()) {
                Some((epoch, _)) => (packet.epoch > *epoch).then_some(packet.epoch),
                None => Some(packet.epoch.max(highest_epoch + 1)),
            };
            if let Some(epoch) = new_epoch {
                highest_epoch = highest_epoch.max(epoch);
                let (inputs, queued) = mpsc::channel(4096);
                let (replica, to) =
                    (self.replica.clone(), self.subject("link", &packet.from).into());
                let link =
                    Link { service: service.clone(), client: client.clone(), replica, to, epoch };
                while tasks.try_join_next().is_some() {}
                tasks.spawn(link.run(queued));
                tracing::debug!(peer = packet.from, epoch, "linking");
                links.insert(packet.from.clone(), (epoch, inputs));
            }
            if let Some((_, link)) =
                links.get(&packet.from).filter(|(epoch, _)| *epoch == packet.epoch)
            {
                // One that does not fit comes again.
                let _ = link.try_send(Input::Packet(packet));
            }
        }
    }
}
