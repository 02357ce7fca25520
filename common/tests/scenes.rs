use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use troupe_common::config::SceneOrder::{self, Balanced, Given, Shuffled};
use troupe_common::scenes::{Scene, SceneError, arrange, deal, distinct, resolve};

/// Of very uneven sizes.
fn scenes(count: usize) -> Vec<Scene> {
    let scene =
        |id: u32| Scene { id, name: format!("s{id}"), episodes: u64::from(id * 7 % 10).pow(2) };
    (0..count as u32).map(scene).collect()
}

fn ids(shares: &[Vec<Scene>]) -> Vec<Vec<u32>> {
    shares.iter().map(|share| share.iter().map(|scene| scene.id).collect()).collect()
}

#[test]
fn scene_k_goes_to_owner_k_mod_n() {
    let shares = deal(&[], &[1; 3], &scenes(7), Given);
    assert_eq!(ids(&shares), [vec![0, 3, 6], vec![1, 4], vec![2, 5]]);
}

#[test]
fn too_few_scenes_repeat_in_a_cycle() {
    assert_eq!(ids(&deal(&[], &[1; 5], &scenes(3), Given)), [[0], [1], [2], [0], [1]]);
}

#[test]
fn a_scene_is_split_between_actors_only_to_keep_the_repetition_even() {
    let shares = deal(&[], &[3, 3], &scenes(3), Given);
    assert_eq!(ids(&shares), [[0, 0, 2], [1, 1, 2]]);

    let mut shares = deal(&[], &[8], &scenes(4), Given);
    shares = deal(&shares, &[8, 8], &scenes(4), Given);
    assert!(shares.iter().all(|share| distinct(share).len() == 2));
}

#[test]
fn shares_follow_the_owners_envs() {
    let shares = deal(&[], &[1, 3], &scenes(8), Given);
    assert_eq!((shares[0].len(), shares[1].len()), (2, 6));
}

#[test]
fn the_balanced_order_evens_out_sizes_and_keeps_them_even_as_owners_come() {
    let spread = |shares: &[Vec<Scene>]| {
        let loads = shares.iter().map(|share| share.iter().map(|s| s.episodes).sum::<u64>());
        loads.clone().max().unwrap() as f64 / loads.min().unwrap() as f64
    };
    assert!(spread(&deal(&[], &[2; 5], &scenes(120), Given)) > 2.0);
    assert!(spread(&deal(&[], &[2; 5], &scenes(120), Balanced)) < 1.03);
    let mut shares = Vec::new();
    for owners in 1..=5 {
        shares = deal(&shares, &vec![2; owners], &scenes(120), Balanced);
        assert!(spread(&shares) < 1.25, "{owners}");
    }
}

#[test]
fn the_shuffle_follows_the_seed_alone() {
    let shuffled = |seed| arrange(scenes(20), Shuffled, seed);
    assert!(shuffled(1) == shuffled(1) && shuffled(1) != shuffled(2));
    let mut sorted = shuffled(1);
    sorted.sort();
    assert_eq!(sorted, arrange(scenes(20), Given, 1));
}

#[test]
fn the_config_and_the_catalogue_together_give_the_scenes() {
    let resolve = |wanted: &[&str], catalogue: &[Scene]| {
        resolve(&wanted.iter().map(|&name| name.to_owned()).collect::<Vec<_>>(), catalogue)
    };
    let only = |name: &str, episodes| Ok(vec![Scene { id: 0, name: name.into(), episodes }]);
    let catalogue = scenes(2);
    assert_eq!(resolve(&[], &catalogue), Ok(catalogue.clone()));
    assert_eq!(resolve(&["s1", "*"], &catalogue), Ok(catalogue.clone()));
    assert_eq!(resolve(&["s1"], &catalogue), only("s1", 49));
    assert_eq!(resolve(&["roof"], &[]), only("roof", 0));
    assert_eq!(resolve(&["*"], &[]), Err(SceneError::NoCatalogue));
    assert_eq!(resolve(&["a", "a"], &[]), Err(SceneError::Repeated("a".into())));
    let unknown = SceneError::Unknown { name: "s1x".into(), nearest: "s1".into() };
    assert_eq!(resolve(&["s1x"], &catalogue), Err(unknown));
}

fn orders() -> impl Strategy<Value = SceneOrder> {
    prop::sample::select(vec![Given, Balanced])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_deal_covers_the_scenes_evenly_and_is_stable(
        count in 1..80usize,
        order in orders(),
        fleets in prop::collection::vec(prop::collection::vec(1..12usize, 1..8), 1..5),
    ) {
        let scenes = scenes(count);
        let mut shares = Vec::new();
        for envs in fleets {
            shares = deal(&shares, &envs, &scenes, order);
            prop_assert_eq!(&deal(&shares, &envs, &scenes, order), &shares);

            // Evenness holds over the fleet's envs, and not just over its actors.
            let mut players = HashMap::new();
            for (share, &envs) in shares.iter().zip(&envs) {
                for of_env in deal(&[], &vec![1; envs], share, order) {
                    prop_assert!(!of_env.is_empty());
                    of_env.iter().for_each(|scene| *players.entry(scene.id).or_insert(0) += 1);
                }
            }
            let total: usize = envs.iter().sum();
            let allowed = (total / count).max(1)..=total.div_ceil(count);
            prop_assert_eq!(players.len(), count);
            prop_assert!(players.values().all(|players| allowed.contains(players)));
        }
    }

    #[test]
    fn only_the_scenes_of_whoever_comes_or_goes_move(
        owners in 1..8usize,
        spare in 0..40usize,
        order in orders(),
    ) {
        let scenes = scenes(4 * (owners + 1) + spare);
        let few = deal(&[], &vec![4; owners], &scenes, order);
        let many = deal(&few, &vec![4; owners + 1], &scenes, order);
        let few_again = deal(&many[1..], &vec![4; owners], &scenes, order);
        for (large, small) in few.iter().zip(&many).chain(few_again.iter().zip(&many[1..])) {
            prop_assert!(small.iter().all(|scene| large.contains(scene)));
        }
    }
}
