//! A learner's life: open or resume the run, serve actors, and train until the budget is spent.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use troupe_common::config::{Config, DeviceChoice, PpoConfig};
use troupe_policy::runtime;
use troupe_store::{Checkpoint, Counters, Metrics, RunDir};

use crate::fleet::{Fleet, Start};
use crate::server::{Abort, Access, Closing, Hub, Server, Work};
use crate::session::{Clock, Context, Session};
use crate::summary::Summary;
use crate::training::schedule;

/// The longest that an idle learner goes without looking at the clock and the stop flag.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Passed over at each restart: more than a killed learner can have handed out since it saved.
const LOST_SEEDS: u64 = 1 << 20;
/// Longer than an actor waits between attempts to join.
const LAST_CALL_TIME: Duration = Duration::from_secs(2);

pub struct Options {
    pub config: Config,
    pub run_dir: PathBuf,
    /// `HOST:PORT`
    pub listen: String,
    pub access: Access,
    pub threads: usize,
    /// How many actors `troupe train` starts. Training waits for all of them.
    pub local_actors: Option<usize>,
    pub accepts_env_change: bool,
    pub abort: Abort,
}

/// Trains until the budget is spent or `stop` is set, and saves either way. `observe` is called
/// after each update.
pub fn run(
    options: &Options,
    stop: Arc<AtomicBool>,
    observe: &mut dyn FnMut(&Metrics),
) -> Result<Summary> {
    let started = Instant::now();
    let Options { config, access, local_actors, .. } = options;
    let device = runtime::select_device(config.device)?;
    runtime::configure(options.threads);
    // The lock comes before the port, as it is the better account of a command that is run twice.
    let run_dir = RunDir::open(&options.run_dir)?;
    let mut saved = run_dir.latest_checkpoint()?;
    let mut counters = match &saved {
        Some(saved) => resume(saved, config)?,
        None => Counters { run: format!("{:016x}", getrandom::u64()?), ..Default::default() },
    };
    let listener = access.bind(&options.listen)?;
    let address = listener.local_addr()?;

    let is_spent = schedule::budget_is_spent(config, &counters);
    counters.starts += 1;
    // Recorded before any actor hears of it, so that no later start shares its versions or seeds.
    if let Some(saved) = saved.as_mut().filter(|_| !is_spent) {
        counters.seeds += LOST_SEEDS;
        (saved.counters.starts, saved.counters.seeds) = (counters.starts, counters.seeds);
        run_dir.save_checkpoint(saved)?;
    }

    let quorum = local_actors.or(config.fleet.actors.filter(|_| config.fleet.lockstep));
    let start =
        Start { quorum: quorum.unwrap_or(0), accepts_env_change: options.accepts_env_change };
    let fleet = Fleet::new(config, &counters, saved.as_ref(), start);
    let (hub, work) = Hub::new(config, &counters, fleet, stop);
    if is_spent {
        hub.close(Closing::Finished);
    }
    let server = Server::start(listener, access, config.limits, hub.clone(), options.abort)?;
    if !is_spent || local_actors.is_none() {
        run_dir.publish_address(address)?;
    }
    if !is_spent {
        let device = config.device.gpu_index().map_or(DeviceChoice::Cpu, DeviceChoice::Cuda);
        let threads = options.threads;
        tracing::info!("learning on {device} with {threads} thread(s); listening on {address}");
    } else {
        tracing::info!("the run has spent its budget: raise `steps` or `seconds` to train on");
        // A learner that was killed after its last save has left actors waiting to be told.
        if local_actors.is_none() {
            std::thread::sleep(LAST_CALL_TIME);
        }
    }

    let clock = Clock { started, earlier_seconds: counters.seconds };
    let context = Context { config, device, run_dir: &run_dir, hub: &hub, clock };
    let result = train(context, &work, counters, saved, observe);
    let is_finished = result.as_ref().is_ok_and(|summary| summary.finished);
    server.stop(if is_finished { Closing::Finished } else { Closing::Unfinished });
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
    mut counters: Counters,
    saved: Option<Checkpoint>,
    observe: &mut dyn FnMut(&Metrics),
) -> Result<Summary> {
    let Context { config, hub, clock, .. } = context;
    let next_work = |counters: &mut Counters| loop {
        hub.show_life();
        if hub.is_stopping()
            || hub.failure().is_some()
            || schedule::budget_is_spent(config, counters)
        {
            break None;
        }
        match work.recv_timeout(POLL_INTERVAL) {
            Ok(work) => break Some(work),
            Err(_) => counters.seconds = clock.seconds(),
        }
    };

    let summary = match next_work(&mut counters) {
        Some(Work::Begin { spaces, scenes }) => {
            let mut session = Session::begin(context, *spaces, scenes, counters, saved)?;
            while let Some(Work::Train(parts)) = next_work(&mut session.counters) {
                session.train(&parts)?;
                observe(&Metrics::new(&session.counters, session.latest.clone()));
            }
            session.finish()?
        }
        _ => hub.with_fleet(|fleet| Summary::new(config, &counters, None, fleet)),
    };

    match hub.failure() {
        _ if hub.is_stopping() => Ok(summary),
        Some(failure) if !summary.finished => bail!(failure),
        _ if summary.metrics.step == 0 => {
            bail!("the budget of `seconds` ran out before the first update")
        }
        _ => Ok(summary),
    }
}
