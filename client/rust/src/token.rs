//! The bearer token: one that is given, or the first of a file that may be replaced at any time.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tonic::metadata::AsciiMetadataValue;

use crate::server::read;

/// A file's time of change can be too coarse to show that it has changed.
const FRESH_FOR: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub enum Token {
    Given(String),
    InFile(PathBuf, Arc<Mutex<Option<Reading>>>),
}

pub struct Reading {
    header: AsciiMetadataValue,
    at: Instant,
    modified: Option<SystemTime>,
}

impl Token {
    pub fn in_file(path: PathBuf) -> Self {
        Self::InFile(path, Arc::default())
    }

    /// The value of `authorization`, or what is wrong with the token.
    pub fn header(&self) -> Result<AsciiMetadataValue, String> {
        let (path, mut last) = match self {
            Self::Given(token) => return header(token),
            Self::InFile(path, last) => (path, last.lock()),
        };
        let modified = path.metadata().and_then(|file| file.modified()).ok();
        let is_fresh = |it: &&Reading| it.modified == modified && it.at.elapsed() < FRESH_FOR;
        if let Some(reading) = last.as_ref().filter(is_fresh) {
            return Ok(reading.header.clone());
        }
        // A file in the middle of being replaced leaves the token as it was.
        let header =
            first_in(path).or_else(|error| last.take().map(|it| it.header).ok_or(error))?;
        *last = Some(Reading { header: header.clone(), at: Instant::now(), modified });
        Ok(header)
    }
}

fn first_in(path: &Path) -> Result<AsciiMetadataValue, String> {
    let text = read(path)?;
    let token = text.lines().map(str::trim).find(|it| !it.is_empty() && !it.starts_with('#'));
    header(token.ok_or_else(|| format!("{} holds no token", path.display()))?)
}

fn header(token: &str) -> Result<AsciiMetadataValue, String> {
    let header = AsciiMetadataValue::try_from(format!("Bearer {}", token.trim())).ok();
    let mut header = header
        .filter(|_| token.is_ascii())
        .ok_or("the token must be one line of printable ASCII")?;
    header.set_sensitive(true);
    Ok(header)
}
