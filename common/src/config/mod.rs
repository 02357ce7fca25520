//! A run's settings. Every key has a default except the choice of env.

mod changes;
mod device;
mod limits;
mod network;
mod parse;
mod ppo;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use changes::Change;
pub use device::DeviceChoice;
pub use network::{CnnKind, Memory, NetworkConfig};
pub use parse::ConfigError;
pub use ppo::{Estimator, PpoConfig, Schedule};

/// The budget of a config that sets neither `steps` nor `seconds`.
pub const DEFAULT_STEPS: u64 = 1_000_000;
/// The `env.id` of the built-in simulator, and the split that it trains on unless told otherwise.
pub const POINTNAV: &str = "troupe:PointNav";
pub const TRAINING_SPLIT: &str = "train";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    pub seed: u64,
    /// Budget in env steps trained on. The run ends with whichever budget is spent first.
    #[serde(deserialize_with = "parse::whole_number")]
    pub steps: Option<u64>,
    /// Budget in wall-clock time, summed over restarts.
    pub seconds: Option<f64>,
    /// The learner's.
    pub device: DeviceChoice,
    pub env: EnvConfig,
    pub network: NetworkConfig,
    pub ppo: PpoConfig,
    pub eval: EvalConfig,
    pub fleet: FleetConfig,
    pub limits: LimitsConfig,
    pub output: OutputConfig,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EnvConfig {
    /// A Gymnasium id. Exactly one of this and `factory` is set.
    pub id: Option<String>,
    /// `module:function`
    pub factory: Option<String>,
    /// Searched first for modules. It starts as the config's folder.
    pub path: Option<PathBuf>,
    #[serde(deserialize_with = "parse::one_or_many")]
    pub scenes: Vec<String>,
    /// Innermost first.
    pub wrappers: Vec<Wrapper>,
    pub kwargs: toml::Table,
    /// Paths in the observation that never leave the env's process.
    #[serde(deserialize_with = "parse::one_or_many")]
    pub leave_out: Vec<String>,
    pub action_mask: MaskSource,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MaskSource {
    /// The observation's `action_mask`, or the env's `action_masks()`, if it has either.
    #[default]
    Auto,
    Info,
    None,
}

impl EnvConfig {
    /// Its `id` or its `factory`.
    pub fn name(&self) -> &str {
        self.id.as_deref().or(self.factory.as_deref()).unwrap_or_default()
    }

    /// Gives scenes the names that the env lists them by. HM3D's `X` also goes by `X.basis`.
    pub fn listed_names(&self, names: &[String]) -> Vec<String> {
        let suffix = if self.split().is_some() { ".basis" } else { "" };
        names.iter().map(|name| name.strip_suffix(suffix).unwrap_or(name).to_owned()).collect()
    }

    /// The part of its dataset that it plays, for an env whose dataset has parts.
    pub fn split(&self) -> Option<&str> {
        let named = self.kwargs.get("split").and_then(toml::Value::as_str);
        (self.id.as_deref() == Some(POINTNAV)).then(|| named.unwrap_or(TRAINING_SPLIT))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table like { id = \"module:Class\" }")]
pub struct Wrapper {
    /// `module:Class`
    pub id: String,
    #[serde(default)]
    pub kwargs: toml::Table,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EvalConfig {
    /// Never trained on. Without any, evaluation plays the training scenes.
    #[serde(deserialize_with = "parse::one_or_many")]
    pub scenes: Vec<String>,
    /// Unset, it is "val", unless `scenes` holds some of the training split's out.
    pub split: Option<String>,
    /// Whether `troupe train` ends with an evaluation, and whether that writes a GIF.
    pub after_training: bool,
    pub gif: bool,
    /// Env steps between evaluations during training. Unset, there are none.
    #[serde(deserialize_with = "parse::whole_number")]
    pub every: Option<u64>,
    /// Unset, all that the env lists, or else a default number.
    #[serde(deserialize_with = "parse::whole_number")]
    pub episodes: Option<u64>,
    pub greedy: bool,
    /// For the episodes, and for the sampling of actions.
    pub seed: u64,
    /// An episode is cut here.
    pub max_steps: u64,
    /// It changes only the speed.
    pub envs: usize,
    /// The `num_envs` of a vector env, whose episodes depend on it.
    pub vector_envs: usize,
    /// What the best checkpoint has the most of.
    pub measure: String,
}

impl Default for EvalConfig {
    fn default() -> Self {
        Self {
            scenes: Vec::new(),
            split: None,
            after_training: false,
            gif: false,
            every: None,
            episodes: None,
            greedy: false,
            seed: 0,
            max_steps: 100_000,
            envs: 16,
            vector_envs: 16,
            measure: "episode_return".to_owned(),
        }
    }
}

impl EvalConfig {
    /// Whether scores under the two can be compared.
    pub fn is_same_test(&self, other: &Self) -> bool {
        let Self { after_training, gif, every, envs, .. } = *self;
        *self == Self { after_training, gif, every, envs, ..other.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FleetConfig {
    /// In all, over the actors of `troupe train`; also the default of a `troupe-actor`.
    pub envs: usize,
    /// How many actors `troupe train` starts. Unset, it follows the cores.
    pub actors: Option<usize>,
    /// Python processes, or threads for a native env, in each actor. Unset, it follows the actor's cores.
    pub workers: Option<usize>,
    /// The learner's compute threads. Unset, it follows the cores.
    pub learner_threads: Option<usize>,
    /// Where actors run inference, unless their own `--device` says otherwise.
    pub device: DeviceChoice,
    /// For simulators, dealt round-robin. Unset, they are told the device of inference.
    pub env_devices: Option<Vec<String>>,
    pub scene_order: SceneOrder,
    /// Whether having fewer scenes than envs is an error.
    pub strict_scenes: bool,
    /// A fixed fleet with no lag, which gives the same weights every time.
    pub lockstep: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SceneOrder {
    Shuffled,
    Given,
    Balanced,
}

impl Default for FleetConfig {
    fn default() -> Self {
        Self {
            envs: 64,
            actors: None,
            workers: None,
            learner_threads: None,
            device: DeviceChoice::Cpu,
            env_devices: None,
            scene_order: SceneOrder::Shuffled,
            strict_scenes: false,
            lockstep: false,
        }
    }
}

/// When something counts as having failed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LimitsConfig {
    /// A silent actor's scenes move within this time.
    pub lease_seconds: f64,
    /// Each is for one call of one env.
    pub build_seconds: f64,
    pub reset_seconds: f64,
    pub step_seconds: f64,
    /// For one update, with its checkpoint.
    pub update_seconds: f64,
    /// Of an actor's envs, before it is ejected.
    pub failures: u64,
    pub actors: usize,
}

impl Default for LimitsConfig {
    fn default() -> Self {
        Self {
            lease_seconds: 20.0,
            build_seconds: 1800.0,
            reset_seconds: 600.0,
            step_seconds: 60.0,
            update_seconds: 3600.0,
            failures: 10,
            actors: 1024,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OutputConfig {
    pub checkpoint_seconds: f64,
    pub keep_checkpoints: usize,
    /// The least time between lines of `metrics.jsonl`.
    pub metrics_seconds: f64,
}

impl Default for OutputConfig {
    fn default() -> Self {
        Self { checkpoint_seconds: 60.0, keep_checkpoints: 3, metrics_seconds: 0.1 }
    }
}

impl Config {
    /// The part of the nearer budget that is spent, from 0 to 1.
    pub fn spent(&self, step: u64, seconds: f64) -> f64 {
        let of_steps = self.steps.map_or(0.0, |budget| step as f64 / budget as f64);
        self.seconds.map_or(0.0, |budget| seconds / budget).max(of_steps).min(1.0)
    }

    /// The part of the env's dataset that an evaluation plays.
    pub fn eval_split(&self) -> Option<&str> {
        let trained = self.env.split()?;
        let usual = if self.eval.scenes.is_empty() { "val" } else { trained };
        Some(self.eval.split.as_deref().unwrap_or(usual))
    }

    /// That split, if training is to evaluate on it.
    pub fn split_evaluated_in_training(&self) -> Option<&str> {
        self.eval_split().filter(|_| self.eval.after_training || self.eval.every.is_some())
    }

    /// Every key that has a value, in a form that [`Config::parse`] reads back.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("a parsed config fits in TOML")
    }
}
