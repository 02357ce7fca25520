//! Gathering a data set: trajectories are handed on as they end, so that any number fit in memory.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use troupe_common::SEED_LIMIT;
use troupe_common::config::Config;
use troupe_common::scenes::{self, Assignment, Scene};
use troupe_common::spaces::Spaces;

use crate::collector::{Collector, Gatherer, Trajectory};
use crate::policies::Behaviour;
use crate::site::Purpose;
use crate::{Interrupt, Site};

/// As in training, this many steps that are kept cancel one failure.
const STEPS_TO_A_FAILURE: u64 = 1_000;

#[derive(Clone, Copy)]
pub enum Amount {
    /// Exactly this many. Episodes that are under way at the end are handed on as they stand.
    Steps(u64),
    /// This many whole ones, shared evenly among the envs.
    Episodes(u64),
}

pub struct Collection<'a> {
    config: &'a Config,
    gatherer: Gatherer,
    assignment: Assignment,
    /// By id.
    pub scenes: Vec<Scene>,
    /// Crashes, hangs, and steps with unusable values.
    pub failures: u64,
    interrupt: &'a Interrupt,
}

impl<'a> Collection<'a> {
    /// Builds `eval.envs` envs, on the `wanted` scenes or else those of training. Long episodes wait
    /// in `spill`.
    pub fn new(
        config: &'a Config,
        wanted: &[String],
        site: &Site,
        spill: &Path,
        interrupt: &'a Interrupt,
    ) -> Result<Self> {
        let setup = site.for_rounds(config, config.eval.envs);
        let mut collector = Collector::launch(setup, Default::default(), interrupt)?;
        let catalogue = collector.shard().catalogue();
        let scenes = match wanted {
            [] => scenes::split(config, catalogue)?.training,
            _ => scenes::resolve(wanted, catalogue).context("`--scenes`")?,
        };
        let assignment = Assignment {
            scenes: scenes::arrange(scenes.clone(), config.fleet.scene_order, config.eval.seed),
            first_seed: Purpose::Collecting.first_seed(config.eval.seed) as u32,
            ..Default::default()
        };
        collector.build(&assignment)?;
        collector.check()?;
        let gatherer = Gatherer::new(collector, spill.to_owned());
        Ok(Self { config, gatherer, assignment, scenes, failures: 0, interrupt })
    }

    pub fn spaces(&self) -> &Spaces {
        self.gatherer.collector.shard().spaces()
    }

    /// Whatever stops it early, what there is by then goes to `keep`, unless that is what failed.
    /// `progress` is told how much of `amount` there is.
    pub fn run(
        &mut self,
        behaviour: &Behaviour,
        amount: Amount,
        keep: &mut dyn FnMut(Trajectory) -> Result<()>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let mut can_keep = true;
        let mut noted = |trajectory| keep(trajectory).inspect_err(|_| can_keep = false);
        let result = self.gather(behaviour, amount, &mut noted, progress);
        self.gatherer.break_off();
        let mut rest = self.gatherer.take().0.into_iter().filter(|_| can_keep);
        result.and(rest.try_for_each(keep))
    }

    fn gather(
        &mut self,
        behaviour: &Behaviour,
        amount: Amount,
        keep: &mut dyn FnMut(Trajectory) -> Result<()>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let Config { eval, limits, .. } = self.config;
        if let Amount::Episodes(count) = amount {
            self.gatherer.limit_episodes(count as usize);
        }
        // In steps.
        let mut debt = 0u64;
        loop {
            let (done, most) = match amount {
                Amount::Steps(count) => {
                    (self.gatherer.step_count, count - self.gatherer.step_count)
                }
                Amount::Episodes(_) => (self.gatherer.episode_count, u64::MAX),
            };
            progress(done);
            if matches!(amount, Amount::Steps(count) | Amount::Episodes(count) if done == count) {
                return Ok(());
            }
            self.interrupt.check()?;
            let invalid = self.gatherer.round(behaviour, most)?;
            for trajectory in self.gatherer.take().0 {
                debt = debt.saturating_sub(trajectory.steps);
                keep(trajectory)?;
            }
            ensure!(
                matches!(amount, Amount::Steps(_))
                    || self.gatherer.unfinished().all(|episode| episode.steps < eval.max_steps),
                "an episode has not ended in {} steps, which is `--max-steps`: raise that, or ask for `--steps`",
                eval.max_steps
            );
            let mut fault = self.gatherer.collector.take_fault()?.map(|fault| fault.message);
            let mut trouble = (invalid.count > 0).then_some(invalid.first);
            while let Some(cause) = fault.clone().or(trouble.take()) {
                (debt, self.failures) = (debt + STEPS_TO_A_FAILURE, self.failures + 1);
                ensure!(
                    debt.div_ceil(STEPS_TO_A_FAILURE) < limits.failures,
                    "the envs keep failing, past `limits.failures`. The last failure: {cause}"
                );
                tracing::warn!("{}", cause.trim_end());
                if fault.is_some() {
                    fault = self.rebuild()?;
                }
            }
        }
    }

    /// With new seeds. Gives the fault, if that fails too.
    fn rebuild(&mut self) -> Result<Option<String>> {
        let envs = self.gatherer.collector.shard().groups().iter().sum::<usize>() as u64;
        let next = (u64::from(self.assignment.first_seed) + envs) % (SEED_LIMIT - envs);
        self.assignment.first_seed = next as u32;
        self.gatherer.build(&self.assignment)?;
        Ok(self.gatherer.collector.take_fault()?.map(|fault| fault.message))
    }
}
