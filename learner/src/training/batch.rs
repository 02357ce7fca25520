//! The sequences of one update, joined into a single rollout.

use std::sync::Arc;

use troupe_common::rollout::{Episode, Rollout};

use crate::fleet::Part;

/// Puts the parts side by side along the axis of envs. The version is the oldest among them.
pub fn join(parts: &[Part<Arc<Rollout>>]) -> Rollout {
    let first = &parts[0].rollout;
    let steps = first.outcomes.len() / first.envs;
    let mut envs = 0;
    let mut episodes = Vec::new();
    for Part { rollout, envs: range } in parts {
        let mut searched = vec![0; rollout.envs];
        for episode in rollout.episodes.iter().filter(|episode| range.contains(&episode.env)) {
            let ends =
                |step: &usize| rollout.outcomes[step * rollout.envs + episode.env].ends_episode();
            let end = (searched[episode.env]..steps).find(ends).unwrap_or(steps);
            searched[episode.env] = end + 1;
            let env = envs + episode.env - range.start;
            episodes.push((end, Episode { env, ..episode.clone() }));
        }
        envs += range.len();
    }
    // By their last steps, or "the last 100" would be those of whichever actor comes last.
    episodes.sort_by_key(|&(end, _)| end);
    Rollout {
        version: parts.iter().map(|part| part.rollout.version).min().unwrap_or(first.version),
        envs,
        state: column(parts, 1, |rollout| &rollout.state),
        first_mask: column(parts, 1, |rollout| &rollout.first_mask),
        observations: (0..first.observations.len())
            .map(|leaf| column(parts, steps, |rollout| &rollout.observations[leaf]).into())
            .collect(),
        actions: column(parts, steps, |rollout| &rollout.actions),
        log_probs: column(parts, steps, |rollout| &rollout.log_probs),
        values: column(parts, steps, |rollout| &rollout.values),
        next_values: column(parts, steps, |rollout| &rollout.next_values),
        rewards: column(parts, steps, |rollout| &rollout.rewards),
        outcomes: column(parts, steps, |rollout| &rollout.outcomes),
        episode_ids: column(parts, steps, |rollout| &rollout.episode_ids),
        scene_ids: column(parts, steps, |rollout| &rollout.scene_ids),
        episodes: episodes.into_iter().map(|(_, episode)| episode).collect(),
        // The fleet has counted them.
        invalid: Default::default(),
    }
}

/// Joins one `[steps, N, ...]` array of each part.
fn column<T: Copy>(
    parts: &[Part<Arc<Rollout>>],
    steps: usize,
    of: impl Fn(&Rollout) -> &[T],
) -> Vec<T> {
    let width = of(&parts[0].rollout).len() / (steps * parts[0].rollout.envs);
    let envs: usize = parts.iter().map(|part| part.envs.len()).sum();
    let mut joined = Vec::with_capacity(steps * envs * width);
    for step in 0..steps {
        for Part { rollout, envs } in parts {
            let row = step * rollout.envs;
            joined.extend_from_slice(
                &of(rollout)[(row + envs.start) * width..(row + envs.end) * width],
            );
        }
    }
    joined
}
