//! How long a credit is waited for, judged by the rest of the fleet.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Lease;

/// An actor may take this many times as long as a typical one.
const SLACK: f64 = 4.0;
/// The operating system's own hiccups are shorter than this.
const HICCUP: Duration = Duration::from_millis(250);
/// For an actor whose usual wait is too long as well, so that it is no hiccup.
const MIN_PATIENCE: Duration = Duration::from_millis(50);
/// Before any rollout has come.
const FIRST_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
struct Pace {
    envs: usize,
    /// From a credit to its rollout, smoothed.
    wait: Option<Duration>,
}

#[derive(Default)]
pub struct Paces {
    actors: BTreeMap<Lease, Pace>,
    /// The median actor's. Of two, it is the faster one's.
    typical: Option<Pace>,
    last_update: Duration,
}

impl Paces {
    pub fn add(&mut self, lease: Lease, envs: usize) {
        self.actors.insert(lease, Pace { envs, wait: None });
    }

    pub fn remove(&mut self, lease: Lease) {
        self.actors.remove(&lease);
    }

    pub fn note_wait(&mut self, lease: Lease, wait: Duration) {
        if let Some(pace) = self.actors.get_mut(&lease) {
            pace.wait = Some(pace.wait.map_or(wait, |usual| (usual * 3 + wait) / 4));
        }
    }

    pub fn note_update(&mut self, took: Duration) {
        self.last_update = took;
    }

    /// Takes in what has been noted. It reads every actor, so it is not done for each rollout.
    pub fn refresh(&mut self) {
        let mut known: Vec<_> = self.actors.values().filter(|pace| pace.wait.is_some()).collect();
        known.sort_by_key(|pace| pace.wait);
        self.typical = known.get(known.len().saturating_sub(1) / 2).copied().copied();
    }

    /// A lone actor is never late, as nobody could take its place. A large one gets longer, and so
    /// does one that an update would keep the others waiting for anyway.
    pub fn patience(&self, lease: Lease) -> Duration {
        let Some(own) = self.actors.get(&lease).filter(|_| self.actors.len() > 1) else {
            return Duration::MAX;
        };
        let Some(Pace { envs, wait: Some(wait) }) = self.typical else { return FIRST_PATIENCE };
        let scale = (own.envs as f64 / envs as f64).max(1.0);
        let patience = wait.mul_f64(SLACK * scale).max(2 * self.last_update).max(MIN_PATIENCE);
        if own.wait > Some(patience) { patience } else { patience.max(HICCUP) }
    }
}
