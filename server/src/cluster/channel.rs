//! An ordered stream of notes over packets that NATS may drop or find too large. No I/O.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use prost::Message;
use tokio::time::Instant;

use super::wire::{Note, Packet};

/// Bytes in flight. NATS cuts off a client for which too much is waiting.
const WINDOW: usize = 4 << 20;

const RESEND_AFTER: Duration = Duration::from_millis(700);
pub const HEARTBEAT: Duration = Duration::from_millis(200);

/// After so long without a packet, the peer counts as dead.
const SILENCE: Duration = Duration::from_secs(4);

pub struct Channel {
    /// All that the peer has not confirmed, which starts at `confirmed`.
    outgoing: BytesMut,
    confirmed: u64,
    sent: usize,
    progressed_at: Instant,
    wants_confirmation: bool,

    incoming: BytesMut,
    received: u64,
    reported: u64,
    owes_packet: bool,
    heard_at: Instant,
}

impl Channel {
    pub fn new(now: Instant) -> Self {
        Self {
            outgoing: BytesMut::new(),
            confirmed: 0,
            sent: 0,
            progressed_at: now,
            wants_confirmation: false,
            incoming: BytesMut::new(),
            received: 0,
            reported: 0,
            owes_packet: true,
            heard_at: now,
        }
    }

    pub fn write(&mut self, note: &Note) {
        self.outgoing.reserve(note.encoded_len() + 10);
        note.encode_length_delimited(&mut self.outgoing).expect("the buffer grows");
    }

    /// Whether the peer is behind, so that whatever can wait should.
    pub fn is_congested(&self) -> bool {
        self.outgoing.len() > WINDOW
    }

    /// Asks the peer to confirm all that has been written, and returns the offset that stands for it.
    pub fn ask_confirmation(&mut self) -> u64 {
        (self.wants_confirmation, self.owes_packet) = (true, true);
        self.confirmed + self.outgoing.len() as u64
    }

    pub fn confirmed(&self) -> u64 {
        self.confirmed
    }

    pub fn is_dead(&self, now: Instant) -> bool {
        now - self.heard_at > SILENCE
    }

    /// To be called every [`HEARTBEAT`].
    pub fn tick(&mut self, now: Instant) {
        self.owes_packet = true;
        if now - self.progressed_at > RESEND_AFTER {
            (self.sent, self.progressed_at) = (0, now);
        }
    }

    pub fn receive(&mut self, packet: &Packet, now: Instant) {
        self.heard_at = now;
        let newly =
            (packet.handled.saturating_sub(self.confirmed) as usize).min(self.outgoing.len());
        if newly > 0 {
            self.outgoing.advance(newly);
            self.confirmed += newly as u64;
            (self.sent, self.progressed_at) = (self.sent.saturating_sub(newly), now);
        }
        // What follows a gap is dropped, and comes again.
        let known = self.received.checked_sub(packet.offset);
        if let Some(fresh) = known.and_then(|known| packet.data.get(known as usize..)) {
            self.incoming.extend_from_slice(fresh);
            self.received += fresh.len() as u64;
        }
        self.owes_packet |= packet.confirm || self.received - self.reported > WINDOW as u64 / 4;
    }

    /// The next whole note. One that cannot be decoded is an error, since it may have been a result.
    pub fn read(&mut self) -> Option<Result<Note, prost::DecodeError>> {
        let mut rest = &self.incoming[..];
        let length = prost::decode_length_delimiter(&mut rest).ok()?;
        let note = Note::decode(rest.get(..length)?);
        self.incoming.advance(self.incoming.len() - rest.len() + length);
        if length > WINDOW {
            // Otherwise the buffer would keep its largest size.
            self.incoming = BytesMut::from(&self.incoming[..]);
        }
        Some(note)
    }

    /// The next packet to send, with at most `most` bytes of data. Its sender and epoch are unset.
    pub fn next_packet(&mut self, most: usize, now: Instant) -> Option<Packet> {
        let end = self.outgoing.len().min(self.sent + most).min(WINDOW).max(self.sent);
        if end == self.sent && !self.owes_packet {
            return None;
        }
        if self.sent == 0 {
            self.progressed_at = now;
        }
        let (offset, data) =
            (self.confirmed + self.sent as u64, self.outgoing[self.sent..end].to_vec().into());
        (self.sent, self.reported, self.owes_packet) = (end, self.received, false);
        let confirm = end == self.outgoing.len() && std::mem::take(&mut self.wants_confirmation);
        Some(Packet { offset, data, handled: self.received, confirm, ..Packet::default() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use toolfan_proto::Progress;

    use super::*;
    use crate::cluster::wire::Says;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn notes_arrive_once_and_in_order_whatever_is_lost_or_repeated(
            sizes in prop::collection::vec(0..3000usize, 1..30),
            copies in prop::collection::vec(0..3usize, 0..200),
            most in 1..2000usize,
        ) {
            let mut now = Instant::now();
            let (mut sender, mut receiver) = (Channel::new(now), Channel::new(now));
            let note = |(session, size): (u64, &usize)| {
                Note { session, says: Some(Says::Progress(Progress { message: "x".repeat(*size), ..Progress::default() })) }
            };
            let notes: Vec<Note> = (0..).zip(&sizes).map(note).collect();
            notes.iter().for_each(|note| sender.write(note));
            let end = sender.ask_confirmation();

            let (mut copies, mut arrived) = (copies.into_iter(), Vec::new());
            for _ in 0..1000 {
                let mut carry = |from: &mut Channel, to: &mut Channel| {
                    from.tick(now);
                    while let Some(packet) = from.next_packet(most, now) {
                        (0..copies.next().unwrap_or(1)).for_each(|_| to.receive(&packet, now));
                    }
                };
                carry(&mut sender, &mut receiver);
                carry(&mut receiver, &mut sender);
                arrived.extend(std::iter::from_fn(|| receiver.read()).map(Result::unwrap));
                now += HEARTBEAT;
            }
            prop_assert_eq!(arrived, notes);
            prop_assert_eq!(sender.confirmed(), end);
        }
    }
}
