use bytes::Bytes;
use troupe_common::rollout::Outcome;

use crate::{ASSIGNMENT, setup, start};

const ENVS: usize = 4;

/// An observation is its `where` leaf: seed, episode and step.
#[derive(Clone, Debug, PartialEq)]
struct Transition {
    from: [f32; 3],
    reward: f32,
    outcome: Outcome,
    to: [f32; 3],
}

fn places(leaves: &[&[u8]]) -> Vec<[f32; 3]> {
    bytemuck::pod_collect_to_vec(leaves[2])
}

/// Each env's first ten, with action 1, which the env knows as 6.
fn transitions(env: &str) -> anyhow::Result<Vec<Vec<Transition>>> {
    let mut setup = setup(env, ENVS);
    setup.sizes.min_groups = 2;
    let mut shard = start(setup);
    shard.build(&ASSIGNMENT)?;
    let mut all = Vec::new();
    for (group, envs) in shard.groups().to_vec().into_iter().enumerate() {
        let mut lists = vec![Vec::new(); envs];
        for _ in 0..20 {
            let from = places(&shard.view(group).observations);
            shard.begin_step(group, &vec![1.0; envs]);
            shard.finish_step(group)?;
            if shard.has_failed() {
                anyhow::bail!(shard.take_fault()?.message);
            }
            let view = shard.view(group);
            for (env, &outcome) in view.outcomes.iter().enumerate() {
                let next =
                    if outcome.continues() { &view.observations } else { &view.final_observations };
                let (from, reward, to) = (from[env], view.rewards[env], places(next)[env]);
                if outcome.is_transition() && lists[env].len() < 10 {
                    lists[env].push(Transition { from, reward, outcome, to });
                }
            }
        }
        all.extend(lists);
    }
    Ok(all)
}

fn expected() -> Vec<Vec<Transition>> {
    let of_episode = |seed: u32, episode: u32| {
        let length = 1 + (seed + episode) % 4;
        let place = move |step| [seed, episode, step].map(|number| number as f32);
        (1..=length).map(move |step| Transition {
            from: place(step - 1),
            reward: 6.0 * step as f32,
            outcome: match (step == length, episode % 2) {
                (false, _) => Outcome::Running,
                (true, 0) => Outcome::Terminated,
                (true, _) => Outcome::Truncated,
            },
            to: place(step),
        })
    };
    let of_env = |seed| (0..).flat_map(|episode| of_episode(seed, episode)).take(10).collect();
    (ASSIGNMENT.first_seed..).take(ENVS).map(of_env).collect()
}

#[test]
fn every_autoreset_convention_gives_the_same_transitions() {
    for env in [
        "factory = 'counting:Counting'",
        "factory = 'counting:pair'",
        "factory = 'counting:vector'\nkwargs.mode = 'NextStep'",
        "factory = 'counting:vector'\nkwargs.mode = 'SameStep'",
        "factory = 'counting:vector'\nkwargs.mode = 'Disabled'",
    ] {
        assert_eq!(transitions(env).unwrap(), expected(), "{env}");
    }
}

#[test]
fn an_envs_own_input_and_output_cannot_reach_the_channel() {
    let env = "factory = 'counting:Counting'\nkwargs.fault = 'chatter'";
    assert_eq!(transitions(env).unwrap(), expected());
}

#[test]
fn a_worker_ignores_the_signals_of_terminals_and_schedulers() {
    let env = "factory = 'counting:Counting'\nkwargs.fault = 'signals'";
    assert_eq!(transitions(env).unwrap(), expected());
}

#[test]
fn a_failing_env_is_named_with_its_cause() {
    for (fault, parts) in [
        ("divide", &["env 0 failed in step", "counting.py", "in divide", "ZeroDivisionError"][..]),
        ("misshape", &["`observation.where` has shape (), but its space says (3,)"]),
        ("blur", &["`observation.last[1]` holds 0.5, but its space's dtype is uint8"]),
        ("segfault", &["env 0 failed in step", "SIGSEGV"]),
        ("hang", &["env 0 failed in step", "`limits.step_seconds`"]),
        ("leave", &["exit status: 3"]),
    ] {
        let env = format!("factory = 'counting:Counting'\nkwargs.fault = '{fault}'");
        let error = format!("{:#}", transitions(&env).unwrap_err());
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }
}

#[test]
fn a_nested_observation_arrives_leaf_by_leaf_and_unflattens() {
    let mut shard = start(setup("factory = 'counting:Counting'", 1));
    shard.build(&ASSIGNMENT).unwrap();
    let leaves: Vec<_> =
        shard.view(0).observations.into_iter().map(Bytes::copy_from_slice).collect();
    let tree = shard.spaces().observation().unflatten(&leaves, &[1]).unwrap();
    let found: Vec<_> = (tree.flatten().into_iter())
        .map(|(path, array)| (path, array.shape.clone(), array.data.to_vec()))
        .collect();
    let expected = [
        (".last[0]".to_owned(), vec![1], 4i64.to_le_bytes().to_vec()),
        (".last[1]".to_owned(), vec![1, 2, 2], vec![4; 4]),
        (".where".to_owned(), vec![1, 3], [100f32, 0.0, 0.0].map(f32::to_le_bytes).concat()),
    ];
    assert_eq!(found, expected);
}
