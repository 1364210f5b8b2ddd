//! Every plain setting, defined once for flags, variables and the config file.

mod storage;
mod tables;

use std::{net::SocketAddr, net::ToSocketAddrs, path::PathBuf, time::Duration};

use clap::builder::{BoolishValueParser, RangedU64ValueParser};

pub use self::storage::{IN_MEMORY, StoreLimits};
pub use self::tables::{
    Credential, DEFAULT_NAMESPACE, EffectName, NamedTool, NamespaceName, Resources, Role,
    schema_text,
};

/// Stands for a trace's id in the setting `trace_url`.
pub const TRACE_ID: &str = "{trace_id}";

#[derive(Debug, Clone, clap::Args)]
pub struct Settings {
    /// Address of the gRPC port. Port 0 picks a free one
    #[arg(long, default_value = "127.0.0.1:50051", value_parser = address, help_heading = "Network")]
    pub listen: SocketAddr,
    /// Address of /healthz, /readyz, /metrics and the status page
    #[arg(long, default_value = "127.0.0.1:9464", value_parser = address, help_heading = "Network")]
    pub admin_listen: SocketAddr,
    /// Host names that the status page answers to, beside localhost and IP addresses
    #[arg(long, value_delimiter = ',', help_heading = "Network")]
    pub admin_hosts: Vec<String>,
    /// Link from the status page to a trace, with {trace_id} in it
    #[arg(long, value_parser = trace_url, help_heading = "Network")]
    pub trace_url: Option<String>,
    /// How often to ping a quiet connection. One that does not answer in that time again is closed
    #[arg(long, default_value = "10s", value_parser = positive_time, help_heading = "Network")]
    pub keepalive: Duration,
    /// Threads that serve turns [default: one for each core]
    #[arg(long, value_parser = count(), help_heading = "Network")]
    pub threads: Option<usize>,

    /// File of callers' tokens, one a line, for the default namespace
    #[arg(long, help_heading = "Access")]
    pub caller_token_file: Option<PathBuf>,
    /// File of workers' tokens, one a line, for the default namespace
    #[arg(long, help_heading = "Access")]
    pub worker_token_file: Option<PathBuf>,
    /// File of operators' tokens, one a line, for the default namespace
    #[arg(long, help_heading = "Access")]
    pub operator_token_file: Option<PathBuf>,
    /// PEM certificate chain of the gRPC port
    #[arg(long, help_heading = "Access")]
    pub tls_cert_file: Option<PathBuf>,
    /// PEM key of that certificate
    #[arg(long, help_heading = "Access")]
    pub tls_key_file: Option<PathBuf>,
    /// PEM authorities, one of which must have signed every client's certificate
    #[arg(long, help_heading = "Access")]
    pub tls_client_ca_file: Option<PathBuf>,

    /// A call's timeout where neither its tool nor its caller gives one
    #[arg(long, default_value = "60s", value_parser = positive_time, help_heading = "Time")]
    pub call_timeout: Duration,
    /// A turn's timeout where its caller gives none
    #[arg(long, default_value = "10m", value_parser = positive_time, help_heading = "Time")]
    pub turn_timeout: Duration,
    /// How long a call waits for a worker that offers its tool
    #[arg(long, default_value = "10s", value_parser = time, help_heading = "Time")]
    pub worker_wait: Duration,
    /// How long a tool stays listed after its last worker has left
    #[arg(long, default_value = "60s", value_parser = time, help_heading = "Time")]
    pub tool_linger: Duration,
    /// How long to serve on after SIGTERM, with readiness failing
    #[arg(long, default_value = "0s", value_parser = time, help_heading = "Time")]
    pub shutdown_delay: Duration,
    /// How long running turns may then take to finish
    #[arg(long, default_value = "90s", value_parser = time, help_heading = "Time")]
    pub drain_timeout: Duration,

    /// Size of a request, and of a worker's frame
    #[arg(long, default_value = "32MiB", value_parser = size, help_heading = "Limits")]
    pub max_request_bytes: usize,
    /// Calls in a turn, with the invocations of its batches
    #[arg(long, default_value = "1024", value_parser = count().range(1..=16_384), help_heading = "Limits")]
    pub max_calls: usize,
    /// Nesting of an input
    #[arg(long, default_value = "64", value_parser = count().range(1..=127), help_heading = "Limits")]
    pub max_input_depth: usize,
    /// Text of a turn's results where its caller gives no budget
    #[arg(long, default_value = "512KiB", value_parser = size, help_heading = "Limits")]
    pub max_text_bytes: usize,
    /// Turns running at once
    #[arg(long, default_value = "20000", value_parser = count(), help_heading = "Limits")]
    pub max_turns: usize,
    /// Bytes that running turns hold
    #[arg(long, default_value = "1GiB", value_parser = size, help_heading = "Limits")]
    pub max_held_bytes: usize,
    /// Worker streams
    #[arg(long, default_value = "10000", value_parser = count(), help_heading = "Limits")]
    pub max_workers: usize,
    /// Tools in a namespace
    #[arg(long, default_value = "10000", value_parser = count(), help_heading = "Limits")]
    pub max_tools: usize,
    /// Percent of turns, held bytes, record and workers that one of several namespaces may use
    #[arg(long, default_value = "50", value_parser = clap::value_parser!(u8).range(1..=100), help_heading = "Limits")]
    pub namespace_share: u8,

    /// Folder of the store, or :memory: to keep nothing. Not used with --nats [default: toolfan/PORT
    /// in $XDG_STATE_HOME or ~/.local/state, and :memory: on port 0]
    #[arg(long, value_name = "FOLDER", help_heading = "Store")]
    pub data_dir: Option<PathBuf>,
    /// How long an idempotency key is held after a turn that had a write [default: 24h, and 1h in memory]
    #[arg(long, value_parser = positive_time, help_heading = "Store")]
    pub key_retention: Option<Duration>,
    /// Size of the keys and their claims. When it is reached, new keyed turns with writes are refused
    /// [default: 8GiB, and 1GiB in memory]
    #[arg(long, value_parser = size, help_heading = "Store")]
    pub max_record_bytes: Option<usize>,
    /// Size of the outputs that are kept for repeats. The oldest give way [default: 1GiB, and 64MiB in memory]
    #[arg(long, value_parser = size, help_heading = "Store")]
    pub max_output_bytes: Option<usize>,
    /// Size of the ledger. The oldest rows give way [default: 4GiB, and 64MiB in memory]
    #[arg(long, value_parser = size, help_heading = "Store")]
    pub max_ledger_bytes: Option<usize>,
    /// How long the ledger keeps a write that is not in doubt
    #[arg(long, default_value = "30d", value_parser = positive_time, help_heading = "Store")]
    pub ledger_retention: Duration,
    /// Whether the ledger keeps the start of each write's input
    #[arg(long, default_value = "true", action = clap::ArgAction::Set, value_parser = BoolishValueParser::new(), help_heading = "Store")]
    pub ledger_inputs: bool,
    /// The names in a turn's context whose values the ledger keeps
    #[arg(long, value_delimiter = ',', value_name = "NAME", help_heading = "Store")]
    pub ledger_context: Vec<String>,

    /// NATS servers, separated by commas, through which replicas act as one service
    #[arg(long, value_name = "URL", help_heading = "Replicas")]
    pub nats: Option<String>,
    /// Keeps this service's subjects and streams apart from another's on the same NATS
    #[arg(long, default_value = "toolfan", value_parser = name, help_heading = "Replicas")]
    pub nats_prefix: String,
    /// Copies of the record that JetStream keeps [default: 3 on a NATS cluster, else 1]
    #[arg(long, value_parser = count().range(1..=5), help_heading = "Replicas")]
    pub nats_replicas: Option<usize>,
    /// NATS .creds file
    #[arg(long, help_heading = "Replicas")]
    pub nats_credentials_file: Option<PathBuf>,
    /// File that holds a NATS token, or the password of --nats-user
    #[arg(long, help_heading = "Replicas")]
    pub nats_token_file: Option<PathBuf>,
    /// NATS user name
    #[arg(long, help_heading = "Replicas")]
    pub nats_user: Option<String>,
    /// PEM authorities of the NATS servers. Setting it requires TLS
    #[arg(long, help_heading = "Replicas")]
    pub nats_ca_file: Option<PathBuf>,
    /// PEM client certificate for NATS
    #[arg(long, help_heading = "Replicas")]
    pub nats_cert_file: Option<PathBuf>,
    /// PEM key of that certificate
    #[arg(long, help_heading = "Replicas")]
    pub nats_key_file: Option<PathBuf>,
    /// How often callers are asked to connect anew, so that they spread to new replicas
    #[arg(long, default_value = "2m", value_parser = positive_time, help_heading = "Replicas")]
    pub connection_age: Duration,

    /// Also serve the demo tools
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub demo: bool,
    /// Shut down when standard input closes, as it does when the parent process ends
    #[arg(long, value_parser = BoolishValueParser::new())]
    pub exit_with_stdin: bool,
}

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=u64::from(u32::MAX))
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let mut found =
        text.to_socket_addrs().map_err(|error| format!("{error}; expected HOST:PORT"))?;
    found.next().ok_or_else(|| "the host has no address".into())
}

fn trace_url(text: &str) -> Result<String, &'static str> {
    let is_web = text.starts_with("http://") || text.starts_with("https://");
    (is_web && text.contains(TRACE_ID))
        .then(|| text.into())
        .ok_or("must be an http:// or https:// URL with {trace_id} in it")
}

pub fn time(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if time.as_secs() > 365 * 24 * 3600 { Err("must be at most a year".into()) } else { Ok(time) }
}

pub fn positive_time(text: &str) -> Result<Duration, String> {
    Some(time(text)?).filter(|time| !time.is_zero()).ok_or_else(|| "must be positive".into())
}

fn size(text: &str) -> Result<usize, String> {
    let size: bytesize::ByteSize = text.parse()?;
    usize::try_from(size.0)
        .ok()
        .filter(|size| (1..1 << 48).contains(size))
        .ok_or_else(|| "must be from 1 byte to 256 TiB".into())
}

pub fn name(text: &str) -> Result<String, String> {
    let legal = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if legal && (1..=63).contains(&text.len()) {
        Ok(text.into())
    } else {
        Err("must be 1 to 63 of [A-Za-z0-9_-]".into())
    }
}
