//! The commands, as users run them: real processes, real gRPC and real envs.

mod learning;
mod lifecycle;
mod mistakes;
mod sandbox;
