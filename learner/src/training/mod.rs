//! From a batch to new weights.

mod adam;
mod appraisal;
pub mod batch;
pub mod loss;
mod moments;
mod prepared;
pub mod returns;
mod saving;
pub mod schedule;
mod trainer;

pub use trainer::{Report, Trainer};
