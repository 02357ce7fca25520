//! The actor: it runs a shard of envs under the learner's latest policy, and sends back rollouts.
//!
//! One thread owns the policy and drives the envs; another talks to the learner. Nothing here
//! knows about losses. The same envs and collector also serve [`evaluation`] and [`collecting`].

pub mod checking;
pub mod collecting;
pub mod collector;
pub mod envs;
pub mod evaluation;
mod examiner;
mod interrupt;
mod link;
pub mod meter;
pub mod policies;
mod run;
mod shift;
mod site;

pub use interrupt::Interrupt;
pub use run::{Ending, Options, run};
pub use site::Site;
