//! `troupe train`: a learner and local actors, as child processes that talk over gRPC.
//!
//! The learner speaks for the run: it shows progress, and reports an actor's failure as its own.

use std::io::Write;
use std::net::SocketAddr;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use troupe_store::Address;

use crate::args::Train;
use crate::cores::{self, ActorShare};
use crate::process::StopSignal;
use crate::{config, engine};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Longer than an actor gives its envs to close.
const ACTOR_EXIT_TIME: Duration = Duration::from_secs(5);

/// A child that is killed, if it must be, when the launcher returns.
struct Process(Child);

impl Process {
    fn spawn(name: &str, configure: impl FnOnce(&mut Command)) -> Result<Self> {
        let mut command = Command::new(engine::sibling(name)?);
        command.stdin(Stdio::null()).arg(format!("--launcher={}", std::process::id()));
        configure(&mut command);
        command.spawn().map(Self).with_context(|| format!("cannot start {name}"))
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok().flatten()
    }

    fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, the pid may be another process's.
        if self.status().is_none() {
            let _ = kill_process(Pid::from_child(&self.0), signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.0.wait();
    }
}

pub fn train(args: &Train) -> Result<ExitCode> {
    let config = config::load(&args.run)?;
    engine::find_libtorch()?;
    let cores = args.cores.unwrap_or_else(cores::available);
    let division = cores::divide(cores, &config.fleet, config.device.gpu_index().is_some());
    let signalled = Arc::new(AtomicBool::new(false));
    let stop_signal = StopSignal::install(&signalled)?;

    let mut learner = Process::spawn("troupe-learner", |command| {
        command.arg(format!("--cores={}", division.learner));
        command.arg(format!("--fixed-actors={}", division.actors.len()));
        command.arg(format!("--listen={}", args.listen));
        command.args(args.run.set.iter().map(|assignment| format!("--set={assignment}")));
        command.arg("--run-dir").arg(&args.run.run_dir).arg("--").arg(&args.run.config);
    })?;
    let mut actors: Vec<Process> = Vec::new();
    let mut broken_actor = None;
    let mut is_stopping = false;
    let status = loop {
        if let Some(status) = learner.status() {
            break status;
        }
        if signalled.swap(false, Ordering::SeqCst) {
            let _ = writeln!(
                std::io::stderr(),
                "{}",
                if is_stopping {
                    "killing the learner"
                } else {
                    "\nsaving and stopping; signal again to kill"
                }
            );
            learner.signal(if is_stopping { Signal::KILL } else { Signal::TERM });
            is_stopping = true;
        }
        if actors.is_empty()
            && !is_stopping
            && let Some(published) =
                Address::read(&args.run.run_dir).filter(|published| published.pid == learner.0.id())
        {
            let shares = division.actors.iter().enumerate();
            actors = shares
                .map(|(index, share)| start_actor(args, published.address, index, share))
                .collect::<Result<_>>()?;
        }
        if !is_stopping && let Some(broken) = first_broken(&mut actors) {
            // It may never have joined, and then the learner would wait for it for ever.
            learner.signal(Signal::TERM);
            (broken_actor, is_stopping) = (Some(broken), true);
        }
        std::thread::sleep(POLL_INTERVAL);
    };

    let deadline = Instant::now() + ACTOR_EXIT_TIME;
    actors.iter_mut().for_each(|actor| actor.signal(Signal::TERM));
    while actors.iter_mut().any(|actor| actor.status().is_none()) && Instant::now() < deadline {
        std::thread::sleep(POLL_INTERVAL);
    }
    match (status.code(), stop_signal.exit_code(), broken_actor) {
        (Some(code @ 0..128), ..) => Ok(ExitCode::from(code as u8)),
        (_, Some(code), _) => Ok(code),
        (_, _, Some((index, status))) => bail!("actor {} ended ({status})", actor_name(index)),
        (Some(code), ..) => Ok(ExitCode::from(code as u8)),
        (None, ..) => {
            bail!("the learner ended ({status}); the same command resumes from its last checkpoint")
        }
    }
}

fn start_actor(
    args: &Train,
    learner: SocketAddr,
    index: usize,
    share: &ActorShare,
) -> Result<Process> {
    Process::spawn("troupe-actor", |command| {
        command.arg(format!("--learner={learner}")).arg(format!("--name={}", actor_name(index)));
        command.arg(format!("--envs={}", share.envs)).arg(format!("--cores={}", share.cores));
        for (flag, path) in
            [("--python", &args.paths.python), ("--data-root", &args.paths.data_root)]
        {
            command.args(path.iter().flat_map(|path| [flag.as_ref(), path.as_os_str()]));
        }
    })
}

fn actor_name(index: usize) -> String {
    format!("local-{index}")
}

/// A local actor exits with 0 whenever the learner knows what became of it.
fn first_broken(actors: &mut [Process]) -> Option<(usize, ExitStatus)> {
    let mut statuses =
        actors.iter_mut().enumerate().filter_map(|(index, actor)| Some((index, actor.status()?)));
    statuses.find(|(_, status)| !status.success())
}
