//! The server that a command talks to: a remote one, or one of its own.

use std::{path::PathBuf, time::Duration};

use toolfan_client::Client;

use crate::{bridge::Bridge, text::printable};
use crate::{config::Config, server::Server, telemetry::Observer};

/// A person is waiting, so a server that is down is reported soon.
const PATIENCE: Duration = Duration::from_millis(500);

/// How long backends may take to start before that person is told of them.
const SILENT_WAIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Remote {
    /// The server, as http://HOST:PORT or https://HOST:PORT [default: $TOOLFAN_SERVER, else http://127.0.0.1:50051]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// File that holds the token [default: $TOOLFAN_TOKEN_FILE, or the token in $TOOLFAN_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// PEM authorities to trust instead of the system's [default: $TOOLFAN_CA_FILE]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// PEM client certificate [default: $TOOLFAN_CERT_FILE]
    #[arg(long, value_name = "FILE", requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// PEM key of that certificate [default: $TOOLFAN_KEY_FILE]
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
}

impl Remote {
    pub fn client(self) -> Client {
        Client::new(self.server()).patience(PATIENCE)
    }

    pub fn server(self) -> toolfan_client::Server {
        let mut server = toolfan_client::Server::from_env();
        server = self.server.into_iter().fold(server, |server, address| server.address(address));
        server = self.token_file.into_iter().fold(server, |server, path| server.token_file(path));
        server = self.ca_file.into_iter().fold(server, |server, path| server.ca_file(path));
        self.cert_file
            .zip(self.key_file)
            .into_iter()
            .fold(server, |server, (certificate, key)| server.identity(certificate, key))
    }
}

#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    remote: Remote,
    /// Use an embedded server with the backends of this file
    #[arg(long, value_name = "FILE", conflicts_with = "server")]
    config: Option<PathBuf>,
    /// Use an embedded server with the MCP servers of this mcpServers file
    #[arg(long, value_name = "FILE", conflicts_with = "server")]
    mcp_config: Option<PathBuf>,
    /// The longest that an MCP server may take to start [default: its start_timeout]
    #[arg(long, value_parser = crate::settings::positive_time, conflicts_with = "server")]
    start_timeout: Option<Duration>,
    /// Use an embedded server with the demo tools
    #[arg(long, conflicts_with = "server")]
    demo: bool,
}

impl Target {
    /// Runs `work` with a client, and stops an embedded server afterwards.
    pub async fn with_client<T>(
        self,
        observer: Observer,
        work: impl AsyncFnOnce(Client) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        if self.config.is_none() && self.mcp_config.is_none() && !self.demo {
            return work(self.remote.client()).await;
        }
        let mut config = Config::load(self.config.as_deref(), None)?;
        config.settings.demo |= self.demo;
        config.backends.complete(self.mcp_config.as_deref())?;
        for server in config.backends.mcp.values_mut() {
            server.start_timeout = self.start_timeout.or(server.start_timeout);
        }
        let (server, tokens) = Server::embedded(config, observer).await?;
        await_backends(&server.bridge).await;
        let outcome = work(Client::new(
            toolfan_client::Server::new(server.address.to_string()).token(tokens.caller),
        ))
        .await;
        server.shut_down(async {}).await;
        outcome
    }
}

async fn await_backends(bridge: &Bridge) {
    let is_slow = tokio::time::timeout(SILENT_WAIT, bridge.started()).await.is_err();
    if is_slow && console::user_attended_stderr() {
        eprintln!("toolfan: waiting for {}", printable(&bridge.starting().join(", "), 500));
    }
    for failure in bridge.started().await.failures {
        eprintln!("toolfan: {}", printable(&failure, 2000));
    }
}
