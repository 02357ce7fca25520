//! An actor's envs, of whatever kind, behind one batch interface.
//!
//! Envs step in groups. A step is begun and finished apart, so that one group's inference can run
//! while another steps. If a worker fails, its envs give broken steps until the next build.

mod building;
mod crew;
mod directing;
mod feedback;
mod memory;
pub mod native;
mod plan;
mod python;
mod screen;
mod worker;

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use troupe_common::config::{EnvConfig, LimitsConfig, NetworkConfig, SceneOrder};
use troupe_common::rollout::Invalid;
use troupe_common::scenes::Scene;
use troupe_common::spaces::Spaces;
use troupe_common::wire::{Fingerprints, Ready};

pub use self::building::Fault;
use self::building::Standing;
use self::crew::Crew;
pub use self::crew::Source;
pub use self::directing::Opening;
use self::memory::GroupMemory;
pub use self::memory::View;
use self::plan::{Plan, UnitSize};
pub use self::plan::{Sizes, Unit};
use self::screen::Screen;
pub use self::worker::Measured;
use self::worker::{Reply, Request};
use crate::Interrupt;

/// Everything about a shard that cannot change while it lives.
#[derive(Clone, PartialEq)]
pub struct Setup {
    pub env: EnvConfig,
    /// It decides the inputs.
    pub network: NetworkConfig,
    pub python: Option<PathBuf>,
    pub data_root: Option<PathBuf>,
    /// At zero, native envs run on the calling thread. Python always gets a process.
    pub workers: usize,
    /// For simulators.
    pub devices: Vec<String>,
    pub sizes: Sizes,
    pub order: SceneOrder,
    pub limits: LimitsConfig,
    /// If set, a factory is always asked for this `num_envs`.
    pub vector_size: Option<usize>,
    /// Whether a vector env that is larger than `sizes` is taken as it is.
    pub may_grow: bool,
    pub renders: bool,
    /// A split that will be wanted later, and had better be found missing now.
    pub later_split: Option<String>,
    /// Whether Python gets the terminal, for a debugger.
    pub is_foreground: bool,
}

impl Setup {
    fn plan(&self, workers: usize, unit_size: UnitSize) -> Result<Plan> {
        let unit_size = match (unit_size, self.vector_size) {
            (UnitSize::AsAsked, Some(size)) => UnitSize::Fixed(size),
            _ => unit_size,
        };
        let envs = match unit_size {
            UnitSize::Fixed(size) if self.may_grow => self.sizes.envs.max(size),
            _ => self.sizes.envs,
        };
        Plan::new(Sizes { envs, ..self.sizes }, workers, &self.devices, unit_size)
    }
}

pub struct Shard {
    setup: Setup,
    crew: Crew,
    catalogue: Vec<Scene>,
    fingerprints: Fingerprints,
    plan: Plan,
    /// For each unit of the plan: what its worker has, if anything.
    standing: Vec<Option<Standing>>,
    /// The ids of the units that have been made since this was last taken.
    renewed: Vec<usize>,
    /// This and the next three are empty until an env has been made.
    spaces: Option<Spaces>,
    memory: Vec<GroupMemory>,
    screens: Vec<Screen>,
    workers_of_group: Vec<Vec<usize>>,
    file: File,
    has_been_ready: bool,
    takes_episodes: bool,
    takes_seed: bool,
    notices: BTreeSet<String>,
    /// Of any group.
    steps: u64,
    /// `steps` when each unit last failed to load.
    failed_at: HashMap<usize, u64>,
}

impl Shard {
    /// Starts the workers, and has them load the env's code. There are no envs until the first build.
    pub fn start(setup: Setup, source: Source, interrupt: &Interrupt) -> Result<Self> {
        let file = memory::create().context("cannot create shared memory")?;
        let mut crew = Crew::new(source, &setup, interrupt.clone());
        let loaded = crew.revive(&Vec::from_iter(0..crew.size()), &setup, &file)?.pop();
        if let Some(failure) = crew.failures.pop() {
            bail!(failure.cause);
        }
        let Some(Reply::Loaded { scenes, takes_num_envs, takes_seed, fingerprints }) = loaded
        else {
            bail!("a worker broke the protocol");
        };
        let unit_size = if takes_num_envs { UnitSize::AsAsked } else { UnitSize::Fixed(1) };
        let plan = setup.plan(crew.size(), unit_size)?;
        let scene = |(name, episodes)| Scene { id: 0, name, episodes };
        Ok(Self {
            catalogue: scenes.into_iter().map(scene).collect(),
            standing: vec![None; plan.units.len()],
            renewed: Vec::new(),
            spaces: None,
            memory: Vec::new(),
            screens: Vec::new(),
            workers_of_group: Vec::new(),
            fingerprints,
            has_been_ready: false,
            takes_episodes: true,
            notices: BTreeSet::new(),
            takes_seed,
            steps: 0,
            failed_at: HashMap::new(),
            setup,
            crew,
            plan,
            file,
        })
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// The scenes that the factory lists.
    pub fn catalogue(&self) -> &[Scene] {
        &self.catalogue
    }

    /// Fills in the numbers of episodes, for a factory that counts them only when asked, and drops
    /// the scenes that turn out to have none.
    pub fn count_episodes(&self, scenes: Vec<Scene>, interrupt: &Interrupt) -> Result<Vec<Scene>> {
        let Source::Native(factory) = &self.crew.source else { return Ok(scenes) };
        let mut counted = Vec::new();
        for scene in scenes {
            interrupt.check()?;
            match factory.count_episodes(&scene.name)? {
                Some(0) => {}
                count => counted.push(Scene { episodes: count.unwrap_or(scene.episodes), ..scene }),
            }
        }
        Ok(counted)
    }

    pub fn fingerprints(&self) -> &Fingerprints {
        &self.fingerprints
    }

    /// What the user should know of how the env is read.
    pub fn notices(&self) -> &BTreeSet<String> {
        &self.notices
    }

    /// This, and all that follows, is only for a shard that has been built.
    pub fn spaces(&self) -> &Spaces {
        self.spaces.as_ref().expect("the shard has been built")
    }

    /// The number of envs in each group.
    pub fn groups(&self) -> &[usize] {
        &self.plan.groups
    }

    pub fn ready(&self, assignment: u64) -> Ready {
        Ready {
            assignment,
            spaces: self.spaces().clone(),
            groups: self.groups().to_vec(),
            fingerprints: self.fingerprints.clone(),
            episodes: self.plan.episodes(),
        }
    }

    /// The units that have been made since the last call, and so are in new episodes.
    pub fn take_renewed(&mut self) -> impl Iterator<Item = &Unit> {
        self.renewed.drain(..).map(|id| &self.plan.units[id])
    }

    /// `actions` has a [raw](troupe_common::action) row for each env.
    pub fn begin_step(&mut self, group: usize, actions: &[f32]) {
        let actions = self.spaces().layout().for_env(actions);
        self.memory[group].lend(&actions);
        self.crew.send(&self.workers_of_group[group], |_| Request::Step { group }, &self.memory);
    }

    /// Steps must be finished in the order that they were begun. The only error is an interrupt.
    pub fn finish_step(&mut self, group: usize) -> Result<Measured> {
        let mut measured = Measured::new();
        for reply in self.crew.receive(&self.workers_of_group[group], &mut self.memory)? {
            if let Reply::Measured(rows) = reply {
                measured.extend(rows);
            }
        }
        self.memory[group].take_back();
        self.steps += 1;
        let Self { plan, crew, spaces, memory, screens, .. } = self;
        let suspects = if crew.failures.is_empty() { &[] } else { &plan.units[..] };
        let dead = suspects.iter().filter(|unit| unit.group == group && !crew.is_up(unit.worker));
        let (spaces, mut arrays) =
            (spaces.as_ref().expect("the shard has been built"), memory[group].arrays_mut());
        feedback::feed(&mut arrays, spaces);
        screens[group].check_step(arrays, dead.flat_map(Unit::rows), spaces, &|row, scene| {
            locate(plan, group, row, scene)
        });
        Ok(measured)
    }

    /// Only for a group that is not in mid-step.
    pub fn view(&self, group: usize) -> View<'_> {
        self.memory[group].view(&self.screens[group].is_broken)
    }

    /// The unusable values that the group's envs have given since the last call.
    pub fn take_invalid(&mut self, group: usize) -> Invalid {
        std::mem::take(&mut self.screens[group].invalid)
    }

    /// Whether a worker has failed since the last build.
    pub fn has_failed(&self) -> bool {
        !self.crew.failures.is_empty()
    }
}

fn locate(plan: &Plan, group: usize, row: usize, scene_id: i32) -> String {
    let unit = plan.unit_at(group, row);
    let index = unit.index + row - unit.row;
    let scene = unit.scenes.iter().find(|scene| scene.id as i32 == scene_id);
    name_envs(index..index + 1, scene)
}

fn name_envs(indices: std::ops::Range<usize>, scene: Option<&Scene>) -> String {
    let scene = scene.map_or(String::new(), |scene| format!(" (scene {:?})", scene.name));
    match indices.len() {
        1 => format!("env {}{scene}", indices.start),
        _ => format!("envs {} to {}{scene}", indices.start, indices.end - 1),
    }
}
