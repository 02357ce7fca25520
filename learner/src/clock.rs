//! The run's seconds, over all its starts. They stand still while it is paused.

use std::time::Instant;

pub struct Clock {
    earlier_seconds: f64,
    running_since: Option<Instant>,
}

impl Clock {
    pub fn new(earlier_seconds: f64, started: Instant) -> Self {
        Self { earlier_seconds, running_since: Some(started) }
    }

    pub fn seconds(&self) -> f64 {
        self.earlier_seconds + self.running_since.map_or(0.0, |since| since.elapsed().as_secs_f64())
    }

    pub fn set_running(&mut self, is_running: bool) {
        self.earlier_seconds = self.seconds();
        self.running_since = is_running.then(Instant::now);
    }
}
