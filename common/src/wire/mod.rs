//! Conversions to and from the generated protobuf types. What comes off the network is checked
//! here, once, and everything past this module may trust it.

mod control;
mod rollout;
mod space;
mod weights;

pub use rollout::RolloutFormat;
pub use space::{decode_spaces, encode_space};
pub use weights::{WeightsAssembler, weights_chunks};

use crate::schema::SchemaError;

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("a message lacks its `{0}`")]
    Missing(&'static str),
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Schema(#[from] SchemaError),
}
