//! Lists of tool names and `*` patterns.

use std::collections::HashSet;

use wildmatch::WildMatchPattern;

const MOST_PATTERNS: usize = 256;

/// Which tools may be used. An empty list allows all.
#[derive(Debug, Clone, Default)]
pub struct ToolPatterns {
    names: HashSet<String>,
    patterns: Vec<WildMatchPattern<'*', '\0'>>,
}

impl ToolPatterns {
    pub fn new(list: impl IntoIterator<Item = String>) -> Self {
        let mut this = Self::default();
        for entry in list {
            if entry.contains('*') {
                this.patterns.push(WildMatchPattern::new(&entry));
            } else {
                this.names.insert(entry);
            }
        }
        this
    }

    /// For a list from a request, whose patterns are tried on every call.
    pub fn checked(list: Vec<String>) -> Result<Self, String> {
        let patterns = list.iter().filter(|entry| entry.contains('*'));
        match patterns.map(|pattern| pattern.len().div_ceil(256)).sum::<usize>() {
            0..=MOST_PATTERNS => Ok(Self::new(list)),
            _ => Err(format!("allowed_tools is over the limit of {MOST_PATTERNS} patterns")),
        }
    }

    /// Takes a tool's key. A toolset member goes by its name and by `toolset/name`.
    pub fn allows(&self, key: &str) -> bool {
        let listed = |name: &str| {
            self.names.contains(name) || self.patterns.iter().any(|pattern| pattern.matches(name))
        };
        (self.names.is_empty() && self.patterns.is_empty())
            || listed(key)
            || key.split_once('/').is_some_and(|(_, member)| listed(member))
    }
}
