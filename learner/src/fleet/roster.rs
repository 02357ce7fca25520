//! Who is in the fleet, and which scenes, env numbers and seeds each member has.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng};
use troupe_common::MAX_ENVS_PER_ACTOR;
use troupe_common::scenes::{self, Assignment, Scene};
use troupe_policy::Rng;

use super::{Lease, Refusal};

/// EnvPool and ALE refuse seeds of 2³¹ and more.
const SEED_BLOCKS: u64 = (1 << 31) / MAX_ENVS_PER_ACTOR as u64;

struct Member {
    name: String,
    envs: usize,
    /// Whether its catalogue has come, so that it can be dealt to.
    is_seated: bool,
    assignment: Option<Assignment>,
    /// For its latest assignment.
    is_ready: bool,
}

pub struct Roster {
    members: BTreeMap<Lease, Member>,
    next_lease: u64,
    /// The config's `env.scenes`.
    wanted: Vec<String>,
    /// Unknown until the run's first catalogue.
    scenes: Option<Vec<String>>,
    /// Nothing is dealt until this many are seated, so that a known fleet builds its envs once.
    quorum: usize,
    first_seed_block: u64,
    assignments: u64,
}

impl Roster {
    /// `scenes` and `assignments` come from a checkpoint, if there is one.
    pub fn new(
        seed: u64,
        wanted: Vec<String>,
        scenes: Option<Vec<String>>,
        assignments: u64,
        quorum: usize,
    ) -> Self {
        // Scattered, or the runs with seeds 0 and 1 would share nearly all their envs' seeds.
        let first_seed_block = Rng::seed_from_u64(seed).random_range(0..SEED_BLOCKS);
        Self {
            members: BTreeMap::new(),
            next_lease: 1,
            wanted,
            scenes,
            quorum,
            first_seed_block,
            assignments,
        }
    }

    pub fn scenes(&self) -> &[String] {
        self.scenes.as_deref().unwrap_or_default()
    }

    pub fn assignments(&self) -> u64 {
        self.assignments
    }

    pub fn ready_count(&self) -> usize {
        self.members.values().filter(|member| member.is_ready).count()
    }

    pub fn join(&mut self, name: String, envs: usize) -> Lease {
        let lease = Lease(self.next_lease);
        self.next_lease += 1;
        self.members.insert(
            lease,
            Member { name, envs, is_seated: false, assignment: None, is_ready: false },
        );
        lease
    }

    /// Gives the member's name, if it was one.
    pub fn leave(&mut self, lease: Lease) -> Option<String> {
        self.members.remove(&lease).map(|member| member.name)
    }

    pub fn seat(&mut self, lease: Lease, catalogue: &[String]) -> Result<(), Refusal> {
        let member = self.members.get_mut(&lease).ok_or(Refusal::NoLease)?;
        let resolved = scenes::resolve(self.scenes.as_ref().unwrap_or(&self.wanted), catalogue)?;
        if *self.scenes.get_or_insert_with(|| resolved.clone()) != resolved {
            return Err(Refusal::UnexpectedScenes);
        }
        member.is_seated = true;
        Ok(())
    }

    /// Whether `assignment` is still the member's latest.
    pub fn mark_ready(&mut self, lease: Lease, assignment: u64) -> Result<bool, Refusal> {
        let member = self.members.get_mut(&lease).ok_or(Refusal::NoLease)?;
        let latest = member.assignment.as_ref().filter(|_| !member.is_ready);
        member.is_ready =
            latest.ok_or(Refusal::Protocol("Ready answers no assignment"))?.id == assignment;
        Ok(member.is_ready)
    }

    /// Shares the scenes among those seated, and gives the assignments that are new.
    pub fn deal(&mut self) -> Vec<(Lease, Assignment)> {
        let mut seated: Vec<_> =
            self.members.iter().filter(|(_, member)| member.is_seated).collect();
        if seated.len() < self.quorum {
            return Vec::new();
        }
        self.quorum = 0;
        // By name, so that the order in which a known fleet connects changes nothing.
        seated.sort_by_key(|(_, member)| &member.name);
        let held = |member: &Member| {
            member.assignment.as_ref().map(|assignment| assignment.scenes.clone())
        };
        let previous: Vec<_> =
            seated.iter().map(|(_, member)| held(member).unwrap_or_default()).collect();
        let sizes: Vec<_> = seated.iter().map(|(_, member)| member.envs).collect();
        let all: Vec<_> =
            (0..).zip(self.scenes()).map(|(id, name)| Scene { id, name: name.clone() }).collect();
        let changed: Vec<_> = (seated.into_iter().zip(scenes::deal(&previous, &sizes, &all)))
            .filter(|((_, member), share)| held(member).as_ref() != Some(share))
            .map(|((lease, _), share)| (*lease, share))
            .collect();
        changed.into_iter().map(|(lease, share)| (lease, self.assign(lease, share))).collect()
    }

    fn assign(&mut self, lease: Lease, scenes: Vec<Scene>) -> Assignment {
        let Member { assignment: earlier, envs, .. } = &self.members[&lease];
        let block = (self.first_seed_block + self.assignments) % SEED_BLOCKS;
        let assignment = Assignment {
            id: self.assignments,
            scenes,
            first_index: earlier
                .as_ref()
                .map_or_else(|| self.free_indices(*envs), |earlier| earlier.first_index),
            first_seed: (block * MAX_ENVS_PER_ACTOR as u64) as u32,
        };
        self.assignments += 1;
        let member = self.members.get_mut(&lease).expect("it was just read");
        (member.assignment, member.is_ready) = (Some(assignment.clone()), false);
        assignment
    }

    /// The start of the lowest run of `count` env numbers that nobody has.
    fn free_indices(&self, count: usize) -> u32 {
        let taken: BTreeMap<u32, u32> = (self.members.values())
            .filter_map(|member| {
                Some((member.assignment.as_ref()?.first_index, member.envs as u32))
            })
            .collect();
        let mut start = 0;
        for (first, envs) in taken {
            if start + count as u32 <= first {
                break;
            }
            start = first + envs;
        }
        start
    }
}
