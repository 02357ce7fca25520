//! One group's rollout as it grows, and what the group carries from one rollout to the next.

use std::ops::RangeFrom;

use rand::SeedableRng;
use tch::Tensor;
use troupe_common::rollout::{Episode, Outcome, Rollout};
use troupe_common::spaces::{Role, Spaces};
use troupe_policy::{Rng, distribution, host};

use crate::envs::{Measured, View};
use crate::policies::{Behaviour, Snapshot};

/// Keeps an env's actions from drawing on the same stream as a built-in env with that seed.
const ACTION_SALT: u64 = 1 << 32;

/// The episodes that a group's envs are in. They outlast rollouts.
pub struct Ongoing {
    /// `[N, S, H]`; absent until a policy has acted.
    state: Option<Tensor>,
    /// False where the current observation opens an episode.
    mask: Vec<bool>,
    pub ids: Vec<u64>,
    /// Absent for an episode that has had a broken step, whose return would mislead.
    totals: Vec<Option<Episode>>,
    /// Each env's own, so that its actions do not depend on any other env.
    rngs: Vec<Rng>,
}

impl Ongoing {
    pub fn new(envs: usize) -> Self {
        Self {
            state: None,
            mask: vec![false; envs],
            ids: vec![0; envs],
            totals: vec![None; envs],
            rngs: vec![Rng::seed_from_u64(0); envs],
        }
    }

    /// For an env that has been given `seed`.
    pub fn reseed(&mut self, env: usize, seed: usize) {
        self.rngs[env] = Rng::seed_from_u64(ACTION_SALT + seed as u64);
    }

    pub fn totals(&self, env: usize) -> Option<&Episode> {
        self.totals[env].as_ref()
    }

    pub fn open_episode(&mut self, env: usize, episode_ids: &mut RangeFrom<u64>) {
        self.mask[env] = false;
        self.ids[env] = episode_ids.next().expect("the range is endless");
        self.totals[env] = Some(Episode { env, ..Default::default() });
    }
}

#[derive(Clone, Copy)]
pub enum Extent {
    /// This many steps, with the first state and the next values that training needs.
    Sequence(usize),
    OneStep,
}

impl Extent {
    fn steps(self) -> usize {
        match self {
            Extent::Sequence(steps) => steps,
            Extent::OneStep => 1,
        }
    }
}

pub struct Recording {
    behaviour: Behaviour,
    extent: Extent,
    /// Complete but for its observations.
    rollout: Rollout,
    observations: Vec<Vec<u8>>,
    /// Values of final observations, by their index in the rollout's columns.
    time_limit_values: Vec<(usize, f32)>,
}

impl Recording {
    pub fn new(behaviour: Behaviour, ongoing: &mut Ongoing, view: &View, extent: Extent) -> Self {
        let envs = ongoing.mask.len();
        let mut rollout = Rollout { envs, first_mask: ongoing.mask.clone(), ..Default::default() };
        if let Some(snapshot) = behaviour.snapshot() {
            rollout.version = snapshot.version;
            let state = ongoing.state.get_or_insert_with(|| snapshot.zero_state(envs));
            if let Extent::Sequence(_) = extent {
                rollout.state = host::to_vec(state);
            }
        } else {
            ongoing.state = None;
        }
        let room = |leaf: &&[u8]| Vec::with_capacity(extent.steps() * leaf.len());
        let observations = view.observations.iter().map(room).collect();
        Self { behaviour, extent, rollout, observations, time_limit_values: Vec::new() }
    }

    pub fn is_full(&self) -> bool {
        self.rollout.outcomes.len() == self.extent.steps() * self.rollout.envs
    }

    /// Chooses the next actions, and records them with what they were chosen on.
    pub fn act(&mut self, ongoing: &mut Ongoing, view: &View, spaces: &Spaces) -> &[f32] {
        let Rollout { envs, actions, log_probs, values, episode_ids, scene_ids, .. } =
            &mut self.rollout;
        for (column, leaf) in self.observations.iter_mut().zip(&view.observations) {
            column.extend_from_slice(leaf);
        }
        episode_ids.extend(&ongoing.ids);
        scene_ids.extend(view.scene_ids);

        let (first, layout) = (actions.len(), spaces.layout());
        if let Some((snapshot, state)) = self.behaviour.snapshot().zip(ongoing.state.as_mut()) {
            let step = snapshot.step(&view.observations, state, &ongoing.mask);
            *state = step.state;
            values.extend(host::to_vec::<f32>(&step.values));
            let rows: Vec<f32> = host::to_vec(&step.distribution);
            let samples = matches!(self.behaviour, Behaviour::Sampled(_));
            for (row, rng) in rows.chunks_exact(rows.len() / *envs).zip(&mut ongoing.rngs) {
                log_probs.push(distribution::choose(layout, row, samples.then_some(rng), actions));
            }
        } else {
            let masks = spaces.place_of(&Role::Mask).map(|input| view.observations[input]);
            for (env, rng) in ongoing.rngs.iter_mut().enumerate() {
                let mask = masks.map(|all| &all[env * (all.len() / *envs)..]);
                log_probs.push(distribution::choose_at_random(layout, mask, rng, actions));
                values.push(0.0);
            }
        }
        &actions[first..]
    }

    /// Records what came of the last actions.
    pub fn observe(
        &mut self,
        ongoing: &mut Ongoing,
        view: &View,
        mut measures: Measured,
        episode_ids: &mut RangeFrom<u64>,
    ) {
        self.value_time_limits(ongoing, view);
        self.rollout.rewards.extend(view.rewards);
        for (env, (&outcome, &reward)) in view.outcomes.iter().zip(view.rewards).enumerate() {
            let is_broken = view.is_broken[env] && outcome.is_transition();
            self.rollout.outcomes.push(if is_broken { Outcome::Void } else { outcome });
            ongoing.mask[env] = outcome.continues();
            if is_broken {
                // Neither memory nor an id may join what came before to what comes after.
                ongoing.open_episode(env, episode_ids);
                ongoing.totals[env] = None;
            }
            if let Some(totals) = ongoing.totals[env].as_mut().filter(|_| outcome.is_transition()) {
                totals.reward += f64::from(reward);
                totals.length += 1;
            }
            if outcome.ends_episode() {
                let scene = self.rollout.scene_ids[self.rollout.outcomes.len() - 1].try_into().ok();
                let measures = measures.remove(&env).unwrap_or_default();
                let totals = ongoing.totals[env].take();
                self.rollout.episodes.extend(totals.map(|sums| Episode {
                    scene,
                    measures,
                    ..sums
                }));
                ongoing.open_episode(env, episode_ids);
            }
        }
    }

    /// A time limit bootstraps from the final observation, under the state before the reset.
    fn value_time_limits(&mut self, ongoing: &Ongoing, view: &View) {
        let Some((snapshot, state)) = self.critic(ongoing) else { return };
        let envs = self.rollout.envs;
        let cut: Vec<usize> = (0..envs)
            .filter(|&env| view.outcomes[env] == Outcome::Truncated && !view.is_broken[env])
            .collect();
        if cut.is_empty() {
            return;
        }
        let rows_of = |leaf: &&[u8]| {
            let size = leaf.len() / envs;
            cut.iter().map(|env| &leaf[env * size..][..size]).collect::<Vec<_>>().concat()
        };
        let finals: Vec<_> = view.final_observations.iter().map(rows_of).collect();
        let rows = host::indices(&cut, state.device());
        let step = snapshot.step(&finals, &state.index_select(0, &rows), &vec![true; cut.len()]);
        let indices = cut.iter().map(|env| self.rollout.outcomes.len() + env);
        self.time_limit_values.extend(indices.zip(host::to_vec::<f32>(&step.values)));
    }

    pub fn finish(mut self, ongoing: &Ongoing, view: &View) -> Rollout {
        if let Some((snapshot, state)) = self.critic(ongoing) {
            // This step's state is thrown away: the next rollout repeats it under its own weights.
            let last = snapshot.step(&view.observations, state, &ongoing.mask);
            let rollout = &mut self.rollout;
            rollout.next_values =
                [&rollout.values[rollout.envs..], &host::to_vec(&last.values)].concat();
            for (index, value) in self.time_limit_values {
                rollout.next_values[index] = value;
            }
        }
        let observations = self.observations.into_iter().map(Into::into).collect();
        Rollout { observations, ..self.rollout }
    }

    /// The policy and its state, if next values are wanted.
    fn critic<'a>(&self, ongoing: &'a Ongoing) -> Option<(&Snapshot, &'a Tensor)> {
        let is_wanted = matches!(self.extent, Extent::Sequence(_));
        self.behaviour.snapshot().zip(ongoing.state.as_ref()).filter(|_| is_wanted)
    }
}
