//! Runs a shard's envs under a policy. Training, evaluation and collecting all go through here.
//!
//! | Who | Calls | Gets |
//! |---|---|---|
//! | Training | [`Collector::start`], then [`Collector::advance`] | a rollout of T steps of one group |
//! | Evaluation | [`Collector::open`] and [`Collector::round`] | one step of the episodes that it chose |
//! | Collecting | a [`Gatherer`], which is made of rounds | steps or whole episodes, env by env |
//!
//! Whoever calls, an ending resets that env's memory and gives it the next unused episode id, and an
//! episode that has yet to end goes on in the next call. Groups take turns: while the envs of one
//! are stepping, this thread runs inference for the next.

mod gatherer;
mod recording;
mod spool;
mod trajectory;

use std::collections::VecDeque;
use std::ops::RangeFrom;

use anyhow::{Result, bail};
use troupe_common::rollout::{Episode, Frame, Rollout};
use troupe_common::scenes::Assignment;

pub use self::gatherer::{Gatherer, Transitions};
use self::recording::{Extent, Ongoing, Recording};
pub use self::trajectory::{Column, Trajectory};
use crate::Interrupt;
use crate::envs::{Fault, Opening, Setup, Shard, Source};
use crate::meter::{Meter, Phase};
use crate::policies::Behaviour;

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

    /// It has no envs until it is built.
    pub fn launch(setup: Setup, meter: Meter, interrupt: &Interrupt) -> Result<Self> {
        let source = Source::of(&setup)?;
        Ok(Self::new(Shard::start(setup, source, interrupt)?, meter))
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
        self.note_renewed();
        Ok(())
    }

    /// As [`Shard::open`], for an idle collector. Sampled actions then follow from the seeds too.
    pub fn open(&mut self, openings: &[Opening]) -> Result<()> {
        self.shard.open(openings)?;
        self.note_renewed();
        Ok(())
    }

    /// As [`Shard::render`], for an idle collector.
    pub fn render(&mut self, unit: usize, place: usize) -> Result<Frame> {
        self.shard.render(unit, place)
    }

    /// Of the episode that each env is in, group by group.
    pub fn episode_ids(&self) -> impl Iterator<Item = u64> {
        self.ongoing.iter().flat_map(|group| group.ids.iter().copied())
    }

    /// An env's episode so far, unless that has had a broken step.
    pub fn totals(&self, group: usize, row: usize) -> Option<&Episode> {
        self.ongoing[group].totals(row)
    }

    /// For an idle collector.
    pub fn take_fault(&mut self) -> Result<Option<Fault>> {
        self.meter.enter(Phase::Untimed);
        self.shard.has_failed().then(|| self.shard.take_fault()).transpose()
    }

    /// As [`Self::take_fault`], for a caller that will not go on.
    pub(crate) fn check(&mut self) -> Result<()> {
        match self.take_fault()? {
            Some(fault) => bail!(fault.message),
            None => Ok(()),
        }
    }

    /// Begins a rollout of an idle group.
    pub fn start(&mut self, group: usize, behaviour: Behaviour, steps: usize) {
        self.begin(group, behaviour, Extent::Sequence(steps));
    }

    /// Steps every env of an idle collector once, and gives a rollout for each group. These have no
    /// state and no next values. What each step led to is in [`Shard::view`].
    pub fn round(&mut self, behaviour: &Behaviour) -> Result<Vec<Rollout>> {
        let groups = 0..self.ongoing.len();
        groups.clone().for_each(|group| self.begin(group, behaviour.clone(), Extent::OneStep));
        groups.map(|_| Ok(self.advance()?.expect("one step fills it").1)).collect()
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

    fn note_renewed(&mut self) {
        if self.shard.has_failed() {
            return;
        }
        if self.ongoing.is_empty() {
            self.ongoing = self.shard.groups().iter().map(|&envs| Ongoing::new(envs)).collect();
        }
        for unit in self.shard.take_renewed() {
            for (env, seed) in unit.rows().zip(unit.seed..) {
                self.ongoing[unit.group].reseed(env, seed);
                self.ongoing[unit.group].open_episode(env, &mut self.episode_ids);
            }
        }
    }

    fn begin(&mut self, group: usize, behaviour: Behaviour, extent: Extent) {
        let view = self.shard.view(group);
        let recording = Recording::new(behaviour, &mut self.ongoing[group], &view, extent);
        self.act(group, recording);
    }

    fn act(&mut self, group: usize, mut recording: Recording) {
        let (view, spaces) = (self.shard.view(group), self.shard.spaces());
        let actions = recording.act(&mut self.ongoing[group], &view, spaces);
        self.meter.enter(Phase::Envs);
        self.shard.begin_step(group, actions);
        self.stepping.push_back((group, recording));
    }
}
