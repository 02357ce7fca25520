//! Command lines.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser};
use troupe_common::MAX_ENVS_PER_ACTOR;
use troupe_common::config::DeviceChoice;

/// Train recurrent agents with a learner and any number of actors
#[derive(Parser)]
#[command(name = "troupe", version)]
pub enum Troupe {
    /// Start or resume a run on this machine, with a learner and local actors
    Train(Train),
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
    #[arg(long, value_name = "N", value_parser = count(4096))]
    pub cores: Option<usize>,
    #[command(flatten)]
    pub paths: HostPaths,
    #[command(flatten)]
    pub tokens: Tokens,
}

#[derive(Args)]
pub struct Tokens {
    /// A file with the token that actors need [default: the token in TROUPE_TOKEN, if any]
    #[arg(long, value_name = "FILE")]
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
    /// The Python that runs the envs [default: python3 if it has Gymnasium, else Troupe's own]
    #[arg(long, value_name = "PATH")]
    pub python: Option<PathBuf>,
    /// A folder that is searched first for the env's modules, and given to its factory
    #[arg(long, value_name = "DIR", value_parser = folder)]
    pub data_root: Option<PathBuf>,
}

/// Train on what actors send, and push new weights back to them
#[derive(Parser)]
#[command(name = "troupe-learner", version)]
pub struct Learner {
    #[command(flatten)]
    pub run: Run,
    /// Where actors connect. Any address but loopback needs a token
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7460")]
    pub listen: String,
    /// Threads to compute with [default: half of the cores]
    #[arg(long, value_name = "N", value_parser = count(4096))]
    pub cores: Option<usize>,
    #[command(flatten)]
    pub tokens: Tokens,
    /// Serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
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
    /// Cores to use: one for inference, and a worker for each other [default: half]
    #[arg(long, value_name = "N", value_parser = count(4096))]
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
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Connect by TLS, and trust this PEM certificate
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// Exit with an error after this long without a learner
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = count(1 << 30))]
    pub give_up_after: usize,
    /// What the learner's log calls this actor [default: HOST/PID]
    #[arg(long)]
    pub name: Option<String>,
    /// From `troupe train`: its pid
    #[arg(long, hide = true)]
    pub launcher: Option<u32>,
}

fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn folder(text: &str) -> std::io::Result<PathBuf> {
    std::fs::read_dir(text)?;
    std::path::absolute(text)
}
