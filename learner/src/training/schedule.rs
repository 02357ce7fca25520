//! How far through its budget a run is, which is what schedules follow.

use std::f64::consts::PI;

use troupe_common::config::{Config, PpoConfig, Schedule};
use troupe_store::{Counters, ScheduleAnchor};

pub fn budget_is_spent(config: &Config, counters: &Counters) -> bool {
    config.spent(counters.step, counters.seconds) >= 1.0
}

/// Moves linearly from the anchor to 1, which it reaches as the nearer budget runs out.
pub fn progress(config: &Config, counters: &Counters) -> f64 {
    let anchor = counters.schedule;
    let spent = |now: f64, from: f64, budget: f64| {
        if now < budget { (now - from) / (budget - from) } else { 1.0 }
    };
    let of_steps = config
        .steps
        .map_or(0.0, |steps| spent(counters.step as f64, anchor.step as f64, steps as f64));
    let of_seconds =
        config.seconds.map_or(0.0, |seconds| spent(counters.seconds, anchor.seconds, seconds));
    anchor.progress + (1.0 - anchor.progress) * of_steps.max(of_seconds)
}

/// Makes progress go on without a jump when a resumed run has another budget.
pub fn rebudget(saved: &Config, config: &Config, counters: &mut Counters) {
    if (saved.steps, saved.seconds) != (config.steps, config.seconds) {
        let Counters { step, seconds, .. } = *counters;
        counters.schedule = ScheduleAnchor { progress: progress(saved, counters), step, seconds };
    }
}

/// The config with its scheduled values as they are at `progress`.
pub fn at(config: &PpoConfig, progress: f64) -> PpoConfig {
    let moved = match config.schedule {
        Schedule::Linear => progress,
        Schedule::Cosine => (1.0 - (PI * progress).cos()) / 2.0,
    };
    let anneal = |start: f64, final_scale: f64| start * (1.0 + (final_scale - 1.0) * moved);
    PpoConfig {
        learning_rate: anneal(config.learning_rate, config.final_learning_rate_scale),
        entropy_coef: anneal(config.entropy_coef, config.final_entropy_scale),
        clip: anneal(config.clip, config.final_clip_scale),
        ..config.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn budget(steps: Option<u64>, seconds: Option<f64>) -> Config {
        Config { steps, seconds, ..Default::default() }
    }

    #[test]
    fn the_nearer_budget_sets_the_pace() {
        let counters = Counters { step: 25, seconds: 5.0, ..Default::default() };
        assert_eq!(progress(&budget(Some(100), None), &counters), 0.25);
        assert_eq!(progress(&budget(Some(100), Some(10.0)), &counters), 0.5);
        assert_eq!(progress(&budget(Some(20), Some(10.0)), &counters), 1.0);
    }

    #[test]
    fn values_move_to_their_final_scales_in_either_shape() {
        let linear = PpoConfig { clip: 8.0, final_clip_scale: 0.5, ..Default::default() };
        let cosine = PpoConfig { schedule: Schedule::Cosine, ..linear.clone() };
        assert_eq!([0.0, 0.25, 1.0].map(|progress| at(&linear, progress).clip), [8.0, 7.0, 4.0]);
        assert_eq!(
            [0.0, 1.0 / 3.0, 1.0].map(|progress| at(&cosine, progress).clip as f32),
            [8.0, 7.0, 4.0]
        );
    }

    #[test]
    fn a_new_budget_causes_no_jump() {
        let (before, after) = (budget(Some(100), None), budget(Some(450), None));
        let mut counters = Counters { step: 50, ..Default::default() };
        rebudget(&before, &after, &mut counters);
        for (step, expected) in [(50, 0.5), (250, 0.75), (450, 1.0)] {
            counters.step = step;
            assert_eq!(progress(&after, &counters), expected);
        }
    }
}
