//! A run from the moment that its spaces are known: updates, with their counting and saving.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use tch::Device;
use troupe_common::config::Config;
use troupe_common::rollout::{Rollout, Version, Weights};
use troupe_common::schema::Spaces;
use troupe_store::{Checkpoint, Counters, Metrics, MetricsFile, RunDir, UpdateMetrics};

use crate::fleet::Part;
use crate::server::Hub;
use crate::training::{Report, Trainer, batch, schedule};

/// `episode_return` is the mean of this many.
const RECENT_EPISODES: usize = 100;

/// What a session works with and does not own.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub config: &'a Config,
    pub device: Device,
    pub run_dir: &'a RunDir,
    pub hub: &'a Hub,
    pub clock: Clock,
}

/// The run's seconds, over all its starts.
#[derive(Clone, Copy)]
pub struct Clock {
    pub started: Instant,
    pub earlier_seconds: f64,
}

impl Clock {
    pub fn seconds(&self) -> f64 {
        self.earlier_seconds + self.started.elapsed().as_secs_f64()
    }
}

pub struct Session<'a> {
    context: Context<'a>,
    trainer: Trainer,
    spaces: Spaces,
    pub scenes: Vec<String>,
    pub counters: Counters,
    pub latest: Option<UpdateMetrics>,
    metrics_file: MetricsFile,
    /// The counters at the last line of metrics, or at the start.
    logged: Mark,
    /// The seconds at the last checkpoint.
    saved_at: Option<f64>,
    has_warned_of_drops: bool,
}

#[derive(Clone, Copy)]
struct Mark {
    update: u64,
    step: u64,
    seconds: f64,
}

impl<'a> Session<'a> {
    /// Builds or restores the network, and offers it to the actors.
    pub fn begin(
        context: Context<'a>,
        spaces: Spaces,
        scenes: Vec<String>,
        mut counters: Counters,
        saved: Option<Checkpoint>,
    ) -> Result<Self> {
        let Context { config, device, run_dir, clock, .. } = context;
        let mut trainer = Trainer::new(config, &spaces, device)?;
        if let Some(saved) = &saved {
            trainer.restore(&saved.arrays)?;
        }
        run_dir.write_config(config)?;
        counters.steps_by_scene.resize(scenes.len(), 0);
        let mut session = Self {
            context,
            trainer,
            spaces,
            scenes,
            latest: None,
            metrics_file: run_dir.open_metrics(counters.update)?,
            logged: Mark { update: counters.update, step: counters.step, seconds: clock.seconds() },
            saved_at: None,
            has_warned_of_drops: false,
            counters,
        };
        // Records this start, so that no later one shares its versions. A new run waits for its
        // first update instead, so that a config that never worked can still be corrected.
        if saved.is_some() {
            session.save()?;
        }
        context.hub.publish(session.weights());
        Ok(session)
    }

    pub fn train(&mut self, parts: &[Part<Arc<Rollout>>]) -> Result<()> {
        let Context { config, hub, clock, .. } = self.context;
        let batch = batch::join(parts);
        let lags = parts.iter().map(|part| {
            (self.counters.update - part.rollout.version.update) * part.envs.len() as u64
        });
        let lag = lags.sum::<u64>() as f32 / batch.envs as f32;
        let Report { metrics, skipped_minibatches } =
            self.trainer.update(&batch, schedule::progress(config, &self.counters));
        ensure!(
            skipped_minibatches < (config.ppo.epochs * config.ppo.minibatches) as u64,
            "no gradient of update {} was finite: scale the env's rewards and observations down, \
             or lower `ppo.learning_rate`",
            self.counters.update + 1
        );

        self.counters.update += 1;
        let weights = self.weights();
        // Under one lock, so that no rollout can come with a version that the fleet does not know.
        let dropped = hub.with_fleet(|fleet| {
            hub.publish(weights);
            fleet.handle_update();
            fleet.take_dropped()
        });
        self.count(&batch, dropped, skipped_minibatches);

        let now = clock.seconds();
        self.counters.seconds = now;
        let steps_per_second =
            ((self.counters.step - self.logged.step) as f64 / (now - self.logged.seconds)) as f32;
        let is_first =
            self.latest.replace(UpdateMetrics { steps_per_second, lag, ..metrics }).is_none();
        // Saved first, so that a run with metrics always has a checkpoint.
        if self.saved_at.is_none_or(|then| now - then >= config.output.checkpoint_seconds) {
            self.save()?;
        }
        if is_first || now - self.logged.seconds >= config.output.metrics_seconds {
            self.log()?;
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        if self.counters.update > 0 {
            self.save()?;
        }
        if self.counters.update > self.logged.update {
            self.log()?;
        }
        Ok(())
    }

    fn count(&mut self, batch: &Rollout, dropped: u64, skipped: u64) {
        let counters = &mut self.counters;
        for (_, &scene) in batch
            .outcomes
            .iter()
            .zip(&batch.scene_ids)
            .filter(|(outcome, _)| outcome.is_transition())
        {
            counters.step += 1;
            if let Ok(scene) = usize::try_from(scene) {
                counters.steps_by_scene[scene] += 1;
            }
        }
        counters.episodes += batch.episodes.len() as u64;
        counters
            .recent_episodes
            .extend(batch.episodes.iter().map(|episode| (episode.reward, episode.length)));
        counters
            .recent_episodes
            .drain(..counters.recent_episodes.len().saturating_sub(RECENT_EPISODES));
        counters.skipped_minibatches += skipped;
        counters.dropped_sequences += dropped;
        if dropped > 0 && !std::mem::replace(&mut self.has_warned_of_drops, true) {
            tracing::warn!(
                "dropping sequences that are older than `ppo.max_lag`: an actor is late or, with \
                 no lag, the envs do not divide `ppo.batch`. Raising `ppo.max_lag` makes room"
            );
        }
    }

    fn weights(&self) -> Weights {
        let version = Version { start: self.counters.starts, update: self.counters.update };
        Weights { version, data: self.trainer.weights() }
    }

    fn log(&mut self) -> Result<()> {
        let Counters { update, step, seconds, .. } = self.counters;
        self.logged = Mark { update, step, seconds };
        Ok(self.metrics_file.append(&Metrics::new(&self.counters, self.latest.clone()))?)
    }

    fn save(&mut self) -> Result<()> {
        let Context { config, run_dir, hub, clock, .. } = self.context;
        self.counters.seconds = clock.seconds();
        self.counters.assignments = hub.with_fleet(|fleet| fleet.assignments());
        run_dir.save_checkpoint(&Checkpoint {
            config: config.clone(),
            spaces: self.spaces.clone(),
            scenes: self.scenes.clone(),
            counters: self.counters.clone(),
            arrays: self.trainer.save(),
        })?;
        self.saved_at = Some(clock.seconds());
        Ok(())
    }
}
