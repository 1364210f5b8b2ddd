//! What is on its way to a worker. A call is encoded once, before any lock is taken.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use toolfan_proto::{Call, ServerFrame, duration, encoded::Encoded};

use crate::model::LedgerId;

/// The number of `ServerFrame.calls`.
const CALLS_FIELD: u32 = 2;

/// Room for a call's ids and time left, and for the cancels that share its frame.
pub(super) const FRAME_MARGIN: usize = 64;

/// The fields of a `Call` that say which write it is. Reading only these copies no input.
#[derive(Message)]
struct WriteFields {
    #[prost(fixed64, tag = "11")]
    write_id: u64,
    #[prost(uint64, tag = "12")]
    recall_from: u64,
    #[prost(string, tag = "14")]
    ledger_id: String,
}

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

    /// The recall of this call, which was sent on the worker's stream of this number.
    pub(super) fn recall(&self, stream_number: u64) -> Self {
        let Call { tool, toolset, ledger_id, .. } = self.decode();
        Self::new(Call { tool, toolset, ledger_id, recall_from: stream_number, ..Call::default() })
    }

    /// 0 unless another replica has given it one.
    pub(super) fn write_id(&self) -> u64 {
        self.write_fields().write_id
    }

    pub(super) fn is_recall(&self) -> bool {
        self.write_fields().recall_from != 0
    }

    pub(super) fn ledger_id(&self) -> Option<LedgerId> {
        LedgerId::parse(&self.write_fields().ledger_id)
    }

    fn write_fields(&self) -> WriteFields {
        WriteFields::decode(&*self.0).expect("it was encoded here")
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
    pub write_id: u64,
    pub timeout: Duration,
    pub call: EncodedCall,
}

impl Delivery {
    pub fn decode(&self) -> Call {
        let (id, write_id, timeout) = (self.id, self.write_id, Some(duration(self.timeout)));
        Call { id, write_id, timeout, ..self.call.decode() }
    }
}

/// What there is to send to a worker.
#[derive(Default)]
pub struct Outgoing {
    pub calls: Vec<Delivery>,
    pub cancels: Vec<u64>,
    pub confirms: Vec<u64>,
    /// For a remote worker, the ids of the calls whose progress is wanted.
    pub watched: Vec<u64>,
    /// For a remote worker, its host may give the slots that it keeps to others.
    pub release: bool,
    /// The worker asked to drain and has answered everything.
    pub drained: bool,
}

impl Outgoing {
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.cancels.is_empty() && self.confirms.is_empty()
    }

    pub fn into_frame(self) -> Encoded<ServerFrame> {
        let calls = self.calls.iter().map(|delivery| delivery.call.size() + FRAME_MARGIN);
        let mut frame = Encoded::with_capacity(calls.sum());
        let (mut attempt, mut own_fields) = (Call::default(), Encoded::with_capacity(FRAME_MARGIN));
        for Delivery { id, write_id, timeout, call } in self.calls {
            (attempt.id, attempt.write_id) = (id, write_id);
            attempt.timeout = Some(duration(timeout));
            own_fields.clear();
            own_fields.add(&attempt);
            frame.add_field(CALLS_FIELD, &[&own_fields, &call.0]);
        }
        let (cancels, confirms) = (self.cancels, self.confirms);
        frame.add(&ServerFrame { cancels, confirms, ..ServerFrame::default() });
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
    let deliver =
        |(id, call)| Delivery { id, write_id: 0, timeout: Duration::from_millis(700 * id), call };
    let calls: Vec<_> = (1..).zip(encoder.finish()).map(deliver).collect();
    let whole =
        |id| Call { id, timeout: Some(duration(Duration::from_millis(700 * id))), ..call(id) };
    let expected =
        ServerFrame { calls: (1..=3).map(whole).collect(), cancels: vec![9], ..Default::default() };

    assert_eq!(calls.iter().map(Delivery::decode).collect::<Vec<_>>(), expected.calls);
    let frame = Outgoing { calls, cancels: vec![9], ..Outgoing::default() }.into_frame();
    assert_eq!(frame.decode(), Ok(expected));
}
