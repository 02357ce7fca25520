use std::rc::Rc;

use troupe_actor::policies::Snapshot;
use troupe_common::rollout::{Outcome, Rollout};
use troupe_policy::host::to_vec;

use crate::{ASSIGNMENT, Harness, setup, start};

const STEPS: usize = 5;

/// Three rollouts in a row of one env, whose episodes last 1, 2, 3, 4, 1, ... steps.
fn collect() -> (Vec<Rollout>, Rc<Snapshot>) {
    let mut harness = Harness::new(start(setup("factory = 'counting:Counting'", 1)), &ASSIGNMENT);
    ((0..3).map(|_| harness.rollout(STEPS)).collect(), harness.snapshot)
}

#[test]
fn episodes_keep_their_ids_and_totals_across_rollouts() {
    let (rollouts, _) = collect();
    let ids: Vec<_> = rollouts.iter().flat_map(|rollout| rollout.episode_ids.clone()).collect();
    assert_eq!(ids, [0, 1, 1, 2, 2, 2, 3, 3, 3, 3, 4, 5, 5, 6, 6]);
    let first_masks: Vec<_> = rollouts.iter().map(|rollout| rollout.first_mask[0]).collect();
    assert_eq!(first_masks, [false, true, false]);

    let rewards: Vec<_> = rollouts.iter().flat_map(|rollout| rollout.rewards.clone()).collect();
    let straddling = &rollouts[1].episodes[0];
    assert_eq!((straddling.length, straddling.reward as f32), (3, rewards[3..6].iter().sum()));
}

#[test]
fn a_time_limit_is_valued_on_its_final_observation_under_its_own_state() {
    let (rollouts, snapshot) = collect();
    let (mut state, mut limits) = (snapshot.zero_state(1), 0);
    for rollout in &rollouts {
        assert_eq!(rollout.state, to_vec::<f32>(&state));
        for (t, mask) in rollout.mask().into_iter().enumerate() {
            let row =
                |leaf: &bytes::Bytes| leaf.chunks(leaf.len() / STEPS).nth(t).unwrap().to_vec();
            let leaves: Vec<_> = rollout.observations.iter().map(row).collect();
            state = snapshot.step(&leaves, &state, &[mask]).state;

            // What the env gave for this action, whether or not it then reset.
            let action = rollout.actions[t] as i64 + 5;
            let mut place: Vec<f32> = bytemuck::pod_collect_to_vec(&leaves[2]);
            place[2] += 1.0;
            let place = bytemuck::pod_collect_to_vec(&place);
            let next = [action.to_le_bytes().to_vec(), vec![action as u8; 4], place];
            let value = to_vec::<f32>(&snapshot.step(&next, &state, &[true]).values)[0];
            if rollout.outcomes[t] != Outcome::Terminated {
                assert_eq!(rollout.next_values[t], value);
            }
            limits += usize::from(rollout.outcomes[t] == Outcome::Truncated);
        }
    }
    assert_eq!(limits, 3);
}
