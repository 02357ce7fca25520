//! One group's rollout as it grows, and what the group carries from one rollout to the next.

use std::ops::RangeFrom;
use std::rc::Rc;

use tch::Tensor;
use troupe_common::rollout::{Episode, Outcome, Rollout};
use troupe_policy::{Rng, categorical, host};

use crate::policies::Snapshot;
use crate::shard::View;

/// The episodes that a group's envs are in. They outlast rollouts.
pub struct Ongoing {
    /// `[N, S, H]`; absent until the first rollout.
    state: Option<Tensor>,
    /// False where the current observation opens an episode.
    mask: Vec<bool>,
    ids: Vec<u64>,
    totals: Vec<Episode>,
}

impl Ongoing {
    pub fn new(envs: usize, episode_ids: &mut RangeFrom<u64>) -> Self {
        Self {
            state: None,
            mask: vec![false; envs],
            ids: episode_ids.take(envs).collect(),
            totals: (0..envs).map(|env| Episode { env, reward: 0.0, length: 0 }).collect(),
        }
    }
}

pub struct Recording {
    snapshot: Rc<Snapshot>,
    state: Tensor,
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
        }
    }

    pub fn steps(&self) -> usize {
        self.rollout.outcomes.len() / self.rollout.envs
    }

    /// Chooses the next actions, and records them with what they were chosen on.
    pub fn act(&mut self, ongoing: &Ongoing, view: &View, rng: &mut Rng) -> &[i64] {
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
            let (action, log_prob) = categorical::sample(row, rng);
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
        episode_ids: &mut RangeFrom<u64>,
    ) {
        self.value_time_limits(view);
        self.rollout.rewards.extend(view.rewards);
        self.rollout.outcomes.extend(view.outcomes);
        for (env, (&outcome, &reward)) in view.outcomes.iter().zip(view.rewards).enumerate() {
            ongoing.mask[env] = outcome.continues();
            let totals = &mut ongoing.totals[env];
            if outcome.is_transition() {
                totals.reward += f64::from(reward);
                totals.length += 1;
            }
            if outcome.ends_episode() {
                self.rollout.episodes.push(*totals);
                (totals.reward, totals.length) = (0.0, 0);
                ongoing.ids[env] = episode_ids.next().expect("the range is endless");
            }
        }
    }

    /// A time limit bootstraps from the final observation, under the state before the reset.
    fn value_time_limits(&mut self, view: &View) {
        let envs = self.rollout.envs;
        let cut: Vec<usize> =
            (0..envs).filter(|&env| view.outcomes[env] == Outcome::Truncated).collect();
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
        let Self { snapshot, state, mut rollout, observations, time_limit_values } = self;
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
