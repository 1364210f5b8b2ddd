//! Makes one peer's workers sessions of this replica's dispatchers.

use std::{collections::HashMap, sync::Arc, task::Waker};

use super::channel::Channel;
use super::wire::{Confirms, Note, RemoteCall, RemoteWorker, Says};
use crate::dispatch::{Connection, Worker};
use crate::service::Service;

/// Dropping it counts the peer's workers as lost.
pub struct Mirror {
    service: Arc<Service>,
    workers: HashMap<u64, Mirrored>,
}

struct Mirrored {
    connection: Connection,
    worker: Worker,
    revision: u64,
    /// It stays until its host has said what became of each call, since some never reached it.
    gone: bool,
}

impl Mirror {
    pub fn new(service: Arc<Service>) -> Self {
        Self { service, workers: HashMap::new() }
    }

    pub fn update(&mut self, session: u64, remote: RemoteWorker) {
        let Some(namespace) = self.service.namespaces.get(remote.namespace.as_str()) else {
            return;
        };
        let catalog = namespace.dispatcher.catalog().clone();
        let define = |(spec, since)| {
            let defined = catalog
                .define(spec)
                .inspect_err(|error| tracing::warn!(%error, "another replica's tool is left out"));
            defined.ok().inspect(|definition| definition.seen_at(since))
        };
        let tools = remote.tools.into_iter().zip(remote.since).filter_map(define).collect();
        let worker = Worker {
            name: remote.name.into(),
            instance: remote.instance.into(),
            may_return: remote.may_return,
            stream_number: remote.stream_number,
            oldest_open_stream: remote.oldest_open_stream,
            slots: remote.slots as usize,
            max_frame_bytes: remote.max_frame_bytes as usize,
            remote: true,
        };
        let connection = match self.workers.remove(&session) {
            Some(known) => {
                known.connection.offer(worker.clone(), tools);
                known.connection
            }
            None => namespace.dispatcher.connect(worker.clone(), tools),
        };
        namespace.engine.startup.note_returning(remote.others_returning);
        namespace.engine.startup.note_worker();
        if remote.draining {
            connection.drain();
        }
        self.workers.insert(
            session,
            Mirrored { connection, worker, revision: remote.revision, gone: false },
        );
    }

    /// Handles what the host says of one of its workers.
    pub fn hear(&mut self, session: u64, says: Says, channel: &mut Channel) {
        let Some(Mirrored { connection, worker, gone, .. }) = self.workers.get_mut(&session) else {
            return;
        };
        match says {
            Says::Gone(_) => {
                *gone = true;
                connection.drain();
                connection.offer(worker.clone(), Vec::new());
            }
            Says::Started(id) => connection.started(id),
            Says::Progress(progress) => connection.receive(vec![progress], Vec::new()),
            Says::Result(result) => connection.receive(Vec::new(), vec![result]),
            Says::TurnedAway(id) if connection.turned_away(id) => {
                channel.write(&Note { session, says: Some(Says::WantsSlots(true)) });
            }
            Says::StreamLost(id) => connection.stream_lost(id),
            Says::Granted(_) => connection.granted(),
            _ => {}
        }
    }

    /// Sends the calls and cancels that wait for the peer's workers.
    pub fn send(&mut self, channel: &mut Channel, waker: &Waker) {
        self.workers.retain(|&session, Mirrored { connection, revision, gone, .. }| {
            // Calls that stay with the dispatcher are known not to have run.
            while !channel.is_congested() {
                let outgoing = connection.take(waker);
                let is_idle = outgoing.is_empty();
                let write_ids = [outgoing.confirms, connection.take_acknowledgements().0].concat();
                if !write_ids.is_empty() {
                    let says = Says::Confirms(Confirms { write_ids });
                    channel.write(&Note { session, says: Some(says) });
                }
                let cancels = outgoing.cancels.into_iter().map(Says::Cancel);
                let calls = outgoing.calls.into_iter().map(|call| {
                    let watched = outgoing.watched.contains(&call.id);
                    Says::Call(RemoteCall {
                        call: Some(call.decode()),
                        revision: *revision,
                        watched,
                    })
                });
                for says in
                    cancels.chain(calls).chain(outgoing.release.then_some(Says::WantsSlots(false)))
                {
                    channel.write(&Note { session, says: Some(says) });
                }
                if is_idle {
                    return !(*gone && outgoing.drained);
                }
            }
            true
        });
    }
}
