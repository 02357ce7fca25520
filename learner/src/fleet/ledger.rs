//! Back-pressure, as one number: at most `max_lag + 1` batches of sequences exist at a time,
//! counting those promised by credits, those waiting, and those being trained on.
//!
//! Batches are cut in the order that credits were granted. A sequence therefore meets its update
//! within `max_lag` of its weights, and a healthy run drops nothing. The exception is a `max_lag`
//! of zero with groups that do not add up to a batch, since a group cannot be split.
//!
//! A credit that is overdue gives up its place, and its actor is then *late*: until it is on time
//! again, its credits hold no place, so that nobody waits for it. What it sends is used if it is
//! fresh enough.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::pace::Paces;
use super::{Lease, Refusal};

/// One in use and one to start on at once, which hides the round trip.
const CREDITS_PER_GROUP: usize = 2;

/// Some of a rollout's sequences. A rollout may straddle two batches.
#[derive(Clone, Debug, PartialEq)]
pub struct Part<R> {
    pub rollout: R,
    pub envs: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grant {
    pub id: u64,
    pub lease: Lease,
    pub group: usize,
    pub envs: usize,
    /// The weights must have had at least this many updates.
    pub update: u64,
}

pub struct Delivery {
    pub is_on_time: bool,
    /// Since its credit was granted.
    pub wait: Duration,
    /// How many updates old its weights are, for the next batch to be cut.
    pub lag: u64,
}

struct Group {
    lease: Lease,
    index: usize,
    envs: usize,
    credits: usize,
    /// While its actor builds.
    is_paused: bool,
    is_late: bool,
}

struct Entry<R> {
    grant: Grant,
    granted_at: Instant,
    /// Sequences that have gone into a batch already.
    taken: usize,
    /// With the update of its weights.
    rollout: Option<(R, u64)>,
}

impl<R> Entry<R> {
    fn sequences(&self) -> usize {
        self.grant.envs - self.taken
    }
}

/// `R` is a rollout, which the ledger never looks into.
pub struct Ledger<R> {
    batch: usize,
    max_lag: u64,
    /// Whose turn it is, first.
    groups: VecDeque<Group>,
    /// In the order of their granting.
    entries: VecDeque<Entry<R>>,
    /// These hold no place. They are remembered in case they still come.
    overdue: Vec<Entry<R>>,
    next_credit: u64,
    /// Batch k is for the weights that have had k updates.
    next_batch: u64,
    updates: u64,
    paces: Paces,
    /// With no end to patience, so that timing decides nothing.
    is_lockstep: bool,
    dropped: u64,
}

impl<R: Clone> Ledger<R> {
    pub fn new(batch: usize, max_lag: u64, updates: u64) -> Self {
        Self {
            batch,
            max_lag,
            groups: VecDeque::new(),
            entries: VecDeque::new(),
            overdue: Vec::new(),
            next_credit: 0,
            next_batch: updates,
            updates,
            paces: Paces::default(),
            is_lockstep: false,
            dropped: 0,
        }
    }

    /// The most envs whose credit always fits beside an unfinished batch.
    pub fn largest_group(&self) -> usize {
        self.batch * self.max_lag.max(1) as usize
    }

    /// Sequences that were too old to train on, since the last call.
    pub fn take_dropped(&mut self) -> u64 {
        std::mem::take(&mut self.dropped)
    }

    /// Lets an actor's groups have credits, for the first time or again.
    pub fn open(&mut self, lease: Lease, sizes: &[usize]) {
        if self.groups_of(lease).next().is_none() {
            self.paces.add(lease, sizes.iter().sum());
            // Spread among the others, so that a batch draws on as many actors as it can.
            let others = self.groups.len();
            for (index, &envs) in sizes.iter().enumerate() {
                let group =
                    Group { lease, index, envs, credits: 0, is_paused: false, is_late: false };
                self.groups.insert(index + (index + 1) * others / sizes.len(), group);
            }
        }
        self.groups_of(lease).for_each(|group| group.is_paused = false);
    }

    /// Credits that the actor already holds stay good.
    pub fn pause(&mut self, lease: Lease) {
        self.groups_of(lease).for_each(|group| group.is_paused = true);
    }

    /// Frees an actor's credits. What it has delivered stays.
    pub fn remove(&mut self, lease: Lease) {
        self.groups.retain(|group| group.lease != lease);
        self.paces.remove(lease);
        self.entries.retain(|entry| entry.grant.lease != lease || entry.rollout.is_some());
        self.overdue.retain(|entry| entry.grant.lease != lease);
    }

    /// From now on, nobody is late, and groups take turns in the order of their actors' `rank`.
    pub fn fix_order(&mut self, rank: impl Fn(Lease) -> u32) {
        self.groups.make_contiguous().sort_by_key(|group| (group.index, rank(group.lease)));
        self.is_lockstep = true;
    }

    /// Takes a rollout of `envs` sequences, made with weights that had had `update` updates.
    pub fn deliver(
        &mut self,
        lease: Lease,
        credit: u64,
        envs: usize,
        update: u64,
        rollout: R,
        now: Instant,
    ) -> Result<Delivery, Refusal> {
        let is_open = |entry: &Entry<R>| {
            entry.grant.id == credit && entry.grant.lease == lease && entry.rollout.is_none()
        };
        if let Some(index) = self.overdue.iter().position(is_open) {
            // First, as it is the nearest to being too old.
            self.entries.push_front(self.overdue.swap_remove(index));
        }
        let entry = self.entries.iter_mut().find(|entry| is_open(entry));
        let entry = entry.ok_or(Refusal::Protocol("a rollout has no credit"))?;
        if envs != entry.grant.envs || !(entry.grant.update..=self.updates).contains(&update) {
            return Err(Refusal::Protocol(
                "a rollout's size or version is not what its credit allows",
            ));
        }
        entry.rollout = Some((rollout, update));

        let (wait, index) = (now - entry.granted_at, entry.grant.group);
        let is_on_time = wait <= self.patience(lease);
        self.paces.note_wait(lease, wait);
        for group in self.groups_of(lease) {
            group.is_late = !is_on_time;
            group.credits -= usize::from(group.index == index);
        }
        Ok(Delivery { is_on_time, wait, lag: self.next_batch - update })
    }

    /// Whether a batch has been cut, and its update has yet to finish.
    pub fn has_batch_out(&self) -> bool {
        self.next_batch > self.updates
    }

    pub fn finish_update(&mut self, took: Duration) {
        self.updates += 1;
        self.paces.note_update(took);
    }

    /// Gives up waiting on stragglers, so that their places can go to others.
    pub fn expire(&mut self, now: Instant) {
        self.paces.refresh();
        for entry in std::mem::take(&mut self.entries) {
            if entry.rollout.is_none() && now - entry.granted_at > self.patience(entry.grant.lease)
            {
                self.overdue.push(entry);
            } else {
                self.entries.push_back(entry);
            }
        }
        let late = self.overdue_for(now, |lease| self.patience(lease));
        self.groups.iter_mut().for_each(|group| group.is_late |= late.contains(&group.lease));
    }

    /// The actors that hold an overdue credit which is older than their `time`.
    pub fn overdue_for(&self, now: Instant, time: impl Fn(Lease) -> Duration) -> BTreeSet<Lease> {
        let old =
            self.overdue.iter().filter(|entry| now - entry.granted_at > time(entry.grant.lease));
        old.map(|entry| entry.grant.lease).collect()
    }

    pub fn poll_grant(&mut self, now: Instant) -> Option<Grant> {
        // Only a group that is building or late loses its turn, or a fast actor's scenes would get
        // more than their share.
        let has_turn = |group: &Group| !(group.is_paused || (group.is_late && group.credits > 0));
        let turn = self.groups.iter().position(has_turn)?;
        if self.groups[turn].credits >= CREDITS_PER_GROUP {
            return None;
        }
        let in_training = (self.next_batch - self.updates) as usize * self.batch;
        let existing = in_training + self.entries.iter().map(Entry::sequences).sum::<usize>();
        let fits = existing + self.groups[turn].envs <= (self.max_lag as usize + 1) * self.batch;
        // A group cannot be split. If no batch can be finished without it, some of it is wasted.
        if !fits && existing >= self.batch {
            return None;
        }
        let mut group = self.groups.remove(turn)?;
        let grant = Grant {
            id: self.next_credit,
            lease: group.lease,
            group: group.index,
            envs: group.envs,
            update: self.updates,
        };
        self.next_credit += 1;
        group.credits += 1;
        let entry = Entry { grant, granted_at: now, taken: 0, rollout: None };
        if group.is_late && self.groups.iter().any(|other| !other.is_late && !other.is_paused) {
            self.overdue.push(entry);
        } else {
            self.entries.push_back(entry);
        }
        self.groups.push_back(group);
        Some(grant)
    }

    pub fn poll_batch(&mut self) -> Option<Vec<Part<R>>> {
        let oldest_allowed = self.next_batch.saturating_sub(self.max_lag);
        self.entries.retain(|entry| {
            let is_stale =
                entry.rollout.as_ref().is_some_and(|(_, update)| *update < oldest_allowed);
            self.dropped += if is_stale { entry.sequences() as u64 } else { 0 };
            !is_stale
        });
        let arrived = self.entries.iter().take_while(|entry| entry.rollout.is_some());
        if arrived.map(Entry::sequences).sum::<usize>() < self.batch {
            return None;
        }

        let (mut parts, mut missing) = (Vec::new(), self.batch);
        while missing > 0 {
            let entry = self.entries.front_mut()?;
            let count = missing.min(entry.sequences());
            parts.push(Part {
                rollout: entry.rollout.as_ref()?.0.clone(),
                envs: entry.taken..entry.taken + count,
            });
            entry.taken += count;
            missing -= count;
            if entry.sequences() == 0 {
                self.entries.pop_front();
            }
        }
        self.next_batch += 1;
        Some(parts)
    }

    fn patience(&self, lease: Lease) -> Duration {
        if self.is_lockstep { Duration::MAX } else { self.paces.patience(lease) }
    }

    fn groups_of(&mut self, lease: Lease) -> impl Iterator<Item = &mut Group> {
        self.groups.iter_mut().filter(move |group| group.lease == lease)
    }
}
