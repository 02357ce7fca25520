//! Bringing a shard's envs into line with an assignment, and accounting for those that fail.

use anyhow::{Context, Result, bail, ensure};
use troupe_common::scenes::{Assignment, Scene, distinct};
use troupe_common::spaces::{SpaceTrees, Spaces};

use super::memory::{self, GroupMemory};
use super::plan::{Unit, UnitSize};
use super::screen::Screen;
use super::worker::{Activity, Call, Failure, Reply, Request};
use super::{Shard, feedback, locate, name_envs};

/// Two failed resets of a unit within this many steps of the shard are taken for no accident.
const SUSPICION_STEPS: u64 = 10_000;

/// A unit as its worker has it.
#[derive(Clone)]
pub struct Standing {
    index: usize,
    scenes: Vec<Scene>,
    can_be_told: bool,
}

/// Why a shard must be built again.
#[derive(Debug)]
pub struct Fault {
    pub message: String,
    /// The ids of the scenes to blame.
    pub scenes: Vec<u32>,
    /// The ids of the units that failed, where that is known.
    pub units: Vec<usize>,
    /// Whether some other env got further.
    pub host_works: bool,
}

impl Shard {
    /// Makes and resets only the envs that must be: those that are missing, and those whose scenes
    /// have changed and that cannot be told so. No group may be in mid-step.
    ///
    /// If [`Self::has_failed`] afterwards, another try may do better. An error is final.
    pub fn build(&mut self, assignment: &Assignment) -> Result<()> {
        self.crew.failures.clear();
        self.plan.assign(assignment, self.setup.order);
        if let Some(size) = self.bring_up(&self.plan.units.clone())? {
            const ADVICE: &str =
                "the factory must make `num_envs` envs, or the same number every time";
            ensure!(self.spaces.is_none(), ADVICE);
            self.plan = self.setup.plan(self.crew.size(), UnitSize::Fixed(size))?;
            self.plan.assign(assignment, self.setup.order);
            (self.standing, self.renewed) = (vec![None; self.plan.units.len()], Vec::new());
            ensure!(self.bring_up(&self.plan.units.clone())?.is_none(), ADVICE);
        }
        // If nothing has ever worked, only a change of scene could help.
        let is_final = |failure: &&Failure| {
            !self.has_been_ready && (failure.is_mistake || assignment.scenes.is_empty())
        };
        if let Some(failure) = self.crew.failures.iter().find(is_final) {
            bail!(self.describe(failure, None));
        }
        self.has_been_ready |= !self.has_failed();
        Ok(())
    }

    /// Accounts for the failures since the last build. No group may be in mid-step.
    pub fn take_fault(&mut self) -> Result<Fault> {
        let failures = std::mem::take(&mut self.crew.failures);
        let blamed =
            |failure: &Failure| failure.scene.clone().or_else(|| self.scene_of(failure.activity?));
        let mut scenes: Vec<_> = failures.iter().map(blamed).collect();
        let first = failures.first().expect("the shard has failed");
        let mut host_works = self.has_been_ready;
        if let Some(Activity { unit, call: call @ (Call::Build | Call::Reset) }) = first.activity {
            let Unit { worker, scenes: held, .. } = self.plan.units[unit].clone();
            host_works |= self.plan.units[..unit].iter().any(|other| other.worker == worker);
            // A search loads every scene of the unit, which one stray crash is not worth.
            let last = self.failed_at.insert(unit, self.steps);
            let is_stray = call == Call::Reset
                && self.has_been_ready
                && last.is_none_or(|then| self.steps - then > SUSPICION_STEPS);
            if scenes[0].is_none() && !is_stray {
                scenes[0] = self.find_failing_scene(unit)?;
                host_works |= scenes[0].as_ref() != held.first();
            }
        }
        let message = self.describe(first, scenes[0].as_ref());
        let scenes = distinct(&scenes.into_iter().flatten().collect::<Vec<_>>());
        let units = failures.iter().filter_map(|failure| Some(failure.activity?.unit)).collect();
        Ok(Fault {
            message,
            units,
            scenes: scenes.iter().map(|scene| scene.id).collect(),
            host_works,
        })
    }

    /// Leaves the workers of `units` with those and no others. Gives the size that the factory
    /// insists on, if that is not the plan's.
    pub(super) fn bring_up(&mut self, units: &[Unit]) -> Result<Option<usize>> {
        let mut workers: Vec<_> = units.iter().map(|unit| unit.worker).collect();
        workers.sort();
        workers.dedup();
        for unit in self.plan.units.iter().filter(|unit| !self.crew.is_up(unit.worker)) {
            self.standing[unit.id] = None;
        }
        self.crew.revive(&workers, &self.setup, &self.file)?;

        let (keep, make): (Vec<_>, Vec<_>) = units.iter().partition(|unit| {
            self.standing[unit.id].as_ref().is_some_and(|had| {
                had.index == unit.index && (had.can_be_told || had.scenes == unit.scenes)
            })
        });
        let of = |units: &[&Unit], worker: usize| {
            units.iter().filter(|unit| unit.worker == worker).map(|&unit| unit.clone()).collect()
        };
        let request = |worker| Request::Build { make: of(&make, worker), keep: of(&keep, worker) };
        let replies = self.crew.ask(&workers, request, &mut [])?;
        self.renewed.extend(make.iter().map(|unit| unit.id));
        for Unit { id, index, scenes, .. } in units.iter().cloned() {
            self.standing[id] = Some(Standing { index, scenes, can_be_told: false });
        }
        let mut trees = Vec::new();
        for reply in replies {
            match reply {
                Reply::Built { spaces, can_be_told, takes_episodes, fingerprints } => {
                    self.takes_episodes &= takes_episodes;
                    trees.extend(spaces);
                    self.fingerprints.extend(fingerprints);
                    for id in can_be_told {
                        self.standing[id].iter_mut().for_each(|unit| unit.can_be_told = true);
                    }
                }
                Reply::Resized(size) => return Ok(Some(size)),
                _ => bail!("a worker broke the protocol"),
            }
        }
        trees.into_iter().try_for_each(|trees| self.adopt_spaces(trees))?;
        if !self.has_failed() {
            self.attach(&workers)?;
        }
        Ok(None)
    }

    fn adopt_spaces(&mut self, trees: SpaceTrees) -> Result<()> {
        let spaces = Spaces::try_from(trees)?.for_network(&self.setup.network)?;
        if let Some(first) = &self.spaces {
            return first.check_same(&spaces).context("the envs do not all have the same spaces");
        }
        let groups = &self.plan.groups;
        self.memory = memory::map_groups(&self.file, groups, &spaces)
            .context("cannot map shared memory for the envs")?;
        self.screens = groups.iter().map(|&envs| Screen::new(envs)).collect();
        self.workers_of_group =
            (0..groups.len()).map(|group| self.plan.workers_of(group)).collect();
        self.spaces = Some(spaces);
        Ok(())
    }

    fn attach(&mut self, workers: &[usize]) -> Result<()> {
        let groups: Vec<_> = self.memory.iter().map(GroupMemory::layout).cloned().collect();
        for reply in self.crew.ask(
            workers,
            |_| Request::Attach { groups: groups.clone() },
            &mut self.memory,
        )? {
            if let Reply::Attached(notices) = reply {
                self.notices.extend(notices);
            }
        }
        self.screen_renewed();
        Ok(())
    }

    pub(super) fn screen_renewed(&mut self) {
        let Self { plan, spaces, memory, screens, renewed, .. } = self;
        let spaces = spaces.as_ref().expect("an env has been made");
        for unit in renewed.iter().map(|&id| &plan.units[id]) {
            screens[unit.group].forget(unit.rows());
            feedback::open(&mut memory[unit.group].arrays_mut(), spaces, unit.rows());
        }
        for (group, (screen, memory)) in screens.iter_mut().zip(memory).enumerate() {
            let locate = |row, scene| locate(plan, group, row, scene);
            screen.check_observations(&mut memory.arrays_mut(), spaces, &locate);
        }
    }

    /// The scene that a unit was in, if that is certain.
    fn scene_of(&self, Activity { unit, call }: Activity) -> Option<Scene> {
        let unit = self.plan.units.get(unit)?;
        if matches!(call, Call::Build | Call::Reset) {
            return unit.only_scene().cloned();
        }
        let ids = &self.view(unit.group).scene_ids[unit.rows()];
        unit.scenes.iter().find(|scene| ids.iter().all(|&id| id == scene.id as i32)).cloned()
    }

    /// A unit that fails to load one of several scenes does not say which. So try each alone.
    fn find_failing_scene(&mut self, id: usize) -> Result<Option<Scene>> {
        let unit = self.plan.units[id].clone();
        for scene in distinct(&unit.scenes) {
            tracing::info!("trying scene {:?} alone, to find the one that fails", scene.name);
            self.bring_up(&[Unit { scenes: vec![scene.clone(); unit.size], ..unit.clone() }])?;
            self.standing[id] = None;
            if !std::mem::take(&mut self.crew.failures).is_empty() {
                return Ok(Some(scene));
            }
        }
        Ok(None)
    }

    fn describe(&self, failure: &Failure, scene: Option<&Scene>) -> String {
        let Failure { cause, activity, is_mistake, .. } = failure;
        match activity.and_then(|Activity { unit, call }| Some((self.plan.units.get(unit)?, call)))
        {
            // Such a mistake is in the config, and not in this one env.
            Some((_, Call::Build)) if *is_mistake => cause.clone(),
            Some((unit, call)) => {
                let envs = name_envs(unit.index..unit.index + unit.size, scene);
                let gap = if cause.contains('\n') { '\n' } else { ' ' };
                format!("{envs} failed {call}:{gap}{cause}")
            }
            None => cause.clone(),
        }
    }
}
