//! A run from the moment that its spaces are known: updates, with their counting and saving.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};
use tch::Device;
use troupe_common::config::Config;
use troupe_common::rollout::{Rollout, Score, Version, Weights};
use troupe_common::scenes::Scene;
use troupe_common::spaces::Spaces;
use troupe_query::{Board, Model};
use troupe_store::{Checkpoint, Counters, Metrics, MetricsFile, RunDir, UpdateMetrics};

use crate::evaluations::Evaluations;
use crate::fleet::Tally;
use crate::joining::Joined;
use crate::notices::Notices;
use crate::origin;
use crate::server::Hub;
use crate::summary::Summary;
use crate::training::{Report, Trainer, schedule};

/// The run ends after this many updates in a row that could learn nothing.
const MAX_BARREN_UPDATES: u32 = 10;

/// What a session works with and does not own.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub config: &'a Config,
    pub device: Device,
    pub run_dir: &'a RunDir,
    pub hub: &'a Hub,
    pub board: &'a Board,
    /// For a new run that starts from another's weights.
    pub ancestor: Option<&'a Checkpoint>,
}

impl Context<'_> {
    /// Gives the path of the copy that lasts longer.
    pub fn store(&self, checkpoint: &Checkpoint, keep: bool) -> Result<PathBuf> {
        let path = self.run_dir.save_checkpoint(checkpoint)?;
        Ok(if keep { self.run_dir.keep_checkpoint(checkpoint)? } else { path })
    }
}

pub struct Session<'a> {
    context: Context<'a>,
    trainer: Trainer,
    spaces: Arc<Spaces>,
    scenes: Arc<[Scene]>,
    pub counters: Counters,
    latest: Option<UpdateMetrics>,
    metrics_file: MetricsFile,
    /// The counters at the last line of metrics, or at the start.
    logged: Mark,
    /// The seconds at the last checkpoint. A new run waits for its first update, so that a config
    /// that never worked can still be corrected.
    saved_at: Option<f64>,
    barren_updates: u32,
    /// The latest report of an unusable value.
    last_invalid: String,
    notices: Notices,
    evaluations: Evaluations<'a>,
    is_finishing: bool,
}

#[derive(Clone, Copy)]
struct Mark {
    step: u64,
    seconds: f64,
}

impl<'a> Session<'a> {
    /// Builds or restores the network, and offers it to the actors.
    pub fn begin(
        context: Context<'a>,
        spaces: Spaces,
        scenes: Vec<Scene>,
        mut counters: Counters,
        saved: Option<Checkpoint>,
    ) -> Result<Self> {
        let Context { config, device, run_dir, hub, .. } = context;
        let mut trainer = Trainer::new(config, &spaces, device)?;
        if let Some(saved) = &saved {
            trainer.restore(&saved.arrays)?;
        } else if let Some(ancestor) = context.ancestor {
            origin::inherit(ancestor, &mut trainer, &mut counters)?;
        }
        run_dir.write_config(config)?;
        for scene in &scenes {
            counters.by_scene.entry(scene.name.clone()).or_default();
        }
        let session = Self {
            context,
            trainer,
            spaces: spaces.into(),
            scenes: scenes.into(),
            latest: None,
            metrics_file: run_dir.open_metrics(&counters)?,
            logged: Mark { step: counters.step, seconds: hub.seconds() },
            saved_at: saved.map(|_| hub.seconds()),
            barren_updates: 0,
            last_invalid: String::new(),
            notices: Notices::default(),
            is_finishing: false,
            evaluations: Evaluations::new(config, run_dir, counters.step)?,
            counters,
        };
        hub.publish(session.post_weights());
        Ok(session)
    }

    pub fn train(&mut self, Joined { rollout: batch, mean_update }: Joined) -> Result<()> {
        let Context { config, hub, board, .. } = self.context;
        let began = Instant::now();
        // Its version is that of its oldest rollout.
        if batch.version.update < config.ppo.warm_up_updates() {
            return self.warm_up(&batch, began);
        }
        let lag = (self.counters.update as f64 - mean_update) as f32;
        let progress = schedule::progress(config, &self.counters);
        let Report { metrics, skipped_minibatches } =
            self.trainer.update(&batch, progress, &|| hub.is_stopping());
        self.counters.update += 1;
        let (scenes, mut played) = (self.scenes.clone(), Vec::new());
        if metrics.is_some() {
            played = self.counters.count(&batch, &scenes);
            // An actor that has seen an update counts on there being a run to come back to.
            if self.saved_at.is_none() {
                self.save(false)?;
            }
        }

        let (tally, actors) = self.publish(began);
        let now = hub.seconds();
        self.counters.seconds = now;
        self.count_faults(tally, skipped_minibatches);
        let Some(metrics) = metrics else { return self.count_barren(skipped_minibatches > 0) };
        self.barren_updates = 0;

        // The clock stops at a pause, while the last batches are still being trained on.
        let passed = (now - self.logged.seconds).max(began.elapsed().as_secs_f64());
        let steps_per_second = ((self.counters.step - self.logged.step) as f64 / passed) as f32;
        let latest = UpdateMetrics { steps_per_second, actors, lag, ..metrics };
        let is_first = self.latest.replace(latest).is_none();
        board.post_update(self.metrics(), &self.counters, &played);
        if self.saved_at.is_some_and(|then| now - then >= config.output.checkpoint_seconds) {
            self.save(false)?;
        }
        if is_first || now - self.logged.seconds >= config.output.metrics_seconds {
            self.log()?;
        }
        self.evaluate_if_due(false)
    }

    /// For a run that has spent its budget. Tells whether an actor is at work on an evaluation.
    pub fn finish_evaluating(&mut self) -> Result<bool> {
        if self.context.hub.with_fleet(|fleet| fleet.members().is_empty()) {
            return Ok(false);
        }
        self.evaluate_if_due(true)?;
        if self.evaluations.is_under_way() && !std::mem::replace(&mut self.is_finishing, true) {
            tracing::info!("the budget is spent; waiting for the last evaluation");
        }
        Ok(self.evaluations.is_under_way())
    }

    pub fn warn_if_unevaluated(&self) {
        let step = self.counters.step;
        if self.evaluations.is_under_way() || self.evaluations.is_due(step, true) {
            tracing::warn!(
                step,
                "step {step} was not evaluated, and so is not ranked; `troupe eval` scores it"
            );
        }
    }

    pub fn take_score(&mut self, score: Result<Score, String>) -> Result<()> {
        if let Some(evaluation) = self.evaluations.finish(score)? {
            self.metrics_file.append_evaluation(&evaluation)?;
            self.counters.evaluation = Some(evaluation);
            self.context.board.post_update(self.metrics(), &self.counters, &[]);
        }
        Ok(())
    }

    /// Brings the run directory up to date. Gives the checkpoint, unless there is nothing to save.
    pub fn settle(&mut self, keep: bool) -> Result<Option<PathBuf>> {
        let tally = self.context.hub.with_fleet(|fleet| fleet.take_tally());
        self.count_faults(tally, 0);
        let checkpoint = (self.counters.step > 0).then(|| self.save(keep)).transpose()?;
        if self.counters.step > self.logged.step {
            self.log()?;
        }
        self.metrics_file.flush()?;
        Ok(checkpoint)
    }

    pub fn summary(&self) -> Summary {
        let Context { config, hub, .. } = self.context;
        let digest = Sha256::digest(self.trainer.weights());
        let weights_sha256 = Some(digest.iter().map(|byte| format!("{byte:02x}")).collect());
        let summary = hub
            .with_fleet(|fleet| Summary::new(config, &self.counters, self.latest.clone(), fleet));
        Summary { weights_sha256, best: self.evaluations.best.clone(), ..summary }
    }

    /// It counts as an update, which is how actors know when to stop acting at random.
    fn warm_up(&mut self, batch: &Rollout, began: Instant) -> Result<()> {
        self.counters.warm_up_steps += self.trainer.warm_up(batch) as u64;
        self.counters.update += 1;
        if self.saved_at.is_none() {
            tracing::info!("warming up with random actions");
            self.save(false)?;
        }
        let (tally, _) = self.publish(began);
        self.count_faults(tally, 0);
        self.counters.seconds = self.context.hub.seconds();
        self.logged.seconds = self.counters.seconds;
        Ok(())
    }

    /// Ends an update. Gives what has gone wrong since the last, and the number of actors.
    fn publish(&self, began: Instant) -> (Tally, usize) {
        let (hub, weights) = (self.context.hub, self.post_weights());
        // Under one lock, so that no rollout can come with a version that the fleet does not know.
        let (_replaced, tally, actors) = hub.with_fleet(|fleet| {
            fleet.handle_update(began.elapsed());
            (hub.publish(weights), fleet.take_tally(), fleet.members().len())
        });
        (tally, actors)
    }

    fn evaluate_if_due(&mut self, is_last: bool) -> Result<()> {
        if self.evaluations.is_due(self.counters.step, is_last) {
            // Saved, so that a run that is killed never goes back to before a score.
            let candidate = self.checkpoint();
            self.context.store(&candidate, false)?;
            self.evaluations.begin(candidate);
            let weights = self.weights();
            self.context.hub.with_fleet(|fleet| fleet.request_evaluation(weights));
        }
        Ok(())
    }

    fn count_faults(&mut self, tally: Tally, skipped_minibatches: u64) {
        let counters = &mut self.counters;
        counters.skipped_minibatches += skipped_minibatches;
        counters.dropped_sequences += tally.dropped_sequences;
        counters.env_failures += tally.env_failures;
        counters.invalid_values += tally.invalid.count;
        self.notices.after_update(&tally, skipped_minibatches, counters);
        if tally.invalid.count > 0 {
            self.last_invalid = tally.invalid.first;
        }
    }

    fn count_barren(&mut self, had_steps: bool) -> Result<()> {
        self.barren_updates += 1;
        let cause = if had_steps {
            "no gradient was finite: scale the env's rewards and observations down, or lower \
             `ppo.learning_rate`"
        } else {
            &format!("no step was usable: {}", self.last_invalid)
        };
        ensure!(
            self.barren_updates < MAX_BARREN_UPDATES,
            "in {MAX_BARREN_UPDATES} updates in a row, {cause}"
        );
        Ok(())
    }

    fn weights(&self) -> Weights {
        let version = Version { start: self.counters.starts, update: self.counters.update };
        Weights { version, data: self.trainer.weights() }
    }

    /// Posts the weights for those who ask, and gives them for the actors.
    fn post_weights(&self) -> Weights {
        let weights = self.weights();
        let arrays = self.trainer.policy().parameters().arrays(&weights.data);
        let model = Model { version: weights.version, spaces: self.spaces.clone(), arrays };
        self.context.board.post_model(model);
        weights
    }

    fn metrics(&self) -> Metrics {
        Metrics::new(&self.counters, self.latest.clone())
    }

    fn log(&mut self) -> Result<()> {
        let (line, Counters { step, seconds, .. }) = (self.metrics(), &self.counters);
        self.logged = Mark { step: *step, seconds: *seconds };
        self.metrics_file.append(&line)?;
        self.context.board.post_line(line);
        Ok(())
    }

    fn checkpoint(&mut self) -> Checkpoint {
        let Context { config, hub, .. } = self.context;
        self.counters.seconds = hub.seconds();
        let fingerprints = hub.with_fleet(|fleet| {
            self.counters.seeds = fleet.seeds_used();
            fleet.fingerprints().clone()
        });
        Checkpoint {
            config: config.clone(),
            spaces: Spaces::clone(&self.spaces),
            scenes: self.scenes.to_vec(),
            fingerprints,
            counters: self.counters.clone(),
            arrays: self.trainer.save(),
        }
    }

    fn save(&mut self, keep: bool) -> Result<PathBuf> {
        let Context { config, run_dir, hub, .. } = self.context;
        let checkpoint = self.checkpoint();
        let path = self.context.store(&checkpoint, keep)?;
        self.saved_at = Some(hub.seconds());
        if !self.scenes.is_empty() {
            run_dir.write_steps_by_scene(&self.counters.steps_by_scene())?;
            let envs = hub.with_fleet(|fleet| fleet.members().values().map(|m| m.envs).sum());
            self.notices.check_mix(&self.scenes, &self.counters, envs, config.ppo.batch);
        }
        Ok(path)
    }
}
