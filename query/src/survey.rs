//! The fleet at one moment.

use std::sync::Arc;

use troupe_common::scenes::Scene;
use troupe_common::times::Times;
pub use troupe_proto::v1::actor_status::State as ActorState;
pub use troupe_proto::v1::get_status_response::State;

#[derive(Default)]
pub struct Survey {
    pub state: State,
    /// The run's.
    pub seconds: f64,
    /// The share of recent time in which the learner had a batch.
    pub learner_busy: f64,
    pub actors: Vec<Actor>,
    /// In the order of their ids.
    pub scenes: Arc<[Scene]>,
    pub set_aside: Vec<u32>,
    /// Why the last actor to go did so, in one line.
    pub last_failure: Option<String>,
}

#[derive(Default)]
pub struct Actor {
    pub lease: u64,
    pub name: String,
    pub state: ActorState,
    pub envs: usize,
    /// Ids, without repeats.
    pub scenes: Vec<u32>,
    pub usage: Usage,
}

/// Over the last few seconds or updates.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub steps_per_second: f64,
    pub lag: f64,
    /// Absent until enough has been measured.
    pub shares: Option<Times>,
}
