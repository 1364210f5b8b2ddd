//! What a caller, a worker and an operator may rely on, tested on the running binary.

mod access;
mod batches;
mod catalog;
#[cfg(feature = "tools")]
mod cluster;
mod collector;
mod config;
mod connections;
mod deadlines;
#[cfg(feature = "tools")]
mod denials;
mod feed;
#[cfg(feature = "tools")]
mod grpcurl;
mod halted_feeds;
mod image_load;
mod inputs;
mod keys;
mod limits;
mod multiplex;
#[cfg(feature = "tools")]
mod nats;
#[cfg(feature = "tools")]
mod nats_load;
#[cfg(feature = "tools")]
mod nats_streams;
mod order;
mod recalls;
mod results;
mod retries;
mod sdk_caller;
mod sdk_worker;
mod shutdown;
mod stateful;
mod tls;
mod traces;
mod transport;
mod turns;
mod unread;
mod workers;
