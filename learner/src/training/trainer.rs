//! The PPO update.

use bytes::Bytes;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use tch::{Device, Tensor};
use troupe_common::config::{Config, PpoConfig};
use troupe_common::even_split;
use troupe_common::rollout::Rollout;
use troupe_common::schema::Spaces;
use troupe_policy::{Inputs, Policy, Rng, Scale, TooLarge, categorical, host};
use troupe_store::UpdateMetrics;

use super::adam::Adam;
use super::loss::{self, Coefficients, Targets};
use super::moments::Moments;
use super::prepared::Prepared;
use super::returns::{Steps, gae};
use super::schedule::anneal;

/// Everything that an update changes.
pub struct Trainer {
    pub(super) policy: Policy,
    pub(super) adam: Adam,
    /// With the index of each one's leaf.
    pub(super) observation_moments: Vec<(usize, Moments)>,
    pub(super) return_moments: Option<Moments>,
    pub(super) rng: Rng,
    gradients: Tensor,
    config: PpoConfig,
}

pub struct Report {
    /// Absent if nothing could be learnt. The fleet's figures are left at zero.
    pub metrics: Option<UpdateMetrics>,
    /// Those whose gradient was not finite.
    pub skipped_minibatches: u64,
}

impl Trainer {
    /// With newly initialised weights.
    pub fn new(config: &Config, spaces: &Spaces, device: Device) -> Result<Self, TooLarge> {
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
        let config = self.config.clone();
        let learning_rate =
            anneal(config.learning_rate, config.final_learning_rate_scale, progress);
        let entropy = anneal(config.entropy_coef, config.final_entropy_scale, progress);
        let coefficients = Coefficients { entropy, ..(&config).into() };

        let Rollout { envs, rewards, values, next_values, outcomes, .. } = batch;
        let steps = Steps { envs: *envs, rewards, values, next_values, outcomes };
        let advantages = gae(&steps, config.gamma as f32, config.lambda as f32);
        let returns: Vec<f32> =
            advantages.iter().zip(values).map(|(advantage, value)| advantage + value).collect();
        let transitions: Vec<usize> =
            (0..outcomes.len()).filter(|&row| outcomes[row].is_transition()).collect();
        if transitions.is_empty() {
            return Report { metrics: None, skipped_minibatches: 0 };
        }
        // Finite rewards can still add up to too much, and that must not reach the normaliser.
        if !returns.iter().all(|value| value.is_finite()) {
            let skipped_minibatches = (config.epochs * config.minibatches) as u64;
            return Report { metrics: None, skipped_minibatches };
        }
        // Otherwise the first targets would be in the env's own units, however large or small.
        let is_first = self.adam.steps == 0;
        if is_first {
            self.absorb_returns(&returns, &transitions);
        }
        let prepared = self.prepare(batch, &advantages, &returns, &transitions);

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
                let likelihood = categorical::likelihood(&unroll.logits, actions);
                let losses =
                    loss::ppo(&likelihood, &unroll.normalized_values, targets, &coefficients);
                unroll.backward(&losses.total);
                let mut parameters = self.policy.parameters().trained();
                let norm = self.adam.step(
                    &mut parameters,
                    &mut self.gradients,
                    learning_rate,
                    config.max_grad_norm,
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
                if is_stopping() {
                    break 'epochs;
                }
            }
        }

        // Only now, so that all minibatches see the statistics that the actors saw.
        self.absorb_observations(&prepared.observations, &transitions);
        if !is_first {
            self.absorb_returns(&returns, &transitions);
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
                explained_variance: (1.0 - variance(&advantages) / variance(&returns).max(1e-12))
                    as f32,
                value_mean: mean_and_variance(values, &transitions).0 as f32,
                log_prob_gap: gap[0],
                ..Default::default()
            }),
        }
    }

    /// Steps that are not `transitions` get no weight.
    fn prepare(
        &self,
        batch: &Rollout,
        advantages: &[f32],
        returns: &[f32],
        transitions: &[usize],
    ) -> Prepared {
        let rows = batch.outcomes.len();
        let device = self.policy.device();
        let upload = |values: &[f32]| host::upload(Tensor::from_slice(values), device);
        let in_value_units =
            |values| self.policy.value_scale().normalize(self.policy.parameters(), &upload(values));
        let (mean, variance) = mean_and_variance(advantages, transitions);
        let mut weights = vec![0.0; rows];
        for &row in transitions {
            weights[row] = rows as f32 / transitions.len() as f32;
        }
        Prepared {
            observations: self.policy.observations(&batch.observations, rows),
            state: upload(&batch.state).view(self.policy.state_shape(batch.envs)),
            mask: batch.mask(),
            actions: host::upload(Tensor::from_slice(&batch.actions), device),
            targets: Targets {
                old_log_probs: upload(&batch.log_probs),
                old_values: in_value_units(&batch.values),
                advantages: (upload(advantages) - mean) / (variance.sqrt() + 1e-8),
                returns: in_value_units(returns),
                weights: upload(&weights),
            },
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

fn mean_and_variance(column: &[f32], rows: &[usize]) -> (f64, f64) {
    let values = rows.iter().map(|&row| f64::from(column[row]));
    let count = rows.len().max(1) as f64;
    let mean = values.clone().sum::<f64>() / count;
    (mean, values.map(|value| (value - mean).powi(2)).sum::<f64>() / count)
}
