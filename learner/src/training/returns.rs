//! Generalised advantage estimation (Schulman et al. 2016).

use troupe_common::rollout::Outcome;

/// Columns of `[T, N]`, time-major.
pub struct Steps<'a> {
    /// N
    pub envs: usize,
    pub rewards: &'a [f32],
    pub values: &'a [f32],
    /// Of the observation that each step produced, before any reset.
    pub next_values: &'a [f32],
    pub outcomes: &'a [Outcome],
}

/// The advantage of each step, not normalised. Adding its value gives the step's λ-return.
pub fn gae(steps: &Steps, gamma: f32, lambda: f32) -> Vec<f32> {
    let &Steps { envs, rewards, values, next_values, outcomes } = steps;
    let rows = outcomes.len();
    assert!(
        rows.is_multiple_of(envs)
            && [rewards, values, next_values].iter().all(|column| column.len() == rows)
    );

    let mut advantages = vec![0.0; rows];
    for t in (0..rows).rev() {
        let later_advantage = advantages.get(t + envs).copied().unwrap_or(0.0);
        let future = match outcomes[t] {
            Outcome::Running => next_values[t] + lambda * later_advantage,
            // The episode would have gone on, but the next row belongs to another.
            Outcome::Truncated => next_values[t],
            Outcome::Terminated => 0.0,
            Outcome::Void => continue,
        };
        advantages[t] = rewards[t] + gamma * future - values[t];
    }
    advantages
}
