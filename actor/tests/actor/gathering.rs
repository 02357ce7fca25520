//! The step and episode collectors. The counts are those of DI-engine's test of its own.

use tch::{Device, Tensor};
use troupe_actor::collector::{Collector, Column, Gatherer, Trajectory, Transitions};
use troupe_actor::envs::{Setup, Sizes};
use troupe_actor::policies::{Behaviour, Snapshot};
use troupe_common::config::{Memory, NetworkConfig};
use troupe_common::rollout::{Outcome, Version};
use troupe_common::scenes::Assignment;
use troupe_policy::Policy;

use crate::{ASSIGNMENT, setup, start};

fn gatherer(env: &str, envs: usize, min_groups: usize) -> Gatherer {
    let sizes = Sizes { envs, max_group: envs, min_groups };
    let mut collector =
        Collector::new(start(Setup { sizes, ..setup(env, envs) }), Default::default());
    collector.build(&ASSIGNMENT).unwrap();
    Gatherer::new(collector, std::env::temp_dir())
}

/// With a policy, of update 7, whose action is 0 on zeros and 4 on ones.
fn constant(lengths: &[usize], min_groups: usize) -> (Gatherer, Behaviour) {
    let env = format!("factory = 'counting:Constant'\nkwargs.lengths = {lengths:?}");
    let gatherer = gatherer(&env, lengths.len(), min_groups);
    let network = NetworkConfig { mlp: Vec::new(), memory: Memory::None, ..Default::default() };
    let policy = Policy::new(&network, gatherer.collector.shard().spaces(), Device::Cpu).unwrap();
    let head =
        policy.parameters().entries().iter().find(|entry| entry.name == "action_head.weight");
    head.unwrap().view(&policy.parameters().flat()).get(4).copy_(&Tensor::from(1f32));
    (gatherer, Behaviour::Greedy(Snapshot::new(Version { start: 1, update: 7 }, policy)))
}

fn column<T: bytemuck::Pod>(gatherer: &Gatherer, all: &[Trajectory], name: &str) -> Vec<T> {
    let columns = Column::all(gatherer.collector.shard().spaces());
    let (place, mut bytes) =
        (columns.iter().position(|column| column.name == name).unwrap(), Vec::new());
    all.iter().for_each(|trajectory| trajectory.copy_column(place, &mut bytes).unwrap());
    bytemuck::pod_collect_to_vec(&bytes)
}

fn lengths(Transitions(all): &Transitions) -> Vec<u64> {
    all.iter().map(|trajectory| trajectory.steps).collect()
}

#[test]
fn the_counts_are_the_references_however_the_envs_are_grouped() {
    for groups in [1, 2] {
        let (mut gatherer, policy) = constant(&[1, 1], groups);
        (0..10).for_each(|_| drop(gatherer.round(&policy, u64::MAX).unwrap()));
        assert_eq!((gatherer.step_count, gatherer.episode_count), (20, 20));
        let Transitions(rounds) = gatherer.take();
        assert_eq!(column::<i64>(&gatherer, &rounds, "action"), [[0; 10], [4; 10]].concat());
        assert_eq!(column::<f32>(&gatherer, &rounds, "reward"), [1.0; 20]);
        let ids = rounds.iter().map(|episode| episode.episode_id);
        assert!(ids.eq((0..20).step_by(2).chain((1..20).step_by(2))));
        assert!(rounds.iter().all(|episode| episode.update == 7));

        let steps = gatherer.steps(&policy, 16).unwrap();
        assert_eq!((steps.steps(), steps.env_end_idx()), (16, vec![7, 15]));
        assert_eq!(lengths(&gatherer.episodes(&policy, 16).unwrap()), [1; 16]);
    }
}

#[test]
fn the_step_collector_overshoots_to_a_whole_round() {
    let (mut gatherer, policy) = constant(&[1, 4, 100], 1);
    let first = gatherer.steps(&policy, 16).unwrap();
    assert_eq!((first.steps(), first.env_end_idx()), (18, vec![5, 11, 17]));
    // The tails of the episodes that it cut come next, and do not pass for whole ones.
    let Transitions(second) = gatherer.steps(&policy, 18).unwrap();
    let of_env = second.iter().filter(|piece| piece.env == 1);
    assert!(
        of_env.map(|piece| (piece.steps, piece.is_whole_episode())).eq([(2, false), (4, true)])
    );
}

#[test]
fn a_random_warm_up_gathers_only_its_shortfall_and_reseeds_nothing() {
    for collect in [Gatherer::steps, Gatherer::episodes] {
        let (mut gatherer, policy) = constant(&[1, 1], 1);
        gatherer.random_collect_size = 8;
        let warm_up = collect(&mut gatherer, &policy, 16).unwrap();
        assert_eq!(warm_up.env_end_idx(), [3, 7]);
        assert_eq!(column::<f32>(&gatherer, &warm_up.0, "log_prob"), [-5f32.ln(); 8]);
        assert!(column::<i64>(&gatherer, &warm_up.0, "action").iter().any(|action| action % 4 > 0));
        let Transitions(later) = collect(&mut gatherer, &policy, 16).unwrap();
        assert_eq!(column::<i64>(&gatherer, &later, "action"), [[0; 8], [4; 8]].concat());
    }
}

#[test]
fn the_episode_collector_holds_unfinished_episodes_for_a_later_call() {
    let (mut gatherer, policy) = constant(&[3, 5], 1);
    let calls = [(); 3].map(|()| lengths(&gatherer.episodes(&policy, 2).unwrap()));
    assert_eq!(calls, [[3, 5], [3, 3], [3, 5]]);
}

#[test]
fn endings_are_told_apart_and_keep_their_final_observations_in_every_kind_of_env() {
    let vector = |mode| format!("factory = 'counting:vector'\nkwargs.mode = '{mode}'");
    for env in ["factory = 'counting:Counting'".into(), vector("NextStep"), vector("SameStep")] {
        let mut gatherer = gatherer(&env, 3, 1);
        let Transitions(episodes) = gatherer.episodes(&Behaviour::Random, 12).unwrap();
        for episode in episodes.chunks(1) {
            let (steps, last) = (episode[0].steps, &episode[0].final_observation[2]);
            let [seed, number, step] =
                bytemuck::pod_read_unaligned::<[f32; 3]>(last).map(|x| x as u64);
            assert!(
                episode[0].is_whole_episode() && step == steps && steps == 1 + (seed + number) % 4
            );
            assert_eq!(episode[0].outcome == Outcome::Truncated, number % 2 == 1);
            let flags =
                ["terminated", "truncated"].map(|name| column::<u8>(&gatherer, episode, name));
            assert_eq!(
                flags.map(|flag| u64::from(flag[steps as usize - 1])),
                [1 - number % 2, number % 2]
            );
        }
    }
}

#[test]
fn what_follows_a_broken_step_or_a_crash_is_whole_only_if_it_is() {
    for (spoil, expected) in [
        ("reward", &[(4, true), (1, false), (2, false), (4, true)][..]),
        ("observation", &[(4, true), (1, false), (1, false), (4, true)]),
        ("crash", &[(4, true), (1, false), (4, true)]),
    ] {
        let env = format!("factory = 'counting:spoilt'\nkwargs.spoil = '{spoil}'");
        let mut gatherer = gatherer(&env, 1, 1);
        for _ in 0..12 {
            gatherer.round(&Behaviour::Random, u64::MAX).unwrap();
            if gatherer.collector.take_fault().unwrap().is_some() {
                gatherer.build(&Assignment { first_seed: 200, ..ASSIGNMENT }).unwrap();
            }
        }
        let pieces =
            gatherer.take().0.into_iter().map(|piece| (piece.steps, piece.is_whole_episode()));
        assert_eq!(Vec::from_iter(pieces), expected, "{spoil}");
    }
}

#[test]
fn an_env_that_is_made_anew_between_rounds_does_not_go_on_with_its_trajectory() {
    let (mut gatherer, policy) = constant(&[5; 3], 1);
    gatherer.round(&policy, u64::MAX).unwrap();
    gatherer.build(&Assignment { first_index: 1, ..ASSIGNMENT }).unwrap();
    let Transitions(pieces) = gatherer.episodes(&policy, 1).unwrap();
    let first = pieces.iter().map(|piece| (piece.steps, piece.is_whole_episode()));
    assert!(first.take(2).eq([(1, false), (5, true)]));
    assert_eq!(pieces[0].final_observation, [[0; 16]]);
}
