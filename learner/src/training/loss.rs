//! PPO's clipped objective (Schulman et al. 2017).

use tch::{Kind, Tensor};
use troupe_common::config::PpoConfig;
use troupe_policy::distribution::Likelihood;

/// What is fixed for the length of an update. Each is `[B]`.
pub struct Targets {
    pub old_log_probs: Tensor,
    pub old_values: Tensor,
    pub advantages: Tensor,
    pub returns: Tensor,
    /// Means divide by B, not by the sum of these.
    pub weights: Tensor,
}

pub struct Coefficients {
    pub clip: f64,
    pub dual_clip: Option<f64>,
    pub value_clip: bool,
    pub value: f64,
    pub entropy: f64,
}

impl From<&PpoConfig> for Coefficients {
    fn from(config: &PpoConfig) -> Self {
        Self {
            clip: config.clip,
            dual_clip: config.dual_clip,
            value_clip: config.value_clip,
            value: config.value_coef,
            entropy: config.entropy_coef,
        }
    }
}

/// Scalars, left on the device. The last two are diagnostics, and are not weighted.
pub struct Losses {
    pub total: Tensor,
    pub policy: Tensor,
    pub value: Tensor,
    pub entropy: Tensor,
    pub approx_kl: Tensor,
    pub clip_fraction: Tensor,
}

/// An estimate of the KL divergence that is never negative, and so varies less than `approx_kl`
/// (Schulman 2020).
pub fn divergence(new: &Likelihood, targets: &Targets) -> Tensor {
    let log_ratio = new.log_probs.detach() - &targets.old_log_probs;
    ((log_ratio.expm1() - log_ratio) * &targets.weights).mean(Kind::Float)
}

pub fn ppo(
    new: &Likelihood,
    values: &Tensor,
    targets: &Targets,
    coefficients: &Coefficients,
) -> Losses {
    let Targets { old_log_probs, old_values, advantages, returns, weights } = targets;
    let clip = coefficients.clip;
    let weighted_mean = |terms: &Tensor| (terms * weights).mean(Kind::Float);

    // The gain is the lesser of the plain and the clipped one, so a step too far earns nothing.
    let log_ratio = &new.log_probs - old_log_probs;
    let ratio = log_ratio.exp();
    let mut gain =
        (&ratio * advantages).minimum(&(ratio.clamp(1.0 - clip, 1.0 + clip) * advantages));
    if let Some(limit) = coefficients.dual_clip {
        // A bad action that has become far likelier would otherwise dominate the batch.
        gain = gain.maximum(&(advantages * limit)).where_self(&advantages.lt(0.0), &gain);
    }
    let policy = -weighted_mean(&gain);

    let mut error = (returns - values).square();
    if coefficients.value_clip {
        let held = old_values + (values - old_values).clamp(-clip, clip);
        error = error.maximum(&(returns - held).square());
    }
    let value = weighted_mean(&error) * 0.5;

    let entropy = weighted_mean(&new.entropy);
    Losses {
        total: &policy + &value * coefficients.value - &entropy * coefficients.entropy,
        policy,
        value,
        entropy,
        approx_kl: -log_ratio.detach().mean(Kind::Float),
        clip_fraction: (ratio.detach() - 1.0).abs().gt(clip).mean(Kind::Float),
    }
}
