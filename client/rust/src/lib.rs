//! The Rust SDK of toolfan: send a model's turn and get its results, or offer tools as a worker.
//!
//! ```no_run
//! use toolfan_client::{Client, Server, Tool, Worker};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Place {
//!     /// The name of a city.
//!     city: String,
//! }
//!
//! # async fn example(turn_json: &str) -> Result<(), toolfan_client::Error> {
//! let weather = Tool::read("get_weather", "Today's weather.", async |place: Place, _call| {
//!     Ok(format!("Sunny in {}", place.city))
//! });
//! let worker = Worker::new("weather").tool(weather).start(Server::from_env()).await?;
//!
//! let result = Client::new(Server::from_env()).turn(turn_json).await?;
//! println!("{}", result.messages_json);
//! worker.drain().await;
//! # Ok(())
//! # }
//! ```

mod caller;
mod error;
mod server;
mod token;
pub mod trace;
mod wire;
mod worker;

pub use toolfan_proto as proto;

pub use self::caller::{Client, Turn, UNKNOWN, fallback_messages};
pub use self::error::Error;
pub use self::server::Server;
pub use self::worker::{
    Call, IntoContent, Json, RunningWorker, Tool, ToolError, Transport, Worker, shutdown_signal,
};

/// The largest message that this SDK receives.
const MOST_MESSAGE_BYTES: usize = 32 << 20;

/// Delays between attempts to reach the server. Jitter keeps peers from returning all at once.
fn backoff() -> backon::ExponentialBackoff {
    use std::time::Duration;
    let delays = backon::ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(25))
        .with_max_delay(Duration::from_secs(1));
    backon::BackoffBuilder::build(delays.with_jitter().without_max_times())
}
