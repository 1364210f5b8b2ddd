//! For a server that puts the messages of its busy streams together itself.

use std::marker::PhantomData;

use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

include!(concat!(env!("OUT_DIR"), "/encoded/toolfan.v1.rs"));

/// The bytes of an `M`. Protobuf reads messages that follow each other as one, so it can be added to.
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
        encode_key(number, WireType::LengthDelimited, &mut self.0);
        encode_varint(parts.iter().map(|part| part.len() as u64).sum(), &mut self.0);
        parts.iter().for_each(|part| self.0.extend_from_slice(part));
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
