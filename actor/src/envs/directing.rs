//! Telling envs which episodes to play, and looking at them. Training leaves both to the envs.

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use troupe_common::rollout::Frame;
use troupe_common::scenes::Scene;

use super::worker::{Reply, Request};
use super::{Shard, Unit};

/// The episodes that one unit is to begin.
#[derive(Clone, Debug, Serialize)]
pub struct Opening {
    pub unit: usize,
    /// Of its first env.
    pub seed: usize,
    pub scene: Option<Scene>,
    /// In the scene's list.
    pub episode: Option<u64>,
    /// Whether the factory is to make the unit again, with this seed.
    #[serde(skip)]
    pub is_remade: bool,
}

impl Shard {
    pub fn units(&self) -> &[Unit] {
        &self.plan.units
    }

    /// Whether [`Opening::episode`] means anything to the envs.
    pub fn takes_episodes(&self) -> bool {
        self.takes_episodes
    }

    /// Whether the factory does.
    pub fn takes_seed(&self) -> bool {
        self.takes_seed
    }

    /// Abandons the units' episodes for these. No group may be in mid-step.
    pub fn open(&mut self, openings: &[Opening]) -> Result<()> {
        let mut must_build = false;
        for opening in openings {
            let unit = &mut self.plan.units[opening.unit];
            let scenes: Vec<_> = opening.scene.iter().cycle().take(unit.size).cloned().collect();
            must_build |= opening.is_remade || unit.scenes != scenes;
            (unit.seed, unit.scenes) = (opening.seed, scenes);
            self.standing[unit.id].take_if(|_| opening.is_remade);
        }
        if must_build {
            let resized = self.bring_up(&self.plan.units.clone())?;
            ensure!(resized.is_none(), "the factory must make the same number of envs every time");
        }
        if self.has_failed() {
            return Ok(());
        }
        let worker_of = |opening: &Opening| self.plan.units[opening.unit].worker;
        let mut workers: Vec<_> = openings.iter().map(worker_of).collect();
        workers.sort();
        workers.dedup();
        let request = |worker| Request::Open {
            openings: openings.iter().filter(|o| worker_of(o) == worker).cloned().collect(),
        };
        self.crew.ask(&workers, request, &mut self.memory)?;
        self.renewed.extend(openings.iter().map(|opening| opening.unit));
        self.screen_renewed();
        Ok(())
    }

    /// Of the env at `place` in a unit. No group may be in mid-step.
    pub fn render(&mut self, unit: usize, place: usize) -> Result<Frame> {
        let worker = self.plan.units[unit].worker;
        match self.crew.ask(&[worker], |_| Request::Render { unit, place }, &mut [])?.pop() {
            Some(Reply::Frame(frame)) => Ok(frame),
            _ => match self.crew.failures.pop() {
                Some(failure) => bail!("the env cannot render: {}", failure.cause),
                None => bail!("a worker broke the protocol"),
            },
        }
    }
}
