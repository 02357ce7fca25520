//! Generalised advantage estimation (Schulman et al. 2016), and V-trace (Espeholt et al. 2018).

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

/// V-trace's bounds on the importance weights.
#[derive(Clone, Copy)]
pub struct Truncation {
    /// For each step's own error.
    pub rho: f32,
    /// For what later steps add.
    pub c: f32,
    /// For the advantage.
    pub policy_rho: f32,
}

pub struct Estimates {
    /// Not normalised.
    pub advantages: Vec<f32>,
    /// The values' targets.
    pub returns: Vec<f32>,
}

pub fn gae(steps: &Steps, gamma: f32, lambda: f32) -> Estimates {
    let advantages = steps.discounted_errors(gamma, |_| (1.0, lambda));
    Estimates { returns: steps.plus_values(&advantages), advantages }
}

/// `ratios` are of each action's probability now to the one that it was taken with.
pub fn vtrace(
    steps: &Steps,
    ratios: &[f32],
    gamma: f32,
    lambda: f32,
    limits: Truncation,
) -> Estimates {
    let corrections = steps.discounted_errors(gamma, |t| {
        (ratios[t].min(limits.rho), lambda * ratios[t].min(limits.c))
    });
    let advantage = |t: usize| {
        ratios[t].min(limits.policy_rho)
            * (steps.error(t, gamma) + gamma * steps.later(&corrections, t))
    };
    Estimates {
        advantages: (0..ratios.len()).map(advantage).collect(),
        returns: steps.plus_values(&corrections),
    }
}

impl Steps<'_> {
    /// Dₜ = ρₜ·δₜ + γ·cₜ·Dₜ₊₁ within each episode, where `weights` gives ρₜ and cₜ.
    fn discounted_errors(&self, gamma: f32, weights: impl Fn(usize) -> (f32, f32)) -> Vec<f32> {
        let rows = self.outcomes.len();
        assert!(rows.is_multiple_of(self.envs));
        assert!(
            [self.rewards, self.values, self.next_values].iter().all(|column| column.len() == rows)
        );
        let mut sums = vec![0.0; rows];
        for t in (0..rows).rev() {
            let (rho, c) = weights(t);
            sums[t] = rho * self.error(t, gamma) + gamma * c * self.later(&sums, t);
        }
        sums
    }

    /// δₜ
    fn error(&self, t: usize, gamma: f32) -> f32 {
        match self.outcomes[t] {
            // After a time limit the episode would have gone on, though the next row is another's.
            Outcome::Running | Outcome::Truncated => {
                self.rewards[t] + gamma * self.next_values[t] - self.values[t]
            }
            Outcome::Terminated => self.rewards[t] - self.values[t],
            Outcome::Void => 0.0,
        }
    }

    /// The entry for the next step of the same episode, or zero.
    fn later(&self, column: &[f32], t: usize) -> f32 {
        column.get(t + self.envs).copied().filter(|_| self.outcomes[t].continues()).unwrap_or(0.0)
    }

    fn plus_values(&self, column: &[f32]) -> Vec<f32> {
        column.iter().zip(self.values).map(|(term, value)| term + value).collect()
    }
}
