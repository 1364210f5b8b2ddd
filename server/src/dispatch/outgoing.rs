//! What is on its way to a worker. A call is encoded once, before any lock is taken.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use toolfan_proto::{Call, ServerFrame, duration, encoded::Encoded};

/// The number of `ServerFrame.calls`.
const CALLS_FIELD: u32 = 2;

/// Room for a call's id and time left, and for the cancels that share its frame.
pub(super) const FRAME_MARGIN: usize = 64;

/// A `Call` without the id and the time left, which belong to an attempt.
#[derive(Clone)]
pub struct EncodedCall(Bytes);

impl EncodedCall {
    pub fn new(call: Call) -> Self {
        Self(Call { id: 0, timeout: None, ..call }.encode_to_vec().into())
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn decode(&self) -> Call {
        Call::decode(&*self.0).expect("it was encoded here")
    }
}

/// Encodes calls that start together into one allocation.
pub struct CallEncoder {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl CallEncoder {
    pub fn with_capacity(calls: usize, bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), ends: Vec::with_capacity(calls) }
    }

    pub fn push(&mut self, call: &Call) {
        call.encode_raw(&mut self.bytes);
        self.ends.push(self.bytes.len());
    }

    pub fn finish(self) -> impl Iterator<Item = EncodedCall> {
        let (mut bytes, mut start) = (Bytes::from(self.bytes), 0);
        let cut = move |end| EncodedCall(bytes.split_to(end - std::mem::replace(&mut start, end)));
        self.ends.into_iter().map(cut)
    }
}

/// One attempt at a call.
pub struct Delivery {
    pub id: u64,
    pub timeout: Duration,
    pub call: EncodedCall,
}

impl Delivery {
    pub fn decode(&self) -> Call {
        Call { id: self.id, timeout: Some(duration(self.timeout)), ..self.call.decode() }
    }
}

/// What there is to send to a worker.
#[derive(Default)]
pub struct Outgoing {
    pub calls: Vec<Delivery>,
    pub cancels: Vec<u64>,
    /// For a remote worker, the ids of the calls whose progress is wanted.
    pub watched: Vec<u64>,
    /// For a remote worker, its host may give the slots that it keeps to others.
    pub release: bool,
    /// The worker asked to drain and has answered everything.
    pub drained: bool,
}

impl Outgoing {
    pub fn into_frame(self) -> Encoded<ServerFrame> {
        let calls = self.calls.iter().map(|delivery| delivery.call.size() + FRAME_MARGIN);
        let mut frame = Encoded::with_capacity(calls.sum());
        let (mut attempt, mut own_fields) = (Call::default(), Encoded::with_capacity(FRAME_MARGIN));
        for Delivery { id, timeout, call } in self.calls {
            (attempt.id, attempt.timeout) = (id, Some(duration(timeout)));
            own_fields.clear();
            own_fields.add(&attempt);
            frame.add_field(CALLS_FIELD, &[&own_fields, &call.0]);
        }
        frame.add(&ServerFrame { cancels: self.cancels, ..ServerFrame::default() });
        frame
    }
}

#[test]
fn a_frame_reads_as_if_it_had_been_encoded_whole() {
    let call = |id: u64| Call {
        tool: "search".into(),
        input_json: "x".repeat(100 * id as usize),
        context: [("user".into(), id.to_string())].into(),
        ..Call::default()
    };
    let mut encoder = CallEncoder::with_capacity(0, 0);
    (1..=3).for_each(|id| encoder.push(&call(id)));
    let deliver = |(id, call)| Delivery { id, timeout: Duration::from_millis(700 * id), call };
    let calls: Vec<_> = (1..).zip(encoder.finish()).map(deliver).collect();
    let whole =
        |id| Call { id, timeout: Some(duration(Duration::from_millis(700 * id))), ..call(id) };
    let expected =
        ServerFrame { calls: (1..=3).map(whole).collect(), cancels: vec![9], ..Default::default() };

    assert_eq!(calls.iter().map(Delivery::decode).collect::<Vec<_>>(), expected.calls);
    let frame = Outgoing { calls, cancels: vec![9], ..Outgoing::default() }.into_frame();
    assert_eq!(frame.decode(), Ok(expected));
}
