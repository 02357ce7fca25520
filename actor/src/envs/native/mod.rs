//! Envs written in Rust, and the workers that run them: on threads, or inline.

mod cartpole;
mod pointnav;
mod runner;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};

use anyhow::{Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use troupe_common::MAX_ENVS_PER_ACTOR;
use troupe_common::config::POINTNAV;
use troupe_common::rollout::{Frame, Measures, Outcome};
use troupe_common::scenes::Scene;
use troupe_common::spaces::SpaceTrees;
use troupe_common::wire::Fingerprints;

use self::runner::{Job, Output, Runner};
use super::memory::GroupMemory;
use super::worker::{Activity, Failure, Reply, Request, Watch, Worker};
use super::{Setup, Unit};
use crate::interrupt::POLL_INTERVAL;

const CARTPOLE: &str = "troupe:CartPole";

pub trait Factory: Send + Sync {
    fn spaces(&self) -> SpaceTrees;

    /// Names, with their numbers of episodes.
    fn scenes(&self) -> Vec<(String, u64)> {
        Vec::new()
    }

    /// For a factory that must load a scene to know, and so does not say in [`Self::scenes`].
    fn count_episodes(&self, _scene: &str) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Of its data. Actors must agree on them.
    fn fingerprints(&self) -> Fingerprints {
        Fingerprints::new()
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

    /// Of the episode that has just ended.
    fn measures(&self) -> Measures {
        Measures::new()
    }

    /// Takes effect at the next reset.
    fn set_scenes(&mut self, _scenes: &[Scene]) {}

    /// Makes the next episode follow from these alone. `episode` is a place in its only scene's list.
    fn prepare(&mut self, seed: usize, episode: Option<u64>);

    fn render(&mut self) -> Result<Frame> {
        bail!("this built-in env has no picture")
    }
}

/// An env's error that is the fault of one of its scenes.
#[derive(Debug, thiserror::Error)]
#[error("{cause:#}")]
struct BadScene {
    scene: Scene,
    cause: anyhow::Error,
}

fn parse_kwargs<T: DeserializeOwned>(kwargs: &toml::Table) -> Result<T> {
    serde_path_to_error::deserialize(kwargs.clone())
        .map_err(|error| anyhow!("`env.kwargs.{}`: {}", error.path(), error.inner().message()))
}

/// The factory that `env.id` names, if it is one of Troupe's own.
pub(super) fn built_in(setup: &Setup) -> Result<Option<Arc<dyn Factory>>> {
    let env = &setup.env;
    let Some(id) = env.id.as_deref().filter(|id| id.starts_with("troupe:")) else {
        return Ok(None);
    };
    ensure!(env.leave_out.is_empty(), "`env.leave_out` is for Python envs");
    ensure!(env.wrappers.is_empty(), "`env.wrappers` are Python, and a built-in env is not");
    Ok(Some(match id {
        CARTPOLE => Arc::new(parse_kwargs::<cartpole::Settings>(&env.kwargs)?),
        POINTNAV => Arc::new(pointnav::Simulator::open(parse_kwargs(&env.kwargs)?, setup)?),
        _ => bail!("`env.id`: the built-in envs are {CARTPOLE:?} and {POINTNAV:?}"),
    }))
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
