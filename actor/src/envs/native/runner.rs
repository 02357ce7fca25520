//! Answers a worker's requests with native envs, on whatever thread it is given.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use troupe_common::rollout::Outcome;

use super::{BadScene, Env, Factory};
use crate::envs::memory::GroupMemory;
use crate::envs::worker::{Activity, Call, Failure, Measured, Reply, Request};
use crate::envs::{Opening, Unit};

pub struct Job {
    request: Request,
    /// The whole group's, for a step.
    actions: Vec<i64>,
}

impl Job {
    pub fn new(request: Request, memory: &[GroupMemory]) -> Self {
        let actions = match request {
            Request::Step { group } => memory[group].actions().to_vec(),
            _ => Vec::new(),
        };
        Self { request, actions }
    }
}

/// What some neighbouring envs of one group gave.
#[derive(Default)]
struct Rows {
    group: usize,
    first: usize,
    observations: Vec<Vec<u8>>,
    scene_ids: Vec<i32>,
    /// These are empty after a reset alone.
    rewards: Vec<f32>,
    outcomes: Vec<Outcome>,
    /// Each with its row in the group.
    final_observations: Vec<(usize, Vec<Vec<u8>>)>,
}

pub struct Output(Reply, Vec<Rows>);

impl Output {
    pub fn write_to(self, memory: &mut [GroupMemory]) -> Reply {
        fn put<T: Copy>(array: &mut [T], at: usize, values: &[T]) {
            array[at..][..values.len()].copy_from_slice(values);
        }
        for rows in self.1 {
            let mut arrays = memory[rows.group].arrays_mut();
            put(arrays.scene_ids, rows.first, &rows.scene_ids);
            put(arrays.rewards, rows.first, &rows.rewards);
            put(arrays.outcomes, rows.first, &rows.outcomes);
            for (array, leaf) in arrays.observations.iter_mut().zip(&rows.observations) {
                put(array, rows.first * leaf.len() / rows.scene_ids.len(), leaf);
            }
            for (row, leaves) in &rows.final_observations {
                for (array, leaf) in arrays.final_observations.iter_mut().zip(leaves) {
                    put(array, row * leaf.len(), leaf);
                }
            }
        }
        self.0
    }
}

struct Slot {
    unit: Unit,
    env: Box<dyn Env>,
    /// Absent until its first reset.
    scene_id: Option<i32>,
    role: Role,
}

#[derive(PartialEq)]
enum Role {
    /// It resets itself.
    Free,
    Directed,
    /// Its directed episode has ended.
    Resting,
}

impl Slot {
    fn reset(&mut self, status: &AtomicU32) -> Result<(), Failure> {
        let scene = attempt(status, &self.unit, Call::Reset, || self.env.reset())?;
        self.scene_id = Some(scene.map_or(-1, |id| id as i32));
        Ok(())
    }

    fn observe(&self, rows: &mut Rows) {
        if rows.scene_ids.is_empty() {
            (rows.group, rows.first) = (self.unit.group, self.unit.row);
        }
        self.env.observe(&mut rows.observations);
        rows.scene_ids.extend(self.scene_id);
    }
}

pub struct Runner {
    factory: Arc<dyn Factory>,
    status: Arc<AtomicU32>,
    leaves: usize,
    /// By group, and then by row.
    slots: BTreeMap<(usize, usize), Slot>,
}

impl Runner {
    pub fn new(factory: Arc<dyn Factory>, status: Arc<AtomicU32>) -> Self {
        let leaves = factory.spaces().observation.flatten().len();
        Self { factory, status, leaves, slots: BTreeMap::new() }
    }

    pub fn run(&mut self, Job { request, actions }: Job) -> Result<Output, Failure> {
        Ok(match request {
            Request::Load => Output(
                Reply::Loaded {
                    scenes: self.factory.scenes(),
                    takes_num_envs: false,
                    takes_seed: false,
                    fingerprints: (self.factory.fingerprints().into_iter())
                        .chain([("Troupe's release".into(), env!("CARGO_PKG_VERSION").into())])
                        .collect(),
                },
                Vec::new(),
            ),
            Request::Build { make, keep } => Output(self.build(make, keep)?, Vec::new()),
            Request::Open { openings } => {
                self.open(&openings);
                Output(Reply::Done, self.reset_new()?)
            }
            Request::Render { unit, .. } => {
                let slot = self.slots.values_mut().find(|slot| slot.unit.id == unit);
                let frame = slot.expect("it was made before").env.render();
                Output(Reply::Frame(frame.map_err(|error| Failure::new(error, None))?), Vec::new())
            }
            Request::Attach { .. } => Output(Reply::Done, self.reset_new()?),
            Request::Step { group } => self.step(group, &actions)?,
        })
    }

    fn build(&mut self, make: Vec<Unit>, keep: Vec<Unit>) -> Result<Reply, Failure> {
        let mut old = std::mem::take(&mut self.slots);
        for unit in keep {
            let mut slot = old.remove(&(unit.group, unit.row)).expect("it was made before");
            if slot.unit.scenes != unit.scenes {
                slot.env.set_scenes(&unit.scenes);
            }
            self.slots.insert((unit.group, unit.row), Slot { unit, ..slot });
        }
        drop(old);
        for unit in make {
            let env = attempt(&self.status, &unit, Call::Build, || self.factory.make(&unit))?;
            self.slots.insert(
                (unit.group, unit.row),
                Slot { unit, env, scene_id: None, role: Role::Free },
            );
        }
        Ok(Reply::Built {
            spaces: vec![self.factory.spaces()],
            can_be_told: self.slots.values().map(|slot| slot.unit.id).collect(),
            takes_episodes: true,
            fingerprints: Default::default(),
        })
    }

    fn open(&mut self, openings: &[Opening]) {
        let by_unit: BTreeMap<_, _> =
            openings.iter().map(|opening| (opening.unit, opening)).collect();
        for slot in self.slots.values_mut() {
            if let Some(opening) = by_unit.get(&slot.unit.id) {
                slot.env.prepare(opening.seed, opening.episode);
                (slot.scene_id, slot.role) = (None, Role::Directed);
            }
        }
    }

    fn reset_new(&mut self) -> Result<Vec<Rows>, Failure> {
        let mut all = Vec::new();
        for slot in self.slots.values_mut().filter(|slot| slot.scene_id.is_none()) {
            slot.reset(&self.status)?;
            let mut rows = Rows { observations: vec![Vec::new(); self.leaves], ..Rows::default() };
            slot.observe(&mut rows);
            all.push(rows);
        }
        Ok(all)
    }

    fn step(&mut self, group: usize, actions: &[i64]) -> Result<Output, Failure> {
        let mut measured = Measured::new();
        let mut rows = Rows { observations: vec![Vec::new(); self.leaves], ..Rows::default() };
        for (&(_, row), slot) in self.slots.range_mut((group, 0)..(group + 1, 0)) {
            let (reward, outcome) = match slot.role {
                Role::Resting => (0.0, Outcome::Void),
                _ => attempt(&self.status, &slot.unit, Call::Step, || slot.env.step(actions[row]))?,
            };
            rows.rewards.push(reward);
            rows.outcomes.push(outcome);
            if outcome.ends_episode() {
                let mut leaves = vec![Vec::new(); self.leaves];
                slot.env.observe(&mut leaves);
                rows.final_observations.push((row, leaves));
                measured.insert(row, slot.env.measures());
                match slot.role {
                    Role::Free => slot.reset(&self.status)?,
                    _ => slot.role = Role::Resting,
                }
            }
            slot.observe(&mut rows);
        }
        Ok(Output(Reply::Measured(measured), vec![rows]))
    }
}

/// One call of an env, announced beforehand in case it never returns.
fn attempt<T>(
    status: &AtomicU32,
    unit: &Unit,
    call: Call,
    work: impl FnOnce() -> Result<T>,
) -> Result<T, Failure> {
    let activity = Activity { unit: unit.id, call };
    status.store(activity.encode(), Ordering::Relaxed);
    work().map_err(|error| Failure {
        scene: error.downcast_ref().map(|bad: &BadScene| bad.scene.clone()),
        ..Failure::new(error, Some(activity))
    })
}
