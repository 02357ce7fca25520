//! Who is in the fleet, and which scenes, env numbers and seeds each member has.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use troupe_common::config::{Config, SceneOrder};
use troupe_common::scenes::{Assignment, Scene, deal};
use troupe_common::{MAX_ENVS_PER_ACTOR, SEED_LIMIT};
use troupe_policy::Rng;

use super::{Lease, Refusal};

/// Of an actor's first seed.
const SEED_RANGE: u64 = SEED_LIMIT - MAX_ENVS_PER_ACTOR as u64;
/// Scenes are dealt once nobody has come for this long, so that a wave of hosts moves them once.
pub const SETTLING_TIME: Duration = Duration::from_secs(1);
/// Neither a steady trickle nor an actor that is slow to import puts off a deal for longer.
pub const MAX_SETTLING_TIME: Duration = Duration::from_secs(15);
/// The same for those who leave, whose scenes meanwhile have no owner.
const LEAVING_TIME: Duration = Duration::from_millis(100);
/// Rollouts in a row that make an actor a straggler, or clear it.
const STREAK: u32 = 5;

pub struct Member {
    pub name: String,
    pub envs: usize,
    pub is_local: bool,
    /// Since its last message, not counting any time that the learner itself stood still.
    pub silence: Duration,
    /// Whether it has delivered any step.
    pub has_worked: bool,
    /// It keeps its scenes, but others are dealt them too.
    pub is_straggler: bool,
    /// How many rollouts in a row have spoken against `is_straggler`.
    streak: u32,
    /// From its first `Ready`.
    pub groups: Vec<usize>,
    /// Of each env.
    pub episodes: Vec<u64>,
    /// Whether its catalogue has come, so that it can be dealt to.
    is_seated: bool,
    /// What it had under an earlier lease.
    held: Option<Assignment>,
    /// Its share once every member has built. Until then it may have more.
    planned: Vec<Scene>,
    assignment: Option<Assignment>,
    /// For its latest assignment.
    pub is_ready: bool,
    has_been_ready: bool,
}

impl Member {
    pub fn first_index(&self) -> Option<u32> {
        self.assignment.as_ref().map(|assignment| assignment.first_index)
    }

    pub fn scenes(&self) -> &[Scene] {
        self.assignment.as_ref().map_or(&[], |latest| &latest.scenes)
    }
}

/// When the next deal is due.
#[derive(Clone, Copy)]
struct Pending {
    /// If nobody is still on the way to a seat.
    quiet_at: Instant,
    at_latest: Instant,
}

pub struct Roster {
    members: BTreeMap<Lease, Member>,
    next_lease: u64,
    next_assignment: u64,
    order: SceneOrder,
    /// Nothing is dealt until this many are seated, so that a known fleet builds its envs once.
    quorum: usize,
    pending: Option<Pending>,
    first_seed: u64,
    seeds_used: u64,
}

impl Roster {
    pub fn new(config: &Config, seeds_used: u64, quorum: usize) -> Self {
        Self {
            members: BTreeMap::new(),
            next_lease: 1,
            next_assignment: 0,
            order: config.fleet.scene_order,
            quorum,
            pending: None,
            // Scattered, or the runs with seeds 0 and 1 would share nearly all their envs' seeds.
            first_seed: Rng::seed_from_u64(config.seed).random_range(0..SEED_RANGE),
            seeds_used,
        }
    }

    pub fn seeds_used(&self) -> u64 {
        self.seeds_used
    }

    pub fn members(&self) -> &BTreeMap<Lease, Member> {
        &self.members
    }

    /// Any message shows that its sender is alive.
    pub fn hear_from(&mut self, lease: Lease) -> Result<&mut Member, Refusal> {
        let member = self.members.get_mut(&lease).ok_or(Refusal::NoLease)?;
        member.silence = Duration::ZERO;
        Ok(member)
    }

    /// Gives those whose silence has now passed `limit`.
    pub fn add_silence(&mut self, time: Duration, limit: Duration) -> Vec<Lease> {
        self.members.values_mut().for_each(|member| member.silence += time);
        let silent = self.members.iter().filter(|(_, member)| member.silence > limit);
        silent.map(|(&lease, _)| lease).collect()
    }

    pub fn ready_count(&self) -> usize {
        self.members.values().filter(|member| member.is_ready).count()
    }

    pub fn seated_envs(&self) -> usize {
        self.members.values().filter(|member| member.is_seated).map(|member| member.envs).sum()
    }

    pub fn join(
        &mut self,
        name: String,
        envs: usize,
        is_local: bool,
        held: Option<Assignment>,
    ) -> Lease {
        let lease = Lease(self.next_lease);
        self.next_lease += 1;
        let member = Member {
            name,
            envs,
            is_local,
            silence: Duration::ZERO,
            has_worked: false,
            is_straggler: false,
            streak: 0,
            groups: Vec::new(),
            episodes: Vec::new(),
            is_seated: false,
            planned: held.as_ref().map(|held| held.scenes.clone()).unwrap_or_default(),
            held,
            assignment: None,
            is_ready: false,
            has_been_ready: false,
        };
        self.members.insert(lease, member);
        lease
    }

    /// Without scenes there is nothing to reshuffle, and so no reason to wait.
    pub fn seat(&mut self, lease: Lease, has_scenes: bool, now: Instant) -> Result<(), Refusal> {
        if std::mem::replace(&mut self.hear_from(lease)?.is_seated, true) {
            return Err(Refusal::Protocol("a second Catalogue"));
        }
        let must_settle = has_scenes && self.quorum == 0;
        self.deal_by(if must_settle { now + MAX_SETTLING_TIME } else { now });
        self.pending.iter_mut().for_each(|pending| pending.quiet_at = now + SETTLING_TIME);
        Ok(())
    }

    pub fn leave(&mut self, lease: Lease, now: Instant) -> Option<Member> {
        let member = self.members.remove(&lease)?;
        if member.assignment.is_some() {
            self.deal_by(now + LEAVING_TIME);
        }
        Some(member)
    }

    pub fn deal_by(&mut self, time: Instant) {
        let pending = self.pending.get_or_insert(Pending { quiet_at: time, at_latest: time });
        pending.at_latest = pending.at_latest.min(time);
    }

    /// Whether `assignment` is still the member's latest.
    pub fn mark_ready(
        &mut self,
        lease: Lease,
        assignment: u64,
        now: Instant,
    ) -> Result<bool, Refusal> {
        let member = self.hear_from(lease)?;
        let latest = member.assignment.as_ref().filter(|_| !member.is_ready);
        member.is_ready =
            latest.ok_or(Refusal::Protocol("Ready answers no assignment"))?.id == assignment;
        let is_ready = member.is_ready;
        let is_first = is_ready && !std::mem::replace(&mut member.has_been_ready, true);
        let is_building = |member: &Member| member.assignment.is_some() && !member.has_been_ready;
        if is_first && !self.members.values().any(is_building) {
            self.deal_by(now);
        }
        Ok(is_ready)
    }

    pub fn note_rollout(&mut self, lease: Lease, is_on_time: bool, now: Instant) {
        let Some(member) = self.members.get_mut(&lease) else { return };
        member.streak = if is_on_time == member.is_straggler { member.streak + 1 } else { 0 };
        if member.streak == STREAK {
            self.set_straggler(lease, !is_on_time, now);
        }
    }

    pub fn set_straggler(&mut self, lease: Lease, is_straggler: bool, now: Instant) {
        let Some(member) = self.members.get_mut(&lease).filter(|m| m.is_straggler != is_straggler)
        else {
            return;
        };
        (member.streak, member.is_straggler) = (0, is_straggler);
        if is_straggler {
            tracing::warn!(
                actor = member.name,
                "actor {} is always late, so nobody waits for it and others share its scenes; fewer \
                 envs there, or a higher `ppo.max_lag`, would make more use of it",
                member.name
            );
        } else {
            tracing::info!(actor = member.name, "actor {} is keeping up again", member.name);
        }
        self.deal_by(now);
    }

    pub fn is_deal_due(&self, now: Instant) -> bool {
        let seated = || self.members.values().filter(|member| member.is_seated).count();
        self.pending.is_some_and(|Pending { quiet_at, at_latest }| {
            (now >= at_latest || (now >= quiet_at && seated() == self.members.len()))
                && seated() >= self.quorum
        })
    }

    /// Shares `scenes` among those seated, and gives the assignments that are new.
    ///
    /// A newcomer may take minutes to build, or never manage it. So for as long as one is building,
    /// those at work cover every scene between them.
    pub fn deal(&mut self, scenes: &[Scene]) -> Vec<(Lease, Assignment)> {
        (self.pending, self.quorum) = (None, 0);
        let mut seated: Vec<_> = self.members.iter().filter(|(_, m)| m.is_seated).collect();
        if seated.iter().any(|(_, member)| !member.is_straggler) {
            seated.retain(|(_, member)| !member.is_straggler);
        }
        // So that the order in which a known fleet connects changes nothing. Those who bring envs
        // come first, to get their numbers back.
        seated.sort_by_key(|&(_, m)| (m.held.is_none(), std::cmp::Reverse(m.envs), &m.name));
        let share_out = |owners: &[(&Lease, &Member)], previous: fn(&Member) -> &[Scene]| {
            let previous: Vec<_> = owners.iter().map(|(_, m)| previous(m).to_vec()).collect();
            let envs: Vec<_> = owners.iter().map(|(_, member)| member.envs).collect();
            let leases = owners.iter().map(|&(&lease, _)| lease);
            leases.zip(deal(&previous, &envs, scenes, self.order)).collect::<Vec<_>>()
        };
        let planned = share_out(&seated, |member| &member.planned);
        seated.retain(|(_, member)| member.has_been_ready);
        let mut meanwhile = BTreeMap::new();
        if seated.len() < planned.len() {
            meanwhile.extend(share_out(&seated, Member::scenes));
        }

        let mut changed = Vec::new();
        for (lease, planned) in planned {
            let member = self.members.get_mut(&lease).expect("it was just read");
            let share = meanwhile.remove(&lease).unwrap_or_else(|| planned.clone());
            member.planned = planned;
            if member.assignment.is_none() || member.scenes() != share {
                changed.push((lease, self.assign(lease, share)));
            }
        }
        changed
    }

    /// Gives a member these scenes, and new seeds.
    pub fn assign(&mut self, lease: Lease, scenes: Vec<Scene>) -> Assignment {
        let member = &self.members[&lease];
        let assignment = Assignment {
            id: self.next_assignment,
            scenes,
            first_index: member.first_index().unwrap_or_else(|| self.free_indices(member)),
            first_seed: ((self.first_seed + self.seeds_used) % SEED_RANGE) as u32,
        };
        self.next_assignment += 1;
        self.seeds_used += member.envs as u64;
        let member = self.members.get_mut(&lease).expect("it was just read");
        (member.assignment, member.is_ready) = (Some(assignment.clone()), false);
        assignment
    }

    /// The start of a run of env numbers that nobody has: the member's old one, or the lowest.
    fn free_indices(&self, member: &Member) -> u32 {
        let taken: BTreeMap<u32, u32> = (self.members.values())
            .filter_map(|other| other.first_index().map(|first| (first, first + other.envs as u32)))
            .collect();
        let is_free = |start: &u32| {
            start.checked_add(member.envs as u32).is_some_and(|end| {
                taken.range(..end).next_back().is_none_or(|(_, their_end)| their_end <= start)
            })
        };
        let old = member.held.iter().map(|held| held.first_index);
        let mut starts = old.chain([0]).chain(taken.values().copied());
        starts.find(is_free).expect("the numbers outnumber the envs")
    }
}
