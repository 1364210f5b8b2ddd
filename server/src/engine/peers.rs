//! What a server needs of the other replicas, where there are any.

use crate::dispatch::Holders;
use crate::model::{ConversationId, Key, TurnName};

#[tonic::async_trait]
pub trait Peers: Send + Sync {
    /// Whether this other replica has been heard from lately.
    fn is_linked(&self, replica: &str) -> bool;

    fn is_connected(&self) -> bool;

    /// False while they are reachable but the shared record is not usable yet.
    fn is_ready(&self) -> bool;

    /// Tells them of this replica's workers, and waits briefly until they have heard.
    async fn share_workers(&self);

    /// True if another replica was running the turn.
    async fn cancel(&self, namespace: &str, turn: TurnName) -> bool;

    /// Whether the replica still writes the key's log. False too if it cannot be heard.
    async fn is_writing(&self, replica: &str, namespace: &str, key: Key) -> bool;

    /// Brings `holders` up to date with what other replicas saved.
    async fn load_holders(&self, conversation: ConversationId, holders: &Holders);

    async fn save_holders(&self, conversation: ConversationId, holders: &Holders);
}
