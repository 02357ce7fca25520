//! The network, defined once for acting and for training. It knows nothing of gRPC or envs.

pub mod categorical;
mod cnn;
mod encoder;
pub mod host;
mod init;
mod linear;
mod matmul;
pub mod parameters;
mod policy;
pub mod recurrent;
pub mod runtime;
mod scale;

pub use policy::{Inputs, Policy, Step, TooLarge, Unroll};
pub use scale::Scale;

/// Its stream is the same on every platform and in every release, and its state can be saved.
pub type Rng = rand_xoshiro::Xoshiro256PlusPlus;
