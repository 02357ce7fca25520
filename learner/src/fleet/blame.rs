//! Whether it is a scene or a host that keeps failing.
//!
//! Good steps cancel failures, so only failures that come close together add up. A scene is judged
//! against the others, so a simulator that crashes at random leaves them all in play.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::Lease;

/// The good steps that cancel one failure. An actor that trains at all is worth keeping.
const ACTOR_STEPS: u64 = 1_000;
const SCENE_STEPS: u64 = 10_000;
/// A scene is set aside at this many failures beyond `SCENE_ODDS` times the others' rate.
const SCENE_FAILURES: u64 = 3;
const SCENE_ODDS: u64 = 3;
/// The cause may pass, so a scene is tried again after this long, and then after twice as long.
pub const FIRST_BAN: Duration = Duration::from_secs(600);

/// Some of an actor's envs have failed.
pub struct Fault {
    pub message: String,
    /// The ids of the scenes to blame, if that is known.
    pub scenes: Vec<u32>,
    pub host_works: bool,
}

#[derive(Clone, Copy, Default)]
struct Count {
    failures: u64,
    steps: u64,
}

#[derive(Default)]
struct SceneRecord {
    /// Since its first failure that has not been cancelled.
    count: Count,
    /// Unless there have been several.
    accuser: Option<Lease>,
    bans: u32,
    banned_until: Option<Instant>,
}

#[derive(Default)]
pub struct Blame {
    /// The steps that each owes.
    actors: HashMap<Lease, u64>,
    scenes: HashMap<u32, SceneRecord>,
    /// Less the failures that setting a scene aside has accounted for.
    total: Count,
}

impl Blame {
    /// Gives the scenes that are now set aside. The last of the run's `scene_count` never is.
    pub fn charge(
        &mut self,
        lease: Lease,
        fault: &Fault,
        scene_count: usize,
        now: Instant,
    ) -> Vec<u32> {
        let mut aside = self.scenes_aside().len();
        let mut banned = Vec::new();
        self.total.failures += fault.scenes.len().max(1) as u64;
        for &id in &fault.scenes {
            let new = SceneRecord { accuser: Some(lease), ..Default::default() };
            let record = self.scenes.entry(id).or_insert(new);
            record.accuser.take_if(|accuser| *accuser != lease);
            record.count.failures += 1;
            let Count { failures, steps } = record.count;
            let others_rate = self.total.failures.saturating_sub(failures) as f64
                / (self.total.steps - steps).max(1) as f64;
            let limit = SCENE_FAILURES as f64 + (SCENE_ODDS * steps) as f64 * others_rate;
            if failures as f64 >= limit && record.banned_until.is_none() && aside + 1 < scene_count
            {
                record.banned_until = Some(now + FIRST_BAN * (1 << record.bans.min(10)));
                record.bans += 1;
                self.total.failures = self.total.failures.saturating_sub(failures);
                aside += 1;
                banned.push(id);
            }
        }
        // Clearing a host of every such failure would let a broken one go through all the scenes.
        let is_cleared = fault.host_works && 2 * aside <= scene_count;
        let cancelled = if banned.is_empty() { 0 } else { SCENE_FAILURES - u64::from(!is_cleared) };
        let debt = self.actors.entry(lease).or_default();
        *debt = (*debt + ACTOR_STEPS).saturating_sub(cancelled * ACTOR_STEPS);
        banned
    }

    /// `steps` has the scene of each good step.
    pub fn credit(&mut self, lease: Lease, steps: impl Iterator<Item = Option<u32>>) {
        let before = self.total.steps;
        for scene in steps {
            self.total.steps += 1;
            if let Some(id) = scene
                && let Some(SceneRecord { count, banned_until: None, .. }) =
                    self.scenes.get_mut(&id)
            {
                count.steps += 1;
                if count.steps >= count.failures * SCENE_STEPS {
                    self.scenes.remove(&id);
                }
            }
        }
        let count = self.total.steps - before;
        self.actors.entry(lease).and_modify(|debt| *debt = debt.saturating_sub(count));
    }

    /// Those of the actor's that have not been cancelled.
    pub fn failures(&self, lease: Lease) -> u64 {
        self.actors.get(&lease).map_or(0, |debt| debt.div_ceil(ACTOR_STEPS))
    }

    pub fn is_aside(&self, scene: u32) -> bool {
        self.scenes.get(&scene).is_some_and(|record| record.banned_until.is_some())
    }

    /// In order.
    pub fn scenes_aside(&self) -> Vec<u32> {
        let mut ids: Vec<_> = self.scenes.keys().copied().filter(|&id| self.is_aside(id)).collect();
        ids.sort_unstable();
        ids
    }

    /// Clears the scenes that failed only on a host that has turned out to be the cause. Gives
    /// those of them that had been set aside.
    pub fn withdraw_accusations(&mut self, lease: Lease) -> Vec<u32> {
        let cleared = self.scenes.extract_if(|_, record| record.accuser == Some(lease));
        cleared.filter_map(|(id, record)| record.banned_until.and(Some(id))).collect()
    }

    pub fn forget(&mut self, lease: Lease) {
        self.actors.remove(&lease);
    }

    /// Gives the scenes whose time aside is over. They keep their failures.
    pub fn release(&mut self, now: Instant) -> Vec<u32> {
        let records = self.scenes.iter_mut();
        records
            .filter_map(|(&id, record)| {
                record.banned_until.take_if(|until| *until <= now).and(Some(id))
            })
            .collect()
    }
}
