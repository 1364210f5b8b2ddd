//! Says who a token or a certificate belongs to. Token files are read again as they change.

use std::{collections::HashMap, sync::Arc};

use anyhow::ensure;
use arc_swap::ArcSwap;
use rustls::pki_types::CertificateDer;

use crate::service::{Scope, Service};
use crate::settings::{Credential, DEFAULT_NAMESPACE, Role};
use crate::{config::Config, text};

const SHORTEST_TOKEN: usize = 16;

/// Looked up by hash, so that the time taken says nothing about a token.
type Tokens = HashMap<blake3::Hash, usize>;

pub struct Access {
    credentials: Vec<(Credential, Arc<Scope>)>,
    tokens: ArcSwap<Tokens>,
    /// What everyone gets from a server without credentials, which listens on loopback only.
    open: Option<Arc<Scope>>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("a token is needed, as `authorization: Bearer`")]
    Missing,
    #[error(
        "no credential has a `client_name` of the client's certificate, which names {0:?}, \
         and no token was sent"
    )]
    UnknownName(Vec<String>),
    #[error("the token is not valid")]
    Unknown,
    #[error("this is the credential of {}, not of {}", .has.described(), .needed.described())]
    OtherRole { has: Role, needed: Role },
}

pub struct PrivateTokens {
    pub caller: String,
    pub worker: String,
}

/// A credential that has been checked.
#[derive(Clone)]
pub struct Pass {
    pub scope: Arc<Scope>,
    token: Option<(Arc<Access>, blake3::Hash, usize)>,
}

impl Pass {
    /// For workers inside the server's own process.
    pub fn internal(scope: Arc<Scope>) -> Self {
        Self { scope, token: None }
    }

    /// A stream can outlive the token that opened it.
    pub fn is_revoked(&self) -> bool {
        self.token
            .as_ref()
            .is_some_and(|(access, token, index)| access.tokens.load().get(token) != Some(index))
    }
}

impl Access {
    pub fn new(config: &Config, service: &Arc<Service>) -> anyhow::Result<Arc<Self>> {
        let scoped = |credential: &Credential| {
            let tools = credential.tools.as_deref().unwrap_or_default();
            (credential.clone(), Scope::new(service, &credential.namespace.0, tools))
        };
        let access = Self {
            credentials: config.credentials.iter().map(scoped).collect(),
            tokens: ArcSwap::default(),
            open: config
                .credentials
                .is_empty()
                .then(|| Scope::new(service, DEFAULT_NAMESPACE, &[])),
        };
        access.read_tokens()?;
        ensure!(
            access.credentials.iter().all(|(credential, _)| credential.token_file.is_none())
                || !access.tokens.load().is_empty(),
            "the token files hold no token"
        );
        Ok(Arc::new(access))
    }

    /// Access for whoever is handed the tokens, and nobody else on the machine.
    pub fn private(service: &Arc<Service>) -> (Arc<Self>, PrivateTokens) {
        let [caller, worker] = [(); 2].map(|()| const_hex::encode(rand::random::<[u8; 16]>()));
        let credential = |role| {
            let credential = Credential {
                role,
                namespace: Default::default(),
                tools: None,
                token_file: None,
                client_name: None,
            };
            (credential, Scope::new(service, DEFAULT_NAMESPACE, &[]))
        };
        let tokens = [&caller, &worker]
            .into_iter()
            .map(|token| blake3::hash(token.as_bytes()))
            .zip(0..)
            .collect();
        let access = Self {
            credentials: [Role::Caller, Role::Worker].map(credential).into(),
            tokens: ArcSwap::from_pointee(tokens),
            open: None,
        };
        (Arc::new(access), PrivateTokens { caller, worker })
    }

    /// A file that cannot be used keeps the tokens that it had, and the others still change.
    pub fn read_tokens(&self) -> anyhow::Result<()> {
        let (before, mut tokens, mut outcome) = (self.tokens.load(), Tokens::new(), Ok(()));
        for (index, (credential, _)) in self.credentials.iter().enumerate() {
            let held =
                || before.iter().filter(|(_, owner)| **owner == index).map(|(hash, _)| *hash);
            let Some(path) = &credential.token_file else {
                tokens.extend(held().map(|hash| (hash, index)));
                continue;
            };
            let read = text::read_file(path).and_then(|text| {
                let lines = text.lines().map(str::trim).enumerate().filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
                let check = |(number, token): (usize, &str)| {
                    let (place, hash) = (format!("{}, line {}", path.display(), number + 1), blake3::hash(token.as_bytes()));
                    let legal = token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic());
                    ensure!(legal, "{place}: a token must be {SHORTEST_TOKEN} or more ASCII characters without spaces");
                    ensure!(!tokens.contains_key(&hash), "{place}: this token belongs to another credential too");
                    Ok(hash)
                };
                lines.map(check).collect::<anyhow::Result<Vec<_>>>()
            });
            let hashes = read.unwrap_or_else(|error| {
                outcome = Err(error);
                held().collect()
            });
            tokens.extend(hashes.into_iter().map(|hash| (hash, index)));
        }
        self.tokens.store(Arc::new(tokens));
        outcome
    }

    /// A token decides if there is one, and otherwise the client's verified certificate.
    /// Without a `role`, any will do.
    pub fn check(
        self: &Arc<Self>,
        role: Option<Role>,
        token: Option<&str>,
        certificate: Option<&CertificateDer>,
    ) -> Result<Pass, Denial> {
        if let Some(scope) = &self.open {
            return Ok(Pass::internal(scope.clone()));
        }
        let hash = token.map(|token| blake3::hash(token.as_bytes()));
        let index = match hash {
            Some(hash) => *self.tokens.load().get(&hash).ok_or(Denial::Unknown)?,
            None => self.named_in(certificate.ok_or(Denial::Missing)?)?,
        };
        let (credential, scope) = &self.credentials[index];
        match role {
            Some(needed) if needed != credential.role => {
                Err(Denial::OtherRole { has: credential.role, needed })
            }
            _ => Ok(Pass {
                scope: scope.clone(),
                token: hash.map(|hash| (self.clone(), hash, index)),
            }),
        }
    }

    fn named_in(&self, certificate: &CertificateDer) -> Result<usize, Denial> {
        let certificate = webpki::EndEntityCert::try_from(certificate);
        let certificate = certificate.map_err(|_| Denial::Missing)?;
        let names = || certificate.valid_dns_names().chain(certificate.valid_uri_names());
        let credential = |name| {
            self.credentials
                .iter()
                .position(|(known, _)| known.client_name.as_deref() == Some(name))
        };
        names().find_map(credential).ok_or_else(|| {
            Denial::UnknownName(names().take(8).map(|name| text::printable(name, 256)).collect())
        })
    }
}

/// The token of an `authorization: Bearer` header.
pub fn bearer(headers: &http::HeaderMap) -> Option<&str> {
    let (scheme, token) =
        headers.get(http::header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
