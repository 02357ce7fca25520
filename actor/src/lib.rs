//! The actor: it runs a shard of envs under the learner's latest policy, and sends back rollouts.
//!
//! One thread owns the policy and drives the envs; another talks to the learner. Nothing here
//! knows about losses.

pub mod collector;
mod interrupt;
mod link;
pub mod policies;
pub mod python;
mod recording;
mod run;
pub mod shard;

pub use interrupt::Interrupt;
pub use run::{Ending, Options, run};
