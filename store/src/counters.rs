//! What a run has done so far.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use troupe_common::rollout::{Episode, MAX_MEASURES, Rollout, Score};
use troupe_common::scenes::Scene;

/// The run's means are of this many.
const RECENT_EPISODES: usize = 100;
/// A scene's means follow about this many. They are few, as a scene gets only a part of the episodes.
const RECENT_SCENE_EPISODES: u64 = 20;
/// Over all scenes. A checkpoint's header may take only 100 MB.
const MAX_SCENE_MEANS: usize = 300_000;

/// Totals over every start of the run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    /// Random, so that an actor of another run is known for one.
    pub run: String,
    pub starts: u32,
    pub update: u64,
    /// Env steps trained on.
    pub step: u64,
    pub warm_up_steps: u64,
    pub seconds: f64,
    pub episodes: u64,
    pub dropped_sequences: u64,
    pub skipped_minibatches: u64,
    pub invalid_values: u64,
    pub env_failures: u64,
    /// How many have been handed to envs, or passed over.
    pub seeds: u64,
    pub schedule: ScheduleAnchor,
    /// Return and length, oldest first.
    pub recent_episodes: VecDeque<(f64, u64)>,
    /// The latest values of each, oldest first.
    pub recent_measures: BTreeMap<String, VecDeque<f64>>,
    /// With any scenes that the run no longer has.
    pub by_scene: BTreeMap<String, SceneResults>,
    /// The latest. In the best checkpoint, it is that checkpoint's own.
    pub evaluation: Option<Evaluation>,
}

/// A line of `evaluations.jsonl`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evaluation {
    /// Of the weights.
    pub step: u64,
    pub update: u64,
    #[serde(flatten)]
    pub score: Score,
}

/// Where the schedules stood when the budget last changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScheduleAnchor {
    /// From 0 to 1.
    pub progress: f64,
    pub step: u64,
    pub seconds: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SceneResults {
    pub steps: u64,
    pub episodes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub episode_return: Option<RunningMean>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub episode_length: Option<RunningMean>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub measures: BTreeMap<String, RunningMean>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunningMean {
    pub mean: f64,
    count: u64,
}

impl RunningMean {
    fn add(&mut self, value: f64) {
        self.count += 1;
        self.mean += (value - self.mean) / self.count.min(RECENT_SCENE_EPISODES) as f64;
    }
}

impl Counters {
    /// Takes in a batch that has been trained on, and gives those of `scenes` that it was in.
    pub fn count<'a>(&mut self, batch: &Rollout, scenes: &'a [Scene]) -> Vec<&'a Scene> {
        let mut ids: Vec<_> = batch.transition_scenes().collect();
        self.step += ids.len() as u64;
        ids.sort_unstable();
        let mut played = Vec::new();
        for run in ids.chunk_by(|a, b| a == b) {
            let Some(scene) = run[0].map(|id| &scenes[id as usize]) else { continue };
            self.by_scene.entry(scene.name.clone()).or_default().steps += run.len() as u64;
            played.push(scene);
        }
        for episode in &batch.episodes {
            self.count_episode(episode, episode.scene.and_then(|id| scenes.get(id as usize)));
        }
        played
    }

    pub fn steps_by_scene(&self) -> BTreeMap<String, u64> {
        self.by_scene.iter().map(|(name, results)| (name.clone(), results.steps)).collect()
    }

    fn count_episode(&mut self, episode: &Episode, scene: Option<&Scene>) {
        self.episodes += 1;
        remember(&mut self.recent_episodes, (episode.reward, episode.length));
        for (name, &value) in &episode.measures {
            let recent = &mut self.recent_measures;
            if recent.len() < MAX_MEASURES || recent.contains_key(name) {
                remember(recent.entry(name.clone()).or_default(), value);
            }
        }

        let has_room = self.by_scene.len() * (2 + self.recent_measures.len()) <= MAX_SCENE_MEANS;
        let Some(results) = scene.and_then(|scene| self.by_scene.get_mut(&scene.name)) else {
            return;
        };
        results.episodes += 1;
        if !has_room {
            let SceneResults { steps, episodes, .. } = *results;
            *results = SceneResults { steps, episodes, ..Default::default() };
            return;
        }
        results.episode_return.get_or_insert_default().add(episode.reward);
        results.episode_length.get_or_insert_default().add(episode.length as f64);
        for (name, &value) in &episode.measures {
            if self.recent_measures.contains_key(name) {
                results.measures.entry(name.clone()).or_default().add(value);
            }
        }
    }
}

fn remember<T>(recent: &mut VecDeque<T>, value: T) {
    if recent.len() == RECENT_EPISODES {
        recent.pop_front();
    }
    recent.push_back(value);
}
