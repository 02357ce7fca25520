//! Envs written in Rust, and the workers that run them: on threads, or inline.

mod cartpole;
mod runner;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};

use anyhow::{Result, bail, ensure};
use troupe_common::MAX_ENVS_PER_ACTOR;
use troupe_common::config::EnvConfig;
use troupe_common::rollout::{Frame, Outcome};
use troupe_common::scenes::Scene;
use troupe_common::spaces::SpaceTrees;

use self::runner::{Job, Output, Runner};
use super::Unit;
use super::memory::GroupMemory;
use super::worker::{Activity, Failure, Reply, Request, Watch, Worker};
use crate::interrupt::POLL_INTERVAL;

pub trait Factory: Send + Sync {
    fn spaces(&self) -> SpaceTrees;

    /// Names, with their numbers of episodes.
    fn scenes(&self) -> Vec<(String, u64)> {
        Vec::new()
    }

    /// `unit` is always of one env.
    fn make(&self, unit: &Unit) -> Result<Box<dyn Env>>;
}

pub trait Env {
    /// Gives the id of the new episode's scene, if there are scenes.
    fn reset(&mut self) -> Result<Option<u32>>;

    /// Its action space must be Discrete. Gives the reward too.
    fn step(&mut self, action: i64) -> Result<(f32, Outcome)>;

    /// Appends the current observation's bytes to each leaf.
    fn observe(&self, leaves: &mut [Vec<u8>]);

    /// Takes effect at the next reset.
    fn set_scenes(&mut self, _scenes: &[Scene]) {}

    /// Makes the next episode follow from these alone. `episode` is a place in its only scene's list.
    fn prepare(&mut self, seed: usize, episode: Option<u64>);

    fn render(&mut self) -> Result<Frame> {
        bail!("this built-in env has no picture")
    }
}

/// The factory that `env.id` names, if it is one of Troupe's own.
pub(super) fn built_in(env: &EnvConfig) -> Result<Option<Arc<dyn Factory>>> {
    let Some(name) = env.id.as_deref().and_then(|id| id.strip_prefix("troupe:")) else {
        return Ok(None);
    };
    ensure!(name == "CartPole", "`env.id`: the only built-in env is \"troupe:CartPole\"");
    ensure!(env.leave_out.is_empty(), "`env.leave_out` is for Python envs");
    ensure!(env.wrappers.is_empty(), "`env.wrappers` are Python, and a built-in env is not");
    Ok(Some(Arc::new(cartpole::Settings::parse(&env.kwargs)?)))
}

pub(super) fn worker(factory: Arc<dyn Factory>, has_thread: bool) -> Result<Box<dyn Worker>> {
    let status = Arc::new(AtomicU32::new(0));
    if !has_thread {
        return Ok(Box::new(Inline {
            runner: Runner::new(factory, status),
            done: VecDeque::new(),
        }));
    }
    // A group has at most one step under way.
    let (jobs, inbox) = sync_channel(MAX_ENVS_PER_ACTOR);
    let (outbox, done) = sync_channel(MAX_ENVS_PER_ACTOR);
    let shared = status.clone();
    std::thread::Builder::new().name("troupe-envs".into()).spawn(move || {
        let mut runner = Runner::new(factory, shared);
        inbox.iter().try_for_each(|job| outbox.send(runner.run(job)).ok())
    })?;
    Ok(Box::new(Threaded { jobs, done, status }))
}

/// Nothing can interrupt these envs, so they have no time limits.
struct Inline {
    runner: Runner,
    done: VecDeque<Result<Output, Failure>>,
}

impl Worker for Inline {
    fn send(&mut self, request: Request, memory: &[GroupMemory]) {
        self.done.push_back(self.runner.run(Job::new(request, memory)));
    }

    fn receive(&mut self, memory: &mut [GroupMemory], _: Watch) -> Result<Reply, Failure> {
        Ok(self.done.pop_front().expect("a request came first")?.write_to(memory))
    }
}

/// A thread that hangs cannot be killed. It is abandoned, and shares no memory with its successor.
struct Threaded {
    jobs: SyncSender<Job>,
    done: Receiver<Result<Output, Failure>>,
    status: Arc<AtomicU32>,
}

impl Worker for Threaded {
    fn send(&mut self, request: Request, memory: &[GroupMemory]) {
        let _ = self.jobs.send(Job::new(request, memory));
    }

    fn receive(&mut self, memory: &mut [GroupMemory], mut watch: Watch) -> Result<Reply, Failure> {
        let activity = || Activity::decode(self.status.load(Ordering::Relaxed));
        loop {
            match self.done.recv_timeout(POLL_INTERVAL) {
                Ok(output) => return Ok(output?.write_to(memory)),
                Err(RecvTimeoutError::Timeout) => watch.poll(activity())?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Failure::new("its thread died", activity()));
                }
            }
        }
    }
}
