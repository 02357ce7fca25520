//! The PPO update.

use bytes::Bytes;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use tch::{Device, Tensor};
use troupe_common::config::{Config, PpoConfig};
use troupe_common::even_split;
use troupe_common::rollout::Rollout;
use troupe_common::spaces::Spaces;
use troupe_policy::{Inputs, NetworkError, Policy, Rng, Scale, distribution, host};
use troupe_store::UpdateMetrics;

use super::adam::Adam;
use super::appraisal::Appraisal;
use super::loss::{self, Coefficients, Targets};
use super::moments::Moments;
use super::prepared::Prepared;
use super::returns::Estimates;
use super::schedule;

/// Everything that an update changes.
pub struct Trainer {
    pub(super) policy: Policy,
    pub(super) adam: Adam,
    /// With the index of each one's leaf.
    pub(super) observation_moments: Vec<(usize, Moments)>,
    pub(super) return_moments: Option<Moments>,
    pub(super) rng: Rng,
    gradients: Tensor,
    pub(super) config: PpoConfig,
}

pub struct Report {
    /// Absent if nothing could be learnt. The fleet's figures are left at zero.
    pub metrics: Option<UpdateMetrics>,
    /// Those whose gradient was not finite.
    pub skipped_minibatches: u64,
}

impl Trainer {
    /// With newly initialised weights.
    pub fn new(config: &Config, spaces: &Spaces, device: Device) -> Result<Self, NetworkError> {
        let policy = Policy::new(&config.network, spaces, device)?;
        let mut rng = Rng::seed_from_u64(config.seed);
        policy.parameters().initialize(&mut rng);
        let moments = |scale: &Scale| Moments::new(scale.clone(), device);
        Ok(Self {
            adam: Adam::new(&policy.parameters().trained()),
            observation_moments: policy
                .observation_scales()
                .map(|(leaf, scale)| (leaf, moments(scale)))
                .collect(),
            return_moments: config.network.normalize_returns.then(|| moments(policy.value_scale())),
            gradients: policy.parameters().track_gradients(),
            policy,
            rng,
            config: config.ppo.clone(),
        })
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// What actors load.
    pub fn weights(&self) -> Bytes {
        host::to_bytes(&self.policy.parameters().flat()).into()
    }

    /// Trains on one batch. `progress`, from 0 to 1, moves the schedules. `is_stopping`
    /// cuts a long update short, at the end of a minibatch.
    pub fn update(
        &mut self,
        batch: &Rollout,
        progress: f64,
        is_stopping: &dyn Fn() -> bool,
    ) -> Report {
        let config = schedule::at(&self.config, progress);
        let (learning_rate, coefficients) = (config.learning_rate, Coefficients::from(&config));
        let transitions = transitions(batch);
        if transitions.is_empty() {
            return Report { metrics: None, skipped_minibatches: 0 };
        }
        let (rows, device) = (batch.outcomes.len(), self.policy.device());
        let upload = |values: &[f32]| host::upload(Tensor::from_slice(values), device);
        let observations = self.policy.observations(&batch.observations, rows);
        let state = upload(&batch.state).view(self.policy.state_shape(batch.envs));
        let (mask, actions) = (batch.mask(), upload(&batch.actions).view([rows as i64, -1]));
        let inputs = Inputs { observations: &observations, state: &state, mask: &mask };
        let appraisal = Appraisal::new(&config, batch, &mut self.policy, &inputs, &actions);
        let returns = &appraisal.estimates.returns;
        // Finite rewards can still add up to too much, and that must not reach the normaliser.
        if !returns.iter().all(|value| value.is_finite()) {
            let skipped_minibatches = (config.epochs * config.minibatches) as u64;
            return Report { metrics: None, skipped_minibatches };
        }
        // Otherwise the first targets would be in the env's own units, however large or small.
        let is_first = self.adam.steps == 0;
        if is_first {
            self.absorb_returns(returns, &transitions);
        }
        let targets = self.targets(&appraisal, &transitions);
        let prepared = Prepared { observations, state, mask, actions, targets };

        let layout = self.policy.spaces().layout().clone();
        let mut is_near: Option<Tensor> = None;
        let mut log_prob_gap = None;
        let mut diagnostics = Vec::new();
        let mut order: Vec<usize> = (0..batch.envs).collect();
        'epochs: for _ in 0..config.epochs {
            order.shuffle(&mut self.rng);
            let mut unused = &order[..];
            for size in even_split(batch.envs, config.minibatches) {
                let sequences = unused.split_off(..size).expect("the sizes add up");
                let Prepared { observations, state, mask, actions, targets } =
                    &prepared.select(sequences);
                let unroll = self.policy.unroll(&Inputs { observations, state, mask });
                let likelihood = distribution::likelihood(&layout, &unroll.distribution, actions);
                let losses =
                    loss::ppo(&likelihood, &unroll.normalized_values, targets, &coefficients);
                unroll.backward(&losses.total);
                // The first step is always taken, or lag alone could stop all learning.
                if let Some(limit) = config.kl_limit.filter(|_| !diagnostics.is_empty()) {
                    let is_within = loss::divergence(&likelihood, targets).le(limit);
                    is_near = Some(is_near.iter().fold(is_within, |all, is| all.logical_and(is)));
                }
                let mut parameters = self.policy.parameters().trained();
                let norm = self.adam.step(
                    &mut parameters,
                    &mut self.gradients,
                    learning_rate,
                    config.max_grad_norm,
                    is_near.as_ref(),
                );

                log_prob_gap.get_or_insert_with(|| {
                    (likelihood.log_probs.detach() - &targets.old_log_probs).abs().max()
                });
                let row = [
                    losses.policy,
                    losses.value,
                    losses.entropy,
                    losses.approx_kl,
                    losses.clip_fraction,
                    norm,
                ];
                diagnostics.extend(row.map(|scalar| scalar.detach()));
                // A GPU is not waited for, and goes through the rest without moving.
                let is_too_far =
                    device == Device::Cpu && is_near.iter().any(|is| is.int64_value(&[]) == 0);
                if is_too_far || is_stopping() {
                    break 'epochs;
                }
            }
        }

        // Only now, so that all minibatches see the statistics that the actors saw.
        self.absorb_observations(&prepared.observations, &transitions);
        if !is_first {
            self.absorb_returns(returns, &transitions);
        }

        // The update's one read from the device.
        diagnostics.extend(log_prob_gap);
        let diagnostics: Vec<f32> = host::to_vec(&Tensor::stack(&diagnostics, 0));
        let (rows, gap) = diagnostics.as_chunks::<6>();
        let finite: Vec<_> = rows.iter().filter(|[.., norm]| norm.is_finite()).collect();
        let [policy_loss, value_loss, entropy, approx_kl, clip_fraction, grad_norm] =
            std::array::from_fn(|column| {
                finite.iter().map(|row| row[column]).sum::<f32>() / finite.len().max(1) as f32
            });
        let variance = |column: &[f32]| mean_and_variance(column, &transitions).1;
        let errors = Vec::from_iter(returns.iter().zip(&appraisal.values).map(|(a, b)| a - b));
        Report {
            skipped_minibatches: (rows.len() - finite.len()) as u64,
            metrics: (!finite.is_empty()).then(|| UpdateMetrics {
                learning_rate: learning_rate as f32,
                policy_loss,
                value_loss,
                entropy,
                approx_kl,
                clip_fraction,
                grad_norm,
                explained_variance: (1.0 - variance(&errors) / variance(returns).max(1e-12)) as f32,
                value_mean: mean_and_variance(&appraisal.values, &transitions).0 as f32,
                log_prob_gap: transitions
                    .iter()
                    .map(|&row| (appraisal.log_probs[row] - batch.log_probs[row]).abs())
                    .fold(gap[0], f32::max),
                ..Default::default()
            }),
        }
    }

    /// Fills the normalisers from random actions, and changes no weight. Gives the number of steps.
    pub fn warm_up(&mut self, batch: &Rollout) -> usize {
        let transitions = transitions(batch);
        let returns = Appraisal::by_actors(&self.config, batch).estimates.returns;
        if !transitions.is_empty() && returns.iter().all(|value| value.is_finite()) {
            let observations = self.policy.observations(&batch.observations, batch.outcomes.len());
            self.absorb_observations(&observations, &transitions);
            self.absorb_returns(&returns, &transitions);
        }
        transitions.len()
    }

    /// Steps that are not `transitions` get no weight.
    fn targets(&self, appraisal: &Appraisal, transitions: &[usize]) -> Targets {
        let Appraisal { estimates: Estimates { advantages, returns }, log_probs, values } =
            appraisal;
        let upload =
            |values: &[f32]| host::upload(Tensor::from_slice(values), self.policy.device());
        let in_value_units =
            |values| self.policy.value_scale().normalize(self.policy.parameters(), &upload(values));
        let (mean, variance) = mean_and_variance(advantages, transitions);
        let mut weights = vec![0.0; values.len()];
        for &row in transitions {
            weights[row] = values.len() as f32 / transitions.len() as f32;
        }
        Targets {
            old_log_probs: upload(log_probs),
            old_values: in_value_units(values),
            advantages: (upload(advantages) - mean) / (variance.sqrt() + 1e-8),
            returns: in_value_units(returns),
            weights: upload(&weights),
        }
    }

    fn absorb_returns(&mut self, returns: &[f32], transitions: &[usize]) {
        if let Some(moments) = &mut self.return_moments {
            let returns = host::upload(Tensor::from_slice(returns), self.policy.device());
            moments.absorb(&returns, transitions, self.policy.parameters());
        }
    }

    fn absorb_observations(&mut self, observations: &[Tensor], transitions: &[usize]) {
        for (leaf, moments) in &mut self.observation_moments {
            moments.absorb(&observations[*leaf], transitions, self.policy.parameters());
        }
    }
}

/// The rows that are not void.
fn transitions(batch: &Rollout) -> Vec<usize> {
    (0..batch.outcomes.len()).filter(|&row| batch.outcomes[row].is_transition()).collect()
}

fn mean_and_variance(column: &[f32], rows: &[usize]) -> (f64, f64) {
    let values = rows.iter().map(|&row| f64::from(column[row]));
    let count = rows.len().max(1) as f64;
    let mean = values.clone().sum::<f64>() / count;
    (mean, values.map(|value| (value - mean).powi(2)).sum::<f64>() / count)
}
