//! The inputs that tell a policy of its last step. They lie beside the observations, so that rollouts,
//! `Act` and exports treat them as any other.

use std::ops::Range;

use troupe_common::spaces::{Role, Spaces};

use super::memory::Arrays;

/// After a step of every env.
pub fn feed(arrays: &mut Arrays, spaces: &Spaces) {
    if spaces.roles().last() != Some(&Role::IsFirst) {
        return;
    }
    let rewards = Vec::from_iter(
        arrays.rewards.iter().map(|&reward| if reward.is_finite() { reward } else { 0.0 }),
    );
    for inputs in [&mut arrays.observations, &mut arrays.final_observations] {
        for (input, role) in inputs.iter_mut().zip(spaces.roles()) {
            match *role {
                Role::PreviousAction(leaf) => input.copy_from_slice(arrays.actions[leaf]),
                Role::PreviousReward => input.copy_from_slice(bytemuck::cast_slice(&rewards)),
                Role::IsFirst => input.fill(0),
                Role::Observed(_) | Role::Mask => {}
            }
        }
    }
    for row in 0..rewards.len() {
        if !arrays.outcomes[row].continues() {
            open(arrays, spaces, row..row + 1);
        }
    }
}

/// For envs that begin an episode.
pub fn open(arrays: &mut Arrays, spaces: &Spaces, rows: Range<usize>) {
    let inputs =
        arrays.observations.iter_mut().zip(spaces.roles()).zip(spaces.observation().leaves());
    for ((input, role), (_, leaf)) in inputs {
        let part = &mut input[rows.start * leaf.bytes()..rows.end * leaf.bytes()];
        match role {
            Role::PreviousAction(_) | Role::PreviousReward => {
                part.chunks_mut(leaf.bytes()).for_each(|one| leaf.blank(one))
            }
            Role::IsFirst => part.fill(1),
            Role::Observed(_) | Role::Mask => {}
        }
    }
}
