//! One group's rollout as it grows, and what the group carries from one rollout to the next.

use std::ops::RangeFrom;
use std::rc::Rc;

use rand::SeedableRng;
use tch::Tensor;
use troupe_common::rollout::{Episode, Outcome, Rollout};
use troupe_policy::{Rng, categorical, host};

use crate::envs::{Measured, View};
use crate::policies::Snapshot;

/// The episodes that a group's envs are in. They outlast rollouts.
pub struct Ongoing {
    /// `[N, S, H]`; absent until the first rollout.
    state: Option<Tensor>,
    /// False where the current observation opens an episode.
    mask: Vec<bool>,
    ids: Vec<u64>,
    /// Absent for an episode that has had a broken step, whose return would mislead.
    totals: Vec<Option<Episode>>,
    /// The group's own, so that its actions do not depend on when other groups step.
    rng: Rng,
}

impl Ongoing {
    pub fn new(envs: usize, seed: u64) -> Self {
        Self {
            state: None,
            mask: vec![false; envs],
            ids: vec![0; envs],
            totals: vec![None; envs],
            rng: Rng::seed_from_u64(seed),
        }
    }

    pub fn open_episode(&mut self, env: usize, episode_ids: &mut RangeFrom<u64>) {
        self.mask[env] = false;
        self.ids[env] = episode_ids.next().expect("the range is endless");
        self.totals[env] = Some(Episode { env, ..Default::default() });
    }
}

pub struct Recording {
    snapshot: Rc<Snapshot>,
    state: Tensor,
    steps: usize,
    /// Complete but for its observations.
    rollout: Rollout,
    observations: Vec<Vec<u8>>,
    /// Values of final observations, by their index in the rollout's columns.
    time_limit_values: Vec<(usize, f32)>,
}

impl Recording {
    pub fn new(snapshot: Rc<Snapshot>, ongoing: &mut Ongoing, view: &View, steps: usize) -> Self {
        let envs = ongoing.mask.len();
        let state = ongoing.state.take().unwrap_or_else(|| snapshot.zero_state(envs));
        Self {
            rollout: Rollout {
                version: snapshot.version,
                envs,
                state: host::to_vec(&state),
                first_mask: ongoing.mask.clone(),
                ..Default::default()
            },
            observations: view
                .observations
                .iter()
                .map(|leaf| Vec::with_capacity(steps * leaf.len()))
                .collect(),
            time_limit_values: Vec::new(),
            snapshot,
            state,
            steps,
        }
    }

    pub fn is_full(&self) -> bool {
        self.rollout.outcomes.len() == self.steps * self.rollout.envs
    }

    /// Chooses the next actions, and records them with what they were chosen on.
    pub fn act(&mut self, ongoing: &mut Ongoing, view: &View) -> &[i64] {
        let step = self.snapshot.step(&view.observations, &self.state, &ongoing.mask);
        self.state = step.state;
        for (column, leaf) in self.observations.iter_mut().zip(&view.observations) {
            column.extend_from_slice(leaf);
        }
        let rollout = &mut self.rollout;
        rollout.values.extend(host::to_vec::<f32>(&step.values));
        rollout.episode_ids.extend(&ongoing.ids);
        rollout.scene_ids.extend(view.scene_ids);

        let first = rollout.actions.len();
        let logits: Vec<f32> = host::to_vec(&step.logits);
        for row in logits.chunks_exact(logits.len() / rollout.envs) {
            let (action, log_prob) = categorical::sample(row, &mut ongoing.rng);
            rollout.actions.push(action);
            rollout.log_probs.push(log_prob);
        }
        &rollout.actions[first..]
    }

    /// Records what came of the last actions.
    pub fn observe(
        &mut self,
        ongoing: &mut Ongoing,
        view: &View,
        mut measures: Measured,
        episode_ids: &mut RangeFrom<u64>,
    ) {
        self.value_time_limits(view);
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
    fn value_time_limits(&mut self, view: &View) {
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
        let rows = host::indices(&cut, self.state.device());
        let step =
            self.snapshot.step(&finals, &self.state.index_select(0, &rows), &vec![true; cut.len()]);
        let indices = cut.iter().map(|env| self.rollout.outcomes.len() + env);
        self.time_limit_values.extend(indices.zip(host::to_vec::<f32>(&step.values)));
    }

    pub fn finish(self, ongoing: &mut Ongoing, view: &View) -> Rollout {
        let Self { snapshot, state, mut rollout, observations, time_limit_values, .. } = self;
        // This step's state is thrown away: the next rollout repeats it under its own weights.
        let last = snapshot.step(&view.observations, &state, &ongoing.mask);
        ongoing.state = Some(state);
        rollout.next_values =
            [&rollout.values[rollout.envs..], &host::to_vec(&last.values)].concat();
        for (index, value) in time_limit_values {
            rollout.next_values[index] = value;
        }
        rollout.observations = observations.into_iter().map(Into::into).collect();
        rollout
    }
}
