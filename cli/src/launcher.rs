//! `troupe train`: a learner and local actors, as child processes that talk over gRPC.
//!
//! The learner speaks for the run: it shows progress, and reports an actor's failure as its own.
//! An actor that is killed is started again.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use troupe_store::{Address, RunDir};

use crate::args::Train;
use crate::cores::{self, ActorShare};
use crate::process::{self, StopSignal};
use crate::{config, engine, installation};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Longer than an actor gives its envs to close.
const ACTOR_EXIT_TIME: Duration = Duration::from_secs(5);
/// One cause may send several signals, as when each thread of a parent dies in turn.
const ECHO_TIME: Duration = Duration::from_millis(500);
/// In a row, with no training between them.
const MAX_RESTARTS: usize = 10;

/// A child that is killed, if it must be, when the launcher returns.
struct Process(Child);

impl Process {
    fn spawn(name: &str, configure: impl FnOnce(&mut Command)) -> Result<Self> {
        let mut command = Command::new(installation::sibling(name)?);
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
    args.log.start(indicatif::ProgressBar::hidden());
    let config = config::load(&args.run.config, &args.run.set)?;
    if let Some(folder) = &config.env.path {
        ensure!(folder.is_dir(), "`env.path`: there is no folder {}", folder.display());
    }
    engine::library_path()?;
    let cores = args.cores.unwrap_or_else(cores::available);
    let division = cores::divide(cores, &config);
    let signalled = Arc::new(AtomicBool::new(false));
    let stop_signal = StopSignal::install(&signalled)?;
    process::end_with_launcher(args.launcher)?;

    let mut learner = Process::spawn("troupe-learner", |command| {
        command.arg(format!("--cores={}", division.learner));
        command.arg(format!("--local-actors={}", division.actors.len()));
        // Whoever changed the code on this one machine meant to.
        command.arg("--accept-env-change");
        pass_path(command, "--token-file", &args.tokens.token_file);
        pass_path(command, "--read-token-file", &args.tokens.read_token_file);
        command.arg(format!("--listen={}", args.listen)).args(args.log.flags());
        command.args(args.run.set.iter().map(|assignment| format!("--set={assignment}")));
        command.arg("--run-dir").arg(&args.run.run_dir).arg("--").arg(&args.run.config);
    })?;
    let mut actors = Actors::new(args, &division.actors);
    let mut broken_actor = None;
    let mut is_stopping = false;
    let mut signalled_at: Option<Instant> = None;
    let status = loop {
        if let Some(status) = learner.status() {
            break status;
        }
        if signalled.swap(false, Ordering::SeqCst)
            && signalled_at.is_none_or(|then| then.elapsed() > ECHO_TIME)
        {
            signalled_at = Some(Instant::now());
            match is_stopping {
                true => tracing::warn!("killing the learner"),
                false => tracing::info!("saving and stopping; signal again to kill"),
            }
            learner.signal(if is_stopping { Signal::KILL } else { Signal::TERM });
            is_stopping = true;
        }
        if !is_stopping && let Some(broken) = actors.tend(learner.0.id())? {
            // It may never have joined, and then the learner would wait for it for ever.
            learner.signal(Signal::TERM);
            (broken_actor, is_stopping) = (Some(broken), true);
        }
        std::thread::sleep(POLL_INTERVAL);
    };

    actors.stop();
    if status.success() && !is_stopping && config.eval.after_training {
        return Err(become_evaluation(args, config.eval.gif)?.into());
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

/// Gives what kept `troupe eval` from taking this process's place.
fn become_evaluation(args: &Train, writes_gif: bool) -> Result<std::io::Error> {
    let mut command = Command::new(installation::sibling("troupe")?);
    command.arg("eval").args(args.log.flags());
    command.args(args.cores.map(|cores| format!("--cores={cores}")));
    pass_path(&mut command, "--python", &args.paths.python);
    pass_path(&mut command, "--data-root", &args.paths.data_root);
    pass_path(&mut command, "--gif", &writes_gif.then(|| args.run.run_dir.join("episode.gif")));
    Ok(command.arg("--").arg(&args.run.run_dir).exec())
}

struct Actors<'a> {
    args: &'a Train,
    shares: &'a [ActorShare],
    /// Known once the learner listens.
    address: Option<SocketAddr>,
    running: Vec<Process>,
    restarts: usize,
    /// At the last restart.
    metrics_bytes: u64,
}

impl<'a> Actors<'a> {
    fn new(args: &'a Train, shares: &'a [ActorShare]) -> Self {
        Self { args, shares, address: None, running: Vec::new(), restarts: 0, metrics_bytes: 0 }
    }

    /// Starts any that should be running. Gives one that has ended for good without the learner's
    /// knowing why, which is what any status but 0 means.
    fn tend(&mut self, learner_pid: u32) -> Result<Option<(usize, ExitStatus)>> {
        let run_dir = &self.args.run.run_dir;
        let published = || Address::read(run_dir).filter(|published| published.pid == learner_pid);
        self.address = self.address.or_else(|| Some(published()?.address));
        let Some(address) = self.address else { return Ok(None) };
        while self.running.len() < self.shares.len() {
            self.running.push(self.start(self.running.len(), address)?);
        }
        for index in 0..self.running.len() {
            let Some(status) = self.running[index].status().filter(|status| !status.success())
            else {
                continue;
            };
            let bytes = RunDir::metrics_bytes(run_dir);
            if std::mem::replace(&mut self.metrics_bytes, bytes) != bytes {
                self.restarts = 0;
            }
            self.restarts += 1;
            let was_signalled = status.code().is_none_or(|code| code > 128);
            if !was_signalled || self.restarts > MAX_RESTARTS * self.shares.len() {
                return Ok(Some((index, status)));
            }
            let name = actor_name(index);
            tracing::warn!(actor = name, "actor {name} ended ({status}); starting it again");
            self.running[index] = self.start(index, address)?;
        }
        Ok(None)
    }

    fn start(&self, index: usize, learner: SocketAddr) -> Result<Process> {
        let (Train { paths, tokens, .. }, share) = (self.args, &self.shares[index]);
        Process::spawn("troupe-actor", |command| {
            command
                .arg(format!("--learner={learner}"))
                .arg(format!("--name={}", actor_name(index)));
            command.arg(format!("--envs={}", share.envs)).arg(format!("--cores={}", share.cores));
            command.args(self.args.log.flags());
            pass_path(command, "--python", &paths.python);
            pass_path(command, "--data-root", &paths.data_root);
            pass_path(command, "--token-file", &tokens.token_file);
        })
    }

    fn stop(mut self) {
        let deadline = Instant::now() + ACTOR_EXIT_TIME;
        self.running.iter_mut().for_each(|actor| actor.signal(Signal::TERM));
        while self.running.iter_mut().any(|actor| actor.status().is_none())
            && Instant::now() < deadline
        {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

fn actor_name(index: usize) -> String {
    format!("local-{index}")
}

fn pass_path(command: &mut Command, flag: &str, path: &Option<PathBuf>) {
    command.args(path.iter().flat_map(|path| [flag.as_ref(), path.as_os_str()]));
}
