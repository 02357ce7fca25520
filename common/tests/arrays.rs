//! Array trees, and the rollouts and weights that carry them over the wire.

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use troupe_common::rollout::{Episode, Invalid, Outcome, Rollout, Version, Weights};
use troupe_common::schema::Schema;
use troupe_common::space::{DType, Leaf};
use troupe_common::spaces::{SpaceTrees, Spaces};
use troupe_common::tree::Tree;
use troupe_common::wire::{
    RolloutFormat, WeightsAssembler, decode_spaces, encode_space, printable, weights_chunks,
};
use troupe_proto::v1 as proto;

fn dict<const N: usize>(entries: [(&str, Tree<Leaf>); N]) -> Tree<Leaf> {
    Tree::Dict(entries.map(|(key, child)| (key.to_owned(), child)).into())
}

fn pixels(shape: &[usize]) -> Tree<Leaf> {
    Tree::Leaf(Leaf::Box {
        dtype: DType::Uint8,
        shape: shape.to_vec(),
        low: Some(0.0),
        high: Some(255.0),
    })
}

fn nested(e: Tree<Leaf>) -> Tree<Leaf> {
    let scalar = Leaf::Box { dtype: DType::Float32, shape: vec![], low: None, high: None };
    let pair = [Leaf::Discrete { n: 3, start: -1 }, scalar].map(Tree::Leaf);
    dict([("f", Tree::Tuple(pair.into())), ("e", e)])
}

fn schema(tree: Tree<Leaf>) -> Schema {
    Schema::new("observation", tree).unwrap()
}

/// Two observations of `nested(pixels(&[2]))`.
fn leaves(choices: [i64; 2], scalars: [f32; 2]) -> Vec<Bytes> {
    [&[1, 2, 3, 4], bytemuck::cast_slice(&choices), bytemuck::cast_slice(&scalars)]
        .map(Bytes::copy_from_slice)
        .into()
}

#[test]
fn leaves_come_in_sorted_order_with_distinct_paths() {
    let tree = dict([("z", pixels(&[1])), ("a.b", pixels(&[1])), ("a", nested(pixels(&[2])))]);
    let paths: Vec<_> = tree.flatten().into_iter().map(|(path, _)| path).collect();
    assert_eq!(paths, [".a.e", ".a.f[0]", ".a.f[1]", "[\"a.b\"]", ".z"]);
}

#[test]
fn unflattening_and_flattening_are_inverses() {
    let schema = schema(nested(pixels(&[2])));
    let leaves = leaves([-1, 1], [0.5, 1.5]);
    let arrays = schema.unflatten(&leaves, &[2, 1]).unwrap();
    let Tree::Dict(entries) = &arrays else { panic!("{arrays:?}") };
    let Tree::Leaf(e) = &entries["e"] else { panic!("{arrays:?}") };
    assert_eq!(
        (e.dtype, &e.shape[..], &e.data[..]),
        (DType::Uint8, &[2, 1, 2][..], &[1, 2, 3, 4][..])
    );
    assert_eq!(schema.flatten(&arrays, &[2, 1]).unwrap(), leaves);

    let error = schema.flatten(&arrays, &[1, 2]).unwrap_err().to_string();
    assert_eq!(error, "`observation.e` is uint8 [2, 1, 2], where uint8 [1, 2, 2] was expected");
    let swapped = [leaves[0].clone(), leaves[2].clone(), leaves[1].clone()];
    let error = schema.unflatten(&swapped, &[2]).unwrap_err().to_string();
    assert_eq!(error, "`observation.f[0]` is 8 bytes, where 16 bytes was expected");
}

/// The expected value was computed in Python, from the definition in training.proto.
#[test]
fn the_digest_is_the_documented_one() {
    let hex = schema(nested(pixels(&[2]))).digest().map(|byte| format!("{byte:02x}")).concat();
    assert_eq!(hex, "08450620d9398ffd7c9b2c1cbae7d45a88a896ee3e7920c4b43b9312816cc796");
}

#[test]
fn a_differing_schema_is_named_by_its_path() {
    let ours = schema(nested(pixels(&[2])));
    for (theirs, expected) in [
        (
            nested(pixels(&[3])),
            "`observation.e` is Box(0.0, 255.0, [3], uint8), where Box(0.0, 255.0, [2], uint8)",
        ),
        (dict([("e", pixels(&[2]))]), "`observation.f[0]` is missing"),
        (nested(Tree::Tuple(vec![pixels(&[2])])), "`observation.e` is missing"),
    ] {
        let theirs = schema(theirs);
        assert_ne!(ours.digest(), theirs.digest());
        let error = ours.check_same(&theirs).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn empty_and_enormous_leaves_are_refused() {
    let choices = |n| Tree::Leaf(Leaf::Discrete { n, start: 0 });
    for tree in [dict([]), pixels(&[0]), pixels(&[usize::MAX, 7]), choices(0), choices(1 << 20)] {
        assert!(Schema::new("observation", tree.clone()).is_err(), "{tree:?}");
    }
}

fn format() -> RolloutFormat {
    let action = Tree::Leaf(Leaf::Discrete { n: 2, start: 5 });
    let spaces =
        Spaces::try_from(SpaceTrees { has_mask: false, observation: nested(pixels(&[2])), action })
            .unwrap();
    RolloutFormat { spaces, steps: 2, state_width: 3 }
}

fn rollout() -> Rollout {
    Rollout {
        version: Version { start: 2, update: 9 },
        envs: 1,
        state: vec![0.1, 0.2, 0.3],
        first_mask: vec![true],
        observations: leaves([-1, 1], [0.5, 1.5]),
        actions: vec![1.0, 0.0],
        log_probs: vec![-0.1, -0.2],
        values: vec![1.0, 2.0],
        next_values: vec![3.0, 4.0],
        rewards: vec![5.0, 6.0],
        outcomes: vec![Outcome::Truncated, Outcome::Running],
        episode_ids: vec![7, 8],
        scene_ids: vec![0, -1],
        episodes: vec![Episode {
            env: 0,
            reward: 12.0,
            length: 3,
            scene: Some(1),
            measures: [("spl".into(), 0.5)].into(),
        }],
        invalid: Invalid { count: 2, first: "NaN in the reward".into() },
    }
}

#[test]
fn spaces_and_rollouts_survive_the_wire() {
    let format = format();
    let ready = proto::Ready {
        observation_space: Some(encode_space(format.spaces.observation().tree())),
        action_space: Some(encode_space(format.spaces.action().tree())),
        ..Default::default()
    };
    assert_eq!(decode_spaces(&ready).unwrap(), format.spaces);
    assert_eq!(format.decode(format.encode(rollout())).unwrap(), rollout());
    assert_eq!(rollout().mask(), [true, false]);
}

#[test]
fn a_malformed_rollout_is_refused_with_the_cause() {
    type Damage = fn(&mut proto::Rollout);
    let cases: [(Damage, &str); 10] = [
        (|wire| wire.schema_digest.clear(), "`schema_digest`"),
        (|wire| wire.version = None, "`version`"),
        (|wire| wire.envs = u32::MAX, "`observation.e`"),
        (|wire| wire.observations = leaves([0, 2], [0.0; 2]), "2 in `observation.f[0]`"),
        (|wire| wire.observations = leaves([0; 2], [0.0, f32::NAN]), "NaN in `observation.f[1]`"),
        (|wire| wire.state.truncate(5), "`state` take 5 bytes"),
        (|wire| wire.actions = (-1f32).to_le_bytes().repeat(2).into(), "`actions` hold -1"),
        (|wire| wire.rewards = vec![255; 8].into(), "`rewards` hold NaN"),
        (|wire| wire.outcomes = vec![0, 4].into(), "`outcomes`"),
        (|wire| wire.episodes[0].env = 1, "impossible episode"),
    ];
    for (damage, expected) in cases {
        let mut wire = format().encode(rollout());
        damage(&mut wire);
        let error = format().decode(wire).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_the_decoder_accepts_has_the_runs_shape_and_usable_values(
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let mut bytes = format().encode(rollout()).encode_to_vec();
        for (place, byte) in damage {
            let place = place.index(bytes.len());
            bytes[place] = byte;
        }
        let wire = proto::Rollout::decode(&bytes[..]).ok();
        if let Some(r) = wire.and_then(|wire| format().decode(wire).ok()) {
            let floats = [&r.log_probs, &r.values, &r.next_values, &r.rewards];
            let lengths = [r.actions.len(), r.outcomes.len(), r.episode_ids.len(), r.scene_ids.len()];
            prop_assert!(floats.map(Vec::len).iter().chain(&lengths).all(|&n| n == 2 * r.envs));
            prop_assert!(floats.into_iter().flatten().chain(&r.state).all(|x| x.is_finite()));
            prop_assert!(r.actions.iter().all(|action| [0.0, 1.0].contains(action)));
            prop_assert!(r.episodes.iter().all(|episode| episode.env < r.envs));
            prop_assert_eq!((r.state.len(), r.mask().len()), (3 * r.envs, 2 * r.envs));
            prop_assert!(format().spaces.observation().unflatten(&r.observations, &[2, r.envs]).is_ok());
        }
    }
}

#[test]
fn a_peers_text_keeps_its_ends_and_loses_its_control_codes() {
    assert_eq!(printable("a\n\u{1b}[2Jé"), "a\n\u{fffd}[2Jé");
    let long = printable(&format!("start{}end", "é".repeat(1 << 20)));
    assert!(long.len() < 21_000 && long.starts_with("start") && long.ends_with("end"));
}

#[test]
fn weights_are_whole_only_at_their_last_chunk() {
    let data = (0..2_500_000).map(|index| (index % 251) as u8).collect();
    let weights = Weights { version: Version { start: 1, update: 4 }, data };
    let mut assembler = WeightsAssembler::default();
    for _ in 0..2 {
        let results: Vec<_> =
            weights_chunks(weights.clone()).map(|chunk| assembler.push(chunk).unwrap()).collect();
        assert!(results == [None, None, Some(weights.clone())]);
    }
}
