//! Spaces, which cross the wire once for each assignment.

use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};
use troupe_proto::v1::{self as proto, space::Kind};

use super::WireError;
use crate::schema::{SpaceTrees, Spaces};
use crate::space::{DType, Leaf};
use crate::tree::Tree;

pub fn encode_space(tree: &Tree<Leaf>) -> proto::Space {
    let kind = match tree {
        Tree::Leaf(Leaf::Box { dtype, shape, low, high }) => Kind::Box(proto::BoxSpace {
            dtype: dtype.name(),
            shape: shape.iter().map(|&size| size as u64).collect(),
            low: *low,
            high: *high,
        }),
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
        observation: decode(&ready.observation_space, "observation_space")?,
        action: decode(&ready.action_space, "action_space")?,
    })?)
}

pub(super) fn decode_dtype(name: &str) -> Result<DType, Error> {
    DType::deserialize(StrDeserializer::new(name))
}

/// The recursion is bounded by prost's own limit on nesting.
fn decode_space(space: &proto::Space) -> Result<Tree<Leaf>, WireError> {
    Ok(match space.kind.as_ref().ok_or(WireError::Missing("kind"))? {
        Kind::Box(space) => Tree::Leaf(Leaf::Box {
            dtype: decode_dtype(&space.dtype)
                .map_err(|error| WireError::Invalid(format!("dtype: {error}")))?,
            shape: space.shape.iter().map(|&size| size as usize).collect(),
            low: space.low.filter(|bound| bound.is_finite()),
            high: space.high.filter(|bound| bound.is_finite()),
        }),
        Kind::Discrete(space) => {
            Tree::Leaf(Leaf::Discrete { n: space.n as usize, start: space.start })
        }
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
