//! The learner: it shares out scenes and credits, trains on what comes back, and pushes weights.
//!
//! The calling thread owns the model; a background thread serves gRPC. Nothing here knows about
//! simulators.

pub mod fleet;
mod run;
mod server;
mod session;
pub mod training;

pub use run::{Options, Summary, run};
