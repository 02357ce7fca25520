//! What is on a board, as the messages of `query.proto`.

use std::sync::Arc;

use troupe_common::schema::Schema;
use troupe_common::space::{Array, DType};
use troupe_common::wire::{encode_space, wide};
use troupe_proto::WEIGHTS_CHUNK_BYTES;
use troupe_proto::v1::{self as proto};
use troupe_store::Metrics;

use crate::survey::{State, Survey};
use crate::{Board, Model, act, diagnosis};

/// Keeps an actor's message well under what a default client accepts.
const MAX_SCENE_NAMES: usize = 1000;

impl Board {
    pub fn status(&self) -> proto::GetStatusResponse {
        let survey = self.survey();
        let metrics = self.metrics_at(&survey);
        proto::GetStatusResponse {
            run: self.run.clone(),
            state: survey.state.into(),
            env: self.config.env.name().to_owned(),
            progress: self.config.spent(metrics.step, metrics.seconds),
            metrics: Some(encode_metrics(&metrics)),
            bottleneck: diagnosis::bottleneck(&survey, &self.config),
            notices: diagnosis::notices(&survey, &self.config),
            learner_busy: survey.learner_busy,
        }
    }

    /// The latest, less what has gone stale since.
    pub(crate) fn metrics_at(&self, survey: &Survey) -> Metrics {
        let mut metrics =
            Metrics { seconds: (survey.seconds * 1e3).round() / 1e3, ..self.metrics() };
        if let Some(latest) = &mut metrics.latest {
            latest.actors = survey.actors.len();
            // One update's own speed is noisy, and says nothing of a run that has since stalled.
            let speeds = survey.actors.iter().map(|actor| actor.usage.steps_per_second);
            let is_training = survey.state == State::Training;
            latest.steps_per_second = if is_training { speeds.sum::<f64>() as f32 } else { 0.0 };
        }
        metrics
    }

    pub fn actors(&self) -> impl Iterator<Item = proto::ActorStatus> + use<> {
        let Survey { actors, scenes, .. } = self.survey();
        actors.into_iter().map(move |actor| {
            let names = actor.scenes.iter().map(|&id| scenes[id as usize].name.clone());
            let shares = actor.usage.shares.unwrap_or_default();
            proto::ActorStatus {
                lease: actor.lease,
                state: actor.state.into(),
                envs: actor.envs as u32,
                scene_count: actor.scenes.len() as u32,
                scenes: names.take(MAX_SCENE_NAMES).collect(),
                name: actor.name,
                steps_per_second: actor.usage.steps_per_second,
                lag: actor.usage.lag,
                env_share: shares.envs,
                inference_share: shares.inference,
                network_share: shares.network,
                idle_share: shares.idle,
            }
        })
    }

    /// Each scene's results are read as it is reached, so that no lock is held for long.
    pub fn scenes(self: Arc<Self>) -> impl Iterator<Item = proto::SceneStatus> {
        let Survey { actors, scenes, set_aside, .. } = self.survey();
        let mut owners: Vec<(u32, u32)> = Vec::new();
        let mut names = Vec::new();
        for (index, actor) in (0..).zip(actors) {
            owners.extend(actor.scenes.iter().map(|&id| (id, index)));
            names.push(actor.name);
        }
        owners.sort_unstable();
        let mut owners = owners.into_iter().peekable();
        (0..scenes.len() as u32).map(move |id| {
            let name = scenes[id as usize].name.clone();
            let results = self.results_of(&name);
            let owners = std::iter::from_fn(|| owners.next_if(|&(scene, _)| scene == id));
            proto::SceneStatus {
                name,
                actors: owners.map(|(_, index)| names[index as usize].clone()).collect(),
                is_set_aside: set_aside.binary_search(&id).is_ok(),
                steps: results.steps,
                episodes: results.episodes,
                episode_return: results.episode_return.map(|running| running.mean),
                episode_length: results.episode_length.map(|running| running.mean),
                measures: (results.measures.into_iter())
                    .map(|(name, running)| (name, running.mean))
                    .collect(),
            }
        })
    }

    pub(crate) fn spaces(&self, model: &Model) -> proto::GetSpacesResponse {
        let spec = |path: &str, dtype: DType, shape: &[usize]| proto::ArraySpec {
            path: path.to_owned(),
            dtype: dtype.name(),
            shape: wide(shape),
        };
        let specs = |schema: &Schema| {
            let leaves = schema.leaves().iter();
            leaves.map(|(path, leaf)| spec(path, leaf.dtype(), leaf.shape())).collect()
        };
        let (observation, action) = (model.spaces.observation(), model.spaces.action());
        proto::GetSpacesResponse {
            observation_space: Some(encode_space(observation.tree())),
            action_space: Some(encode_space(action.tree())),
            observations: specs(observation),
            actions: specs(action),
            state: Some(spec(act::STATE, DType::Float32, &act::state_shape(&self.config))),
        }
    }
}

pub fn encode_metrics(metrics: &Metrics) -> proto::Metrics {
    let scalars = metrics.scalars().into_iter();
    proto::Metrics {
        step: metrics.step,
        update: metrics.update,
        seconds: metrics.seconds,
        values: scalars.map(|scalar| (scalar.name.to_owned(), scalar.value)).collect(),
        measures: metrics.measures.clone(),
    }
}

pub fn weights_chunks(model: &Model) -> impl Iterator<Item = proto::WeightsChunk> + use<> {
    let version = Some(model.version.into());
    model.arrays.clone().into_iter().flat_map(move |(name, Array { shape, data, .. })| {
        (0..data.len()).step_by(WEIGHTS_CHUNK_BYTES).map(move |start| proto::WeightsChunk {
            version,
            name: name.clone(),
            shape: wide(&shape),
            data: data.slice(start..data.len().min(start + WEIGHTS_CHUNK_BYTES)),
        })
    })
}
