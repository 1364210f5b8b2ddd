//! Reads the `mcpServers` file of other MCP clients. Keys that only they know are passed over.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;
use serde_with::rust::maps_duplicate_key_is_error;

use super::Template;
use super::config::{McpServer, Templates};

#[derive(Deserialize)]
#[serde(expecting = "an object with `mcpServers`")]
struct File {
    #[serde(rename = "mcpServers", alias = "servers")]
    #[serde(deserialize_with = "maps_duplicate_key_is_error::deserialize")]
    servers: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object with a command or a url")]
struct Entry {
    command: Option<Template>,
    args: Option<Vec<Template>>,
    env: Option<Templates>,
    cwd: Option<Template>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    url: Option<Template>,
    headers: Option<Templates>,
    r#type: Option<String>,
    disabled: Option<bool>,
    enabled: Option<bool>,
    include_tools: Option<Vec<String>>,
    #[serde(alias = "disabledTools")]
    exclude_tools: Option<Vec<String>>,
}

/// Adds the file's servers to `servers`, where a table of the same name may hold their settings.
pub fn add(path: &Path, servers: &mut BTreeMap<String, McpServer>) -> anyhow::Result<()> {
    let text = crate::text::read_file(path)?;
    let mut add_all = || {
        // Editors allow comments and trailing commas in this file.
        let mut reader = serde_json_lenient::Deserializer::from_str(&text);
        let file: File =
            serde_path_to_error::deserialize(&mut reader).map_err(|error| {
                match error.path().iter().next() {
                    _ if !error.inner().is_data() => {
                        anyhow!("it is not valid JSON: {}", error.inner())
                    }
                    None => anyhow!("{}", error.inner()),
                    Some(_) => anyhow!("`{}`: {}", error.path(), error.inner()),
                }
            })?;
        reader.end().context("it is not valid JSON")?;
        for (name, entry) in file.servers {
            if entry.disabled == Some(true) || entry.enabled == Some(false) {
                servers.remove(&name);
                continue;
            }
            let server = servers.entry(name.clone()).or_default();
            ensure!(
                server.command.is_none() && server.url.is_none(),
                "the config file has a command or url for `mcp.{name}` too"
            );
            entry.fill(server);
        }
        Ok(())
    };
    add_all().with_context(|| path.display().to_string())
}

impl Entry {
    fn fill(self, server: &mut McpServer) {
        server.unsupported = match (&self.command, &self.url) {
            (None, None) => Some("its entry has neither a command nor a url"),
            (None, Some(_)) if self.r#type.as_deref() == Some("sse") => Some(
                "the older HTTP+SSE transport is not supported; use the server's streamable HTTP url",
            ),
            _ => None,
        };
        if self.command.is_some() {
            server.command = self.command;
            server.args.splice(..0, self.args.unwrap_or_default());
            server.env = merged(self.env, &server.env);
            // Other clients start a server where they were started themselves.
            let here = || {
                Template::literal(&std::env::current_dir().unwrap_or_default().to_string_lossy())
            };
            server.cwd = server.cwd.take().or(self.cwd).or_else(|| Some(here()));
        } else {
            server.url = self.url;
            server.headers = merged(self.headers, &server.headers);
        }
        if server.include.is_empty() {
            server.include = self.include_tools.unwrap_or_default();
        }
        server.exclude.extend(self.exclude_tools.unwrap_or_default());
    }
}

fn merged(of_entry: Option<Templates>, of_table: &Templates) -> Templates {
    of_entry.into_iter().flatten().chain(of_table.clone()).collect()
}
