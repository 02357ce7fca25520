//! Command lines.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;
use tracing::Level;
use troupe_common::MAX_ENVS_PER_ACTOR;
use troupe_common::config::DeviceChoice;
use troupe_pointnav::dataset::SCENES_FOLDER;
use troupe_pointnav::houses::Recipe;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7460";

/// Train recurrent agents with a learner and any number of actors
#[derive(Parser)]
#[command(name = "troupe", version)]
pub enum Troupe {
    /// Start or resume a run on this machine, with a learner and local actors
    Train(Train),
    /// Try a config's env and show its network, without training
    Check(Check),
    /// Show where a run stands, its actors and scenes, and what holds it back
    Status(Status),
    /// Serve a stored run's policy and results over gRPC, with no simulator
    Serve(Serve),
    /// Score a trained policy, with confidence intervals
    Eval(Eval),
    /// Save a policy's steps or episodes as NumPy arrays
    Collect(Collect),
    /// Write a policy as TorchScript and ONNX
    Export(Export),
    /// Generate a PointNav dataset, or check and summarise one
    #[command(subcommand)]
    Dataset(Dataset),
    /// Print a shell's completions for troupe, troupe-learner and troupe-actor
    Completions { shell: Shell },
}

#[derive(Args)]
pub struct Train {
    #[command(flatten)]
    pub run: Run,
    /// Where the learner listens [default: a free port on loopback]
    #[arg(
        long,
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:0",
        hide_default_value = true
    )]
    pub listen: String,
    /// Cores to divide between the learner and the actors [default: all]
    #[arg(long, value_name = "N", value_parser = cores)]
    pub cores: Option<usize>,
    #[command(flatten)]
    pub paths: HostPaths,
    #[command(flatten)]
    pub tokens: Tokens,
    #[command(flatten)]
    pub log: Log,
    /// From Python's `troupe.train`: its pid
    #[arg(long, hide = true)]
    pub launcher: Option<u32>,
}

#[derive(Args)]
pub struct Check {
    /// A TOML file, or the name of a built-in example
    pub config: PathBuf,
    /// Override one key of the config
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// How many random actions to take
    #[arg(long, value_name = "N", default_value = "1000", value_parser = count(100_000))]
    pub steps: usize,
    #[command(flatten)]
    pub paths: HostPaths,
}

#[derive(Args)]
pub struct Status {
    /// A run directory, whether or not its run is training
    #[arg(conflicts_with = "learner")]
    pub dir: Option<PathBuf>,
    /// The address of a learner, or of `troupe serve`
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_ADDRESS)]
    pub learner: String,
    /// Show it again every second, until the learner exits
    #[arg(long)]
    pub watch: bool,
    /// Print one line of JSON
    #[arg(long)]
    pub json: bool,
    /// A file with either token [default: the one in TROUPE_READ_TOKEN or TROUPE_TOKEN, if any]
    #[arg(long, value_name = "FILE", env = "TROUPE_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
    /// Connect by TLS, and trust this PEM certificate
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
}

#[derive(Args)]
pub struct Serve {
    /// A run directory, for its newest checkpoint, or a checkpoint file
    pub dir: PathBuf,
    /// Where clients connect. Any address but loopback needs a token
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7461")]
    pub listen: String,
    /// Where the policy runs: auto, cpu or cuda:N
    #[arg(long, value_name = "D", default_value = "cpu")]
    pub device: DeviceChoice,
    /// Threads to compute with
    #[arg(long, value_name = "N", default_value = "1", value_parser = cores)]
    pub cores: usize,
    #[command(flatten)]
    pub tokens: Tokens,
    #[command(flatten)]
    pub tls: Tls,
    #[command(flatten)]
    pub log: Log,
}

#[derive(Args)]
pub struct Stored {
    /// A run directory, for its newest checkpoint, or a checkpoint file
    pub dir: PathBuf,
    /// Take the checkpoint that scored best during training
    #[arg(long)]
    pub best: bool,
}

/// What `eval` and `collect` share.
#[derive(Args)]
pub struct Play {
    #[command(flatten)]
    pub stored: Stored,
    /// Play these scenes, or "*" for all that the factory lists
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub scenes: Vec<String>,
    /// Take the likeliest action, instead of sampling as in training
    #[arg(long)]
    pub greedy: bool,
    /// How many envs to run [default: the config's eval.envs, 16]
    #[arg(long, value_name = "N", value_parser = count(MAX_ENVS_PER_ACTOR as u64))]
    pub envs: Option<usize>,
    /// For the episodes and the sampling [default: the config's eval.seed, 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// The most steps that an episode may take [default: the config's eval.max_steps, 100000]
    #[arg(long, value_name = "N", value_parser = amount)]
    pub max_steps: Option<u64>,
    /// Override one key of the run's config, as in --set env.kwargs.level=3
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Where the policy runs: auto, cpu or cuda:N
    #[arg(long, value_name = "D", default_value = "cpu")]
    pub device: DeviceChoice,
    /// Cores to use [default: all, or 1 while the run is training]
    #[arg(long, value_name = "N", value_parser = cores)]
    pub cores: Option<usize>,
    #[command(flatten)]
    pub paths: HostPaths,
    #[command(flatten)]
    pub log: Log,
}

#[derive(Args)]
pub struct Eval {
    /// How many to play [default: the config's eval.episodes, or all that the env lists, or 100]
    #[arg(long, value_name = "N", value_parser = amount)]
    pub episodes: Option<u64>,
    /// The part of a PointNav dataset to play [default: the config's eval.split, or val]
    #[arg(long, value_name = "NAME")]
    pub split: Option<String>,
    /// Print one line of JSON
    #[arg(long)]
    pub json: bool,
    /// Write each episode's results here, as a line of JSON
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Write one episode here, as a looping GIF
    #[arg(long, value_name = "FILE")]
    pub gif: Option<PathBuf>,
    /// That episode's number
    #[arg(long, value_name = "N", default_value = "0", requires = "gif")]
    pub gif_episode: usize,
    /// Sample actions, even if the config's eval.greedy is set
    #[arg(long, conflicts_with = "greedy")]
    pub sample: bool,
    #[command(flatten)]
    pub play: Play,
}

#[derive(Args)]
#[command(group = ArgGroup::new("amount").required(true))]
pub struct Collect {
    /// Collect exactly this many steps
    #[arg(long, value_name = "N", value_parser = amount, group = "amount")]
    pub steps: Option<u64>,
    /// Collect this many whole episodes
    #[arg(long, value_name = "N", value_parser = amount, group = "amount")]
    pub episodes: Option<u64>,
    /// A new or empty folder [default: collected-N, in the run directory]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Take random actions. DIR may then be a config, as for `troupe train`
    #[arg(long, conflicts_with_all = ["greedy", "best"])]
    pub random: bool,
    #[command(flatten)]
    pub play: Play,
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    pub stored: Stored,
    /// The folder to write into [default: export, in the run directory]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub log: Log,
}

#[derive(Subcommand)]
pub enum Dataset {
    /// Write houses and their episodes, in Habitat's formats
    Generate(Generate),
    /// Load every scene of a split, and count its episodes
    Check(Inspect),
}

#[derive(Args)]
pub struct Generate {
    /// A new or empty folder
    pub dir: PathBuf,
    /// The same seed gives the same houses
    #[arg(long, value_name = "N", default_value_t = Recipe::DEFAULT.seed)]
    pub seed: u32,
    /// Houses to train in
    #[arg(long, value_name = "N", default_value_t = Recipe::DEFAULT.train)]
    pub train: usize,
    /// Other houses, to evaluate in
    #[arg(long, value_name = "N", default_value_t = Recipe::DEFAULT.val)]
    pub val: usize,
    /// Episodes in each training house
    #[arg(long, value_name = "N", default_value_t = Recipe::DEFAULT.train_episodes)]
    pub train_episodes: usize,
    /// Episodes in each of the others
    #[arg(long, value_name = "N", default_value_t = Recipe::DEFAULT.val_episodes)]
    pub val_episodes: usize,
    /// Vases of 2,048 triangles in each house
    #[arg(long, value_name = "N", default_value_t = Recipe::DEFAULT.ornaments)]
    pub ornaments: usize,
}

#[derive(Args)]
pub struct Inspect {
    /// A split's .json.gz, or a path with {split} in it
    pub dataset: String,
    /// What to put in place of {split}
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "train,val")]
    pub splits: Vec<String>,
    /// The folder that both paths start from [default: the working folder]
    #[arg(long, value_name = "DIR", value_parser = folder)]
    pub data_root: Option<PathBuf>,
    /// Where the meshes and navmeshes are
    #[arg(long, value_name = "DIR", default_value = SCENES_FOLDER)]
    pub scenes_dir: PathBuf,
    /// Check only what an agent without depth needs
    #[arg(long)]
    pub blind: bool,
    /// Print one line of JSON for each split
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Tls {
    /// Serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
}

#[derive(Args, Clone, Copy)]
pub struct Log {
    /// The form of what goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", env = "TROUPE_LOG_FORMAT")]
    pub log_format: LogFormat,
    /// The least that is logged: error, warn or info
    #[arg(long, value_name = "LEVEL", default_value = "info", env = "TROUPE_LOG_LEVEL")]
    pub log_level: Level,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct Tokens {
    /// A file with the token that allows everything [default: the token in TROUPE_TOKEN, if any]
    #[arg(long, value_name = "FILE", env = "TROUPE_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
    /// A file with a token that can change nothing [default: the one in TROUPE_READ_TOKEN, if any]
    #[arg(long, value_name = "FILE")]
    pub read_token_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Run {
    /// A TOML file, or the name of a built-in example such as cartpole-memory
    pub config: PathBuf,
    /// Where the config, metrics and checkpoints go. A run that is already there is resumed
    #[arg(long, value_name = "DIR")]
    pub run_dir: PathBuf,
    /// Override one key of the config, as in --set ppo.epochs=2
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

#[derive(Args)]
pub struct HostPaths {
    /// The Python that runs the envs [default: that of Troupe's own environment, or python3]
    #[arg(long, value_name = "PATH")]
    pub python: Option<PathBuf>,
    /// A folder with the env's data, which is also searched first for its modules
    #[arg(long, value_name = "DIR", value_parser = folder)]
    pub data_root: Option<PathBuf>,
}

/// Train on what actors send, and push new weights back to them
#[derive(Parser)]
#[command(name = "troupe-learner", version)]
pub struct Learner {
    #[command(flatten)]
    pub run: Run,
    /// Where actors and clients connect. Any address but loopback needs a token
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_ADDRESS)]
    pub listen: String,
    /// Threads to compute with, or "all" [default: half of the cores]
    #[arg(long, value_name = "N", value_parser = cores)]
    pub cores: Option<usize>,
    #[command(flatten)]
    pub tokens: Tokens,
    #[command(flatten)]
    pub tls: Tls,
    #[command(flatten)]
    pub log: Log,
    /// Let the first actor have other env code or data than the checkpoint
    #[arg(long)]
    pub accept_env_change: bool,
    /// From `troupe train`: its pid, and how many actors it starts
    #[arg(long, hide = true)]
    pub launcher: Option<u32>,
    #[arg(long, hide = true)]
    pub local_actors: Option<usize>,
}

/// Run envs for a learner, which supplies the config and the weights
#[derive(Parser)]
#[command(name = "troupe-actor", version)]
pub struct Actor {
    /// The learner's address
    #[arg(long, value_name = "HOST:PORT")]
    pub learner: String,
    /// How many envs to run [default: the config's fleet.envs]
    #[arg(long, value_name = "N", value_parser = count(MAX_ENVS_PER_ACTOR as u64))]
    pub envs: Option<usize>,
    /// Cores to use, or "all": one for inference, and a worker for each other [default: half]
    #[arg(long, value_name = "N", value_parser = cores)]
    pub cores: Option<usize>,
    /// Where inference runs: auto, cpu or cuda:N [default: the config's fleet.device]
    #[arg(long, value_name = "D")]
    pub device: Option<DeviceChoice>,
    /// Devices to deal to the envs, or "" for none [default: the config's fleet.env_devices]
    #[arg(long, value_name = "D,D", value_delimiter = ',')]
    pub env_devices: Option<Vec<String>>,
    #[command(flatten)]
    pub paths: HostPaths,
    /// A file with the learner's token [default: the token in TROUPE_TOKEN, if any]
    #[arg(long, value_name = "FILE", env = "TROUPE_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
    /// Connect by TLS, and trust this PEM certificate
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// Exit with an error after this long without a learner
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = count(1 << 30))]
    pub give_up_after: usize,
    /// Exit with 0 on giving up, so that a restart policy lets the actor rest
    #[arg(long)]
    pub rest_if_alone: bool,
    /// What the learner's log calls this actor [default: HOST/PID]
    #[arg(long)]
    pub name: Option<String>,
    #[command(flatten)]
    pub log: Log,
    /// From `troupe train`: its pid
    #[arg(long, hide = true)]
    pub launcher: Option<u32>,
}

fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

/// Takes `1e6` as well as `1000000`.
fn amount(text: &str) -> Result<u64, &'static str> {
    let number = text.replace('_', "").parse::<f64>().ok();
    let whole = number.filter(|number| (1.0..=1e15).contains(number) && number.fract() == 0.0);
    whole.map(|number| number as u64).ok_or("give a positive whole number")
}

/// "all" follows a container's or a job's limit.
fn cores(text: &str) -> Result<usize, &'static str> {
    let count = if text == "all" { Some(crate::cores::available()) } else { text.parse().ok() };
    count.filter(|count| (1..=4096).contains(count)).ok_or("give 1 to 4096, or \"all\"")
}

fn folder(text: &str) -> std::io::Result<PathBuf> {
    std::fs::read_dir(text)?;
    std::path::absolute(text)
}
