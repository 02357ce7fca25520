//! The static half of an array tree. It is exchanged once; after that only leaf bytes travel.

use std::collections::BTreeMap;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use crate::space::{Array, Choice, DType, Leaf};
use crate::tree::Tree;

/// Choices are one-hot encoded, so each costs a column of weights.
pub const MAX_CHOICES: usize = 65_536;
pub const MAX_LEAF_BYTES: usize = 64 << 20;
pub const MAX_RANK: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error("unsupported space: {0}")]
    Unsupported(String),
    /// The config does not fit the spaces.
    #[error("{0}")]
    Unfit(String),
    #[error("`{path}` is {found}, where {expected} was expected")]
    Mismatch { path: String, found: String, expected: String },
}

/// A space that Troupe can train on.
#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    tree: Tree<Leaf>,
    name: &'static str,
    leaves: Vec<(String, Leaf)>,
    digest: [u8; 32],
}

impl Schema {
    /// `name` starts every path, as in `observation.arm.joints[0]`.
    pub fn new(name: &'static str, tree: Tree<Leaf>) -> Result<Self, SchemaError> {
        let leaves: Vec<_> = (tree.flatten().into_iter())
            .map(|(path, leaf)| (format!("{name}{path}"), leaf.clone()))
            .collect();
        if leaves.is_empty() {
            return Err(SchemaError::Unsupported(format!("`{name}` holds no arrays")));
        }
        for (path, leaf) in &leaves {
            let rule = match leaf {
                _ if !(1..=MAX_LEAF_BYTES).contains(&leaf.bytes()) => {
                    format!("an array must take 1 byte to {} MiB", MAX_LEAF_BYTES >> 20)
                }
                _ if leaf.shape().len() > MAX_RANK => {
                    format!("an array may have up to {MAX_RANK} axes")
                }
                Leaf::MultiDiscrete { choices, .. } if choices.len() != leaf.size() => {
                    "it lacks an element's choices".into()
                }
                Leaf::Continuous { dtype, low, high, .. }
                    if !dtype.is_float() || [low.len(), high.len()] != [leaf.size(); 2] =>
                {
                    "it must hold floats, each with its bounds".into()
                }
                Leaf::Discrete { .. } | Leaf::MultiDiscrete { .. }
                    if leaf
                        .choices()
                        .iter()
                        .flatten()
                        .any(|choice| !(1..=MAX_CHOICES).contains(&choice.n)) =>
                {
                    format!("a Discrete space must have 1 to {MAX_CHOICES} choices")
                }
                _ => continue,
            };
            return Err(SchemaError::Unsupported(format!("`{path}` is {leaf}, but {rule}")));
        }
        let mut encoding = Vec::new();
        encode(&tree, &mut encoding);
        let digest = Sha256::digest(encoding).into();
        Ok(Self { tree, name, leaves, digest })
    }

    /// Adds a leaf that is no part of the tree.
    pub(crate) fn append(&mut self, path: String, leaf: Leaf) {
        self.digest = Sha256::new().chain_update(self.digest).chain_update(&path).finalize().into();
        self.leaves.push((path, leaf));
    }

    pub fn tree(&self) -> &Tree<Leaf> {
        &self.tree
    }

    /// Paths and leaves, in flattening order, and then any that were appended.
    pub fn leaves(&self) -> &[(String, Leaf)] {
        &self.leaves
    }

    /// The same on every machine and in every release: `Rollout.schema_digest` defines it.
    pub fn digest(&self) -> &[u8; 32] {
        &self.digest
    }

    /// The bytes of each leaf of `arrays`, whose shapes must all begin with `batch`.
    pub fn flatten(
        &self,
        arrays: &Tree<Array>,
        batch: &[usize],
    ) -> Result<Vec<Bytes>, SchemaError> {
        let found = arrays.flatten().into_iter();
        let by_path = found.map(|(path, array)| (format!("{}{path}", self.name), array.clone()));
        self.arrange(&by_path.collect(), batch)
    }

    /// As [`Self::flatten`], for arrays that come with their paths.
    pub fn arrange(
        &self,
        arrays: &BTreeMap<String, Array>,
        batch: &[usize],
    ) -> Result<Vec<Bytes>, SchemaError> {
        let describe = |dtype: DType, shape: &[usize]| format!("{} {shape:?}", dtype.name());
        compare(
            arrays.iter().map(|(path, array)| (path.clone(), describe(array.dtype, &array.shape))),
            (self.leaves.iter()).map(|(path, leaf)| {
                (path.clone(), describe(leaf.dtype(), &[batch, leaf.shape()].concat()))
            }),
        )?;
        Ok(self.leaves.iter().map(|(path, _)| arrays[path].data.clone()).collect())
    }

    /// The inverse of [`Self::flatten`].
    pub fn unflatten(&self, leaves: &[Bytes], batch: &[usize]) -> Result<Tree<Array>, SchemaError> {
        self.check_sizes(leaves, batch.iter().product())?;
        let mut leaves = leaves.iter();
        self.tree.try_map(&mut |leaf| {
            Ok(Array {
                dtype: leaf.dtype(),
                shape: [batch, leaf.shape()].concat(),
                data: leaves.next().expect("the count was checked").clone(),
            })
        })
    }

    /// Checks that `leaves` hold exactly `rows` observations.
    pub fn check_sizes(&self, leaves: &[Bytes], rows: usize) -> Result<(), SchemaError> {
        let mismatch =
            |path: &str, unit: &str, found: usize, expected: usize| SchemaError::Mismatch {
                path: path.to_owned(),
                found: format!("{found} {unit}"),
                expected: format!("{expected} {unit}"),
            };
        if leaves.len() != self.leaves.len() {
            return Err(mismatch(self.name, "leaves", leaves.len(), self.leaves.len()));
        }
        for ((path, leaf), data) in self.leaves.iter().zip(leaves) {
            let expected = leaf.bytes().saturating_mul(rows);
            if data.len() != expected {
                return Err(mismatch(path, "bytes", data.len(), expected));
            }
        }
        Ok(())
    }

    /// Names the first path at which `other` differs.
    pub fn check_same(&self, other: &Schema) -> Result<(), SchemaError> {
        if self.digest == other.digest {
            return Ok(());
        }
        let described = |(path, leaf): &(String, Leaf)| (path.clone(), leaf.to_string());
        compare(other.leaves.iter().map(described), self.leaves.iter().map(described))?;
        // An empty container, or a bound's last digits.
        Err(SchemaError::Mismatch {
            path: self.name.to_owned(),
            found: format!("{:?}", other.tree),
            expected: format!("{:?}", self.tree),
        })
    }
}

/// Compares two lists of paths with descriptions.
fn compare(
    found: impl Iterator<Item = (String, String)>,
    expected: impl Iterator<Item = (String, String)>,
) -> Result<(), SchemaError> {
    let found: BTreeMap<_, _> = found.collect();
    let expected: BTreeMap<_, _> = expected.collect();
    let mut paths = expected.keys().chain(found.keys());
    match paths.find(|&path| found.get(path) != expected.get(path)) {
        None => Ok(()),
        Some(path) => Err(SchemaError::Mismatch {
            path: path.clone(),
            found: found.get(path).map_or("missing", String::as_str).to_owned(),
            expected: expected.get(path).map_or("nothing", String::as_str).to_owned(),
        }),
    }
}

fn encode(tree: &Tree<Leaf>, out: &mut Vec<u8>) {
    fn size(value: usize, out: &mut Vec<u8>) {
        out.extend((value as u64).to_le_bytes());
    }
    fn text(value: &str, out: &mut Vec<u8>) {
        size(value.len(), out);
        out.extend(value.as_bytes());
    }
    match tree {
        Tree::Leaf(Leaf::Box { dtype, shape, low, high }) => {
            out.push(b'B');
            text(&dtype.name(), out);
            size(shape.len(), out);
            shape.iter().for_each(|&length| size(length, out));
            out.extend(low.unwrap_or(f64::NEG_INFINITY).to_le_bytes());
            out.extend(high.unwrap_or(f64::INFINITY).to_le_bytes());
        }
        Tree::Leaf(Leaf::Discrete { n, start }) => {
            out.push(b'N');
            size(*n, out);
            out.extend(start.to_le_bytes());
        }
        Tree::Leaf(
            leaf
            @ (Leaf::MultiDiscrete { .. } | Leaf::MultiBinary { .. } | Leaf::Continuous { .. }),
        ) => {
            out.push(b'M');
            text(&leaf.dtype().name(), out);
            size(leaf.shape().len(), out);
            leaf.shape().iter().for_each(|&length| size(length, out));
            if let Leaf::MultiDiscrete { choices, .. } = leaf {
                out.extend(
                    choices
                        .iter()
                        .flat_map(|&Choice { n, start }| [n as i64, start])
                        .flat_map(i64::to_le_bytes),
                );
            } else if let Leaf::Continuous { low, high, .. } = leaf {
                out.extend(
                    low.iter()
                        .chain(high)
                        .flat_map(|bound| bound.unwrap_or(f64::INFINITY).to_le_bytes()),
                );
            }
        }
        Tree::Dict(entries) => {
            out.push(b'D');
            size(entries.len(), out);
            for (key, child) in entries {
                text(key, out);
                encode(child, out);
            }
        }
        Tree::Tuple(items) => {
            out.push(b'T');
            size(items.len(), out);
            items.iter().for_each(|child| encode(child, out));
        }
    }
}
