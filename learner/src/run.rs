//! A learner's life: open or resume the run, serve actors, and train until the budget is spent.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tch::Device;
use troupe_common::config::{Config, DeviceChoice};
use troupe_policy::runtime;
use troupe_proto::v1::Saved;
use troupe_query::{Board, Model};
use troupe_store::{Checkpoint, Counters, RunDir};

use crate::clock::Clock;
use crate::fleet::{Fleet, Start};
use crate::joining::{self, Joined};
use crate::origin;
use crate::server::{Abort, Access, Action, Closing, Command, Hub, Server, Work};
use crate::session::{Context, Session};
use crate::summary::Summary;
use crate::training::schedule;

/// The longest that an idle learner goes without looking at the clock and the stop flag.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Passed over at each restart: more than a killed learner can have handed out since it saved.
const LOST_SEEDS: u64 = 1 << 20;
/// Longer than an actor waits between attempts to join, or takes to start beside the learner.
const LAST_CALL_TIME: Duration = Duration::from_secs(5);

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

/// Trains until the budget is spent, `stop` is set or a client says to stop, and saves in each case.
/// `observe` is called after each update.
pub fn run(
    options: &Options,
    stop: Arc<AtomicBool>,
    observe: &mut dyn FnMut(&Board),
) -> Result<Summary> {
    let started = Instant::now();
    let Options { config, access, local_actors, .. } = options;
    let device = runtime::select_device(config.device)?;
    runtime::configure(options.threads);
    runtime::reuse_large_blocks();
    // The lock comes before the port, as it is the better account of a command that is run twice.
    let run_dir = RunDir::open(&options.run_dir)?;
    let mut saved = run_dir.latest_checkpoint()?;
    let mut config = config.clone();
    let (mut counters, ancestor) = match &saved {
        Some(saved) => (origin::resume(saved, &mut config)?, None),
        None => {
            origin::read_encoder(&mut config.network)?;
            let run = format!("{:016x}", getrandom::u64()?);
            (Counters { run, ..Default::default() }, origin::read_ancestor(&config)?)
        }
    };
    let config = &config;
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
    let (hub, work) =
        Hub::new(config, &counters, fleet, Clock::new(counters.seconds, started), stop);
    if is_spent {
        hub.close(Closing::Finished);
    }
    let surveyed = hub.clone();
    let board =
        Board::new(config, &counters, saved.as_ref().map(Model::from), move || surveyed.survey());
    let board = Arc::new(board);
    // `Act` gets one CPU thread, so that no number of callers can take more from training.
    let server = Server::start(
        listener,
        access,
        board.clone(),
        Some((hub.clone(), options.abort)),
        (Device::Cpu, 1),
    )?;
    if !is_spent || local_actors.is_none() {
        run_dir.publish_address(address, &counters.run)?;
    }
    if !is_spent {
        let device = config.device.gpu_index().map_or(DeviceChoice::Cpu, DeviceChoice::Cuda);
        let threads = options.threads;
        tracing::info!(%device, threads, %address, "learning on {device} with {threads} thread(s); listening on {address}");
    } else {
        tracing::info!("the run has spent its budget: raise `steps` or `seconds` to train on");
        // A learner that was killed after its last save has left actors waiting to be told.
        if local_actors.is_none() {
            std::thread::sleep(LAST_CALL_TIME);
        }
    }

    let context = Context {
        config,
        device,
        run_dir: &run_dir,
        hub: &hub,
        board: &board,
        ancestor: ancestor.as_ref(),
    };
    let result = train(context, joining::ahead(work), counters, saved, observe);
    let is_over = result.as_ref().is_ok_and(|(summary, was_told)| summary.finished || *was_told);
    hub.close(if is_over { Closing::Finished } else { Closing::Unfinished });
    run_dir.withdraw_address();
    server.stop();
    result.map(|(summary, _)| summary)
}

/// Also tells whether a client stopped the run.
fn train(
    context: Context,
    work: Receiver<Work<Box<Joined>>>,
    mut counters: Counters,
    mut saved: Option<Checkpoint>,
    observe: &mut dyn FnMut(&Board),
) -> Result<(Summary, bool)> {
    let Context { config, hub, board, .. } = context;
    // Absent until the first actor is ready.
    let mut session: Option<Session> = None;
    let mut was_told = false;
    while !was_told && !hub.is_stopping() && hub.failure().is_none() {
        hub.show_life();
        let is_spent = schedule::budget_is_spent(
            config,
            session.as_ref().map_or(&counters, |session| &session.counters),
        );
        if is_spent && !session.as_mut().map_or(Ok(false), Session::finish_evaluating)? {
            break;
        }
        match (work.recv_timeout(POLL_INTERVAL).ok(), &mut session) {
            (None, Some(session)) => session.counters.seconds = hub.seconds(),
            (None, None) => counters.seconds = hub.seconds(),
            (Some(Work::Train(_)), _) if is_spent => {}
            (Some(Work::Evaluated(score)), session) => {
                session.as_mut().expect("a session asked for it").take_score(score)?;
            }
            (Some(Work::Begin { spaces, scenes }), _) => {
                session =
                    Some(Session::begin(context, *spaces, scenes, counters.clone(), saved.take())?);
            }
            (Some(Work::Train(batch)), session) => {
                session.as_mut().expect("`Begin` comes first").train(*batch)?;
                observe(board);
            }
            (Some(Work::Command(command)), session) => {
                was_told = command.action == Action::Stop;
                let keep = command.action == Action::Save { keep: true };
                let (checkpoint, current) = match session {
                    Some(session) => (session.settle(keep)?, &session.counters),
                    None => (
                        saved.as_ref().map(|saved| context.store(saved, keep)).transpose()?,
                        &counters,
                    ),
                };
                acknowledge(command, checkpoint, current);
            }
        }
    }

    session.iter().for_each(Session::warn_if_unevaluated);
    let summary = match session {
        Some(session) if was_told => session.summary(),
        Some(mut session) => session.settle(false).map(|_| session.summary())?,
        None => Summary {
            best: context.run_dir.best_checkpoint()?.and_then(|best| best.counters.evaluation),
            ..hub.with_fleet(|fleet| Summary::new(config, &counters, None, fleet))
        },
    };
    match hub.failure() {
        _ if was_told || hub.is_stopping() => Ok((summary, was_told)),
        Some(failure) if !summary.finished => bail!(failure),
        _ if summary.metrics.step == 0 => {
            bail!("the budget of `seconds` ran out before the first update")
        }
        _ => Ok((summary, false)),
    }
}

fn acknowledge(command: Command, checkpoint: Option<PathBuf>, counters: &Counters) {
    let Counters { step, update, .. } = *counters;
    let done = match command.action {
        Action::Save { .. } if checkpoint.is_none() => "nothing to save",
        Action::Save { .. } => "saved",
        Action::Pause => "paused",
        Action::Stop => "stopped",
    };
    tracing::info!(step, "{done} at step {step}, by request");
    let checkpoint = checkpoint.unwrap_or_default().display().to_string();
    let _ = command.reply.send(Saved { step, update, checkpoint });
}
