//! Warnings about the data that a run trains on. Each kind comes at most once a minute.

use std::collections::HashMap;

use troupe_common::scenes::Scene;
use troupe_store::Counters;

use crate::fleet::Tally;

const QUIET_SECONDS: f64 = 60.0;
/// Below this mean, chance alone leaves scenes far apart.
const STEPS_TO_JUDGE_SKEW: u64 = 20_000;
const SKEW_RATIO: u64 = 4;

#[derive(PartialEq, Eq, Hash)]
enum Kind {
    Dropped,
    Invalid,
    Skipped,
    Skew,
    Narrow,
}

/// When each kind was last given, in the run's seconds.
#[derive(Default)]
pub struct Notices(HashMap<Kind, f64>);

impl Notices {
    pub fn after_update(&mut self, tally: &Tally, skipped_minibatches: u64, counters: &Counters) {
        let Counters { update, seconds, dropped_sequences, invalid_values, .. } = *counters;
        if tally.dropped_sequences > 0 && self.is_due(Kind::Dropped, seconds) {
            tracing::warn!(
                "{dropped_sequences} sequence(s) so far were older than `ppo.max_lag`, and were \
                 dropped: an actor was late or, with no lag, the envs do not divide `ppo.batch`"
            );
        }
        if tally.invalid.count > 0 && self.is_due(Kind::Invalid, seconds) {
            tracing::warn!(
                "{}; such steps are not trained on ({invalid_values} so far)",
                tally.invalid.first
            );
        }
        if skipped_minibatches > 0 && self.is_due(Kind::Skipped, seconds) {
            tracing::warn!(
                "skipped {skipped_minibatches} minibatch(es) of update {update}, whose gradient was \
                 not finite"
            );
        }
    }

    /// `envs` is the whole fleet's.
    pub fn check_mix(&mut self, scenes: &[Scene], counters: &Counters, envs: usize, batch: usize) {
        if envs >= batch * SKEW_RATIO as usize && self.0.insert(Kind::Narrow, 0.0).is_none() {
            tracing::warn!(
                "an update sees only {batch} of the fleet's {envs} envs, and so only some scenes: \
                 raise `ppo.batch`"
            );
        }
        let steps = || scenes.iter().map(|scene| (counters.by_scene[&scene.name].steps, scene));
        let (Some((fewest, starved)), Some((most, favoured))) = (steps().min(), steps().max())
        else {
            return;
        };
        let mean = steps().map(|(steps, _)| steps).sum::<u64>() / scenes.len() as u64;
        if mean >= STEPS_TO_JUDGE_SKEW
            && fewest * SKEW_RATIO < most
            && self.is_due(Kind::Skew, counters.seconds)
        {
            tracing::warn!(
                "training is skewed: scene {:?} has had {most} steps, and {:?} only {fewest}",
                favoured.name,
                starved.name
            );
        }
    }

    fn is_due(&mut self, kind: Kind, now: f64) -> bool {
        let is_due = self.0.get(&kind).is_none_or(|then| now - then >= QUIET_SECONDS);
        if is_due {
            self.0.insert(kind, now);
        }
        is_due
    }
}
