//! PointNav as Habitat defines it, on Habitat's files. Nothing here knows of tensors or gRPC.
//!
//! Lengths are metres, and +Y is up. An agent faces −Z, with +X on its right.

pub mod dataset;
pub mod depth;
mod files;
pub mod houses;
pub mod library;
pub mod mesh;
pub mod navmesh;
pub mod picture;
pub mod scene;
pub mod task;
pub mod tour;

/// It gives the same numbers on every host.
pub type Rng = rand_xoshiro::Xoshiro256PlusPlus;
