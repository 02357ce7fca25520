//! The PPO update.

use bytes::Bytes;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use tch::{Device, Tensor};
use troupe_common::config::{Config, PpoConfig, Precision};
use troupe_common::even_split;
use troupe_common::rollout::Rollout;
use troupe_common::spaces::Spaces;
use troupe_policy::{Inputs, NetworkError, Policy, Rng, Scale, host};
use troupe_store::UpdateMetrics;

use super::appraisal::Appraisal;
use super::batch::Batch;
use super::descent::{DIAGNOSTICS, Descent};
use super::loss::Targets;
use super::moments::Moments;
use super::prepared::Prepared;
use super::returns::Estimates;
use super::schedule;

/// Everything that an update changes.
pub struct Trainer {
    pub(super) policy: Policy,
    pub(super) descent: Descent,
    /// With the index of each one's leaf.
    pub(super) observation_moments: Vec<(usize, Moments)>,
    pub(super) return_moments: Option<Moments>,
    pub(super) rng: Rng,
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
        let mut policy = Policy::new(&config.network, spaces, device)?;
        if device.is_cuda() {
            // A learner has few shapes, so cuDNN's trials of its convolutions are soon repaid.
            tch::Cuda::cudnn_set_benchmark(true);
            troupe_kernels::cuda::allow_tf32(config.precision != Precision::Float32);
        }
        if config.precision == Precision::Bfloat16 {
            policy.convolve_in_bfloat16();
        }
        let mut rng = Rng::seed_from_u64(config.seed);
        policy.parameters().initialize(&mut rng);
        let moments = |scale: &Scale| Moments::new(scale.clone(), device);
        Ok(Self {
            descent: Descent::new(&policy),
            observation_moments: policy
                .observation_scales()
                .map(|(leaf, scale)| (leaf, moments(scale)))
                .collect(),
            return_moments: config.network.normalize_returns.then(|| moments(policy.value_scale())),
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
        host::download(&self.policy.parameters().flat())
    }

    /// Trains on one batch. `progress`, from 0 to 1, moves the schedules. `is_stopping`
    /// cuts a long update short, at the end of a minibatch.
    pub fn update(
        &mut self,
        staged: &Batch,
        progress: f64,
        is_stopping: &dyn Fn() -> bool,
    ) -> Report {
        let (batch, config) = (&staged.rollout, schedule::at(&self.config, progress));
        let transitions = transitions(batch);
        if transitions.is_empty() {
            return Report { metrics: None, skipped_minibatches: 0 };
        }
        let (rows, device) = (batch.outcomes.len(), self.policy.device());
        let state =
            host::upload_slice(&batch.state, device).view(self.policy.state_shape(batch.envs));
        let actions = host::upload_slice(&batch.actions, device).view([rows as i64, -1]);
        let (mask, observations) =
            (host::upload_slice(&batch.mask(), device), staged.observations(device));
        let inputs = Inputs { observations: &observations, state: &state, mask: &mask };
        let appraisal = Appraisal::new(&config, batch, &mut self.policy, &inputs, &actions);
        let returns = &appraisal.estimates.returns;
        // Finite rewards can still add up to too much, and that must not reach the normaliser.
        if !returns.iter().all(|value| value.is_finite()) {
            let skipped_minibatches = (config.epochs * config.minibatches) as u64;
            return Report { metrics: None, skipped_minibatches };
        }
        // Otherwise the first targets would be in the env's own units, however large or small.
        let is_first = self.descent.adam.steps == 0;
        if is_first {
            self.absorb_returns(returns, &transitions);
        }
        let targets = self.targets(&appraisal, &transitions);
        let prepared = Prepared { observations, state, mask, actions, targets };

        self.descent.begin_update();
        let mut diagnostics = Vec::new();
        let mut order: Vec<usize> = (0..batch.envs).collect();
        'epochs: for _ in 0..config.epochs {
            order.shuffle(&mut self.rng);
            let mut unused = &order[..];
            for size in even_split(batch.envs, config.minibatches) {
                let sequences = unused.split_off(..size).expect("the sizes add up");
                diagnostics.push(self.descent.step(
                    &mut self.policy,
                    &config,
                    &prepared,
                    sequences,
                ));
                if self.descent.is_too_far() || is_stopping() {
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
        let diagnostics: Vec<f32> = host::to_vec(&Tensor::stack(&diagnostics, 0));
        let rows = diagnostics.as_chunks::<DIAGNOSTICS>().0;
        let [.., first_gap, _] = rows[0];
        let finite: Vec<_> = rows.iter().filter(|[.., norm]| norm.is_finite()).collect();
        let [policy_loss, value_loss, entropy, approx_kl, clip_fraction, _, grad_norm] =
            std::array::from_fn(|column| {
                finite.iter().map(|row| row[column]).sum::<f32>() / finite.len().max(1) as f32
            });
        let variance = |column: &[f32]| mean_and_variance(column, &transitions).1;
        let errors = Vec::from_iter(returns.iter().zip(&appraisal.values).map(|(a, b)| a - b));
        Report {
            skipped_minibatches: (rows.len() - finite.len()) as u64,
            metrics: (!finite.is_empty()).then(|| UpdateMetrics {
                learning_rate: config.learning_rate as f32,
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
                    .fold(first_gap, f32::max),
                ..Default::default()
            }),
        }
    }

    /// Fills the normalisers from random actions, and changes no weight. Gives the number of steps.
    pub fn warm_up(&mut self, staged: &Batch) -> usize {
        let batch = &staged.rollout;
        let transitions = transitions(batch);
        let returns = Appraisal::by_actors(&self.config, batch).estimates.returns;
        if !transitions.is_empty() && returns.iter().all(|value| value.is_finite()) {
            self.absorb_observations(&staged.observations(self.policy.device()), &transitions);
            self.absorb_returns(&returns, &transitions);
        }
        transitions.len()
    }

    /// Steps that are not `transitions` get no weight.
    fn targets(&self, appraisal: &Appraisal, transitions: &[usize]) -> Targets {
        let Appraisal { estimates: Estimates { advantages, returns }, log_probs, values } =
            appraisal;
        let upload = |values: &[f32]| host::upload_slice(values, self.policy.device());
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
            let returns = host::upload_slice(returns, self.policy.device());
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
