//! The learner: it shares out scenes and credits, trains on what comes back, and pushes weights.
//!
//! The calling thread owns the model; background threads serve gRPC. Nothing here knows about
//! simulators.

mod answering;
mod clock;
mod evaluations;
pub mod fleet;
mod joining;
mod notices;
mod origin;
mod run;
mod serve;
mod server;
mod session;
mod summary;
pub mod training;

pub use origin::{read_ancestor, read_encoder};
pub use run::{Options, run};
pub use serve::{ServeOptions, serve};
pub use server::{Access, TlsFiles};
pub use summary::Summary;
