//! `toolfan._core`: the Rust client for Python. `_core.pyi` describes it from Python's side.
//!
//! All I/O runs on one side thread, which never touches Python. So heartbeats go on while Python is
//! busy, and the interpreter can exit at any time.

mod answers;
mod caller;
mod ledger;
mod mailbox;
mod request;
mod results;
mod runtime;
mod settings;
mod worker;

use pyo3::prelude::*;

#[pyfunction]
fn fallback_messages(turn_json: &str, text: &str) -> Option<String> {
    toolfan_client::fallback_messages(turn_json, text)
}

/// Fork safety rests on the global interpreter lock; see `runtime`.
#[pymodule(gil_used = true)]
mod _core {
    #[pymodule_export]
    const UNKNOWN: &str = toolfan_client::UNKNOWN;

    #[pymodule_export]
    use super::{
        caller::{Client, Tape},
        fallback_messages,
        mailbox::Mailbox,
        request::Request,
        results::{Failure, ToolResult, TurnResult},
        worker::{Call, Worker},
    };
}
