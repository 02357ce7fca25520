//! The values that each key may take.

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::RangeInclusive;

use super::{Config, ConfigError, EnvConfig};
use crate::scenes::ALL;
use crate::{MAX_ACTORS, MAX_ENVS_PER_ACTOR, MAX_EPISODES};

const MAX_WIDTH: usize = 8192;
const MAX_PROCESSES: usize = 1024;
/// About 30 years.
const MAX_SECONDS: f64 = 1e9;
const NO_SCENES: &str = "only an `env.factory` can be told its scenes, and PointNav";

impl Config {
    pub(super) fn check_limits(&self) -> Result<(), ConfigError> {
        let Config { network, ppo, fleet, limits, output, .. } = self;
        self.env.check()?;
        within("steps", self.steps, 1..=i64::MAX as u64)?;
        within("seconds", self.seconds, 0.001..=MAX_SECONDS)?;

        within("network.mlp", network.mlp.iter().copied(), 1..=MAX_WIDTH)?;
        within("network.cnn_features", [network.cnn_features], 1..=MAX_WIDTH)?;
        within("network.hidden", [network.hidden], 1..=MAX_WIDTH)?;
        within("network.layers", [network.layers], 1..=64)?;
        within("network.initial_std", [network.initial_std], 1e-6..=1e6)?;
        require(
            "network.encoder",
            network.encoder.is_some()
                || (network.encoder_paths.is_empty() && !network.freeze_encoder),
            "`network.encoder_paths` and `network.freeze_encoder` need one",
        )?;

        within("ppo.rollout", [ppo.rollout], 1..=65_536)?;
        within("ppo.batch", [ppo.batch], 1..=1 << 20)?;
        require(
            "ppo.minibatches",
            (1..=ppo.batch).contains(&ppo.minibatches),
            format!("{} is not between 1 and `ppo.batch`, which is {}", ppo.minibatches, ppo.batch),
        )?;
        within("ppo.epochs", [ppo.epochs], 1..=1000)?;
        within("ppo.max_lag", [ppo.max_lag], 0..=1000)?;
        within("ppo.learning_rate", [ppo.learning_rate], 0.0..=1.0)?;
        within("ppo.final_learning_rate_scale", [ppo.final_learning_rate_scale], 0.0..=1.0)?;
        within("ppo.gamma", [ppo.gamma], 0.0..=1.0)?;
        within("ppo.lambda", [ppo.lambda], 0.0..=1.0)?;
        within("ppo.clip", [ppo.clip], 0.001..=10.0)?;
        within("ppo.final_clip_scale", [ppo.final_clip_scale], 0.0..=1.0)?;
        within("ppo.kl_limit", ppo.kl_limit, 1e-6..=f64::INFINITY)?;
        within("ppo.rho_max", [ppo.rho_max], 0.001..=1000.0)?;
        within("ppo.c_max", [ppo.c_max], 0.0..=1000.0)?;
        within("ppo.dual_clip", ppo.dual_clip, 1.0..=1000.0)?;
        within("ppo.value_coef", [ppo.value_coef], 0.0..=1000.0)?;
        within("ppo.entropy_coef", [ppo.entropy_coef], 0.0..=1000.0)?;
        within("ppo.final_entropy_scale", [ppo.final_entropy_scale], 0.0..=1.0)?;
        within("ppo.max_grad_norm", [ppo.max_grad_norm], 0.001..=f64::INFINITY)?;

        self.check_eval()?;

        within("fleet.actors", fleet.actors, 1..=MAX_PROCESSES)?;
        let actors = fleet.actors.unwrap_or(1);
        require(
            "fleet.envs",
            (actors..=actors * MAX_ENVS_PER_ACTOR).contains(&fleet.envs),
            format!(
                "{} does not give each of {actors} actor(s) 1 to {MAX_ENVS_PER_ACTOR} envs",
                fleet.envs
            ),
        )?;
        within("fleet.workers", fleet.workers, 0..=MAX_PROCESSES)?;
        within("fleet.learner_threads", fleet.learner_threads, 1..=MAX_PROCESSES)?;
        require(
            "fleet.lockstep",
            !fleet.lockstep || (fleet.actors.is_some() && self.seconds.is_none()),
            "this needs `fleet.actors`, and a budget of `steps` with no `seconds`",
        )?;

        within("limits.lease_seconds", [limits.lease_seconds], 1.0..=86_400.0)?;
        within("limits.build_seconds", [limits.build_seconds], 0.1..=f64::INFINITY)?;
        within("limits.reset_seconds", [limits.reset_seconds], 0.1..=f64::INFINITY)?;
        within("limits.step_seconds", [limits.step_seconds], 0.1..=f64::INFINITY)?;
        within("limits.update_seconds", [limits.update_seconds], 0.1..=f64::INFINITY)?;
        within("limits.failures", [limits.failures], 1..=1_000_000_000)?;
        within("limits.actors", [limits.actors], actors..=MAX_ACTORS)?;

        within("output.checkpoint_seconds", [output.checkpoint_seconds], 0.0..=MAX_SECONDS)?;
        within("output.keep_checkpoints", [output.keep_checkpoints], 1..=1_000_000)?;
        within("output.metrics_seconds", [output.metrics_seconds], 0.0..=MAX_SECONDS)
    }

    fn check_eval(&self) -> Result<(), ConfigError> {
        let Config { env, eval, .. } = self;
        within("eval.every", eval.every, 1..=i64::MAX as u64)?;
        within("eval.episodes", eval.episodes, 1..=MAX_EPISODES)?;
        within("eval.max_steps", [eval.max_steps], 1..=i64::MAX as u64)?;
        within("eval.vector_envs", [eval.vector_envs], 1..=MAX_ENVS_PER_ACTOR)?;
        within("eval.envs", [eval.envs], 1..=MAX_ENVS_PER_ACTOR)?;
        require("eval.scenes", eval.scenes.is_empty() || env.takes_scenes(), NO_SCENES)?;
        let has_splits = env.split().is_some();
        require("eval.split", eval.split.is_none() || has_splits, "only PointNav has splits")?;
        require(
            "eval.scenes",
            eval.scenes.is_empty() || self.eval_split() == env.split(),
            "these are held out of the training split, so leave `eval.split` unset",
        )?;
        let trained: HashSet<_> = env.scenes.iter().map(String::as_str).collect();
        let trains_on_all = trained.is_empty() || trained.contains(ALL);
        eval.scenes.iter().try_for_each(|name| match name.as_str() {
            ALL => require(
                "eval.scenes",
                !trains_on_all,
                "\"*\" holds out all that `env.scenes` does not name, so name the scenes there",
            ),
            name => require(
                "eval.scenes",
                !trained.contains(name),
                format!(
                    "{name:?} is also in `env.scenes`, but held-out scenes are never trained on"
                ),
            ),
        })
    }
}

impl EnvConfig {
    fn takes_scenes(&self) -> bool {
        self.factory.is_some() || self.split().is_some()
    }

    fn check(&self) -> Result<(), ConfigError> {
        require(
            "env",
            self.id.is_some() != self.factory.is_some(),
            "set exactly one of `env.id` (a Gymnasium id) and `env.factory` (module:function)",
        )?;
        require("env.scenes", self.scenes.is_empty() || self.takes_scenes(), NO_SCENES)?;
        let factories = self.factory.iter().map(|name| ("env.factory", name));
        let wrappers = self.wrappers.iter().map(|wrapper| ("env.wrappers", &wrapper.id));
        for (key, name) in factories.chain(wrappers) {
            let parts = name.split_once(':');
            let is_named =
                parts.is_some_and(|(module, name)| !module.is_empty() && !name.is_empty());
            require(key, is_named, format!("{name:?} is not of the form module:name"))?;
        }
        for name in ["scenes", "seed", "index"] {
            require(
                &format!("env.kwargs.{name}"),
                self.factory.is_none() || !self.kwargs.contains_key(name),
                format!(
                    "Troupe gives each env its own `{name}`; call this argument something else"
                ),
            )?;
        }
        Ok(())
    }
}

fn within<T: PartialOrd + Display>(
    key: &str,
    values: impl IntoIterator<Item = T>,
    range: RangeInclusive<T>,
) -> Result<(), ConfigError> {
    values.into_iter().try_for_each(|value| {
        let problem = format!("{value} is not between {} and {}", range.start(), range.end());
        require(key, range.contains(&value), problem)
    })
}

fn require(key: &str, holds: bool, problem: impl Into<String>) -> Result<(), ConfigError> {
    if holds {
        return Ok(());
    }
    Err(ConfigError::Value { key: key.to_owned(), problem: problem.into() })
}
