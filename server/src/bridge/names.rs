//! Turns the names that MCP servers choose into ones that every provider takes. A name depends on
//! which tools there are, and never on the order in which they came.

use std::collections::{BTreeMap, BTreeSet};

use crate::format::batch;

/// OpenAI and Bedrock take no more.
const LONGEST: usize = 64;

/// The names that each backend would like, by namespace and backend. They outlast a restart.
#[derive(Default)]
pub struct Claims(BTreeMap<(String, String), BTreeSet<String>>);

impl Claims {
    /// True if it changes anything.
    pub fn set(
        &mut self,
        namespace: &str,
        backend: &str,
        names: impl IntoIterator<Item = String>,
    ) -> bool {
        let names: BTreeSet<_> = names.into_iter().collect();
        self.0.insert((namespace.into(), backend.into()), names.clone()) != Some(names)
    }

    pub fn is_contested(&self, namespace: &str, backend: &str, name: &str) -> bool {
        name == batch::NAME
            || self.0.iter().any(|((their_namespace, other), names)| {
                their_namespace == namespace && other != backend && names.contains(name)
            })
    }
}

/// Legal and distinct names for one server's distinct `names`. One that is legal stays as it is.
pub fn legal(names: &[String]) -> Vec<String> {
    let plain: Vec<_> = names.iter().map(|name| replace_illegal(name)).collect();
    let mut uses = BTreeMap::<_, usize>::new();
    plain.iter().for_each(|name| *uses.entry(name).or_default() += 1);
    let choose = |(name, plain): (&String, &String)| {
        let fits = (1..=LONGEST).contains(&plain.len()) && (name == plain || uses[plain] == 1);
        if fits { plain.clone() } else { marked(name) }
    };
    names.iter().zip(&plain).map(choose).collect()
}

/// The name of a tool whose own name is contested.
pub fn qualified(server: &str, name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let whole = format!("{server}_{name}");
    let fits = whole.len() <= LONGEST && whole == replace_illegal(&whole) && !is_taken(&whole);
    if fits { whole } else { marked(&whole) }
}

fn replace_illegal(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// As much of the name as fits, and a hash of it all.
fn marked(name: &str) -> String {
    let (plain, hash) = (replace_illegal(name), blake3::hash(name.as_bytes()).to_hex());
    format!("{}_{}", &plain[..plain.len().min(LONGEST - 9)], &hash[..8])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn names_are_legal_distinct_and_independent_of_order(
            names in prop::collection::btree_set("(x{60})?[a._é ]{0,6}", 0..12)
        ) {
            let mut names = Vec::from_iter(names);
            let chosen = legal(&names);
            for name in &chosen {
                prop_assert!((1..=LONGEST).contains(&name.len()) && *name == replace_illegal(name));
            }
            prop_assert_eq!(BTreeSet::from_iter(&chosen).len(), names.len());
            names.reverse();
            prop_assert!(legal(&names).iter().rev().eq(&chosen));
        }
    }
}
