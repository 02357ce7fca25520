//! What Troupe's commands share. Nothing here may use libtorch.
//!
//! A binary that links libtorch dies in the loader, before it can explain anything, if torch is
//! missing. So `troupe-learner` and `troupe-actor` only check their arguments and find torch, and
//! then become `troupe-engine`, which links it.

pub mod args;
pub mod config;
pub mod cores;
pub mod dataset;
pub mod engine;
pub mod installation;
pub mod launcher;
pub mod log;
pub mod process;
pub mod status;
pub mod table;
