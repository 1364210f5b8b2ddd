//! For a server that puts the messages of its busy streams together itself.

use std::marker::PhantomData;

use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

include!(concat!(env!("OUT_DIR"), "/encoded/toolfan.v1.rs"));

/// A field's number and length.
const MOST_HEADER_BYTES: usize = 15;

/// The bytes of an `M`. Protobuf reads messages that follow each other as one, so it can be added to.
#[derive(Default)]
pub struct Encoded<M>(Vec<u8>, PhantomData<fn() -> M>);

/// An encoded [`crate::ServerFrame`].
pub type ServerFrame = Encoded<crate::ServerFrame>;
/// An encoded [`crate::MultiplexResponse`].
pub type MultiplexResponse = Encoded<crate::MultiplexResponse>;

impl<M: Message + Default> Encoded<M> {
    /// An empty message.
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes), PhantomData)
    }

    /// Empties it, and keeps its memory.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Adds the fields that `message` has set.
    pub fn add(&mut self, message: &M) {
        message.encode_raw(&mut self.0);
    }

    /// Adds a field that is a message, given in `parts`.
    pub fn add_field(&mut self, number: u32, parts: &[&[u8]]) {
        let length = parts.iter().map(|part| part.len()).sum();
        self.0.reserve(length + MOST_HEADER_BYTES);
        self.begin_field(number, length);
        parts.iter().for_each(|part| self.0.extend_from_slice(part));
    }

    /// Adds what goes before such a field's `length` bytes.
    pub fn begin_field(&mut self, number: u32, length: usize) {
        encode_key(number, WireType::LengthDelimited, &mut self.0);
        encode_varint(length as u64, &mut self.0);
    }

    /// The message that a peer reads.
    pub fn decode(&self) -> Result<M, prost::DecodeError> {
        M::decode(&*self.0)
    }
}

impl<M> std::ops::Deref for Encoded<M> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl<M: Message> From<M> for Encoded<M> {
    fn from(message: M) -> Self {
        Self(message.encode_to_vec(), PhantomData)
    }
}
