//! Spaces, which cross the wire once for each assignment.

use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};
use troupe_proto::v1::{self as proto, space::Kind};

use super::WireError;
use crate::space::{Choice, DType, Leaf};
use crate::spaces::{SpaceTrees, Spaces};
use crate::tree::Tree;

pub fn encode_space(tree: &Tree<Leaf>) -> proto::Space {
    let kind = match tree {
        Tree::Leaf(Leaf::Box { dtype, shape, low, high }) => Kind::Box(proto::BoxSpace {
            dtype: dtype.name(),
            shape: wide(shape),
            low: *low,
            high: *high,
        }),
        Tree::Leaf(Leaf::MultiDiscrete { shape, choices }) => {
            Kind::MultiDiscrete(proto::MultiDiscreteSpace {
                shape: wide(shape),
                choices: choices
                    .iter()
                    .map(|&Choice { n, start }| proto::DiscreteSpace { n: n as u64, start })
                    .collect(),
            })
        }
        Tree::Leaf(Leaf::MultiBinary { shape }) => {
            Kind::MultiBinary(proto::MultiBinarySpace { shape: wide(shape) })
        }
        Tree::Leaf(Leaf::Continuous { dtype, shape, low, high }) => {
            Kind::Continuous(proto::ContinuousSpace {
                dtype: dtype.name(),
                shape: wide(shape),
                low: low.iter().map(|bound| bound.unwrap_or(f64::NEG_INFINITY)).collect(),
                high: high.iter().map(|bound| bound.unwrap_or(f64::INFINITY)).collect(),
            })
        }
        &Tree::Leaf(Leaf::Discrete { n, start }) => {
            Kind::Discrete(proto::DiscreteSpace { n: n as u64, start })
        }
        Tree::Dict(entries) => Kind::Dict(proto::DictSpace {
            entries: entries.iter().map(|(k, v)| (k.clone(), encode_space(v))).collect(),
        }),
        Tree::Tuple(items) => {
            Kind::Tuple(proto::TupleSpace { items: items.iter().map(encode_space).collect() })
        }
    };
    proto::Space { kind: Some(kind) }
}

pub fn decode_spaces(ready: &proto::Ready) -> Result<Spaces, WireError> {
    let decode =
        |space: &Option<_>, name| decode_space(space.as_ref().ok_or(WireError::Missing(name))?);
    Ok(Spaces::try_from(SpaceTrees {
        has_mask: ready.has_mask,
        observation: decode(&ready.observation_space, "observation_space")?,
        action: decode(&ready.action_space, "action_space")?,
    })?)
}

pub(super) fn decode_dtype(name: &str) -> Result<DType, Error> {
    DType::deserialize(StrDeserializer::new(name))
}

/// The recursion is bounded by prost's own limit on nesting.
fn decode_space(space: &proto::Space) -> Result<Tree<Leaf>, WireError> {
    let dtype =
        |name| decode_dtype(name).map_err(|error| WireError::Invalid(format!("dtype: {error}")));
    let bounds =
        |all: &[f64]| all.iter().map(|&bound| bound.is_finite().then_some(bound)).collect();
    Ok(match space.kind.as_ref().ok_or(WireError::Missing("kind"))? {
        Kind::Box(space) => Tree::Leaf(Leaf::Box {
            dtype: dtype(&space.dtype)?,
            shape: narrow(&space.shape),
            low: space.low.filter(|bound| bound.is_finite()),
            high: space.high.filter(|bound| bound.is_finite()),
        }),
        Kind::Discrete(space) => {
            Tree::Leaf(Leaf::Discrete { n: space.n as usize, start: space.start })
        }
        Kind::MultiDiscrete(space) => Tree::Leaf(Leaf::MultiDiscrete {
            shape: narrow(&space.shape),
            choices: space
                .choices
                .iter()
                .map(|one| Choice { n: one.n as usize, start: one.start })
                .collect(),
        }),
        Kind::MultiBinary(space) => Tree::Leaf(Leaf::MultiBinary { shape: narrow(&space.shape) }),
        Kind::Continuous(space) => Tree::Leaf(Leaf::Continuous {
            dtype: dtype(&space.dtype)?,
            shape: narrow(&space.shape),
            low: bounds(&space.low),
            high: bounds(&space.high),
        }),
        Kind::Dict(space) => Tree::Dict(
            (space.entries.iter())
                .map(|(key, child)| Ok((key.clone(), decode_space(child)?)))
                .collect::<Result<_, WireError>>()?,
        ),
        Kind::Tuple(space) => {
            Tree::Tuple(space.items.iter().map(decode_space).collect::<Result<_, _>>()?)
        }
    })
}

/// A shape in the wire's integers.
pub fn wide(shape: &[usize]) -> Vec<u64> {
    shape.iter().map(|&size| size as u64).collect()
}

pub(super) fn narrow(shape: &[u64]) -> Vec<usize> {
    shape.iter().map(|&size| size as usize).collect()
}
