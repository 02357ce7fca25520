//! What `troupe eval` and `troupe collect` share: a stored policy, and a place to run its envs.

use std::process::ExitCode;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tracing::Level;
use troupe_actor::policies::Snapshot;
use troupe_actor::{Interrupt, Site};
use troupe_cli::args::{LogFormat, Play, Stored};
use troupe_cli::cores;
use troupe_cli::process::StopSignal;
use troupe_common::config::Config;
use troupe_common::rollout::Version;
use troupe_policy::{Policy, runtime};
use troupe_store::{Address, Checkpoint, RunDir};

/// A smaller network's step is over before a second thread has woken.
const MIN_THREADED_PARAMETERS: usize = 500_000;
const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub fn load(Stored { dir, best }: &Stored) -> Result<Checkpoint> {
    ensure!(!(*best && dir.is_file()), "`--best` takes a run directory, and not a checkpoint");
    Ok(if *best { RunDir::peek_best(dir)? } else { RunDir::peek(dir)? })
}

pub struct Playing {
    pub site: Site,
    pub interrupt: Interrupt,
    signal: StopSignal,
    bar: ProgressBar,
    /// What the bar counts.
    unit: &'static str,
}

impl Playing {
    pub fn start(args: &Play, unit: &'static str) -> Result<Self> {
        let interrupt = Interrupt::default();
        let signal = StopSignal::install(&interrupt.0)?;
        let template = format!("{{bar:20}} {{human_pos}} of {{human_len}} {unit}, {{eta}} left");
        let bar = match args.log.log_format == LogFormat::Text && args.log.log_level >= Level::INFO
        {
            true => ProgressBar::no_length().with_style(ProgressStyle::with_template(&template)?),
            false => ProgressBar::hidden(),
        };
        args.log.start(bar.clone());
        let is_training = RunDir::around(&args.stored.dir).and_then(Address::read).is_some();
        let site = Site {
            python: args.paths.python()?,
            data_root: args.paths.data_root.clone(),
            device: runtime::select_device(args.device)?,
            env_devices: None,
            cores: args.cores.unwrap_or(if is_training { 1 } else { cores::available() }),
        };
        Ok(Self { site, interrupt, signal, bar, unit })
    }

    pub fn snapshot(&self, checkpoint: &Checkpoint) -> Result<Rc<Snapshot>> {
        let policy = Policy::new(&checkpoint.config.network, &checkpoint.spaces, self.site.device)?;
        let is_large = policy.parameters().flat().numel() >= MIN_THREADED_PARAMETERS;
        runtime::configure(if is_large { self.site.cores } else { 1 });
        policy.parameters().load(&checkpoint.policy_arrays())?;
        let version =
            Version { start: checkpoint.counters.starts, update: checkpoint.counters.update };
        Ok(Snapshot::new(version, policy))
    }

    pub fn progress(&self) -> impl FnMut(u64, u64) + '_ {
        let mut last_line = Instant::now();
        move |done, total| {
            if !self.bar.is_hidden() {
                self.bar.set_length(total);
                self.bar.set_position(done);
            } else if last_line.elapsed() >= LINE_INTERVAL {
                last_line = Instant::now();
                tracing::info!(
                    done,
                    total,
                    "{} of {} {}",
                    HumanCount(done),
                    HumanCount(total),
                    self.unit
                );
            }
        }
    }

    pub fn hide_progress(&self) {
        self.bar.finish_and_clear();
    }

    /// After a signal, the failure is only its echo.
    pub fn conclude(&self, result: Result<()>) -> Result<ExitCode> {
        self.hide_progress();
        match result {
            Ok(()) => Ok(ExitCode::SUCCESS),
            Err(error) => self.signal.exit_code().ok_or(error),
        }
    }
}

/// Every `--set`, and then those that other flags stand for.
pub fn overrides(args: &Play) -> Result<Vec<String>> {
    let sets_seed = args.set.iter().any(|set| set.split('=').next().map(str::trim) == Some("seed"));
    ensure!(!sets_seed, "the config's `seed` is for training: give `--seed`");
    let numbers = [
        ("envs", args.envs.map(|envs| envs as u64)),
        ("seed", args.seed),
        ("max_steps", args.max_steps),
    ];
    let flags =
        numbers.into_iter().filter_map(|(key, value)| Some(format!("eval.{key}={}", value?)));
    Ok(args.set.iter().cloned().chain(flags).collect())
}

/// A checkpoint's config, with changes that its weights still fit.
pub fn adjust(saved: &Config, overrides: &[String]) -> Result<Config> {
    let mut config = Config::parse(&saved.to_toml(), overrides)?;
    config.network.encoder_module = saved.network.encoder_module.clone();
    ensure!(
        config.network == saved.network,
        "`--set` cannot change the network of a trained policy"
    );
    if let Some(folder) = config.env.path.as_ref().filter(|folder| !folder.is_dir()) {
        tracing::warn!(
            "{} has gone; if the env's code has moved, give `--set env.path=FOLDER`",
            folder.display()
        );
    }
    Ok(config)
}
