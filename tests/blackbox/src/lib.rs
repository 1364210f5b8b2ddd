//! The harness of the black-box tests, which start the real binary and talk to it over gRPC.
//!
//! `TOOLFAN_BIN` names the binary; the default is the one that cargo builds beside the tests. With
//! `TOOLFAN_TEST_TOPOLOGY=cluster`, callers and workers reach different replicas of one service.

#![allow(missing_docs, reason = "only the tests in this folder use it")]

mod caller;
mod certificates;
mod gate;
mod nats;
mod process;
mod relay;
mod reply;
mod service;
mod turn;
mod wait;
mod worker;

pub use toolfan_proto::Outcome::*;

pub use self::{
    caller::*, certificates::*, gate::*, nats::*, process::*, relay::*, reply::*, service::*,
    turn::*, wait::*, worker::*,
};
