//! Where the collecting thread's time goes. Heartbeats read it, so even one endless step shows.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use troupe_common::times::Times;

#[derive(Clone, Copy)]
pub enum Phase {
    Envs,
    Inference,
    Network,
    Idle,
    /// Building envs, or looking for a learner. Neither says anything of the pace of training.
    Untimed,
}

#[derive(Clone)]
pub struct Meter(Arc<Mutex<Reading>>);

struct Reading {
    phase: Phase,
    since: Instant,
    times: Times,
}

impl Default for Meter {
    fn default() -> Self {
        let reading =
            Reading { phase: Phase::Untimed, since: Instant::now(), times: Times::default() };
        Self(Arc::new(Mutex::new(reading)))
    }
}

impl Meter {
    pub fn enter(&self, phase: Phase) {
        self.up_to_now().phase = phase;
    }

    /// The times since the last call.
    pub fn take(&self) -> Times {
        std::mem::take(&mut self.up_to_now().times)
    }

    fn up_to_now(&self) -> MutexGuard<'_, Reading> {
        let mut reading = self.0.lock().expect("no thread panics while it holds the meter");
        let (Reading { phase, since, times }, now) = (&mut *reading, Instant::now());
        let seconds = (now - std::mem::replace(since, now)).as_secs_f64();
        match phase {
            Phase::Envs => times.envs += seconds,
            Phase::Inference => times.inference += seconds,
            Phase::Network => times.network += seconds,
            Phase::Idle => times.idle += seconds,
            Phase::Untimed => {}
        }
        reading
    }
}
