//! The words that all other modules share: ids, the ways in which a call ends, and the wording for
//! the model.

mod claim;
mod ending;
mod fault;
mod ids;
mod time;
mod trail;
pub mod wording;

pub use self::claim::Claim;
pub use self::ending::{Ending, Gate, Reach, Stop};
pub use self::fault::RecordFault;
pub use self::ids::{CallId, ConversationId, Key, LedgerId, TurnId, TurnName, hash_name};
pub use self::time::{UnixMillis, millis, unix_millis, unix_millis_at};
pub use self::trail::Trail;
