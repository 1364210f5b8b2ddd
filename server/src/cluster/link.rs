//! The task that keeps this replica in touch with one other.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use async_nats::{Client, Subject, connection::State};
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior};

use super::channel::{Channel, HEARTBEAT};
use super::wire::{Note, Packet, Says};
use super::{host::Host, mirror::Mirror};
use crate::service::Service;

/// Room in a NATS message for all of a packet but its data.
const PACKET_MARGIN: usize = 256;

pub enum Input {
    Packet(Packet),
    /// This replica's workers may have changed. The sender hears when the peer knows.
    Share(Option<oneshot::Sender<()>>),
}

pub struct Link {
    pub service: Arc<Service>,
    pub client: Client,
    pub replica: String,
    pub to: Subject,
    pub epoch: u64,
}

impl Link {
    /// Ends when the peer is silent or `inputs` is closed. Calls that crossed the link then count
    /// as lost.
    pub async fn run(self, mut inputs: mpsc::Receiver<Input>) {
        let mut channel = Channel::new(Instant::now());
        let (mut host, mut mirror) =
            (Host::new(self.service.clone()), Mirror::new(self.service.clone()));
        let mut ticks = tokio::time::interval(HEARTBEAT);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut confirmations: Vec<(u64, oneshot::Sender<()>)> = Vec::new();
        host.share(&mut channel);
        loop {
            let packet = poll_fn(|context| {
                // Before any input, so that a replica that was frozen starts no stale call.
                let now = Instant::now();
                if channel.is_dead(now) {
                    return Poll::Ready(None);
                }
                while let Poll::Ready(input) = inputs.poll_recv(context) {
                    match input {
                        None => return Poll::Ready(None),
                        Some(Input::Packet(packet)) => channel.receive(&packet, now),
                        Some(Input::Share(done)) => {
                            host.report(&mut channel, context.waker());
                            host.share(&mut channel);
                            confirmations
                                .extend(done.map(|done| (channel.ask_confirmation(), done)));
                        }
                    }
                }
                while let Some(note) = channel.read() {
                    let Ok(Note { session, says }) = note else { return Poll::Ready(None) };
                    match says {
                        Some(Says::Call(call)) => host.call(session, call, &mut channel),
                        Some(Says::Cancel(id)) => host.cancel(session, id),
                        Some(Says::WantsSlots(wants)) => host.wants_slots(session, wants),
                        Some(Says::Confirms(confirms)) => host.confirm(session, confirms.write_ids),
                        Some(Says::Worker(worker)) => mirror.update(session, worker),
                        Some(says) => mirror.hear(session, says, &mut channel),
                        None => {}
                    }
                }
                let confirmed = confirmations.extract_if(.., |(offset, done)| {
                    *offset <= channel.confirmed() || done.is_closed()
                });
                confirmed.for_each(|(_, done)| done.send(()).unwrap_or_default());
                while ticks.poll_tick(context).is_ready() {
                    channel.tick(now);
                }
                host.report(&mut channel, context.waker());
                mirror.send(&mut channel, context.waker());
                let most =
                    self.client.max_payload().saturating_sub(PACKET_MARGIN).clamp(1, 512 << 10);
                channel
                    .next_packet(most, now)
                    .map_or(Poll::Pending, |packet| Poll::Ready(Some(packet)))
            });
            let Some(packet) = packet.await else { return };
            // A packet that cannot leave is as good as lost, and is sent again.
            if self.client.connection_state() == State::Connected {
                let packet = Packet { from: self.replica.clone(), epoch: self.epoch, ..packet };
                let _ = tokio::time::timeout(
                    HEARTBEAT,
                    self.client.publish(self.to.clone(), packet.encode_to_vec().into()),
                )
                .await;
            }
        }
    }
}
