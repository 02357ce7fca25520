//! Nested dicts and tuples, and their flat form: a list of leaves, each with a path.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tree<T> {
    Leaf(T),
    Dict(BTreeMap<String, Tree<T>>),
    Tuple(Vec<Tree<T>>),
}

impl<T> Tree<T> {
    /// Leaves in depth-first order, a dict's by sorted key, with paths like `.arm.joints[0]`.
    /// A tree that is a single leaf has the empty path.
    pub fn flatten(&self) -> Vec<(String, &T)> {
        let mut leaves = Vec::new();
        self.collect_leaves(String::new(), &mut leaves);
        leaves
    }

    fn collect_leaves<'a>(&'a self, path: String, leaves: &mut Vec<(String, &'a T)>) {
        match self {
            Tree::Leaf(leaf) => leaves.push((path, leaf)),
            _ => {
                for (step, child) in self.children() {
                    child.collect_leaves(format!("{path}{step}"), leaves);
                }
            }
        }
    }

    /// Each direct child, with the piece of path that leads to it.
    fn children(&self) -> Vec<(String, &Tree<T>)> {
        match self {
            Tree::Leaf(_) => Vec::new(),
            Tree::Dict(entries) => entries.iter().map(|(k, v)| (key_step(k), v)).collect(),
            Tree::Tuple(items) => (0..).map(|i| format!("[{i}]")).zip(items).collect(),
        }
    }

    /// The same nesting with new leaves, which `convert` makes in flattening order.
    pub fn try_map<U, E>(
        &self,
        convert: &mut impl FnMut(&T) -> Result<U, E>,
    ) -> Result<Tree<U>, E> {
        Ok(match self {
            Tree::Leaf(leaf) => Tree::Leaf(convert(leaf)?),
            Tree::Dict(entries) => Tree::Dict(
                entries
                    .iter()
                    .map(|(key, child)| Ok((key.clone(), child.try_map(convert)?)))
                    .collect::<Result<_, E>>()?,
            ),
            Tree::Tuple(items) => Tree::Tuple(
                items.iter().map(|child| child.try_map(convert)).collect::<Result<_, E>>()?,
            ),
        })
    }
}

/// Keys that are not plain words are quoted, so that no two leaves share a path.
fn key_step(key: &str) -> String {
    if !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || c == '_') {
        format!(".{key}")
    } else {
        format!("[{key:?}]")
    }
}
