//! One step of gradient descent, on one minibatch.
//!
//! Whatever changes from one step to the next comes in as a tensor, and nothing is read back. A GPU
//! can so replay the step as a graph, and the host never waits for it.

use tch::{Kind, Tensor};
use troupe_common::config::PpoConfig;
use troupe_kernels::cuda::Replay;
use troupe_policy::{Inputs, Policy, distribution, host};

use super::adam::Adam;
use super::loss::{self, Coefficients};
use super::prepared::Prepared;

/// The policy loss, the value loss, the entropy, the approximate KL, the clip fraction, the gap in
/// log-probabilities, and the gradient's norm.
pub const DIAGNOSTICS: usize = 7;

pub struct Descent {
    pub adam: Adam,
    gradients: Tensor,
    /// Whether every step of this update has found the policy within `kl_limit`.
    is_near: Tensor,
    is_first_step: bool,
    /// Absent on the CPU, and with a user's encoder, which may branch on what it sees.
    replay: Option<Replay>,
}

impl Descent {
    pub fn new(policy: &Policy) -> Self {
        let is_replayed = policy.device().is_cuda() && policy.custom_encoder().is_none();
        Self {
            adam: Adam::new(&policy.parameters().trained()),
            gradients: policy.parameters().track_gradients(),
            is_near: Tensor::ones([], (Kind::Bool, policy.device())),
            is_first_step: true,
            replay: is_replayed.then(Replay::default),
        }
    }

    pub fn begin_update(&mut self) {
        let _ = self.is_near.fill_(1);
        self.is_first_step = true;
        self.replay.iter_mut().for_each(Replay::settle);
    }

    /// A GPU is not asked, and goes through the rest of the update without moving.
    pub fn is_too_far(&self) -> bool {
        !self.is_near.device().is_cuda() && self.is_near.int64_value(&[]) == 0
    }

    /// Gives the [`DIAGNOSTICS`], on the device. Only the scheduled values of `config` may change.
    pub fn step(
        &mut self,
        policy: &mut Policy,
        config: &PpoConfig,
        batch: &Prepared,
        sequences: &[usize],
    ) -> Tensor {
        let Self { adam, gradients, is_near, is_first_step, replay } = self;
        let [step_size, epsilon] = adam.advance(config.learning_rate);
        let is_first = f64::from(std::mem::take(is_first_step));
        let numbers = [step_size, epsilon, config.clip, config.entropy_coef, is_first];
        let numbers = host::upload_slice(&numbers.map(|number| number as f32), policy.device());
        let sequences = host::indices(sequences, policy.device());
        let inputs = Vec::from_iter([&numbers, &sequences].into_iter().chain(batch.tensors()));

        let mut descend = |inputs: &[&Tensor]| {
            let [step_size, epsilon, clip, entropy, is_first] =
                std::array::from_fn(|place| inputs[0].get(place as i64));
            let Prepared { observations, state, mask, actions, targets } =
                &Prepared::select(&inputs[2..], inputs[1]);
            let layout = policy.spaces().layout().clone();
            let unroll = policy.unroll(&Inputs { observations, state, mask });
            let likelihood = distribution::likelihood(&layout, &unroll.distribution, actions);
            let PpoConfig { dual_clip, value_clip, value_coef: value, .. } = *config;
            let coefficients = Coefficients { clip, dual_clip, value_clip, value, entropy };
            let losses = loss::ppo(&likelihood, &unroll.normalized_values, targets, &coefficients);
            unroll.backward(&losses.total);

            let _no_grad = tch::no_grad_guard();
            if let Some(limit) = config.kl_limit {
                // The first step is always taken, or lag alone could stop all learning.
                let is_within = loss::divergence(&likelihood, targets).le(limit);
                let _ = is_near.logical_and_(&is_within.logical_or(&is_first));
            }
            let parameters = &mut policy.parameters().trained();
            let rates = [&step_size, &epsilon];
            let norm = adam.step(parameters, gradients, rates, config.max_grad_norm, is_near);
            let gap = (likelihood.log_probs - &targets.old_log_probs).abs().max();
            let loss::Losses { policy, value, entropy, approx_kl, clip_fraction, .. } = losses;
            Tensor::stack(&[policy, value, entropy, approx_kl, clip_fraction, gap, norm], 0)
        };
        match replay {
            Some(replay) => replay.run(&inputs, descend),
            None => descend(&inputs),
        }
    }
}
