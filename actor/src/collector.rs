//! Turns a shard's groups, and policies to run them under, into rollouts.
//!
//! Groups take turns: while the envs of one are stepping, this thread runs inference for the next.

use std::collections::VecDeque;
use std::ops::RangeFrom;
use std::rc::Rc;

use anyhow::Result;
use rand::SeedableRng;
use troupe_common::rollout::Rollout;
use troupe_policy::Rng;

use crate::policies::Snapshot;
use crate::recording::{Ongoing, Recording};
use crate::shard::Shard;

pub struct Collector<S> {
    shard: S,
    /// In each rollout.
    steps: usize,
    ongoing: Vec<Ongoing>,
    /// The groups that are in mid-step, in the order that they began.
    stepping: VecDeque<(usize, Recording)>,
    episode_ids: RangeFrom<u64>,
    rng: Rng,
}

impl<S: Shard> Collector<S> {
    /// `seed` is for sampling actions.
    pub fn new(shard: S, steps: usize, seed: u64) -> Self {
        let mut episode_ids = 0..;
        let ongoing =
            shard.groups().iter().map(|&envs| Ongoing::new(envs, &mut episode_ids)).collect();
        let rng = Rng::seed_from_u64(seed);
        Self { shard, steps, ongoing, stepping: VecDeque::new(), episode_ids, rng }
    }

    pub fn is_idle(&self) -> bool {
        self.stepping.is_empty()
    }

    /// Begins a rollout of an idle group.
    pub fn start(&mut self, group: usize, snapshot: Rc<Snapshot>) -> Result<()> {
        let view = self.shard.view(group);
        let recording = Recording::new(snapshot, &mut self.ongoing[group], &view, self.steps);
        self.act(group, recording)
    }

    /// Waits for the oldest step under way. Gives its group and rollout if that was the last one.
    pub fn advance(&mut self) -> Result<Option<(usize, Rollout)>> {
        let Some((group, mut recording)) = self.stepping.pop_front() else {
            return Ok(None);
        };
        self.shard.finish_step(group)?;
        let (view, ongoing) = (self.shard.view(group), &mut self.ongoing[group]);
        recording.observe(ongoing, &view, &mut self.episode_ids);
        if recording.steps() == self.steps {
            return Ok(Some((group, recording.finish(ongoing, &view))));
        }
        self.act(group, recording)?;
        Ok(None)
    }

    fn act(&mut self, group: usize, mut recording: Recording) -> Result<()> {
        let actions = recording.act(&self.ongoing[group], &self.shard.view(group), &mut self.rng);
        self.shard.begin_step(group, actions)?;
        self.stepping.push_back((group, recording));
        Ok(())
    }
}
