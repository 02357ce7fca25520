//! The actor: it runs a shard of envs under the learner's latest policy, and sends back rollouts.
//!
//! One thread owns the policy and drives the envs; another talks to the learner. Nothing here
//! knows about losses.

pub mod collector;
pub mod envs;
mod interrupt;
mod link;
pub mod meter;
pub mod policies;
mod recording;
mod run;
mod shift;

pub use interrupt::Interrupt;
pub use run::{Ending, Options, run};
