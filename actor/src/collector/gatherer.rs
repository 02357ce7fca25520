//! The step collector and the episode collector: rounds, sorted into each env's trajectories.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use troupe_common::even_split;
use troupe_common::rollout::{Invalid, Rollout};
use troupe_common::scenes::Assignment;

use super::Collector;
use super::trajectory::{Trajectory, row_of};
use crate::policies::Behaviour;

/// What one call gathered: env by env, and in each env's own order.
pub struct Transitions(pub Vec<Trajectory>);

impl Transitions {
    pub fn steps(&self) -> u64 {
        self.0.iter().map(|trajectory| trajectory.steps).sum()
    }

    /// Where each env's last step is, if all are laid end to end.
    pub fn env_end_idx(&self) -> Vec<u64> {
        let mut steps = 0;
        let end = |of_env: &[Trajectory]| {
            steps += of_env.iter().map(|trajectory| trajectory.steps).sum::<u64>();
            steps - 1
        };
        self.0.chunk_by(|a, b| a.env == b.env).map(end).collect()
    }
}

/// Every env steps in every round, so [`Self::steps`] and [`Self::episodes`] may give more than they
/// are asked for. Both fail if an env does; [`Self::round`] leaves that to its caller.
pub struct Gatherer {
    pub collector: Collector,
    /// Until the gatherer has counted this many steps or episodes, whichever a call asks for, that
    /// call gathers only the shortfall, with random actions.
    pub random_collect_size: u64,
    /// Over the gatherer's life.
    pub step_count: u64,
    pub episode_count: u64,
    /// Where long trajectories wait.
    spill: PathBuf,
    envs: Vec<Progress>,
    /// For each group: what its envs' last steps led to. A failure may take that from the shard.
    latest: Vec<Vec<Vec<u8>>>,
    ended: Vec<Trajectory>,
}

#[derive(Default)]
struct Progress {
    open: Option<Trajectory>,
    /// Whether a step of the env's episode has been handed over or lost, which makes the rest a tail.
    is_tail: bool,
    /// If set, only whole episodes are kept, and only this many more are begun.
    quota: Option<usize>,
}

impl Gatherer {
    /// `collector` has been built, and has yet to step.
    pub fn new(collector: Collector, spill: PathBuf) -> Self {
        let envs =
            (0..collector.shard().groups().iter().sum()).map(|_| Progress::default()).collect();
        Self {
            random_collect_size: 0,
            latest: observations(&collector),
            step_count: 0,
            episode_count: 0,
            spill,
            envs,
            ended: Vec::new(),
            collector,
        }
    }

    /// Keeps only whole episodes, and `count` in all: each env's first few, so that no length is
    /// favoured. One that breaks off is replaced.
    pub fn limit_episodes(&mut self, count: usize) {
        let shares = even_split(count, self.envs.len());
        self.envs.iter_mut().zip(shares).for_each(|(env, share)| env.quota = Some(share));
    }

    /// As [`Collector::build`]. The trajectories of envs that are made anew end where they stood.
    pub fn build(&mut self, assignment: &Assignment) -> Result<()> {
        let before: Vec<_> = self.collector.episode_ids().collect();
        self.collector.build(assignment)?;
        if self.collector.shard().has_failed() {
            return Ok(());
        }
        let is_new: Vec<_> =
            self.collector.episode_ids().zip(before).map(|(a, b)| a != b).collect();
        self.cut(|env| is_new[env]);
        self.envs.iter_mut().zip(is_new).for_each(|(env, is_new)| env.is_tail &= !is_new);
        self.latest = observations(&self.collector);
        Ok(())
    }

    /// At least `count` new steps. Unfinished episodes are handed over as far as they have come.
    pub fn steps(&mut self, behaviour: &Behaviour, count: u64) -> Result<Transitions> {
        self.gather(behaviour, count, |gatherer| gatherer.step_count)?;
        self.break_off();
        Ok(self.take())
    }

    /// At least `count` newly ended episodes. Unfinished ones are held, to come whole in a later call.
    pub fn episodes(&mut self, behaviour: &Behaviour, count: u64) -> Result<Transitions> {
        self.gather(behaviour, count, |gatherer| gatherer.episode_count)?;
        Ok(self.take())
    }

    /// Steps every env, and keeps at most `most` of the steps. Gives any unusable values.
    pub fn round(&mut self, behaviour: &Behaviour, most: u64) -> Result<Invalid> {
        let (mut invalid, mut first_env) = (Invalid::default(), 0);
        let limit = self.step_count.saturating_add(most);
        let (rounds, mut written) = (self.collector.round(behaviour)?, Ok(()));
        self.latest = observations(&self.collector);
        for (group, round) in rounds.iter().enumerate() {
            let actions = self.collector.shard().spaces().layout().for_env(&round.actions);
            for row in 0..round.envs {
                written =
                    written.and(self.sort((group, row), first_env + row, round, &actions, limit));
            }
            invalid.add(&round.invalid);
            first_env += round.envs;
        }
        written.map(|()| invalid)
    }

    /// The trajectories that have come to an end since the last call.
    pub fn take(&mut self) -> Transitions {
        self.ended.sort_by_key(|trajectory| trajectory.env);
        Transitions(std::mem::take(&mut self.ended))
    }

    /// Those that are under way.
    pub fn unfinished(&self) -> impl Iterator<Item = &Trajectory> {
        self.envs.iter().flat_map(|env| &env.open)
    }

    /// Ends every trajectory where it stands.
    pub fn break_off(&mut self) {
        self.cut(|_| true);
    }

    fn cut(&mut self, is_chosen: impl Fn(usize) -> bool) {
        let groups = (0..).zip(self.collector.shard().groups().to_vec());
        let places = groups.flat_map(|(group, envs)| (0..envs).map(move |row| (group, envs, row)));
        for (env, (group, envs, row)) in places.enumerate().filter(|&(env, _)| is_chosen(env)) {
            let next = row_of(&self.latest[group], envs, row).map(Vec::from).collect();
            self.envs[env].is_tail |= self.envs[env].open.is_some();
            self.close(env, next);
        }
    }

    fn gather(
        &mut self,
        behaviour: &Behaviour,
        count: u64,
        counted: fn(&Self) -> u64,
    ) -> Result<()> {
        let (behaviour, goal) = match counted(self) < self.random_collect_size {
            true => (&Behaviour::Random, self.random_collect_size),
            false => (behaviour, counted(self) + count),
        };
        while counted(self) < goal {
            let invalid = self.round(behaviour, u64::MAX)?;
            self.collector.check()?;
            ensure!(invalid.count == 0, invalid.first);
        }
        Ok(())
    }

    fn sort(
        &mut self,
        (group, row): (usize, usize),
        env: usize,
        round: &Rollout,
        actions: &[Vec<u8>],
        limit: u64,
    ) -> Result<()> {
        let shard = self.collector.shard();
        let (outcome, Progress { open, is_tail, quota }) =
            (round.outcomes[row], &mut self.envs[env]);
        let is_kept = outcome.is_transition() && self.step_count < limit;
        if is_kept && open.is_none() && quota.is_none_or(|left| left > 0 && !*is_tail) {
            quota.iter_mut().for_each(|left| *left -= 1);
            *open = Some(Trajectory::new(env, !*is_tail, round, row));
        }
        let Some(trajectory) = open.as_mut().filter(|_| is_kept) else {
            // A broken step is void in the rollout. Only the env's own outcome says what follows it.
            *is_tail = shard.view(group).outcomes[row].continues();
            if open.is_some() {
                self.close(
                    env,
                    row_of(&round.observations, round.envs, row).map(Vec::from).collect(),
                );
            }
            return Ok(());
        };
        if let Err(error) = trajectory.push(round, row, actions, &self.spill) {
            // Its columns are no longer in line.
            (*open, *is_tail) = (None, outcome.continues());
            return Err(error).with_context(|| format!("cannot write in {}", self.spill.display()));
        }
        self.step_count += 1;
        if outcome.ends_episode() {
            *is_tail = false;
            let finals = shard.view(group).final_observations;
            self.close(env, row_of(&finals, round.envs, row).map(Vec::from).collect());
        }
        Ok(())
    }

    fn close(&mut self, env: usize, final_observation: Vec<Vec<u8>>) {
        let Some(mut trajectory) = self.envs[env].open.take() else { return };
        trajectory.final_observation = final_observation;
        self.episode_count += u64::from(trajectory.is_whole_episode());
        match &mut self.envs[env].quota {
            Some(left) if !trajectory.is_whole_episode() => *left += 1,
            _ => self.ended.push(trajectory),
        }
    }
}

fn observations(collector: &Collector) -> Vec<Vec<Vec<u8>>> {
    let of_group =
        |group| collector.shard().view(group).observations.into_iter().map(Vec::from).collect();
    (0..collector.shard().groups().len()).map(of_group).collect()
}
