//! Rollouts, as columns of raw bytes.

use bytemuck::{CheckedBitPattern, NoUninit, Pod};
use bytes::Bytes;
use troupe_proto::{MAX_ROLLOUT_BYTES, v1 as proto};

use super::{WireError, label, printable};
use crate::config::Config;
use crate::rollout::{Episode, Invalid, MAX_MEASURES, Measures, Rollout};
use crate::spaces::Spaces;

/// The most that one step takes besides its observation and action: its columns and a finished episode.
const STEP_OVERHEAD_BYTES: usize = 64;

/// The shape that every rollout of a run has.
#[derive(Clone, Debug)]
pub struct RolloutFormat {
    pub spaces: Spaces,
    /// T
    pub steps: usize,
    /// S × H
    pub state_width: usize,
}

impl RolloutFormat {
    pub fn new(config: &Config, spaces: Spaces) -> Self {
        Self {
            spaces,
            steps: config.ppo.rollout,
            state_width: config.network.state_rows() * config.network.hidden,
        }
    }

    /// Refuses a group whose rollouts would not fit in a message.
    pub fn check_group(&self, envs: usize) -> Result<(), WireError> {
        let leaves = self.spaces.observation().leaves().iter();
        let action_bytes = self.spaces.layout().width() * size_of::<f32>();
        let step_bytes = STEP_OVERHEAD_BYTES
            + action_bytes
            + leaves.map(|(_, leaf)| leaf.bytes()).sum::<usize>();
        let bytes = (self.steps.saturating_mul(step_bytes))
            .saturating_add(self.state_width * size_of::<f32>())
            .saturating_mul(envs);
        if bytes > MAX_ROLLOUT_BYTES {
            return Err(WireError::Invalid(format!(
                "a rollout of {envs} envs would take {} MiB, and the limit is {} MiB: lower \
                 `ppo.rollout` or `fleet.envs`",
                bytes >> 20,
                MAX_ROLLOUT_BYTES >> 20,
            )));
        }
        Ok(())
    }

    pub fn encode(&self, rollout: Rollout) -> proto::Rollout {
        fn column<T: NoUninit>(values: &[T]) -> Bytes {
            Bytes::copy_from_slice(bytemuck::cast_slice(values))
        }
        let episode = |Episode { env, reward, length, scene, measures }| proto::Episode {
            env: env as u32,
            reward,
            length,
            scene,
            measures,
        };
        proto::Rollout {
            version: Some(rollout.version.into()),
            schema_digest: column(self.spaces.observation().digest()),
            envs: rollout.envs as u32,
            state: column(&rollout.state),
            first_mask: column(&rollout.first_mask),
            observations: rollout.observations,
            actions: column(&rollout.actions),
            log_probs: column(&rollout.log_probs),
            values: column(&rollout.values),
            next_values: column(&rollout.next_values),
            rewards: column(&rollout.rewards),
            outcomes: column(&rollout.outcomes),
            episode_ids: column(&rollout.episode_ids),
            scene_ids: column(&rollout.scene_ids),
            episodes: rollout.episodes.into_iter().map(episode).collect(),
            invalid_values: rollout.invalid.count,
            first_invalid: rollout.invalid.first,
        }
    }

    /// Checks sizes and values, the env's before the policy's, so that an error names the cause.
    pub fn decode(&self, wire: proto::Rollout) -> Result<Rollout, WireError> {
        let schema = self.spaces.observation();
        if wire.schema_digest != schema.digest()[..] {
            return Err(WireError::Invalid("`schema_digest` is not the run's".to_owned()));
        }
        let envs = wire.envs as usize;
        let rows = self.steps * envs;
        schema.check_sizes(&wire.observations, rows)?;
        if envs == 0 || wire.episodes.len() > rows {
            return Err(WireError::Invalid(
                "a rollout has no envs, or more episodes than steps".into(),
            ));
        }
        for ((path, leaf), data) in schema.leaves().iter().zip(&wire.observations) {
            if let Some(value) = leaf.find_invalid(data) {
                return Err(WireError::Invalid(format!(
                    "the env gave {value} in `{path}`, which is no usable value of {leaf}"
                )));
            }
        }
        let layout = self.spaces.layout();
        let actions = numbers("actions", &wire.actions, rows * layout.width(), |_| true)?;
        if let Some(value) = layout.find_invalid(&actions) {
            return Err(WireError::Invalid(format!("a rollout's `actions` hold {value}")));
        }
        let finite = |value: &f32| value.is_finite();
        Ok(Rollout {
            version: wire.version.try_into()?,
            envs,
            observations: wire.observations,
            rewards: numbers("rewards", &wire.rewards, rows, finite)?,
            state: numbers("state", &wire.state, envs * self.state_width, finite)?,
            first_mask: flags("first_mask", &wire.first_mask, envs)?,
            actions,
            log_probs: numbers("log_probs", &wire.log_probs, rows, finite)?,
            values: numbers("values", &wire.values, rows, finite)?,
            next_values: numbers("next_values", &wire.next_values, rows, finite)?,
            outcomes: flags("outcomes", &wire.outcomes, rows)?,
            episode_ids: numbers("episode_ids", &wire.episode_ids, rows, |_| true)?,
            scene_ids: numbers("scene_ids", &wire.scene_ids, rows, |_| true)?,
            episodes: (wire.episodes.into_iter())
                .map(|episode| decode_episode(episode, envs))
                .collect::<Result<_, _>>()?,
            invalid: Invalid {
                count: wire.invalid_values.min(u32::MAX.into()),
                first: printable(&wire.first_invalid),
            },
        })
    }
}

fn decode_episode(episode: proto::Episode, envs: usize) -> Result<Episode, WireError> {
    let proto::Episode { env, reward, length, scene, measures } = episode;
    if env as usize >= envs || !reward.is_finite() {
        let problem = format!("a rollout holds an impossible episode: env {env}, reward {reward}");
        return Err(WireError::Invalid(problem));
    }
    Ok(Episode { env: env as usize, reward, length, scene, measures: usable_measures(measures) })
}

/// Envs give NaN for "does not apply". Within float32's range, no mean can overflow.
pub fn usable_measures(measures: Measures) -> Measures {
    let usable = measures.into_iter().filter(|&(_, value)| (value as f32).is_finite());
    usable.take(MAX_MEASURES).map(|(name, value)| (label(&name), value)).collect()
}

fn numbers<T: Pod + std::fmt::Display>(
    name: &str,
    data: &[u8],
    count: usize,
    is_valid: impl Fn(&T) -> bool,
) -> Result<Vec<T>, WireError> {
    check_length(name, data, count * size_of::<T>())?;
    let values: Vec<T> = bytemuck::pod_collect_to_vec(data);
    match values.iter().find(|value| !is_valid(value)) {
        Some(value) => Err(WireError::Invalid(format!("a rollout's `{name}` hold {value}"))),
        None => Ok(values),
    }
}

fn flags<T: CheckedBitPattern>(name: &str, data: &[u8], count: usize) -> Result<Vec<T>, WireError> {
    check_length(name, data, count)?;
    bytemuck::checked::try_cast_slice(data)
        .map(<[T]>::to_vec)
        .map_err(|_| WireError::Invalid(format!("a rollout's `{name}` hold an unknown code")))
}

fn check_length(name: &str, data: &[u8], expected: usize) -> Result<(), WireError> {
    if data.len() == expected {
        return Ok(());
    }
    Err(WireError::Invalid(format!(
        "a rollout's `{name}` take {} bytes, where {expected} were expected",
        data.len()
    )))
}
