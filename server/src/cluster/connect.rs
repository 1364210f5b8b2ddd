//! Opens the connection to NATS.

use std::time::Duration;

use anyhow::Context;
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use percent_encoding::percent_decode_str;

use crate::{settings::Settings, text};

/// Fails if NATS refuses this replica. One that is down is tried again for as long as it takes.
pub async fn connect(settings: &Settings, servers: &str) -> anyhow::Result<Client> {
    // The error leaves the URL out, which may hold a password.
    let servers: Result<Vec<ServerAddr>, _> =
        servers.split(',').map(|server| server.trim().parse()).collect();
    let servers =
        servers.ok().context("nats must be URLs such as nats://HOST:4222, separated by commas")?;
    match options(settings, &servers[0]).await?.connect(&servers).await {
        Ok(client) => Ok(client),
        Err(error)
            if matches!(
                error.kind(),
                ConnectErrorKind::Authentication
                    | ConnectErrorKind::AuthorizationViolation
                    | ConnectErrorKind::Tls
            ) =>
        {
            anyhow::bail!("cannot connect to NATS: {error}")
        }
        Err(error) => {
            tracing::warn!(%error, "NATS is out of reach; serving only reads, on its own workers, until it is back");
            Ok(options(settings, &servers[0])
                .await?
                .retry_on_initial_connect()
                .connect(&servers)
                .await?)
        }
    }
}

async fn options(settings: &Settings, first: &ServerAddr) -> anyhow::Result<ConnectOptions> {
    let mut options = ConnectOptions::new()
        .name("toolfan")
        .custom_inbox_prefix(format!("{}.inbox", settings.nats_prefix))
        .ping_interval(Duration::from_secs(1))
        .connection_timeout(Duration::from_secs(2))
        .request_timeout(Some(Duration::from_secs(1)))
        .reconnect_delay_callback(|attempts| {
            Duration::from_millis(rand::random_range(0..=50 * attempts.min(10) as u64))
        })
        .event_callback(async |event| match event {
            Event::Connected => tracing::info!("connected to NATS"),
            Event::ClientError(error) => tracing::debug!(%error, "NATS"),
            event => tracing::warn!(%event, "NATS"),
        });
    if let Some(path) = &settings.nats_credentials_file {
        options = options
            .credentials(&text::read_file(path)?)
            .with_context(|| path.display().to_string())?;
    }
    let secret = settings
        .nats_token_file
        .as_deref()
        .map(text::read_file)
        .transpose()?
        .map(|secret| secret.trim().to_owned());
    let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let user = settings.nats_user.clone().or(first.username().map(decode));
    options = match (user, secret.or(first.password().map(decode))) {
        (Some(user), Some(password)) => options.user_and_password(user, password),
        (Some(token), None) | (None, Some(token)) => options.token(token),
        (None, None) => options,
    };
    if let Some(path) = &settings.nats_ca_file {
        text::read_file(path)?;
        options = options.add_root_certificates(path.clone()).require_tls(true);
    }
    if let Some((certificate, key)) =
        settings.nats_cert_file.clone().zip(settings.nats_key_file.clone())
    {
        options = options.add_client_certificate(certificate, key).require_tls(true);
    }
    Ok(options)
}
