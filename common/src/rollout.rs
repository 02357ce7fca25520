//! What actors collect, and the credits and weights that they collect it with.

use std::collections::BTreeMap;

use bytes::Bytes;

/// In an episode, and in a whole run. Any more are passed over.
pub const MAX_MEASURES: usize = 64;

/// The numbers that an env gives as an episode ends, such as `success`.
pub type Measures = BTreeMap<String, f64>;

/// Identifies one set of weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// How many times the run has been started. A resumed learner repeats update numbers.
    pub start: u32,
    pub update: u64,
}

/// The policy's flat float32 buffer.
#[derive(Clone, Debug, PartialEq)]
pub struct Weights {
    pub version: Version,
    pub data: Bytes,
}

/// Leave for one group of envs to collect one rollout, with weights no older than `version`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Credit {
    pub id: u64,
    pub group: usize,
    pub version: Version,
}

/// What came of one step of one env.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::NoUninit, bytemuck::CheckedBitPattern)]
#[repr(u8)]
pub enum Outcome {
    Running = 0,
    /// The task ended: nothing follows. This wins over a time limit on the same step.
    Terminated = 1,
    /// The episode was cut short, and what would have followed still has value.
    Truncated = 2,
    /// Not a transition: a vector env spent the step on a reset, or the env failed, or it gave an
    /// unusable value.
    Void = 3,
}

impl Outcome {
    /// Whether the next observation belongs to the same episode: the recurrent mask.
    pub fn continues(self) -> bool {
        self == Outcome::Running
    }

    pub fn is_transition(self) -> bool {
        self != Outcome::Void
    }

    pub fn ends_episode(self) -> bool {
        matches!(self, Outcome::Terminated | Outcome::Truncated)
    }
}

/// A finished episode's totals, which may span several rollouts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Episode {
    /// Index into the rollout's envs.
    pub env: usize,
    pub reward: f64,
    pub length: u64,
    pub scene: Option<u32>,
    pub measures: Measures,
}

/// A picture of an env.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
pub struct Frame {
    pub height: u16,
    pub width: u16,
    /// `[height, width, 3]`
    #[serde(skip)]
    pub rgb: Vec<u8>,
}

/// What an evaluation during training came to. Each figure is a mean over its episodes.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Score {
    pub episodes: u64,
    /// Those that reached `eval.max_steps`.
    pub cut_episodes: u64,
    pub episode_return: f64,
    pub episode_length: f64,
    pub measures: Measures,
}

impl Score {
    pub fn get(&self, name: &str) -> Option<f64> {
        match name {
            "episode_return" => Some(self.episode_return),
            "episode_length" => Some(self.episode_length),
            measure => self.measures.get(measure).copied(),
        }
    }
}

/// T consecutive steps of N envs under one version of the weights. One env's part is a *sequence*.
///
/// Columns are `[T, N]`, time-major, unless noted. `training.proto` describes each.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollout {
    pub version: Version,
    pub envs: usize,
    /// `[N, S, H]`, before the first step and not yet masked.
    pub state: Vec<f32>,
    /// `[N]`
    pub first_mask: Vec<bool>,
    /// `[T, N, ...]` for each leaf.
    pub observations: Vec<Bytes>,
    /// `[T, N, A]`, [raw](crate::action).
    pub actions: Vec<f32>,
    pub log_probs: Vec<f32>,
    pub values: Vec<f32>,
    pub next_values: Vec<f32>,
    pub rewards: Vec<f32>,
    pub outcomes: Vec<Outcome>,
    pub episode_ids: Vec<u64>,
    /// Negative where unknown.
    pub scene_ids: Vec<i32>,
    pub episodes: Vec<Episode>,
    pub invalid: Invalid,
}

/// The unusable values that envs gave. The steps that they touched are void.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Invalid {
    pub count: u64,
    /// In words for the user.
    pub first: String,
}

impl Invalid {
    pub fn add(&mut self, other: &Invalid) {
        if self.count == 0 {
            self.first.clone_from(&other.first);
        }
        self.count += other.count;
    }
}

impl Rollout {
    /// The scene of each step that is not void, or `None` where that is unknown.
    pub fn transition_scenes(&self) -> impl Iterator<Item = Option<u32>> {
        let steps = self.outcomes.iter().zip(&self.scene_ids);
        steps.filter(|(outcome, _)| outcome.is_transition()).map(|(_, &id)| id.try_into().ok())
    }

    /// `[T, N]`: false where an observation opens an episode.
    pub fn mask(&self) -> Vec<bool> {
        let later = self.outcomes.iter().map(|outcome| outcome.continues());
        let mask = self.first_mask.iter().copied().chain(later);
        mask.take(self.outcomes.len()).collect()
    }
}
