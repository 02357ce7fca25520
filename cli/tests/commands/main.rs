//! The commands, as users run them: real processes, real gRPC and real envs, all on loopback.

mod access;
mod actor_faults;
mod env_faults;
mod learner_faults;
mod learning;
mod lifecycle;
mod load;
mod mistakes;
mod proxy;
mod sandbox;
mod synthetic;
mod wire;
