//! Lends this replica's workers to one peer.

use std::collections::HashMap;
use std::sync::{Arc, atomic::AtomicBool};
use std::task::Waker;

use prost::Message;
use tokio::time::Instant;
use toolfan_proto::{CallResult, Progress};

use super::channel::Channel;
use super::wire::{Note, RemoteCall, RemoteWorker, Says};
use crate::admission::BacklogShare;
use crate::dispatch::{Guest, Notice, Submitter, TicketId, WorkerView};
use crate::model::{Ending, Reach, Stop};
use crate::service::{Namespace, Service};

pub struct Host {
    service: Arc<Service>,
    submitter: Arc<Submitter>,
    /// The workers that the peer has been told of, by session.
    told: HashMap<u64, Told>,
    /// The peer's calls, by a tag of this host's, since their ids repeat across namespaces.
    guests: HashMap<u64, Hosted>,
    tags: HashMap<(u64, u64), u64>,
    last_tag: u64,
    /// Results that wait for the link, counted in their namespaces until it has caught up.
    unsent: Vec<BacklogShare>,
}

struct Told {
    namespace: Arc<Namespace>,
    revision: u64,
    draining: bool,
}

struct Hosted {
    namespace: Arc<Namespace>,
    ticket: TicketId,
    session: u64,
    id: u64,
    watched: bool,
}

impl Host {
    pub fn new(service: Arc<Service>) -> Self {
        let submitter =
            Arc::new(Submitter { watched: AtomicBool::new(true), ..Submitter::default() });
        Self {
            service,
            submitter,
            told: HashMap::new(),
            guests: HashMap::new(),
            tags: HashMap::new(),
            last_tag: 0,
            unsent: Vec::new(),
        }
    }

    /// Tells the peer how the workers differ from what it knows.
    pub fn share(&mut self, channel: &mut Channel) {
        let mut before = std::mem::take(&mut self.told);
        for namespace in self.service.namespaces.values() {
            let startup = &namespace.engine.startup;
            for view in
                namespace.dispatcher.workers().into_iter().filter(|view| !view.worker.remote)
            {
                let WorkerView { session, revision, worker, tools, .. } = view;
                let draining = view.draining || self.service.phase.draining.is_cancelled();
                self.told
                    .insert(session, Told { namespace: namespace.clone(), revision, draining });
                if before
                    .remove(&session)
                    .is_some_and(|told| (told.revision, told.draining) == (revision, draining))
                {
                    continue;
                }
                let worker = RemoteWorker {
                    namespace: namespace.name.to_string(),
                    name: worker.name.to_string(),
                    instance: worker.instance.to_string(),
                    may_return: worker.may_return,
                    stream_number: worker.stream_number,
                    oldest_open_stream: worker.oldest_open_stream,
                    slots: worker.slots as u64,
                    max_frame_bytes: worker.max_frame_bytes as u64,
                    draining,
                    tools: tools.iter().map(|tool| tool.spec.clone()).collect(),
                    since: tools.iter().map(|tool| tool.since()).collect(),
                    revision,
                    others_returning: startup.lasts_at(Instant::now())
                        && startup.has_returning_workers(),
                };
                channel.write(&Note { session, says: Some(Says::Worker(worker)) });
            }
        }
        before
            .into_keys()
            .for_each(|session| channel.write(&Note { session, says: Some(Says::Gone(true)) }));
    }

    pub fn call(
        &mut self,
        session: u64,
        RemoteCall { call, revision, watched }: RemoteCall,
        channel: &mut Channel,
    ) {
        let call = call.unwrap_or_default();
        self.last_tag += 1;
        let (id, tag) = (call.id, self.last_tag);
        let namespace = self.told.get(&session).map(|told| told.namespace.clone());
        let ticket = namespace.as_ref().and_then(|namespace| {
            namespace.dispatcher.host(&self.submitter, Guest { session, revision, tag, call })
        });
        match namespace.zip(ticket) {
            Some((namespace, ticket)) => {
                self.guests.insert(tag, Hosted { namespace, ticket, session, id, watched });
                self.tags.insert((session, id), tag);
            }
            None => channel.write(&Note { session, says: Some(Says::TurnedAway(id)) }),
        }
    }

    pub fn cancel(&self, session: u64, id: u64) {
        if let Some(guest) = self.tags.get(&(session, id)).and_then(|tag| self.guests.get(tag)) {
            guest.namespace.dispatcher.withdraw(guest.ticket, Stop::Cancelled, Instant::now());
        }
    }

    pub fn wants_slots(&self, session: u64, wants: bool) {
        if let Some(told) = self.told.get(&session) {
            told.namespace.dispatcher.set_wanting(&self.submitter, Some(session), wants);
        }
    }

    pub fn confirm(&self, session: u64, write_ids: Vec<u64>) {
        if let Some(told) = self.told.get(&session) {
            told.namespace.dispatcher.pass_confirms(session, write_ids);
        }
    }

    fn dismiss(&mut self, tag: u64) -> Option<Hosted> {
        let guest = self.guests.remove(&tag)?;
        self.tags.remove(&(guest.session, guest.id));
        Some(guest)
    }

    /// Passes on what has become of the peer's calls.
    pub fn report(&mut self, channel: &mut Channel, waker: &Waker) {
        if !channel.is_congested() {
            self.unsent.clear();
        }
        for notice in self.submitter.notices.take(waker) {
            let watched = |tag| self.guests.get(&tag).filter(|guest| guest.watched);
            let said = match notice {
                // The peer claims its own writes.
                Notice::Placed { .. } => None,
                Notice::Granted { session } => Some((session, Says::Granted(true))),
                Notice::Started { tag, .. } => {
                    watched(tag).map(|guest| (guest.session, Says::Started(guest.id)))
                }
                Notice::Progress { tag, message, fraction } => {
                    watched(tag).filter(|_| !channel.is_congested()).map(|guest| {
                        (
                            guest.session,
                            Says::Progress(Progress { call_id: guest.id, message, fraction }),
                        )
                    })
                }
                Notice::StreamLost { tag } => {
                    self.dismiss(tag).map(|guest| (guest.session, Says::StreamLost(guest.id)))
                }
                Notice::NeverArrived { tag } => self.dismiss(tag).map(|guest| {
                    let (call_id, never_arrived) = (guest.id, true);
                    let result = CallResult { call_id, never_arrived, ..CallResult::default() };
                    (guest.session, Says::Result(result))
                }),
                Notice::Ended { tag, ending, content, .. } => {
                    self.dismiss(tag).map(|Hosted { namespace, session, id, .. }| {
                        if channel.is_congested() {
                            let size = content.iter().map(Message::encoded_len).sum();
                            self.unsent.push(namespace.engine.backlog.add(size));
                        }
                        let result = CallResult { call_id: id, ..CallResult::default() };
                        let says = match ending {
                            Ending::Answered { is_error } => {
                                Says::Result(CallResult { content, is_error, ..result })
                            }
                            Ending::Stopped(_, reach) if reach != Reach::Delivered => {
                                Says::TurnedAway(id)
                            }
                            _ => Says::Result(CallResult {
                                content,
                                outcome_unknown: true,
                                ..result
                            }),
                        };
                        (session, says)
                    })
                }
            };
            if let Some((session, says)) = said {
                channel.write(&Note { session, says: Some(says) });
            }
        }
    }
}

impl Drop for Host {
    /// Nobody waits for the calls of a peer that is gone.
    fn drop(&mut self) {
        let namespaces = self.service.namespaces.values();
        namespaces
            .for_each(|namespace| namespace.dispatcher.set_wanting(&self.submitter, None, false));
        self.guests
            .values()
            .for_each(|guest| guest.namespace.dispatcher.abandon(guest.ticket, Instant::now()));
    }
}
