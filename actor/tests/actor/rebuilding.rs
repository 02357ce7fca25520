//! Envs whose scenes move, or that fail.

use troupe_actor::envs::Shard;
use troupe_common::rollout::{Outcome, Rollout};
use troupe_common::scenes::{Assignment, Scene};

use crate::{Harness, of_env, setup, start};

fn assignment(names: &[&str], first_seed: u32) -> Assignment {
    let scene = |name: &&str| Scene { id: name.len() as u32, name: name.to_string(), episodes: 0 };
    Assignment { scenes: names.iter().map(scene).collect(), first_seed, ..Default::default() }
}

/// Two envs, each in its own process. A scene's id is the length of its name.
fn rooms(env: &str) -> Harness {
    Harness::new(start(setup(env, 2)), &assignment(&["a", "bb"], 100))
}

/// Each env's seed and steps so far, as a rollout opens.
fn openings(rollout: &Rollout) -> Vec<f32> {
    bytemuck::pod_collect_to_vec::<u8, f32>(&rollout.observations[0])[..4].to_vec()
}

fn void_steps(rollout: &Rollout, env: usize) -> Vec<usize> {
    let outcomes = of_env(&rollout.outcomes, rollout, env);
    (0..outcomes.len()).filter(|&step| outcomes[step] == Outcome::Void).collect()
}

#[test]
fn only_an_env_whose_scenes_change_is_made_again() {
    let mut harness = rooms("factory = 'counting:Rooms'");
    harness.rollout(2);
    harness.collector.build(&assignment(&["bb", "ccc"], 200)).unwrap();
    let rollout = harness.rollout(4);
    assert_eq!(openings(&rollout), [200.0, 0.0, 101.0, 2.0]);
    assert_eq!(
        (&rollout.first_mask[..], &rollout.scene_ids[..2]),
        (&[false, true][..], &[3, 2][..])
    );
    assert!(rollout.episodes.iter().map(|episode| episode.length).eq([4, 4]));
}

#[test]
fn an_env_that_can_be_told_finishes_its_episode_first() {
    let mut harness = rooms("factory = 'counting:TellableRooms'");
    harness.rollout(2);
    harness.collector.build(&assignment(&["bb", "ccc"], 200)).unwrap();
    let rollout = harness.rollout(4);
    assert_eq!(openings(&rollout), [100.0, 2.0, 101.0, 2.0]);
    assert_eq!(of_env(&rollout.scene_ids, &rollout, 0), [1, 1, 3, 3]);
}

#[test]
fn a_crash_voids_only_its_own_workers_steps_and_the_others_carry_on() {
    let mut harness = rooms("factory = 'counting:Rooms'\nkwargs.spoil = 'crash'");
    let rollout = harness.rollout(9);
    assert_eq!((void_steps(&rollout, 0), void_steps(&rollout, 1)), (vec![5, 6, 7, 8], vec![]));
    assert!(rollout.episodes.iter().map(|episode| episode.env).eq([0, 1, 1]));

    let fault = harness.collector.take_fault().unwrap().unwrap();
    assert!(fault.message.starts_with("env 0 (scene \"a\") failed in step"), "{fault:?}");
    assert_eq!(fault.scenes, [1]);
    harness.collector.build(&assignment(&["a", "bb"], 200)).unwrap();
    let rollout = harness.rollout(4);
    assert_eq!(openings(&rollout), [200.0, 0.0, 101.0, 9.0]);
    assert_eq!((rollout.first_mask.clone(), void_steps(&rollout, 0)), (vec![false, true], vec![]));
}

#[test]
fn a_value_that_is_not_finite_voids_the_steps_that_it_touches() {
    for (spoil, void, words) in [
        ("reward", &[5][..], "a reward of inf"),
        ("observation", &[5, 6], "NaN in `observation`"),
        ("final", &[7], "NaN in `observation`"),
    ] {
        let mut harness = rooms(&format!("factory = 'counting:Rooms'\nkwargs.spoil = '{spoil}'"));
        let rollout = harness.rollout(12);
        assert_eq!((&void_steps(&rollout, 0)[..], void_steps(&rollout, 1).len()), (void, 0));
        let observations = bytemuck::pod_collect_to_vec::<u8, f32>(&rollout.observations[0]);
        let columns = [&observations, &rollout.rewards, &rollout.values, &rollout.next_values];
        assert!(columns.into_iter().flatten().all(|value| value.is_finite()));
        // The spoilt episode is not counted, and the next one is whole.
        assert!(rollout.episodes.iter().map(|episode| episode.reward).eq([4.0; 5]));
        assert_eq!(rollout.invalid.count, 1);
        assert!(rollout.invalid.first.starts_with(&format!("env 0 (scene \"a\") gave {words}")));
    }
}

#[test]
fn the_one_scene_of_several_that_cannot_be_loaded_is_found() {
    for bad in ["unbuildable", "unloadable"] {
        let mut shard = start(setup("factory = 'counting:Rooms'", 1));
        shard.build(&assignment(&["a", bad, "ccc"], 100)).unwrap();
        let next_fault = |shard: &mut Shard| {
            while !shard.has_failed() {
                shard.begin_step(0, &[0.0]);
                shard.finish_step(0).unwrap();
            }
            shard.take_fault().unwrap()
        };
        if bad == "unloadable" {
            // Once could be an accident.
            assert!(next_fault(&mut shard).scenes.is_empty());
            shard.build(&assignment(&["a", bad, "ccc"], 150)).unwrap();
        }
        let fault = next_fault(&mut shard);
        assert!(fault.host_works);
        assert!(fault.scenes == [bad.len() as u32] && fault.message.contains(bad), "{fault:?}");
        shard.build(&assignment(&["a", "ccc"], 200)).unwrap();
        assert!(!shard.has_failed());
    }
}
