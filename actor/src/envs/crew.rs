//! An actor's workers, and the failures that have ended any of them.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use troupe_common::config::LimitsConfig;

use super::memory::GroupMemory;
use super::worker::{Failure, Reply, Request, Watch, Worker};
use super::{Setup, native, python};
use crate::Interrupt;

/// What makes the envs.
pub enum Source {
    /// With its interpreter.
    Python(PathBuf),
    Native(Arc<dyn native::Factory>),
}

impl Source {
    pub fn of(setup: &Setup) -> Result<Self> {
        Ok(match native::built_in(setup)? {
            Some(factory) => Source::Native(factory),
            None => Source::Python(
                setup.python.clone().unwrap_or_else(|| python::default_interpreter(&setup.env)),
            ),
        })
    }
}

pub struct Crew {
    pub source: Source,
    /// `None` where a worker has failed, or has yet to start.
    workers: Vec<Option<Box<dyn Worker>>>,
    pub failures: Vec<Failure>,
    limits: LimitsConfig,
    interrupt: Interrupt,
}

impl Crew {
    pub fn new(source: Source, setup: &Setup, interrupt: Interrupt) -> Self {
        let workers = (0..setup.workers.clamp(1, setup.sizes.envs)).map(|_| None).collect();
        Self { source, workers, failures: Vec::new(), limits: setup.limits, interrupt }
    }

    pub fn size(&self) -> usize {
        self.workers.len()
    }

    pub fn is_up(&self, worker: usize) -> bool {
        self.workers[worker].is_some()
    }

    /// Starts those of `workers` that are down, and gives their answers to [`Request::Load`].
    pub fn revive(&mut self, workers: &[usize], setup: &Setup, file: &File) -> Result<Vec<Reply>> {
        let down: Vec<_> = workers.iter().copied().filter(|&worker| !self.is_up(worker)).collect();
        for &worker in &down {
            self.workers[worker] = Some(match &self.source {
                Source::Python(python) => Box::new(python::Host::spawn(python, setup, file)?),
                Source::Native(factory) => native::worker(factory.clone(), setup.workers > 0)?,
            });
        }
        self.ask(&down, |_| Request::Load, &mut [])
    }

    pub fn ask(
        &mut self,
        workers: &[usize],
        request: impl Fn(usize) -> Request,
        memory: &mut [GroupMemory],
    ) -> Result<Vec<Reply>> {
        self.send(workers, request, memory);
        self.receive(workers, memory)
    }

    /// Passes over any worker that is down.
    pub fn send(
        &mut self,
        workers: &[usize],
        request: impl Fn(usize) -> Request,
        memory: &[GroupMemory],
    ) {
        for &index in workers {
            if let Some(worker) = &mut self.workers[index] {
                worker.send(request(index), memory);
            }
        }
    }

    /// The replies of those that have not failed. The only error is an interrupt.
    pub fn receive(&mut self, workers: &[usize], memory: &mut [GroupMemory]) -> Result<Vec<Reply>> {
        let mut replies = Vec::new();
        for &index in workers {
            let Some(worker) = &mut self.workers[index] else { continue };
            match worker.receive(memory, Watch::new(&self.limits, &self.interrupt)) {
                Ok(reply) => replies.push(reply),
                Err(failure) => {
                    self.interrupt.check()?;
                    self.workers[index] = None;
                    self.failures.push(failure);
                }
            }
        }
        Ok(replies)
    }
}

impl Drop for Crew {
    /// So that all close their envs at once.
    fn drop(&mut self) {
        self.workers.iter_mut().flatten().for_each(|worker| worker.hang_up());
    }
}
