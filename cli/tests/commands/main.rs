//! The commands, as users run them: real processes, real gRPC and real envs, all on loopback.

mod access;
mod act;
mod actor_faults;
mod bottlenecks;
mod capacity;
mod env_faults;
mod learner_faults;
mod learning;
mod lifecycle;
mod load;
mod mistakes;
mod proxy;
mod query_load;
mod sandbox;
mod synthetic;
mod wire;
