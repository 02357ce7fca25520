//! Back-pressure, as one number: at most `max_lag + 1` batches of sequences exist at a time,
//! counting those promised by credits, those waiting, and those being trained on.
//!
//! Batches are cut in the order that credits were granted. A sequence therefore meets its update
//! within `max_lag` of its weights, and a healthy run drops nothing. The exception is a `max_lag`
//! of zero with groups that do not add up to a batch, since a group cannot be split.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::{Lease, Refusal};

/// One in use and one to start on at once, which hides the round trip.
const CREDITS_PER_GROUP: usize = 2;
/// A credit is overdue after this many times the usual wait, but never before `MIN_PATIENCE`.
const PATIENCE_FACTOR: u32 = 4;
const MIN_PATIENCE: Duration = Duration::from_secs(5);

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

struct Group {
    lease: Lease,
    index: usize,
    envs: usize,
    credits: usize,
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
    /// Their places went to others. They are remembered in case they still come.
    overdue: Vec<Entry<R>>,
    next_credit: u64,
    /// Batch k is for the weights that have had k updates.
    next_batch: u64,
    updates: u64,
    /// From a credit to its rollout, smoothed.
    usual_wait: Option<Duration>,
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
            usual_wait: None,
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

    /// Replaces an actor's groups. Credits that it already holds stay good.
    pub fn set_groups(&mut self, lease: Lease, sizes: &[usize]) {
        self.groups.retain(|group| group.lease != lease);
        self.groups.extend(sizes.iter().enumerate().map(|(index, &envs)| Group {
            lease,
            index,
            envs,
            credits: 0,
        }));
    }

    /// Frees an actor's credits. What it has delivered stays.
    pub fn remove(&mut self, lease: Lease) {
        self.set_groups(lease, &[]);
        self.entries.retain(|entry| entry.grant.lease != lease || entry.rollout.is_some());
        self.overdue.retain(|entry| entry.grant.lease != lease);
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
    ) -> Result<(), Refusal> {
        let is_open = |entry: &Entry<R>| {
            entry.grant.id == credit && entry.grant.lease == lease && entry.rollout.is_none()
        };
        if let Some(index) = self.overdue.iter().position(is_open) {
            self.entries.push_back(self.overdue.swap_remove(index));
        }
        let entry = self.entries.iter_mut().find(|entry| is_open(entry));
        let entry = entry.ok_or(Refusal::Protocol("a rollout has no credit"))?;
        if envs != entry.grant.envs || !(entry.grant.update..=self.updates).contains(&update) {
            return Err(Refusal::Protocol(
                "a rollout's size or version is not what its credit allows",
            ));
        }
        entry.rollout = Some((rollout, update));

        let wait = now - entry.granted_at;
        self.usual_wait = Some(self.usual_wait.map_or(wait, |usual| (usual * 7 + wait) / 8));
        let index = entry.grant.group;
        if let Some(group) =
            self.groups.iter_mut().find(|group| group.lease == lease && group.index == index)
        {
            group.credits = group.credits.saturating_sub(1);
        }
        Ok(())
    }

    pub fn finish_update(&mut self) {
        self.updates += 1;
    }

    /// Gives up waiting on stragglers, so that their places can go to others.
    pub fn expire(&mut self, now: Instant) {
        let Some(usual) = self.usual_wait else { return };
        let patience = MIN_PATIENCE.max(usual * PATIENCE_FACTOR);
        while let Some(index) = (self.entries.iter())
            .position(|entry| entry.rollout.is_none() && now - entry.granted_at > patience)
        {
            self.overdue.extend(self.entries.remove(index));
        }
    }

    pub fn poll_grant(&mut self, now: Instant) -> Option<Grant> {
        let turn = self.groups.iter().position(|group| group.credits < CREDITS_PER_GROUP)?;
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
        self.groups.push_back(group);
        self.entries.push_back(Entry { grant, granted_at: now, taken: 0, rollout: None });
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
}
