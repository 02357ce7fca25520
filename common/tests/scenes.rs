use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use troupe_common::scenes::{Scene, SceneError, deal, resolve};

fn scenes(count: usize) -> Vec<Scene> {
    (0..count as u32).map(|id| Scene { id, name: format!("s{id}") }).collect()
}

fn ids(shares: &[Vec<Scene>]) -> Vec<Vec<u32>> {
    shares.iter().map(|share| share.iter().map(|scene| scene.id).collect()).collect()
}

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

#[test]
fn scene_k_goes_to_owner_k_mod_n() {
    assert_eq!(ids(&deal(&[], &[1; 3], &scenes(7))), [vec![0, 3, 6], vec![1, 4], vec![2, 5]]);
}

#[test]
fn too_few_scenes_repeat_in_a_cycle() {
    assert_eq!(ids(&deal(&[], &[1; 5], &scenes(3))), [[0], [1], [2], [0], [1]]);
}

#[test]
fn shares_follow_the_owners_sizes() {
    let shares = deal(&[], &[16, 48], &scenes(8));
    assert_eq!((shares[0].len(), shares[1].len()), (2, 6));
}

#[test]
fn the_config_and_the_catalogue_together_give_the_scenes() {
    let catalogue = names(&["attic", "cellar"]);
    assert_eq!(resolve(&[], &catalogue), Ok(catalogue.clone()));
    assert_eq!(resolve(&names(&["cellar", "*"]), &catalogue), Ok(catalogue.clone()));
    assert_eq!(resolve(&names(&["cellar"]), &catalogue), Ok(names(&["cellar"])));
    assert_eq!(resolve(&names(&["roof"]), &[]), Ok(names(&["roof"])));
    assert_eq!(resolve(&names(&["*"]), &[]), Err(SceneError::NoCatalogue));
    assert_eq!(resolve(&names(&["a", "a"]), &[]), Err(SceneError::Repeated("a".into())));
    let unknown = SceneError::Unknown { name: "celar".into(), nearest: "cellar".into() };
    assert_eq!(resolve(&names(&["celar"]), &catalogue), Err(unknown));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_deal_covers_the_scenes_evenly_and_is_stable(
        count in 1..40usize,
        fleets in prop::collection::vec(prop::collection::vec(1..20usize, 1..12), 1..5),
    ) {
        let scenes = scenes(count);
        let mut shares = Vec::new();
        for sizes in fleets {
            shares = deal(&shares, &sizes, &scenes);
            let mut owners = HashMap::new();
            for scene in shares.iter().flatten() {
                *owners.entry(scene.id).or_insert(0) += 1;
            }
            prop_assert_eq!(owners.len(), count);
            let allowed = (sizes.len() / count).max(1)..=sizes.len().div_ceil(count);
            prop_assert!(owners.values().all(|owners| allowed.contains(owners)));
            prop_assert!(shares.iter().all(|share| !share.is_empty()));
            prop_assert_eq!(&deal(&shares, &sizes, &scenes), &shares);
        }
    }

    #[test]
    fn a_newcomer_moves_only_the_scenes_that_it_takes(owners in 1..8usize, spare in 1..40usize) {
        let scenes = scenes(owners + spare);
        let before = deal(&[], &vec![4; owners], &scenes);
        let after = deal(&before, &vec![4; owners + 1], &scenes);
        for (before, after) in before.iter().zip(&after) {
            prop_assert!(after.iter().all(|scene| before.contains(scene)));
        }
    }
}
