//! Whether it is a scene or a host that keeps failing.
//!
//! Each failure is a debt, counted in steps, which good steps pay off. So only failures that come
//! close together add up, and a long run on a simulator that crashes now and then loses nothing.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::Lease;

/// What one failure costs. An actor that trains at all is worth keeping; a scene has substitutes.
const ACTOR_DEBT: u64 = 1_000;
const SCENE_DEBT: u64 = 10_000;
const SCENE_FAILURES: u64 = 3;
/// The cause may pass, so a scene is tried again after this long, and then after twice as long.
pub const FIRST_BAN: Duration = Duration::from_secs(600);

struct SceneRecord {
    debt: u64,
    /// Unless there have been several.
    accuser: Option<Lease>,
    bans: u32,
    banned_until: Option<Instant>,
}

#[derive(Default)]
pub struct Blame {
    actors: HashMap<Lease, u64>,
    scenes: HashMap<u32, SceneRecord>,
}

impl Blame {
    /// Gives the scenes that are now set aside. The last of the run's `scene_count` never is.
    pub fn charge(
        &mut self,
        lease: Lease,
        scenes: &[u32],
        scene_count: usize,
        now: Instant,
    ) -> Vec<u32> {
        let mut banned = Vec::new();
        let mut playable =
            scene_count - self.scenes.keys().filter(|&&id| self.is_aside(id)).count();
        for &id in scenes {
            let new = SceneRecord { debt: 0, accuser: Some(lease), bans: 0, banned_until: None };
            let record = self.scenes.entry(id).or_insert(new);
            record.accuser.take_if(|accuser| *accuser != lease);
            record.debt += SCENE_DEBT;
            if record.debt.div_ceil(SCENE_DEBT) >= SCENE_FAILURES
                && record.banned_until.is_none()
                && playable > 1
            {
                record.banned_until = Some(now + FIRST_BAN * (1 << record.bans.min(10)));
                record.bans += 1;
                playable -= 1;
                banned.push(id);
            }
        }
        // A scene that is set aside counts once against its host. Counting it not at all would let
        // a broken host go through every scene of the run.
        let refund = if banned.is_empty() { 0 } else { (SCENE_FAILURES - 1) * ACTOR_DEBT };
        let debt = self.actors.entry(lease).or_default();
        *debt = debt.saturating_sub(refund) + ACTOR_DEBT;
        banned
    }

    /// `steps` has the scene of each good step.
    pub fn pay(&mut self, lease: Lease, steps: impl Iterator<Item = Option<u32>>) {
        let mut count = 0;
        for scene in steps {
            count += 1;
            if let Some(record) = scene.and_then(|id| self.scenes.get_mut(&id)) {
                record.debt = record.debt.saturating_sub(1);
            }
        }
        self.actors.entry(lease).and_modify(|debt| *debt = debt.saturating_sub(count));
    }

    /// Those that the actor has not paid off.
    pub fn failures(&self, lease: Lease) -> u64 {
        self.actors.get(&lease).map_or(0, |debt| debt.div_ceil(ACTOR_DEBT))
    }

    pub fn is_aside(&self, scene: u32) -> bool {
        self.scenes.get(&scene).is_some_and(|record| record.banned_until.is_some())
    }

    /// Clears the scenes that failed only on a host that has turned out to be the cause.
    pub fn withdraw_accusations(&mut self, lease: Lease) {
        self.scenes.retain(|_, record| record.accuser != Some(lease));
    }

    pub fn forget(&mut self, lease: Lease) {
        self.actors.remove(&lease);
    }

    /// Gives the scenes whose time aside is over. They keep their debts.
    pub fn release(&mut self, now: Instant) -> Vec<u32> {
        let records = self.scenes.iter_mut();
        records
            .filter_map(|(&id, record)| {
                record.banned_until.take_if(|until| *until <= now).and(Some(id))
            })
            .collect()
    }
}
