//! The `ppo` table.

use serde::{Deserialize, Serialize};

use super::parse;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Estimator {
    Gae,
    Vtrace,
}

/// How a value moves to its final scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    Linear,
    Cosine,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PpoConfig {
    /// Steps in a sequence, and so how far back gradients flow.
    pub rollout: usize,
    /// Sequences in an update.
    pub batch: usize,
    pub minibatches: usize,
    pub epochs: usize,
    /// How many updates old the weights behind a sequence may be.
    pub max_lag: u64,
    pub learning_rate: f64,
    /// The factor on `learning_rate` at the end of the budget.
    pub final_learning_rate_scale: f64,
    pub schedule: Schedule,
    pub estimator: Estimator,
    pub gamma: f64,
    pub lambda: f64,
    /// V-trace's bounds on the importance weights of its errors, and of its traces.
    pub rho_max: f64,
    pub c_max: f64,
    pub clip: f64,
    /// As `final_learning_rate_scale`, for `clip`.
    pub final_clip_scale: f64,
    /// An update takes no more steps once the policy is this far from the one that it clips to.
    pub kl_limit: Option<f64>,
    /// Bounds the ratio where the advantage is negative (Ye et al. 2020).
    pub dual_clip: Option<f64>,
    /// Whether `clip` also limits each update of a normalised value.
    pub value_clip: bool,
    pub value_coef: f64,
    pub entropy_coef: f64,
    /// As `final_learning_rate_scale`, for `entropy_coef`.
    pub final_entropy_scale: f64,
    pub max_grad_norm: f64,
    /// Env steps with random actions, which only fill the normalisers.
    #[serde(deserialize_with = "parse::whole_number")]
    pub random_collect_size: Option<u64>,
}

impl Default for PpoConfig {
    fn default() -> Self {
        Self {
            rollout: 32,
            batch: 64,
            minibatches: 4,
            epochs: 4,
            max_lag: 1,
            learning_rate: 2e-3,
            final_learning_rate_scale: 0.1,
            schedule: Schedule::Linear,
            estimator: Estimator::Gae,
            gamma: 0.99,
            lambda: 0.95,
            rho_max: 1.0,
            c_max: 1.0,
            clip: 0.2,
            final_clip_scale: 1.0,
            kl_limit: None,
            dual_clip: None,
            value_clip: false,
            value_coef: 0.5,
            entropy_coef: 0.01,
            final_entropy_scale: 1.0,
            max_grad_norm: 0.5,
            random_collect_size: None,
        }
    }
}

impl PpoConfig {
    /// Actors whose weights have had fewer updates than this act at random.
    pub fn warm_up_updates(&self) -> u64 {
        self.random_collect_size.unwrap_or(0).div_ceil((self.batch * self.rollout) as u64)
    }
}
