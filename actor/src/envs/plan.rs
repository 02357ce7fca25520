//! How an actor's envs are divided among calls of the factory, groups, workers and devices.

use std::ops::Range;

use anyhow::{Result, ensure};
use serde::Serialize;
use troupe_common::config::SceneOrder;
use troupe_common::even_split;
use troupe_common::scenes::{Assignment, Scene, deal, distinct};

/// What an actor asks of a plan.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizes {
    pub envs: usize,
    pub max_group: usize,
    /// Two let inference and stepping overlap.
    pub min_groups: usize,
}

/// How many envs one call of the factory makes.
#[derive(Clone, Copy, Debug)]
pub enum UnitSize {
    Fixed(usize),
    /// It takes `num_envs`.
    AsAsked,
}

/// One call of the factory.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Unit {
    /// Its place in the plan.
    pub id: usize,
    #[serde(skip)]
    pub worker: usize,
    pub group: usize,
    /// Of its first env, within the group.
    pub row: usize,
    pub size: usize,
    pub device: Option<String>,
    /// Both are its first env's. The others count on from there, as in Gymnasium's vector envs.
    pub index: usize,
    pub seed: usize,
    /// At least one for each env, if the run has any.
    pub scenes: Vec<Scene>,
}

impl Unit {
    pub fn rows(&self) -> Range<usize> {
        self.row..self.row + self.size
    }

    pub fn only_scene(&self) -> Option<&Scene> {
        self.scenes.first().filter(|first| self.scenes.iter().all(|scene| scene == *first))
    }
}

#[derive(Default)]
pub struct Plan {
    /// The number of envs in each.
    pub groups: Vec<usize>,
    /// By group, and then by row.
    pub units: Vec<Unit>,
    /// Unit k is on device k mod this.
    devices: usize,
}

impl Plan {
    pub fn new(
        Sizes { envs, max_group, min_groups }: Sizes,
        workers: usize,
        devices: &[String],
        unit_size: UnitSize,
    ) -> Result<Self> {
        // The smallest thing that can be placed.
        let grain = match unit_size {
            UnitSize::Fixed(size) => size,
            UnitSize::AsAsked => 1,
        };
        ensure!(
            (1..=envs).contains(&grain),
            "the factory makes {grain} envs at a time, but this actor is to run {envs}: raise \
             `fleet.envs`, or give the factory a `num_envs` parameter"
        );
        let grains = envs / grain;
        let group_count = grains.div_ceil((max_group / grain).max(1)).max(min_groups).min(grains);

        let (mut groups, mut units, mut next_worker) = (Vec::new(), Vec::new(), 0);
        for (group, group_grains) in even_split(grains, group_count).enumerate() {
            let mut row = 0;
            let parts = even_split(group_grains, workers.min(group_grains));
            for (part, worker_grains) in parts.enumerate() {
                let sizes = match unit_size {
                    UnitSize::Fixed(size) => vec![size; worker_grains],
                    UnitSize::AsAsked => {
                        even_split(worker_grains, devices.len().clamp(1, worker_grains)).collect()
                    }
                };
                for size in sizes {
                    let (id, worker) = (units.len(), (next_worker + part) % workers);
                    let device = devices.get(id % devices.len().max(1)).cloned();
                    units.push(Unit { id, worker, group, row, size, device, ..Unit::default() });
                    row += size;
                }
            }
            groups.push(row);
            // The next group's larger parts go to the workers that got this one's smaller ones.
            next_worker += group_grains;
        }
        Ok(Self { devices: devices.len().clamp(1, units.len()), groups, units })
    }

    /// Gives every unit its number, its seed and its scenes, of which it keeps what it can.
    pub fn assign(&mut self, assignment: &Assignment, order: SceneOrder) {
        let mut place = 0;
        for unit in &mut self.units {
            unit.index = assignment.first_index as usize + place;
            unit.seed = assignment.first_seed as usize + place;
            place += unit.size;
        }
        let (held, envs): (Vec<Vec<_>>, Vec<Vec<_>>) = (0..self.devices)
            .map(|device| self.units[device..].iter().step_by(self.devices))
            .map(|units| units.map(|unit| (unit.scenes.clone(), unit.size)).unzip())
            .unzip();
        let held_by_device: Vec<_> = held.iter().map(|shares| shares.concat()).collect();
        let envs_by_device: Vec<_> = envs.iter().map(|envs| envs.iter().sum()).collect();
        let shares = deal(&held_by_device, &envs_by_device, &assignment.scenes, order);
        for (device, share) in shares.iter().enumerate() {
            let units = self.units[device..].iter_mut().step_by(self.devices);
            for (unit, share) in units.zip(deal(&held[device], &envs[device], share, order)) {
                unit.scenes = if unit.size == 1 { distinct(&share) } else { share };
            }
        }
    }

    pub fn workers_of(&self, group: usize) -> Vec<usize> {
        let units = self.units.iter().filter(|unit| unit.group == group);
        let mut workers: Vec<_> = units.map(|unit| unit.worker).collect();
        workers.dedup();
        workers
    }

    pub fn unit_at(&self, group: usize, row: usize) -> &Unit {
        &self.units[self.units.partition_point(|unit| (unit.group, unit.row) <= (group, row)) - 1]
    }

    /// For each env, the episodes in its scenes. Empty if no scene says.
    pub fn episodes(&self) -> Vec<u64> {
        let of_unit = |unit: &Unit| distinct(&unit.scenes).iter().map(|scene| scene.episodes).sum();
        let counts = self.units.iter().flat_map(|unit| vec![of_unit(unit); unit.size]);
        Some(counts.collect::<Vec<u64>>())
            .filter(|all| all.iter().any(|&n| n > 0))
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(envs: usize, max_group: usize, workers: usize, unit_size: UnitSize) -> Plan {
        Plan::new(Sizes { envs, max_group, min_groups: 2 }, workers, &[], unit_size).unwrap()
    }

    #[test]
    fn groups_overlap_and_fit_in_a_batch() {
        assert_eq!(plan(1, 64, 1, UnitSize::Fixed(1)).groups, [1]);
        assert_eq!(plan(21, 64, 1, UnitSize::Fixed(1)).groups, [11, 10]);
        assert_eq!(plan(100, 32, 3, UnitSize::AsAsked).groups, [25; 4]);
    }

    #[test]
    fn a_vector_env_of_fixed_size_is_never_split() {
        assert_eq!(plan(20, 64, 2, UnitSize::Fixed(6)).groups, [12, 6]);
        assert_eq!(plan(7, 64, 2, UnitSize::Fixed(6)).groups, [6]);
    }

    #[test]
    fn workers_get_even_loads_and_every_env_its_own_seed() {
        for unit_size in [UnitSize::Fixed(1), UnitSize::AsAsked] {
            for (envs, workers) in [(4, 4), (10, 3), (23, 5), (64, 7)] {
                let mut plan = plan(envs, 8, workers, unit_size);
                plan.assign(
                    &Assignment { first_seed: 500, ..Default::default() },
                    SceneOrder::Given,
                );
                for worker in 0..workers {
                    let units = plan.units.iter().filter(|unit| unit.worker == worker);
                    let load: usize = units.map(|unit| unit.size).sum();
                    assert!((envs / workers..=envs.div_ceil(workers)).contains(&load));
                }
                let seeds = plan.units.iter().flat_map(|unit| unit.seed..unit.seed + unit.size);
                assert!(seeds.eq(500..500 + envs));
            }
        }
    }

    #[test]
    fn devices_go_round_robin_and_are_balanced_by_size() {
        let sizes = Sizes { envs: 4, max_group: 4, min_groups: 1 };
        let mut plan = Plan::new(sizes, 1, &["a".into(), "b".into()], UnitSize::Fixed(1)).unwrap();
        let scene = |(id, episodes)| Scene { id, name: String::new(), episodes };
        let scenes = (0..).zip([10, 20, 30, 40]).map(scene).collect();
        plan.assign(&Assignment { scenes, ..Default::default() }, SceneOrder::Balanced);
        let devices: String = plan.units.iter().flat_map(|unit| unit.device.clone()).collect();
        assert_eq!((devices.as_str(), plan.episodes()), ("abab", vec![40, 30, 10, 20]));
    }
}
