//! The tables of the config file.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::{Deserialize, Deserializer, de::Error};
use toolfan_proto::{Effect, Resource, Tool};

pub const DEFAULT_NAMESPACE: &str = "default";

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Caller,
    Worker,
    Operator,
}

impl Role {
    /// With its article, for messages.
    pub fn described(self) -> &'static str {
        match self {
            Self::Caller => "a caller",
            Self::Worker => "a worker",
            Self::Operator => "an operator",
        }
    }
}

/// `[[credentials]]`
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    pub role: Role,
    #[serde(default)]
    pub namespace: NamespaceName,
    /// Names, `*` patterns and `!` exclusions. Absent allows all.
    pub tools: Option<Vec<String>>,
    pub token_file: Option<PathBuf>,
    /// A DNS name or URI in the client's certificate.
    pub client_name: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct NamespaceName(pub String);

impl Default for NamespaceName {
    fn default() -> Self {
        Self(DEFAULT_NAMESPACE.into())
    }
}

impl<'de> Deserialize<'de> for NamespaceName {
    fn deserialize<D: Deserializer<'de>>(text: D) -> Result<Self, D::Error> {
        super::name(&String::deserialize(text)?).map(Self).map_err(D::Error::custom)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EffectName {
    Read,
    Write,
}

impl From<EffectName> for Effect {
    fn from(name: EffectName) -> Self {
        match name {
            EffectName::Read => Self::Read,
            EffectName::Write => Self::Write,
        }
    }
}

/// Scopes, each with the JSON Pointer to its key or a list of them: `{ files = "/path" }`.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Resources(BTreeMap<String, Pointers>);

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "a JSON Pointer, or a list of them")]
enum Pointers {
    One(String),
    Many(Vec<String>),
}

impl Resources {
    pub fn to_proto(&self) -> Vec<Resource> {
        let of_scope = |(scope, pointers): (&String, &Pointers)| {
            let pointers = match pointers {
                Pointers::One(pointer) => vec![pointer.clone()],
                Pointers::Many(pointers) if pointers.is_empty() => vec![String::new()],
                Pointers::Many(pointers) => pointers.clone(),
            };
            let scope = scope.clone();
            pointers
                .into_iter()
                .map(move |key_pointer| Resource { scope: scope.clone(), key_pointer })
        };
        self.0.iter().flat_map(of_scope).collect()
    }
}

/// A schema, as a table or as JSON text.
pub fn schema_text(schema: Option<&serde_json::Value>) -> String {
    match schema {
        None => r#"{"type":"object"}"#.into(),
        Some(serde_json::Value::String(text)) => text.clone(),
        Some(table) => table.to_string(),
    }
}

/// `[tools.NAME]`: a tool that is listed even while it has no worker.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NamedTool {
    #[serde(default)]
    pub namespace: NamespaceName,
    effect: EffectName,
    #[serde(default)]
    description: String,
    input_schema: Option<serde_json::Value>,
    #[serde(default)]
    resources: Resources,
    #[serde(default, with = "humantime_serde")]
    timeout: Option<Duration>,
    #[serde(default)]
    stateful: bool,
    #[serde(default, deserialize_with = "wait")]
    pub wait: Option<Duration>,
}

fn wait<'de, D: Deserializer<'de>>(text: D) -> Result<Option<Duration>, D::Error> {
    super::time(&String::deserialize(text)?).map(Some).map_err(D::Error::custom)
}

impl NamedTool {
    pub fn to_proto(&self, name: &str) -> Tool {
        Tool {
            name: name.into(),
            description: self.description.clone(),
            input_schema_json: schema_text(self.input_schema.as_ref()),
            effect: Effect::from(self.effect).into(),
            resources: self.resources.to_proto(),
            timeout: self.timeout.map(toolfan_proto::duration),
            stateful: self.stateful,
            ..Tool::default()
        }
    }
}
