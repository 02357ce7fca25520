//! Answers about a run, live or stored. A learner posts on a [`Board`], and the `Query` service,
//! Prometheus and `troupe status` read it. Nothing here knows about tensors.

pub mod act;
pub mod admission;
mod board;
pub mod diagnosis;
mod exposition;
mod reports;
mod service;
pub mod survey;

pub use board::{Board, Model};
pub use service::{Reply, ResponseStream, Service};
