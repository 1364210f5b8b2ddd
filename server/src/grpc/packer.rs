//! Packs the events of multiplexed turns into responses.
//!
//! prost would measure a result again at each level around it, so the levels are joined here.

use toolfan_proto::encoded::Encoded;
use toolfan_proto::multiplexed_event::Kind;
use toolfan_proto::{MultiplexResponse, MultiplexedEvent, Refusal, TurnEvent, turn_event::Event};

/// Small enough for any caller. A larger event goes alone.
const FRAME_TARGET: usize = 64 << 10;

/// The numbers of `MultiplexResponse.events` and `MultiplexedEvent.event`.
const EVENTS_FIELD: u32 = 1;
const EVENT_FIELD: u32 = 2;

#[derive(Default)]
pub struct Packer {
    response: Encoded<MultiplexResponse>,
    /// The next response is likely to need as much.
    last_size: usize,
    /// The two parts of an event that is not in a response yet.
    head: Encoded<MultiplexedEvent>,
    body: Encoded<TurnEvent>,
}

impl Packer {
    /// Must be true before anything is added.
    pub fn has_room(&mut self) -> bool {
        let size = self.head.len() + self.body.len();
        if size > 0 && (self.response.is_empty() || self.response.len() + size <= FRAME_TARGET) {
            if self.response.is_empty() {
                self.response = Encoded::with_capacity(self.last_size.min(FRAME_TARGET));
            }
            self.response.add_field(EVENTS_FIELD, &[&self.head, &self.body]);
            self.head.clear();
            // A stream must not keep the memory of its largest event.
            if size > FRAME_TARGET { self.body = Encoded::default() } else { self.body.clear() }
        }
        self.head.is_empty()
    }

    pub fn add_event(&mut self, id: u64, event: Event) {
        self.body.add(&TurnEvent { event: Some(event) });
        self.head.add(&MultiplexedEvent { id, kind: None });
        self.head.begin_field(EVENT_FIELD, self.body.len());
    }

    pub fn add_refusal(&mut self, id: u64, refusal: Refusal) {
        self.head.add(&MultiplexedEvent { id, kind: Some(Kind::Refusal(refusal)) });
    }

    pub fn add_drain(&mut self) {
        self.response.add(&MultiplexResponse { events: Vec::new(), drain: true });
    }

    /// Empty if there is nothing to send.
    pub fn take(&mut self) -> Encoded<MultiplexResponse> {
        if !self.response.is_empty() {
            self.last_size = self.response.len();
        }
        std::mem::take(&mut self.response)
    }
}

#[test]
fn responses_read_as_if_encoded_whole_and_only_a_lone_event_passes_the_target() {
    let event = |id: u64| {
        let turn_id = "x".repeat([0, 100, 30_000, 70_000, 30_000][id as usize % 5]);
        Event::Accepted(toolfan_proto::TurnAccepted { turn_id })
    };
    let (mut packer, mut responses) = (Packer::default(), Vec::new());
    for id in 0..=20 {
        while !packer.has_room() {
            responses.push(packer.take());
        }
        match id {
            20 => responses.push(packer.take()),
            _ => packer.add_event(id, event(id)),
        }
    }
    let mut events = Vec::new();
    for response in responses {
        let read = response.decode().unwrap().events;
        assert!(read.len() == 1 || response.len() < FRAME_TARGET + 8);
        events.extend(read);
    }
    let whole = |id| Some(Kind::Event(TurnEvent { event: Some(event(id)) }));
    assert!(events.into_iter().eq((0..20).map(|id| MultiplexedEvent { id, kind: whole(id) })));
}
