//! The small messages of the control stream.

use std::collections::BTreeMap;
use std::time::Duration;

use troupe_proto::v1 as proto;

use super::{WireError, decode_spaces, encode_space, label, printable, usable_measures};
use crate::rollout::{Credit, Score, Version};
use crate::scenes::{Assignment, Scene};
use crate::spaces::{Role, Spaces};
use crate::times::Times;

impl From<Version> for proto::Version {
    fn from(Version { start, update }: Version) -> Self {
        Self { start, update }
    }
}

impl TryFrom<Option<proto::Version>> for Version {
    type Error = WireError;

    fn try_from(version: Option<proto::Version>) -> Result<Self, WireError> {
        let proto::Version { start, update } = version.ok_or(WireError::Missing("version"))?;
        Ok(Self { start, update })
    }
}

impl From<Credit> for proto::Credit {
    fn from(credit: Credit) -> Self {
        Self { id: credit.id, group: credit.group as u32, version: Some(credit.version.into()) }
    }
}

impl TryFrom<proto::Credit> for Credit {
    type Error = WireError;

    fn try_from(credit: proto::Credit) -> Result<Self, WireError> {
        Ok(Self {
            id: credit.id,
            group: credit.group as usize,
            version: credit.version.try_into()?,
        })
    }
}

impl From<Times> for proto::Heartbeat {
    fn from(times: Times) -> Self {
        Self {
            env_seconds: times.envs,
            inference_seconds: times.inference,
            network_seconds: times.network,
            idle_seconds: times.idle,
        }
    }
}

impl From<proto::Heartbeat> for Times {
    fn from(beat: proto::Heartbeat) -> Self {
        let times = Self {
            envs: beat.env_seconds,
            inference: beat.inference_seconds,
            network: beat.network_seconds,
            idle: beat.idle_seconds,
        };
        times.map(|seconds| duration(seconds).as_secs_f64())
    }
}

/// Such times only inform, so an impossible one counts as none.
pub fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

impl From<Scene> for proto::Scene {
    fn from(Scene { id, name, episodes }: Scene) -> Self {
        Self { id, name, episodes }
    }
}

impl From<proto::Scene> for Scene {
    fn from(proto::Scene { id, name, episodes }: proto::Scene) -> Self {
        Self { id, name, episodes }
    }
}

impl From<Assignment> for proto::Assignment {
    fn from(Assignment { id, scenes, first_index, first_seed }: Assignment) -> Self {
        Self { id, scenes: scenes.into_iter().map(Into::into).collect(), first_index, first_seed }
    }
}

impl From<proto::Assignment> for Assignment {
    fn from(proto::Assignment { id, scenes, first_index, first_seed }: proto::Assignment) -> Self {
        Self { id, scenes: scenes.into_iter().map(Into::into).collect(), first_index, first_seed }
    }
}

pub fn encode_score(result: Result<Score, String>) -> proto::Evaluated {
    match result {
        Ok(Score { episodes, cut_episodes, episode_return, episode_length, measures }) => {
            proto::Evaluated {
                failure: String::new(),
                episodes,
                cut_episodes,
                episode_return,
                episode_length,
                measures,
            }
        }
        Err(failure) => proto::Evaluated { failure, ..Default::default() },
    }
}

pub fn decode_score(evaluated: proto::Evaluated) -> Result<Score, String> {
    let proto::Evaluated {
        failure,
        episodes,
        cut_episodes,
        episode_return,
        episode_length,
        measures,
    } = evaluated;
    if !failure.is_empty() {
        return Err(printable(&failure));
    } else if episodes == 0 || !(episode_return + episode_length).is_finite() {
        return Err("its score is not a number".to_owned());
    }
    Ok(Score {
        episodes,
        cut_episodes,
        episode_return,
        episode_length,
        measures: usable_measures(measures),
    })
}

/// What an actor has built for an assignment.
#[derive(Clone, Debug, PartialEq)]
pub struct Ready {
    pub assignment: u64,
    pub spaces: Spaces,
    /// The number of envs in each.
    pub groups: Vec<usize>,
    pub fingerprints: Fingerprints,
    /// For each env, unless unknown.
    pub episodes: Vec<u64>,
}

/// Digests of an env's code and data, by what they are of.
pub type Fingerprints = BTreeMap<String, String>;

/// In words. Other scenes may load other modules, so only the names that both sides have can differ.
pub fn differing_fingerprints(ours: &Fingerprints, theirs: &Fingerprints) -> Option<String> {
    let differs =
        |&(name, digest): &(&String, &String)| ours.get(name).is_some_and(|ours| ours != digest);
    let names: Vec<_> = theirs.iter().filter(differs).map(|(name, _)| label(name)).collect();
    (!names.is_empty()).then(|| format!("there is a difference in {}", names.join(", ")))
}

impl From<Ready> for proto::Ready {
    fn from(ready: Ready) -> Self {
        Self {
            assignment: ready.assignment,
            observation_space: Some(encode_space(ready.spaces.observation().tree())),
            action_space: Some(encode_space(ready.spaces.action().tree())),
            has_mask: ready.spaces.place_of(&Role::Mask).is_some(),
            groups: ready.groups.iter().map(|&envs| envs as u32).collect(),
            fingerprints: ready.fingerprints,
            episodes: ready.episodes,
        }
    }
}

impl TryFrom<proto::Ready> for Ready {
    type Error = WireError;

    fn try_from(ready: proto::Ready) -> Result<Self, WireError> {
        let groups: Vec<_> = ready.groups.iter().map(|&envs| envs as usize).collect();
        let has_counts = [0, groups.iter().sum()].contains(&ready.episodes.len());
        if groups.is_empty() || groups.contains(&0) || !has_counts {
            return Err(WireError::Invalid("Ready's groups are empty, or do not add up".into()));
        }
        Ok(Self {
            assignment: ready.assignment,
            spaces: decode_spaces(&ready)?,
            groups,
            fingerprints: ready.fingerprints,
            episodes: ready.episodes,
        })
    }
}
