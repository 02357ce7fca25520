//! Where a run's first weights come from: its own checkpoint, another run's, or a user's encoder.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use troupe_common::config::{Config, NetworkConfig};
use troupe_proto::MAX_CONTROL_BYTES;
use troupe_store::{Checkpoint, Counters, RunDir};

use crate::training::{Trainer, schedule};

/// It travels in one message, beside the config.
const MAX_ENCODER_BYTES: u64 = MAX_CONTROL_BYTES as u64 - (6 << 20);
const NEW_RUN: &str = "Nothing was overwritten; choose another `--run-dir` for a new run";

/// The counters to go on from, if the run may go on under `config`. That gets the run's own encoder.
pub fn resume(saved: &Checkpoint, config: &mut Config) -> Result<Counters> {
    let changes = config.changes_since(&saved.config);
    let refused: Vec<_> =
        changes.iter().filter(|change| change.is_incompatible()).map(ToString::to_string).collect();
    ensure!(
        refused.is_empty(),
        "a run cannot change its env or its network, and this would change {}. {NEW_RUN}",
        refused.join(", ")
    );
    if let Some(name) = leaked_scene(config, saved) {
        bail!("`eval.scenes` holds out {name:?}, but this run has trained on it. {NEW_RUN}");
    }
    let own = &saved.config.network.encoder_module;
    if let Some(path) = &config.network.encoder
        && std::fs::read(path).is_ok_and(|file| file != *own)
    {
        bail!(
            "a run cannot change its network, and {} is not the encoder that it began with. {NEW_RUN}",
            path.display()
        );
    }
    config.network.encoder_module = own.clone();
    changes.iter().for_each(|change| tracing::info!("changed {change}"));
    let mut counters = saved.counters.clone();
    schedule::rebudget(&saved.config, config, &mut counters);
    let rate = schedule::at(&config.ppo, schedule::progress(config, &counters)).learning_rate;
    tracing::info!(
        step = counters.step,
        "resuming at step {}, where the schedule puts the learning rate at {rate:.2e}",
        counters.step
    );
    Ok(counters)
}

/// Fills in `encoder_module`.
pub fn read_encoder(network: &mut NetworkConfig) -> Result<()> {
    let read = |path: &Path| {
        ensure!(
            path.metadata()?.len() <= MAX_ENCODER_BYTES,
            "it takes over {} MiB",
            MAX_ENCODER_BYTES >> 20
        );
        Ok(std::fs::read(path)?)
    };
    if let Some(path) = &network.encoder {
        network.encoder_module = read(path)
            .with_context(|| format!("`network.encoder`: cannot read {}", path.display()))?
            .into();
    }
    Ok(())
}

/// The checkpoint that `network.start_from` names.
pub fn read_ancestor(config: &Config) -> Result<Option<Checkpoint>> {
    let Some(path) = &config.network.start_from else { return Ok(None) };
    let ancestor = RunDir::peek(path).context("`network.start_from`")?;
    if let Some(name) = leaked_scene(config, &ancestor) {
        bail!(
            "`eval.scenes` holds out {name:?}, but the run of `network.start_from` has trained on it"
        );
    }
    let has_trained_encoder =
        ancestor.policy_arrays().keys().any(|name| name.starts_with("encoder."));
    ensure!(
        !(has_trained_encoder && config.network.freeze_encoder),
        "the run of `network.start_from` has trained its encoder, and `network.freeze_encoder` would \
         put the file's weights in its place"
    );
    Ok(Some(ancestor))
}

pub fn inherit(
    ancestor: &Checkpoint,
    trainer: &mut Trainer,
    counters: &mut Counters,
) -> Result<()> {
    let [taken, new] = trainer.inherit(&ancestor.arrays);
    ensure!(
        taken.iter().any(|name| !name.starts_with("normalizer.") && !name.ends_with("_head.bias")),
        "`network.start_from`: none of its layers fits this network"
    );
    tracing::info!(
        "starting from the weights of step {} of run {}",
        ancestor.counters.step,
        ancestor.counters.run
    );
    if !new.is_empty() {
        tracing::warn!(
            "these do not fit `network.start_from`, and start afresh: {}",
            new.join(", ")
        );
    }
    // So that none of them is ever called held out.
    counters
        .by_scene
        .extend(ancestor.counters.by_scene.keys().map(|name| (name.clone(), Default::default())));
    Ok(())
}

fn leaked_scene<'a>(config: &'a Config, trained: &Checkpoint) -> Option<&'a String> {
    config.eval.scenes.iter().find(|name| trained.counters.by_scene.contains_key(*name))
}
