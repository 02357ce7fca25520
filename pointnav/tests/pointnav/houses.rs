use std::fs;

use glam::Quat;
use troupe_pointnav::depth::Camera;
use troupe_pointnav::houses::Recipe;
use troupe_pointnav::scene::Scene;
use troupe_pointnav::task::{Action, Rules, Walk};

use crate::{FEW, assert_refused, generate, open};

#[test]
fn houses_follow_from_their_seed_and_the_splits_share_none() {
    let read = |seed, name: &str| {
        let folder = generate(Recipe { seed, train: 1, ..FEW });
        fs::read(folder.path().join("data/scene_datasets/houses").join(name)).unwrap()
    };
    assert_eq!(read(0, "train-0000.glb"), read(0, "train-0000.glb"));
    assert_ne!(read(0, "train-0000.glb"), read(1, "train-1-0000.glb"));
    assert_ne!(read(0, "train-0000.glb"), read(0, "val-0000.glb"));
}

#[test]
fn a_folder_in_use_is_refused_but_not_one_with_an_abandoned_draft() {
    let folder = generate(FEW);
    assert_refused(FEW.write(folder.path()), &["in use"]);
    fs::rename(folder.path().join("data"), folder.path().join(".draft")).unwrap();
    FEW.write(folder.path()).unwrap();
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn the_demos_unseen_houses_are_closed_and_defeat_a_straight_walk() {
    let folder = generate(Recipe { train: 1, ..Recipe::DEFAULT });
    let (split, mut camera) = (open(folder.path(), "val"), Camera::new(32, 32));
    let mut successes = Vec::new();
    for name in split.scenes() {
        let scene = Scene::load(split.read(name).unwrap(), None).unwrap();
        assert_eq!(scene.episodes.len(), 50);
        assert!(scene.model().is_ok() && scene.doubts().is_empty());
        for episode in &scene.episodes {
            let frame =
                camera.render(scene.model().unwrap(), episode.start_position, Quat::IDENTITY);
            assert!(frame.iter().all(|&depth| depth > 0.0), "{name} has a hole");
            let mut walk = Walk::new(&scene.navmesh, episode.clone(), Rules::default()).unwrap();
            assert!((1.0..=30.0).contains(&walk.distance));
            while !walk.is_over() {
                let action = match walk.point_goal().into() {
                    (..0.2, _) => Action::Stop,
                    (_, 0.09..) => Action::Left,
                    (_, ..-0.09) => Action::Right,
                    _ => Action::Forward,
                };
                walk.step(&scene.navmesh, action);
            }
            successes.push(walk.success());
        }
    }
    let share = successes.iter().sum::<f32>() / successes.len() as f32;
    println!("a straight walk succeeds in {share} of {} episodes", successes.len());
    assert!((0.02..0.5).contains(&share), "{share}");
}
