//! How the learner and each actor have spent their time lately.
//!
//! Sums are kept for two windows: the last whole one, and the one under way. A window spans several
//! updates as well as seconds, so that even a slow run's shares are of whole cycles.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use troupe_common::times::Times;
use troupe_query::survey;

use super::Lease;

const WINDOW_SECONDS: f64 = 2.5;
const WINDOW_UPDATES: u32 = 2;
const STALL_SECONDS: f64 = 10.0;
/// Of an actor's time, before its shares mean anything.
const MIN_SECONDS: f64 = 0.5;

#[derive(Clone, Copy, Default)]
struct LearnerSums {
    seconds: f64,
    busy_seconds: f64,
    updates: u32,
}

#[derive(Clone, Copy, Default)]
struct ActorSums {
    /// By the learner's clock.
    seconds: f64,
    /// By its own.
    times: Times,
    /// From each credit to its rollout, less the time that the actor held it.
    transit_seconds: f64,
    steps: f64,
    rollouts: f64,
    lag: f64,
}

/// Each pair is the last window and the current one.
#[derive(Default)]
pub struct Usage {
    learner: [LearnerSums; 2],
    actors: HashMap<Lease, [ActorSums; 2]>,
    /// Those whose next heartbeat will hold no time from a pause.
    in_step: HashSet<Lease>,
    /// When the learner's work last changed, and whether it has had a batch since. Absent while
    /// nothing is being measured.
    since: Option<(Instant, bool)>,
}

impl Usage {
    pub fn add(&mut self, lease: Lease) {
        self.actors.entry(lease).or_default();
        self.in_step.insert(lease);
    }

    pub fn remove(&mut self, lease: Lease) {
        self.actors.remove(&lease);
        self.in_step.remove(&lease);
    }

    /// Whether the learner has a batch from `now` on, or `None` while the run is paused.
    pub fn note_learner(&mut self, is_busy: Option<bool>, now: Instant) {
        if is_busy.is_none() {
            self.in_step.clear();
        }
        let next = is_busy.filter(|_| !self.actors.is_empty()).map(|is_busy| (now, is_busy));
        if let Some((then, was_busy)) = std::mem::replace(&mut self.since, next) {
            let ([_, sums], seconds) = (&mut self.learner, (now - then).as_secs_f64());
            sums.seconds += seconds;
            sums.busy_seconds += if was_busy { seconds } else { 0.0 };
        }
    }

    pub fn note_update(&mut self) {
        self.learner[1].updates += 1;
    }

    pub fn note_times(&mut self, lease: Lease, times: Times) {
        let is_measured = self.since.is_some() && self.actors.contains_key(&lease);
        if is_measured && times.total() > 0.0 && !self.in_step.insert(lease) {
            self.with_actor(lease, |sums| sums.times = sums.times + times);
        }
    }

    pub fn note_rollout(&mut self, lease: Lease, steps: usize, lag: u64, transit: Duration) {
        self.with_actor(lease, |sums| {
            sums.steps += steps as f64;
            sums.rollouts += 1.0;
            sums.lag += lag as f64;
            sums.transit_seconds += transit.as_secs_f64();
        });
    }

    pub fn tick(&mut self, passed: Duration) {
        if self.since.is_some() {
            self.actors.values_mut().for_each(|[_, sums]| sums.seconds += passed.as_secs_f64());
        }
        let [last, current] = self.learner;
        let is_whole = current.seconds >= WINDOW_SECONDS && current.updates >= WINDOW_UPDATES;
        // So that a stall shows. The doubling lets windows catch up with a run that is only slow.
        let is_overdue = current.seconds >= STALL_SECONDS.max(2.0 * last.seconds);
        if is_whole || is_overdue {
            self.learner = [current, Default::default()];
            self.actors.values_mut().for_each(|sums| *sums = [sums[1], Default::default()]);
        }
    }

    pub fn learner_busy(&self) -> f64 {
        let [last, current] = self.learner;
        ratio(last.busy_seconds + current.busy_seconds, last.seconds + current.seconds)
    }

    /// An actor's `groups` are in transit side by side.
    pub fn of_actor(&self, lease: Lease, groups: usize) -> survey::Usage {
        let [last, current] = self.actors.get(&lease).copied().unwrap_or_default();
        let sum = |of: fn(&ActorSums) -> f64| of(&last) + of(&current);
        let mut times = last.times + current.times;
        // An actor cannot tell a credit that is on its way from one that has not been granted.
        let in_transit = ratio(sum(|s| s.transit_seconds), groups as f64).min(times.idle);
        times.idle -= in_transit;
        times.network += in_transit;
        let total = times.total();
        survey::Usage {
            steps_per_second: ratio(sum(|s| s.steps), sum(|s| s.seconds)),
            lag: ratio(sum(|s| s.lag), sum(|s| s.rollouts)),
            shares: (total >= MIN_SECONDS).then(|| times.map(|seconds| seconds / total)),
        }
    }

    fn with_actor(&mut self, lease: Lease, change: impl FnOnce(&mut ActorSums)) {
        if let Some([_, sums]) = self.actors.get_mut(&lease).filter(|_| self.since.is_some()) {
            change(sums);
        }
    }
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives an actor's speed after `seconds` more, in which 100 steps come every `period` seconds.
    fn speed_after(usage: &mut Usage, now: &mut Instant, seconds: u32, period: u32) -> f64 {
        for second in 1..=seconds {
            *now += Duration::from_secs(1);
            usage.note_learner(Some(false), *now);
            if second % period == 0 {
                usage.note_rollout(Lease(1), 100, 0, Duration::ZERO);
                usage.note_update();
            }
            usage.tick(Duration::from_secs(1));
        }
        usage.of_actor(Lease(1), 1).steps_per_second
    }

    #[test]
    fn a_pause_does_not_make_an_actor_look_idle() {
        let (mut usage, now) = (Usage::default(), Instant::now());
        usage.add(Lease(1));
        for is_paused in [false, true, false] {
            usage.note_learner((!is_paused).then_some(false), now);
            if !is_paused && usage.of_actor(Lease(1), 1).shares.is_some() {
                usage.note_times(Lease(1), Times { idle: 1.0, ..Default::default() });
            }
            usage.note_times(Lease(1), Times { envs: 1.0, ..Default::default() });
        }
        assert_eq!(usage.of_actor(Lease(1), 1).shares.unwrap().envs, 1.0);
    }

    #[test]
    fn a_stall_reads_as_zero_and_a_slow_run_as_slow() {
        let (mut usage, mut now) = (Usage::default(), Instant::now());
        usage.add(Lease(1));
        assert_eq!(speed_after(&mut usage, &mut now, 20, 1), 100.0);
        assert_eq!(speed_after(&mut usage, &mut now, 31, u32::MAX), 0.0);
        assert_eq!(speed_after(&mut usage, &mut now, 2000, 100), 1.0);
    }
}
