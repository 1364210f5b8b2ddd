//! All that is fixed about an attempt from its arrival on.

use std::sync::Arc;

use tokio::time::Instant;
use toolfan_proto::{Position, TurnOptions};

use super::{Arrival, Engine, options::Options};
use crate::admission::Permit;
use crate::model::{Key, TurnId};
use crate::{patterns::Grant, refusal::Refusal, settings::Settings, telemetry::Trace};

pub struct Context {
    pub engine: Arc<Engine>,
    pub grant: Arc<Grant>,
    pub permit: Arc<Permit>,
    pub trace: Trace,
    pub options: Options,
    pub key: Option<Key>,
    /// The turn's id, unless the attempt turns out to be a repeat.
    pub own_id: TurnId,
    pub started: Instant,
}

impl Context {
    pub fn new(
        engine: &Arc<Engine>,
        Arrival { grant, permit, trace, rpc_deadline }: Arrival,
        options: Option<TurnOptions>,
    ) -> Result<Self, Refusal> {
        if engine.process.draining.is_cancelled() {
            return Err(Refusal::ShuttingDown);
        }
        let (started, settings) = (Instant::now(), &engine.process.settings);
        let options = Options::read(options.unwrap_or_default(), settings, started, rpc_deadline)?;
        let key = (!options.key.is_empty()).then(|| Key::new(&engine.namespace, &options.key));
        let (engine, own_id) = (engine.clone(), TurnId::random());
        Ok(Self { engine, grant, permit, trace, options, key, own_id, started })
    }

    pub fn settings(&self) -> &Settings {
        &self.engine.process.settings
    }

    /// Writes `Call.idempotency_key`, which is the same on every attempt at a call, and different for
    /// every call. `text` is empty, or has the key of another call of this turn.
    pub fn write_call_key(&self, position: Position, text: &mut String) {
        let key = self.key.map_or(self.own_id.to_bytes(), |key| key.to_bytes());
        if text.is_empty() {
            text.push_str(const_hex::Buffer::<16>::new().format(&key));
        }
        text.truncate(2 * key.len());
        for number in [Some(position.call), position.invocation].into_iter().flatten() {
            text.push('-');
            text.push_str(itoa::Buffer::new().format(number));
        }
    }

    /// Whether both the credential and the turn's options allow the tool with this key.
    pub fn allows(&self, tool: &str) -> bool {
        self.grant.tools.allows(tool) && self.options.allowed.allows(tool)
    }
}
