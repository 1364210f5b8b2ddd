//! The prost codec, with a bound on the fields of a message.
//!
//! An empty field takes two bytes on the wire and hundreds in memory, so a limit on a message's
//! size alone would let one request take gigabytes.

use std::marker::PhantomData;

use prost::Message;
use prost::bytes::{Buf, BufMut, Bytes};
use tonic::Status;
use tonic::codec::{BufferSettings, Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

use crate::encoded::Encoded;

/// A field takes two or three reads: its tag, its length or value, and its bytes.
const MOST_READS: usize = 1 << 20;

/// Every RPC gets two buffers. They start small, since each message reserves what it needs.
const FIRST_BUFFER: usize = 1 << 10;

/// A stream's messages are written together up to this size.
const BATCH: usize = 32 << 10;

pub trait Sendable {
    fn write(&self, wire: &mut EncodeBuf<'_>);
}

impl<M: Message> Sendable for M {
    fn write(&self, wire: &mut EncodeBuf<'_>) {
        wire.reserve(self.encoded_len());
        self.encode_raw(wire);
    }
}

impl<M> Sendable for Encoded<M> {
    fn write(&self, wire: &mut EncodeBuf<'_>) {
        wire.put_slice(self);
    }
}

pub struct BoundedCodec<Sent, Received>(PhantomData<fn(Sent) -> Received>);

impl<Sent, Received> Default for BoundedCodec<Sent, Received> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Sent, Received> Codec for BoundedCodec<Sent, Received>
where
    Sent: Sendable + Send + 'static,
    Received: Message + Default + Send + 'static,
{
    type Encode = Sent;
    type Decode = Received;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Sent: Sendable, Received> Encoder for BoundedCodec<Sent, Received> {
    type Item = Sent;
    type Error = Status;

    fn encode(&mut self, message: Sent, wire: &mut EncodeBuf<'_>) -> Result<(), Status> {
        message.write(wire);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(FIRST_BUFFER, BATCH)
    }
}

impl<Sent, Received: Message + Default> Decoder for BoundedCodec<Sent, Received> {
    type Item = Received;
    type Error = Status;

    fn decode(&mut self, wire: &mut DecodeBuf<'_>) -> Result<Option<Received>, Status> {
        let decoded = decode(wire.chunk());
        wire.advance(wire.remaining());
        decoded.map(Some)
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(FIRST_BUFFER, BATCH)
    }
}

fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M, Status> {
    let malformed = |error: prost::DecodeError| Status::internal(error.to_string());
    // No field takes more reads than twice its bytes, so a small message needs no counting.
    if bytes.len() < MOST_READS / 2 {
        return M::decode(bytes).map_err(malformed);
    }
    let mut counted = Counted { bytes, reads_left: MOST_READS };
    let decoded = M::decode(&mut counted);
    if counted.reads_left == 0 {
        return Err(Status::invalid_argument(
            "the message is over the limit of about 400,000 fields",
        ));
    }
    decoded.map_err(malformed)
}

/// Ends early once its reads are used up.
struct Counted<'a> {
    bytes: &'a [u8],
    reads_left: usize,
}

impl Buf for Counted<'_> {
    #[inline]
    fn remaining(&self) -> usize {
        if self.reads_left == 0 { 0 } else { self.bytes.len() }
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        self.bytes
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.reads_left = self.reads_left.saturating_sub(1);
    }

    fn copy_to_bytes(&mut self, length: usize) -> Bytes {
        self.bytes.copy_to_bytes(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ToolUses;

    #[test]
    fn a_message_of_too_many_fields_is_refused_and_never_shortened() {
        let empty_calls = |count| b"\x0a\x00".repeat(count);
        assert_eq!(decode::<ToolUses>(&empty_calls(100_000)).unwrap().calls.len(), 100_000);
        let refused = decode::<ToolUses>(&empty_calls(600_000)).unwrap_err();
        assert_eq!(refused.code(), tonic::Code::InvalidArgument);
    }
}
