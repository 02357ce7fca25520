//! A run from the moment that its spaces are known: updates, with their counting and saving.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};
use tch::Device;
use troupe_common::config::Config;
use troupe_common::rollout::{Rollout, Version, Weights};
use troupe_common::scenes::Scene;
use troupe_common::schema::Spaces;
use troupe_store::{Checkpoint, Counters, Metrics, MetricsFile, RunDir, UpdateMetrics};

use crate::fleet::{Part, Tally};
use crate::notices::Notices;
use crate::server::Hub;
use crate::summary::Summary;
use crate::training::{Report, Trainer, batch, schedule};

/// `episode_return` is the mean of this many.
const RECENT_EPISODES: usize = 100;
/// The run ends after this many updates in a row that could learn nothing.
const MAX_BARREN_UPDATES: u32 = 10;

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
    scenes: Vec<Scene>,
    pub counters: Counters,
    pub latest: Option<UpdateMetrics>,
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
        let Context { config, device, run_dir, clock, .. } = context;
        let mut trainer = Trainer::new(config, &spaces, device)?;
        if let Some(saved) = &saved {
            trainer.restore(&saved.arrays)?;
        }
        run_dir.write_config(config)?;
        for scene in &scenes {
            counters.steps_by_scene.entry(scene.name.clone()).or_default();
        }
        let session = Self {
            context,
            trainer,
            spaces,
            scenes,
            latest: None,
            metrics_file: run_dir.open_metrics(counters.update)?,
            logged: Mark { step: counters.step, seconds: clock.seconds() },
            saved_at: saved.map(|_| clock.seconds()),
            barren_updates: 0,
            last_invalid: String::new(),
            notices: Notices::default(),
            counters,
        };
        context.hub.publish(session.weights());
        Ok(session)
    }

    pub fn train(&mut self, parts: &[Part<Arc<Rollout>>]) -> Result<()> {
        let Context { config, hub, clock, .. } = self.context;
        let (began, batch) = (Instant::now(), batch::join(parts));
        let lags = parts.iter().map(|part| {
            (self.counters.update - part.rollout.version.update) * part.envs.len() as u64
        });
        let lag = lags.sum::<u64>() as f32 / batch.envs as f32;
        let progress = schedule::progress(config, &self.counters);
        let Report { metrics, skipped_minibatches } =
            self.trainer.update(&batch, progress, &|| hub.is_stopping());
        self.counters.update += 1;
        if metrics.is_some() {
            self.count_steps(&batch);
            // An actor that has seen an update counts on there being a run to come back to.
            if self.saved_at.is_none() {
                self.save()?;
            }
        }

        let weights = self.weights();
        // Under one lock, so that no rollout can come with a version that the fleet does not know.
        let (_replaced, tally, actors) = hub.with_fleet(|fleet| {
            fleet.handle_update(began.elapsed());
            (hub.publish(weights), fleet.take_tally(), fleet.members().len())
        });
        let now = clock.seconds();
        self.counters.seconds = now;
        self.count_faults(tally, skipped_minibatches);
        let Some(metrics) = metrics else { return self.count_barren(skipped_minibatches > 0) };
        self.barren_updates = 0;

        let steps_per_second =
            ((self.counters.step - self.logged.step) as f64 / (now - self.logged.seconds)) as f32;
        let latest = UpdateMetrics { steps_per_second, actors, lag, ..metrics };
        let is_first = self.latest.replace(latest).is_none();
        if self.saved_at.is_some_and(|then| now - then >= config.output.checkpoint_seconds) {
            self.save()?;
        }
        if is_first || now - self.logged.seconds >= config.output.metrics_seconds {
            self.log()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Summary> {
        let Context { config, hub, .. } = self.context;
        let tally = hub.with_fleet(|fleet| fleet.take_tally());
        self.count_faults(tally, 0);
        if self.counters.step > 0 {
            self.save()?;
        }
        if self.counters.step > self.logged.step {
            self.log()?;
        }
        let digest = Sha256::digest(self.trainer.weights());
        let weights_sha256 = Some(digest.iter().map(|byte| format!("{byte:02x}")).collect());
        let summary =
            hub.with_fleet(|fleet| Summary::new(config, &self.counters, self.latest, fleet));
        Ok(Summary { weights_sha256, ..summary })
    }

    fn count_steps(&mut self, batch: &Rollout) {
        let counters = &mut self.counters;
        let mut scenes: Vec<_> = batch.transition_scenes().collect();
        counters.step += scenes.len() as u64;
        scenes.sort_unstable();
        for run in scenes.chunk_by(|a, b| a == b) {
            let name = run[0].map(|id| &self.scenes[id as usize].name);
            if let Some(steps) = name.and_then(|name| counters.steps_by_scene.get_mut(name)) {
                *steps += run.len() as u64;
            }
        }
        counters.episodes += batch.episodes.len() as u64;
        let recent = &mut counters.recent_episodes;
        recent.extend(batch.episodes.iter().map(|episode| (episode.reward, episode.length)));
        recent.drain(..recent.len().saturating_sub(RECENT_EPISODES));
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

    fn log(&mut self) -> Result<()> {
        let Counters { step, seconds, .. } = self.counters;
        self.logged = Mark { step, seconds };
        Ok(self.metrics_file.append(&Metrics::new(&self.counters, self.latest.clone()))?)
    }

    fn save(&mut self) -> Result<()> {
        let Context { config, run_dir, hub, clock, .. } = self.context;
        self.counters.seconds = clock.seconds();
        let fingerprints = hub.with_fleet(|fleet| {
            self.counters.seeds = fleet.seeds_used();
            fleet.fingerprints().clone()
        });
        run_dir.save_checkpoint(&Checkpoint {
            config: config.clone(),
            spaces: self.spaces.clone(),
            scenes: self.scenes.clone(),
            fingerprints,
            counters: self.counters.clone(),
            arrays: self.trainer.save(),
        })?;
        self.saved_at = Some(clock.seconds());
        if !self.scenes.is_empty() {
            run_dir.write_steps_by_scene(&self.counters.steps_by_scene)?;
            let envs = hub.with_fleet(|fleet| fleet.members().values().map(|m| m.envs).sum());
            self.notices.check_mix(&self.scenes, &self.counters, envs, config.ppo.batch);
        }
        Ok(())
    }
}
