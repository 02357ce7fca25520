//! `metrics.jsonl` and `evaluations.jsonl`, and the same figures for TensorBoard.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use troupe_common::rollout::Measures;

use crate::run_dir::EVALUATIONS;
use crate::tensorboard::EventFile;
use crate::{Counters, Evaluation, StoreError, cannot};

/// One line. `docs/run-directory.md` describes each field.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Metrics {
    pub step: u64,
    pub seconds: f64,
    pub update: u64,
    pub episodes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub episode_return: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub episode_length: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eval_step: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eval_return: Option<f64>,
    #[serde(skip_serializing_if = "Measures::is_empty")]
    pub measures: Measures,
    pub dropped_sequences: u64,
    pub skipped_minibatches: u64,
    pub invalid_values: u64,
    pub env_failures: u64,
    /// Absent where a finished run was started again, and had nothing to do.
    #[serde(flatten)]
    pub latest: Option<UpdateMetrics>,
}

impl Metrics {
    pub fn new(counters: &Counters, latest: Option<UpdateMetrics>) -> Self {
        let recent = &counters.recent_episodes;
        let mean = |of: fn(&(f64, u64)) -> f64| {
            (!recent.is_empty()).then(|| recent.iter().map(of).sum::<f64>() / recent.len() as f64)
        };
        Self {
            step: counters.step,
            seconds: (counters.seconds * 1e3).round() / 1e3,
            update: counters.update,
            episodes: counters.episodes,
            episode_return: mean(|&(reward, _)| reward),
            episode_length: mean(|&(_, length)| length as f64),
            eval_step: counters.evaluation.as_ref().map(|latest| latest.step),
            eval_return: counters.evaluation.as_ref().map(|latest| latest.score.episode_return),
            measures: (counters.recent_measures.iter())
                .map(|(name, recent)| {
                    (name.clone(), recent.iter().sum::<f64>() / recent.len() as f64)
                })
                .collect(),
            dropped_sequences: counters.dropped_sequences,
            skipped_minibatches: counters.skipped_minibatches,
            invalid_values: counters.invalid_values,
            env_failures: counters.env_failures,
            latest,
        }
    }

    pub(crate) fn to_line(&self) -> String {
        serde_json::to_string(self).expect("metrics fit in JSON") + "\n"
    }
}

/// Of one update.
#[derive(Clone, Debug, Default, Serialize)]
pub struct UpdateMetrics {
    pub steps_per_second: f32,
    pub actors: usize,
    pub lag: f32,
    pub learning_rate: f32,
    pub policy_loss: f32,
    pub value_loss: f32,
    pub entropy: f32,
    pub approx_kl: f32,
    pub clip_fraction: f32,
    pub grad_norm: f32,
    pub explained_variance: f32,
    pub value_mean: f32,
    pub log_prob_gap: f32,
}

pub struct MetricsFile {
    path: PathBuf,
    file: File,
    events: EventFile,
}

impl MetricsFile {
    /// Drops what a killed learner wrote after its checkpoint of `update`, so that no step is
    /// counted twice.
    pub(crate) fn open(path: PathBuf, update: u64, events: EventFile) -> Result<Self, StoreError> {
        #[derive(Deserialize)]
        struct Line {
            update: u64,
        }
        let open = || {
            let file = File::options().read(true).append(true).create(true).open(&path)?;
            let (mut reader, mut line, mut kept) = (BufReader::new(&file), Vec::new(), 0);
            while reader.read_until(b'\n', &mut line)? > 0
                && line.ends_with(b"\n")
                && !serde_json::from_slice(&line).is_ok_and(|line: Line| line.update > update)
            {
                kept += line.len() as u64;
                line.clear();
            }
            file.set_len(kept)?;
            Ok(file)
        };
        let file = open().map_err(cannot("open", &path))?;
        Ok(Self { path, file, events })
    }

    pub fn append(&mut self, metrics: &Metrics) -> Result<(), StoreError> {
        let line = metrics.to_line();
        // One write, so that a reader never sees half a line.
        self.file.write_all(line.as_bytes()).map_err(cannot("write", &self.path))?;
        self.events.offer(metrics)
    }

    pub fn append_evaluation(&mut self, evaluation: &Evaluation) -> Result<(), StoreError> {
        let path = self.path.with_file_name(EVALUATIONS);
        let line = serde_json::to_string(evaluation).expect("a score fits in JSON") + "\n";
        let file = File::options().append(true).create(true).open(&path);
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .map_err(cannot("write", &path))?;
        self.events.add_evaluation(evaluation)
    }

    /// Gives TensorBoard the last line, if that was thinned out.
    pub fn flush(&mut self) -> Result<(), StoreError> {
        self.events.flush()
    }
}
