//! Turns a shard's groups, and policies to run them under, into rollouts.
//!
//! Groups take turns: while the envs of one are stepping, this thread runs inference for the next.

use std::collections::VecDeque;
use std::ops::RangeFrom;
use std::rc::Rc;

use anyhow::Result;
use troupe_common::rollout::Rollout;
use troupe_common::scenes::Assignment;

use crate::envs::{Fault, Shard};
use crate::meter::{Meter, Phase};
use crate::policies::Snapshot;
use crate::recording::{Ongoing, Recording};

pub struct Collector {
    shard: Shard,
    /// For each group. Empty until the shard has been built.
    ongoing: Vec<Ongoing>,
    /// The groups that are in mid-step, in the order that they began.
    stepping: VecDeque<(usize, Recording)>,
    episode_ids: RangeFrom<u64>,
    pub meter: Meter,
}

impl Collector {
    pub fn new(shard: Shard, meter: Meter) -> Self {
        Self { shard, ongoing: Vec::new(), stepping: VecDeque::new(), episode_ids: 0.., meter }
    }

    pub fn shard(&self) -> &Shard {
        &self.shard
    }

    pub fn is_idle(&self) -> bool {
        self.stepping.is_empty()
    }

    /// As [`Shard::build`], for an idle collector. Envs that are kept go on with their episodes.
    pub fn build(&mut self, assignment: &Assignment) -> Result<()> {
        self.meter.enter(Phase::Untimed);
        self.shard.build(assignment)?;
        if self.shard.has_failed() {
            return Ok(());
        }
        if self.ongoing.is_empty() {
            let seed = |group: u64| group << 32 | u64::from(assignment.first_seed);
            let groups = (0..).zip(self.shard.groups());
            self.ongoing = groups.map(|(group, &envs)| Ongoing::new(envs, seed(group))).collect();
        }
        for unit in self.shard.take_renewed() {
            let ongoing = &mut self.ongoing[unit.group];
            unit.rows().for_each(|env| ongoing.open_episode(env, &mut self.episode_ids));
        }
        Ok(())
    }

    /// For an idle collector.
    pub fn take_fault(&mut self) -> Result<Option<Fault>> {
        self.meter.enter(Phase::Untimed);
        self.shard.has_failed().then(|| self.shard.take_fault()).transpose()
    }

    /// Begins a rollout of an idle group.
    pub fn start(&mut self, group: usize, snapshot: Rc<Snapshot>, steps: usize) {
        let view = self.shard.view(group);
        let recording = Recording::new(snapshot, &mut self.ongoing[group], &view, steps);
        self.act(group, recording);
    }

    /// Waits for the oldest step under way. Gives its group and rollout if that was the last one.
    pub fn advance(&mut self) -> Result<Option<(usize, Rollout)>> {
        let Some((group, mut recording)) = self.stepping.pop_front() else {
            return Ok(None);
        };
        self.meter.enter(Phase::Envs);
        let measures = self.shard.finish_step(group)?;
        self.meter.enter(Phase::Inference);
        let (view, ongoing) = (self.shard.view(group), &mut self.ongoing[group]);
        recording.observe(ongoing, &view, measures, &mut self.episode_ids);
        if recording.is_full() {
            let rollout = recording.finish(ongoing, &view);
            return Ok(Some((
                group,
                Rollout { invalid: self.shard.take_invalid(group), ..rollout },
            )));
        }
        self.act(group, recording);
        Ok(None)
    }

    fn act(&mut self, group: usize, mut recording: Recording) {
        let actions = recording.act(&mut self.ongoing[group], &self.shard.view(group));
        self.meter.enter(Phase::Envs);
        self.shard.begin_step(group, actions);
        self.stepping.push_back((group, recording));
    }
}
