//! Troupe's own work on a GPU. None of it needs CUDA to build, or may be called before libtorch's CUDA
//! backend has been loaded.

pub mod adam;
mod program;
pub mod recurrent;
mod replay;
mod shim;

pub use replay::Replay;
pub use shim::{allow_tf32, pinned_bytes};
