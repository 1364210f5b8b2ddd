//! Keeps the tools of different origins from being served as one.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::{catalog::Definition, dispatch::Dispatcher};

pub const TAKEN: &str = "a different server offers a tool of this name; give one of them a prefix, \
    or give both one id if they are replicas";

/// A worker's tools, of which some may have to wait for their names.
#[derive(Default)]
pub struct Offers {
    pub granted: Vec<Arc<Definition>>,
    pub held_back: Vec<Arc<Definition>>,
}

impl Offers {
    /// Held from sorting until the granted tools are on offer, so that two cannot both be first.
    pub fn lock() -> MutexGuard<'static, ()> {
        static OFFERING: Mutex<()> = Mutex::new(());
        OFFERING.lock()
    }

    /// A name whose workers have left goes to a newcomer. One that was held back waits until the
    /// name is unlisted, or it would take over whenever the other server restarts.
    pub fn sort(&self, dispatcher: &Dispatcher, tools: Vec<Arc<Definition>>) -> Self {
        let catalog = dispatcher.catalog();
        let is_taken = |tool: &Arc<Definition>| {
            let is_another = |listed: &Definition| listed.spec.origin != tool.spec.origin;
            catalog.tools.get(&tool.key).is_some_and(|listed| is_another(listed.newest()))
                && dispatcher.is_spoken_for(
                    &tool.key,
                    self.held_back.iter().any(|held| held.key == tool.key),
                )
        };
        let (held_back, granted) = tools.into_iter().partition(is_taken);
        Self { granted, held_back }
    }
}
