//! A learner's life: open or resume the run, serve actors, and train until the budget is spent.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use troupe_common::config::{Config, DeviceChoice, PpoConfig};
use troupe_common::rollout::Version;
use troupe_policy::runtime;
use troupe_store::{Checkpoint, Counters, Metrics, RunDir, UpdateMetrics};

use crate::fleet::Fleet;
use crate::server::{self, Hub, Server, Work};
use crate::session::{Clock, Context, Session};
use crate::training::schedule;

/// The longest that an idle learner goes without looking at the clock and the stop flag.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Options {
    pub config: Config,
    pub run_dir: PathBuf,
    /// `HOST:PORT`
    pub listen: String,
    pub threads: usize,
    /// A fleet of known size, as `troupe train` starts. Training waits for all of it, and ends if
    /// any of it does. Without one, actors come and go.
    pub fixed_actors: Option<usize>,
}

/// Where the run stands when the learner exits.
#[derive(Serialize)]
pub struct Summary {
    /// Whether the budget is spent.
    pub finished: bool,
    #[serde(flatten)]
    pub metrics: Metrics,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub steps_by_scene: BTreeMap<String, u64>,
}

impl Summary {
    fn new(
        config: &Config,
        scenes: &[String],
        counters: &Counters,
        latest: Option<UpdateMetrics>,
    ) -> Self {
        Self {
            finished: schedule::budget_is_spent(config, counters),
            metrics: Metrics::new(counters, latest),
            steps_by_scene: scenes
                .iter()
                .cloned()
                .zip(counters.steps_by_scene.iter().copied())
                .collect(),
        }
    }
}

/// Trains until the budget is spent or `stop` is set, and saves either way. `observe` is called
/// after each update.
pub fn run(
    options: &Options,
    stop: &AtomicBool,
    observe: &mut dyn FnMut(&Metrics),
) -> Result<Summary> {
    let started = Instant::now();
    let config = &options.config;
    let device = runtime::select_device(config.device)?;
    runtime::configure(options.threads);
    // The lock comes before the port, as it is the better account of a command that is run twice.
    let run_dir = RunDir::open(&options.run_dir)?;
    let saved = run_dir.latest_checkpoint()?;
    let mut counters =
        saved.as_ref().map(|saved| resume(saved, config)).transpose()?.unwrap_or_default();
    let scenes = saved.as_ref().map(|saved| saved.scenes.clone()).unwrap_or_default();
    if schedule::budget_is_spent(config, &counters) {
        tracing::info!(
            "the run has spent its budget already: raise `steps` or `seconds` to train on"
        );
        return Ok(Summary::new(config, &scenes, &counters, None));
    }
    counters.starts += 1;

    let listener = server::bind(&options.listen)?;
    let address = listener.local_addr()?;
    let version = Version { start: counters.starts, update: counters.update };
    let fleet = Fleet::new(config, saved.as_ref(), version, options.fixed_actors.unwrap_or(1));
    let (hub, work) = Hub::new(config, fleet, options.fixed_actors.is_some());
    let hub = Arc::new(hub);
    let server = Server::start(listener, hub.clone())?;
    run_dir.publish_address(address)?;
    let device_name = config.device.gpu_index().map_or(DeviceChoice::Cpu, DeviceChoice::Cuda);
    tracing::info!(
        "learning on {device_name} with {} thread(s); listening on {address}",
        options.threads
    );

    let clock = Clock { started, earlier_seconds: counters.seconds };
    let context = Context { config, device, run_dir: &run_dir, hub: &hub, clock };
    let result = train(context, &work, counters, saved, stop, observe);
    server.stop(result.is_err());
    result
}

/// The counters to go on from, if the run may go on under `config`.
fn resume(saved: &Checkpoint, config: &Config) -> Result<Counters> {
    let changes = config.changes_since(&saved.config);
    let refused: Vec<_> =
        changes.iter().filter(|change| change.is_incompatible()).map(ToString::to_string).collect();
    ensure!(
        refused.is_empty(),
        "a run cannot change its env or its network, and this would change {}. Nothing was \
         overwritten; choose another `--run-dir` for a new run",
        refused.join(", ")
    );
    changes.iter().for_each(|change| tracing::info!("changed {change}"));
    let mut counters = saved.counters.clone();
    schedule::rebudget(&saved.config, config, &mut counters);
    let PpoConfig { learning_rate, final_learning_rate_scale, .. } = config.ppo;
    let progress = schedule::progress(config, &counters);
    let rate = schedule::anneal(learning_rate, final_learning_rate_scale, progress);
    tracing::info!(
        "resuming at step {}, where the schedule puts the learning rate at {rate:.2e}",
        counters.step
    );
    Ok(counters)
}

fn train(
    context: Context,
    work: &Receiver<Work>,
    counters: Counters,
    saved: Option<Checkpoint>,
    stop: &AtomicBool,
    observe: &mut dyn FnMut(&Metrics),
) -> Result<Summary> {
    let Context { config, hub, clock, .. } = context;
    let next_work = |counters: &mut Counters| loop {
        counters.seconds = clock.seconds();
        if stop.load(Ordering::SeqCst)
            || hub.failure().is_some()
            || schedule::budget_is_spent(config, counters)
        {
            break None;
        }
        if let Ok(work) = work.recv_timeout(POLL_INTERVAL) {
            break Some(work);
        }
    };

    let mut counters = counters;
    let summary = match next_work(&mut counters) {
        Some(Work::Begin { spaces, scenes }) => {
            let mut session = Session::begin(context, *spaces, scenes, counters, saved)?;
            while let Some(Work::Train(parts)) = next_work(&mut session.counters) {
                session.train(&parts)?;
                observe(&Metrics::new(&session.counters, session.latest.clone()));
            }
            session.finish()?;
            Summary::new(config, &session.scenes, &session.counters, session.latest)
        }
        _ => Summary::new(
            config,
            &saved.map(|saved| saved.scenes).unwrap_or_default(),
            &counters,
            None,
        ),
    };

    // Ctrl-C reaches local actors too, and then their leaving is no failure.
    match hub.failure() {
        _ if stop.load(Ordering::SeqCst) => Ok(summary),
        Some(failure) if !summary.finished => bail!(failure),
        _ if summary.metrics.update == 0 => {
            bail!("the budget of `seconds` ran out before the first update")
        }
        _ => Ok(summary),
    }
}
