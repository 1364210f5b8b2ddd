//! Settings from flags, then `TOOLFAN_*` variables, then a TOML file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use clap::{ArgMatches, Args, Command, FromArgMatches, parser::ValueSource};
use serde::de::DeserializeOwned;

use crate::settings::{
    Credential, DEFAULT_NAMESPACE, IN_MEMORY, NamedTool, NamespaceName, Role, Settings,
};
use crate::{bridge::Backends, catalog::Definition, text};

#[derive(Debug, Clone)]
pub struct Config {
    pub settings: Settings,
    pub credentials: Vec<Credential>,
    pub tools: BTreeMap<String, NamedTool>,
    pub backends: Backends,
}

/// Adds the settings to a command, each with its variable.
pub fn with_settings(command: Command) -> Command {
    let known = Settings::augment_args(Command::new(""));
    command.args(known.get_arguments().map(|setting| {
        let variable = format!("TOOLFAN_{}", setting.get_id().as_str().to_uppercase());
        setting.clone().env(variable).hide_env_values(true)
    }))
}

impl Config {
    /// `flags` are the matches of a command [`with_settings`], if the command has them.
    pub fn load(file: Option<&Path>, flags: Option<&ArgMatches>) -> anyhow::Result<Self> {
        let mut config = match file {
            None => Self::from_table(toml::Table::new(), Path::new(""), flags)?,
            Some(path) => {
                let text = text::read_file(path)?;
                let table = text.parse().map_err(|error: toml::de::Error| {
                    let line =
                        error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
                    anyhow!("line {line}: {}", error.message())
                });
                let folder = path.parent().unwrap_or(Path::new(""));
                table
                    .and_then(|table| Self::from_table(table, folder, flags))
                    .with_context(|| path.display().to_string())?
            }
        };
        for (role, file) in [
            (Role::Caller, &config.settings.caller_token_file),
            (Role::Worker, &config.settings.worker_token_file),
            (Role::Operator, &config.settings.operator_token_file),
        ] {
            let (namespace, token_file) = (NamespaceName::default(), file.clone());
            let credential =
                Credential { role, namespace, tools: None, token_file, client_name: None };
            config.credentials.extend(file.as_ref().map(|_| credential));
        }
        config.check()?;
        Ok(config)
    }

    /// Paths in the file count from its `folder`.
    fn from_table(
        mut table: toml::Table,
        folder: &Path,
        flags: Option<&ArgMatches>,
    ) -> anyhow::Result<Self> {
        let mut credentials: Vec<Credential> = section(&mut table, "credentials")?;
        credentials
            .iter_mut()
            .filter_map(|credential| credential.token_file.as_mut())
            .for_each(|path| *path = folder.join(&path));
        let tools = section(&mut table, "tools")?;
        let backends = Backends {
            mcp: section(&mut table, "mcp")?,
            http: section(&mut table, "http")?,
            command: section(&mut table, "command")?,
            mcp_config_file: section(&mut table, "mcp_config_file")?,
            warnings: Vec::new(),
        };

        let mut command = with_settings(Command::new("toolfan").no_binary_name(true));
        let mut arguments = Vec::new();
        for (key, value) in table {
            let Some(setting) = command.get_arguments().find(|setting| *setting.get_id() == key)
            else {
                let names = command.get_arguments().map(|setting| setting.get_id().as_str());
                let nearest = names
                    .min_by_key(|name| strsim::damerau_levenshtein(name, &key))
                    .unwrap_or_default();
                bail!("unknown key `{}`; the nearest is `{nearest}`", text::printable(&key, 100));
            };
            let mut text = plain(&value)
                .ok_or_else(|| anyhow!("`{key}` must be a string, number or boolean"))?;
            if key.ends_with("_file") || (key == "data_dir" && !["", IN_MEMORY].contains(&&*text)) {
                text = folder.join(PathBuf::from(text)).display().to_string();
            }
            let alone = Command::new("").no_binary_name(true).arg(
                clap::Arg::new("value")
                    .allow_hyphen_values(true)
                    .value_parser(setting.get_value_parser().clone()),
            );
            if let Err(error) = alone.try_get_matches_from(["--", &text]) {
                let cause = std::error::Error::source(&error)
                    .map_or_else(|| error.kind().to_string(), ToString::to_string);
                bail!("`{key}`: {cause}");
            }
            command = command.mut_arg(key, |setting| setting.default_value(text));
        }
        for setting in command.get_arguments() {
            let (id, flag) = (setting.get_id().as_str(), setting.get_long().unwrap_or_default());
            let Some(flags) =
                flags.filter(|flags| flags.value_source(id) == Some(ValueSource::CommandLine))
            else {
                continue;
            };
            for value in flags.get_raw(id).into_iter().flatten() {
                let mut argument = std::ffi::OsString::from(format!("--{flag}"));
                if setting.get_action().takes_values() {
                    argument.extend(["=".as_ref(), value]);
                }
                arguments.push(argument);
            }
        }
        let settings = Settings::from_arg_matches(&command.try_get_matches_from(arguments)?)?;
        Ok(Self { settings, credentials, tools, backends: backends.within(folder) })
    }

    fn check(&self) -> anyhow::Result<()> {
        let settings = &self.settings;
        ensure!(
            settings.tls_cert_file.is_some() == settings.tls_key_file.is_some(),
            "tls_cert_file and tls_key_file go together"
        );
        ensure!(
            settings.nats_cert_file.is_some() == settings.nats_key_file.is_some(),
            "nats_cert_file and nats_key_file go together"
        );
        let mutual = settings.tls_client_ca_file.is_some();
        ensure!(
            !mutual || settings.tls_cert_file.is_some(),
            "tls_client_ca_file needs tls_cert_file and tls_key_file"
        );
        ensure!(
            !mutual || !self.credentials.is_empty(),
            "tls_client_ca_file does not say who is a caller and who a worker: add [[credentials]] with a client_name, or token files"
        );
        for (index, credential) in self.credentials.iter().enumerate() {
            let place = format!("credentials[{index}]");
            ensure!(
                credential.token_file.is_some() != credential.client_name.is_some(),
                "{place} needs one of token_file and client_name"
            );
            ensure!(
                credential.client_name.is_none() || mutual,
                "{place}.client_name needs tls_client_ca_file"
            );
            ensure!(
                credential.tools.as_ref().is_none_or(|tools| !tools.is_empty()),
                "{place}.tools is empty; leave it out to allow all"
            );
            crate::patterns::check_exclusions(credential.tools.as_deref().unwrap_or_default())
                .map_err(|problem| anyhow::anyhow!("{place}.tools: {problem}"))?;
            let same = |other: &&Credential| {
                other.client_name.is_some() && other.client_name == credential.client_name
            };
            ensure!(
                self.credentials.iter().filter(same).count() <= 1,
                "{place}.client_name stands in two credentials"
            );
        }
        Ok(())
    }

    /// Without credentials a server listens on loopback only.
    pub fn check_exposure(&self) -> anyhow::Result<()> {
        for (key, address) in
            [("listen", self.settings.listen), ("admin_listen", self.settings.admin_listen)]
        {
            ensure!(
                address.ip().to_canonical().is_loopback() || !self.credentials.is_empty(),
                "{key} is {address}, which is not loopback, so the server needs tokens or mTLS: set caller_token_file and worker_token_file"
            );
        }
        Ok(())
    }

    pub fn namespaces(&self) -> BTreeSet<&str> {
        let named = self.credentials.iter().map(|credential| &credential.namespace);
        let named = named.chain(self.tools.values().map(|tool| &tool.namespace));
        let named = named.chain(self.backends.namespaces());
        named.map(|name| name.0.as_str()).chain([DEFAULT_NAMESPACE]).collect()
    }

    /// How many namespaces can be reached from outside.
    pub fn tenants(&self) -> usize {
        self.credentials
            .iter()
            .map(|credential| &credential.namespace.0)
            .collect::<BTreeSet<_>>()
            .len()
    }

    /// The tools that are always listed in a namespace, each with its own wait for a worker.
    pub fn tools_of(
        &self,
        namespace: &str,
    ) -> anyhow::Result<Vec<(Arc<Definition>, Option<Duration>)>> {
        let own = self.tools.iter().filter(|(_, tool)| tool.namespace.0 == namespace);
        own.map(|(name, tool)| match Definition::new(tool.to_proto(name)) {
            Ok(definition) => Ok((Arc::new(definition), tool.wait)),
            Err(error) => bail!("`tools.{name}`: {}", error.problem),
        })
        .collect()
    }
}

/// Takes a table out of the file, and names the key of any error in it.
fn section<T: DeserializeOwned + Default>(table: &mut toml::Table, key: &str) -> anyhow::Result<T> {
    let Some(value) = table.remove(key) else { return Ok(T::default()) };
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = error.path().to_string();
        let separator = if path.starts_with(['[', '.']) { "" } else { "." };
        anyhow!("`{key}{separator}{}`: {}", path.trim_start_matches('.'), error.inner().message())
    })
}

/// A value as it would be written after a flag.
fn plain(value: &toml::Value) -> Option<String> {
    match value {
        toml::Value::String(text) => Some(text.clone()),
        toml::Value::Array(items) => {
            Some(items.iter().map(plain).collect::<Option<Vec<_>>>()?.join(","))
        }
        toml::Value::Table(_) => None,
        other => Some(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_has_every_setting_with_its_default() {
        let manual = std::fs::read_to_string(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../docs/configuration.md"
        ))
        .unwrap();
        for setting in super::with_settings(clap::Command::new("")).get_arguments() {
            let default = setting
                .get_default_values()
                .first()
                .map(|value| format!(" `{}` |", value.display()));
            let row = format!("| `{}` |{}", setting.get_id(), default.unwrap_or_default());
            assert!(manual.contains(&row), "docs/configuration.md lacks {row}");
        }
    }
}
