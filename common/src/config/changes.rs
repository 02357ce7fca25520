//! How the config of a resumed run differs from the one that it was saved with.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use toml::{Table, Value};

use super::Config;

const UNSET: &str = "unset";

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub key: String,
    before: String,
    after: String,
}

impl Change {
    /// Whether the saved weights would belong to another task, or another network.
    pub fn is_incompatible(&self) -> bool {
        // Env code may move, as it does between hosts. A run has its own copy of the other two.
        let is_moved_encoder =
            self.key == "network.encoder" && self.before != UNSET && self.after != UNSET;
        let is_free = is_moved_encoder || matches!(&*self.key, "env.path" | "network.start_from");
        !is_free && (self.key.starts_with("env.") || self.key.starts_with("network."))
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` from {} to {}", self.key, self.before, self.after)
    }
}

impl Config {
    pub fn changes_since(&self, saved: &Config) -> Vec<Change> {
        let (before, after) = (saved.dotted_values(), self.dotted_values());
        let keys: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
        let shown = |value: Option<&String>| value.map_or(UNSET, String::as_str).to_owned();
        keys.into_iter()
            .filter(|&key| before.get(key) != after.get(key))
            .map(|key| Change {
                key: key.clone(),
                before: shown(before.get(key)),
                after: shown(after.get(key)),
            })
            .collect()
    }

    fn dotted_values(&self) -> BTreeMap<String, String> {
        fn collect(table: &Table, prefix: &str, values: &mut BTreeMap<String, String>) {
            for (name, value) in table {
                match value {
                    Value::Table(inner) => collect(inner, &format!("{prefix}{name}."), values),
                    _ => drop(values.insert(format!("{prefix}{name}"), value.to_string())),
                }
            }
        }
        let mut values = BTreeMap::new();
        collect(&Table::try_from(self).expect("a parsed config fits in TOML"), "", &mut values);
        values
    }
}
