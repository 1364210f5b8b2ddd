//! What replicas say to each other. These are protobuf messages, so that the versions of a rolling
//! upgrade understand each other.

use bytes::Bytes;
use toolfan_proto::{Call, CallResult, Progress, Tool};

/// One NATS message of a link.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Packet {
    #[prost(string, tag = "1")]
    pub from: String,
    /// Names the link. A higher one replaces a lower, and none is used twice.
    #[prost(uint64, tag = "2")]
    pub epoch: u64,
    /// Where `data` stands in the sender's stream of bytes.
    #[prost(uint64, tag = "3")]
    pub offset: u64,
    #[prost(bytes = "bytes", tag = "4")]
    pub data: Bytes,
    /// How much of the other stream the sender has handled.
    #[prost(uint64, tag = "5")]
    pub handled: u64,
    /// The sender waits to hear that this was handled.
    #[prost(bool, tag = "6")]
    pub confirm: bool,
}

/// What the stream of bytes is made of, each after its length.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Note {
    /// The worker's session at its host.
    #[prost(fixed64, tag = "1")]
    pub session: u64,
    #[prost(oneof = "Says", tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13")]
    pub says: Option<Says>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Says {
    /// From the host. It answers each call once, with `Result`, `TurnedAway` or `StreamLost`.
    #[prost(message, tag = "2")]
    Worker(RemoteWorker),
    #[prost(bool, tag = "3")]
    Gone(bool),
    #[prost(uint64, tag = "4")]
    Started(u64),
    #[prost(message, tag = "5")]
    Progress(Progress),
    #[prost(message, tag = "6")]
    Result(CallResult),
    #[prost(uint64, tag = "7")]
    TurnedAway(u64),
    #[prost(bool, tag = "8")]
    Granted(bool),
    /// Only of a call that has a `write_id`.
    #[prost(uint64, tag = "12")]
    StreamLost(u64),
    /// To the host.
    #[prost(message, tag = "9")]
    Call(RemoteCall),
    #[prost(uint64, tag = "10")]
    Cancel(u64),
    #[prost(bool, tag = "11")]
    WantsSlots(bool),
    #[prost(message, tag = "13")]
    Confirms(Confirms),
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Confirms {
    #[prost(fixed64, repeated, tag = "1")]
    pub write_ids: Vec<u64>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct RemoteWorker {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub instance: String,
    #[prost(bool, tag = "4")]
    pub may_return: bool,
    #[prost(uint64, tag = "5")]
    pub slots: u64,
    #[prost(uint64, tag = "6")]
    pub max_frame_bytes: u64,
    #[prost(bool, tag = "7")]
    pub draining: bool,
    #[prost(message, repeated, tag = "8")]
    pub tools: Vec<Tool>,
    /// When each of the tools was first offered.
    #[prost(uint64, repeated, tag = "9")]
    pub since: Vec<u64>,
    /// Changes whenever the worker says hello again.
    #[prost(uint64, tag = "10")]
    pub revision: u64,
    /// The host has just started too, and expects more workers to come back.
    #[prost(bool, tag = "11")]
    pub others_returning: bool,
    #[prost(uint64, tag = "12")]
    pub stream_number: u64,
    #[prost(uint64, tag = "13")]
    pub oldest_open_stream: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct RemoteCall {
    #[prost(message, optional, tag = "1")]
    pub call: Option<Call>,
    /// The worker's revision that the call was checked against.
    #[prost(uint64, tag = "2")]
    pub revision: u64,
    #[prost(bool, tag = "3")]
    pub watched: bool,
}
