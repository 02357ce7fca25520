//! How an actor's envs are divided among calls of the factory, groups and host processes.

use anyhow::{Result, ensure};
use serde::Serialize;
use troupe_common::even_split;
use troupe_common::scenes::{Assignment, deal};

/// What an actor asks of a plan.
#[derive(Clone, Copy, Debug)]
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
#[derive(Debug, Serialize)]
pub struct Unit {
    #[serde(skip)]
    host: usize,
    group: usize,
    /// Of its first env, within the group.
    row: usize,
    size: usize,
    /// Both are its first env's. The others count on from there, as in Gymnasium's vector envs.
    index: usize,
    seed: usize,
    scenes: Vec<(String, u32)>,
}

pub struct Plan {
    /// The number of envs in each.
    pub groups: Vec<usize>,
    units: Vec<Unit>,
}

impl Plan {
    pub fn new(
        assignment: &Assignment,
        Sizes { envs, max_group, min_groups }: Sizes,
        hosts: usize,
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

        let (mut groups, mut units, mut placed, mut next_host) = (Vec::new(), Vec::new(), 0, 0);
        for (group, group_grains) in even_split(grains, group_count).enumerate() {
            let mut row = 0;
            for (part, host_grains) in even_split(group_grains, hosts.min(group_grains)).enumerate()
            {
                let sizes = match unit_size {
                    UnitSize::Fixed(size) => vec![size; host_grains],
                    UnitSize::AsAsked => vec![host_grains],
                };
                for size in sizes {
                    let index = assignment.first_index as usize + placed + row;
                    let seed = assignment.first_seed as usize + placed + row;
                    let host = (next_host + part) % hosts;
                    units.push(Unit { host, group, row, size, index, seed, scenes: Vec::new() });
                    row += size;
                }
            }
            groups.push(row);
            placed += row;
            // The next group's larger parts go to the hosts that got this one's smaller ones.
            next_host += group_grains;
        }

        let sizes: Vec<_> = units.iter().map(|unit| unit.size).collect();
        for (unit, share) in units.iter_mut().zip(deal(&[], &sizes, &assignment.scenes)) {
            unit.scenes = share.into_iter().map(|scene| (scene.name, scene.id)).collect();
        }
        Ok(Self { groups, units })
    }

    pub fn units_of(&self, host: usize) -> Vec<&Unit> {
        self.units.iter().filter(|unit| unit.host == host).collect()
    }

    pub fn hosts_of(&self, group: usize) -> Vec<usize> {
        let mut hosts: Vec<_> =
            self.units.iter().filter(|unit| unit.group == group).map(|unit| unit.host).collect();
        hosts.dedup();
        hosts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(envs: usize, max_group: usize, hosts: usize, unit_size: UnitSize) -> Plan {
        let assignment = Assignment { id: 0, scenes: Vec::new(), first_index: 10, first_seed: 500 };
        Plan::new(&assignment, Sizes { envs, max_group, min_groups: 2 }, hosts, unit_size).unwrap()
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
    fn hosts_get_even_loads_and_every_env_its_own_seed() {
        for unit_size in [UnitSize::Fixed(1), UnitSize::AsAsked] {
            for (envs, hosts) in [(4, 4), (10, 3), (23, 5), (64, 7)] {
                let plan = plan(envs, 8, hosts, unit_size);
                for host in 0..hosts {
                    let load: usize = plan.units_of(host).iter().map(|unit| unit.size).sum();
                    assert!((envs / hosts..=envs.div_ceil(hosts)).contains(&load));
                }
                let seeds = plan.units.iter().flat_map(|unit| unit.seed..unit.seed + unit.size);
                assert!(seeds.eq(500..500 + envs));
            }
        }
    }
}
