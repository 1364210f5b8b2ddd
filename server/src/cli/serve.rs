//! `toolfan serve`

use std::path::PathBuf;

use tokio::signal::unix::{SignalKind, signal};
use toolfan_client::shutdown_signal;

use super::{block_on, print};
use crate::{config::Config, server::Server};

#[derive(clap::Args)]
pub struct Args {
    /// TOML file of settings, credentials, tools and backends
    #[arg(long, env = "TOOLFAN_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Bridge the servers of this mcpServers file
    #[arg(long, env = "TOOLFAN_MCP_CONFIG", value_name = "FILE")]
    mcp_config: Option<PathBuf>,
}

pub fn serve(args: Args, flags: Option<&clap::ArgMatches>) -> anyhow::Result<()> {
    let mut config = Config::load(args.config.as_deref(), flags)?;
    config.backends.complete(args.mcp_config.as_deref())?;
    block_on(config.settings.threads, "info", async |observer| {
        let (stop, exit_with_stdin) = (shutdown_signal(), config.settings.exit_with_stdin);
        // A limit on the size of files must fail a write to the store, not end the process.
        let _handled = signal(SignalKind::from_raw(nix::libc::SIGXFSZ))?;
        let mut server = Server::start(config, observer).await?;
        let store = match (&server.data_folder, &server.service.settings.nats) {
            (Some(folder), _) => folder.display().to_string(),
            (None, Some(_)) => "JetStream".into(),
            (None, None) => "memory, and lost at exit".into(),
        };
        let (address, admin_address) = (server.address, server.admin_address);
        print(format_args!("listening on {address}\nadmin on {admin_address}\ndata in {store}"))?;
        let (mut input, mut nowhere) = (tokio::io::stdin(), tokio::io::sink());
        tokio::select! {
            error = server.failure() => {
                server.shut_down(async {}).await;
                return Err(error);
            }
            // A second signal does not wait for running turns.
            () = stop => server.shut_down(shutdown_signal()).await,
            // Nor does a server whose parent has gone.
            _ = tokio::io::copy(&mut input, &mut nowhere), if exit_with_stdin => server.shut_down(async {}).await,
        }
        Ok(())
    })
}
