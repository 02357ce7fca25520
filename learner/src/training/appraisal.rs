//! What a batch's steps were worth, as an update takes them to be.

use tch::Tensor;
use troupe_common::config::{Estimator, PpoConfig};
use troupe_common::rollout::Rollout;
use troupe_policy::distribution::likelihood;
use troupe_policy::{Inputs, Policy, host};

use super::returns::{Estimates, Steps, Truncation, gae, vtrace};

/// Each column is `[T, N]`.
pub struct Appraisal {
    pub estimates: Estimates,
    /// Those of the policy that the update starts from, and that clipping holds it near.
    pub log_probs: Vec<f32>,
    pub values: Vec<f32>,
}

impl Appraisal {
    /// `inputs` and `actions` are the batch's, on the policy's device.
    pub fn new(
        config: &PpoConfig,
        batch: &Rollout,
        policy: &mut Policy,
        inputs: &Inputs,
        actions: &Tensor,
    ) -> Self {
        match config.estimator {
            Estimator::Gae => Self::by_actors(config, batch),
            Estimator::Vtrace => Self::by_learner(config, batch, policy, inputs, actions),
        }
    }

    /// Takes the actors' weights for the learner's.
    pub fn by_actors(config: &PpoConfig, batch: &Rollout) -> Self {
        let Rollout { envs, rewards, values, next_values, outcomes, log_probs, .. } = batch;
        let steps = Steps { envs: *envs, rewards, values, next_values, outcomes };
        let estimates = gae(&steps, config.gamma as f32, config.lambda as f32);
        Self { estimates, log_probs: log_probs.clone(), values: values.clone() }
    }

    /// Runs the batch through the learner's own weights, and corrects for the difference.
    fn by_learner(
        config: &PpoConfig,
        batch: &Rollout,
        policy: &mut Policy,
        inputs: &Inputs,
        actions: &Tensor,
    ) -> Self {
        let Rollout { envs, rewards, outcomes, .. } = batch;
        let step = policy.step(inputs);
        let log_probs: Vec<f32> = host::to_vec(
            &likelihood(policy.spaces().layout(), &step.distribution, actions).log_probs,
        );
        let values: Vec<f32> = host::to_vec(&step.values);
        // Only the actor saw a final observation, or the one after the last step.
        let next_value = |t: usize| match outcomes.get(t + envs) {
            Some(next) if outcomes[t].continues() && next.is_transition() => values[t + envs],
            _ => batch.next_values[t],
        };
        let next_values = &Vec::from_iter((0..values.len()).map(next_value));
        let ratios = Vec::from_iter(
            log_probs.iter().zip(&batch.log_probs).map(|(now, then)| (now - then).exp()),
        );
        let (rho, c) = (config.rho_max as f32, config.c_max as f32);
        let steps = Steps { envs: *envs, rewards, values: &values, next_values, outcomes };
        let estimates = vtrace(
            &steps,
            &ratios,
            config.gamma as f32,
            config.lambda as f32,
            Truncation { rho, c, policy_rho: rho },
        );
        Self { estimates, log_probs, values }
    }
}
