//! The network, defined once for acting and for training. It knows nothing of gRPC or envs.

pub mod categorical;
mod cnn;
mod custom;
pub mod distribution;
mod encoder;
pub mod features;
mod flattened;
mod head;
pub mod host;
mod init;
mod linear;
pub mod parameters;
mod policy;
pub mod recurrent;
pub mod runtime;
mod scale;

pub use custom::CustomEncoder;
pub use policy::{Inputs, NetworkError, Policy, Step, Unroll};
pub use scale::Scale;

/// Its stream is the same on every platform and in every release, and its state can be saved.
pub type Rng = rand_xoshiro::Xoshiro256PlusPlus;
