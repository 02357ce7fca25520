use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;
use troupe_pointnav::dataset::Split;
use troupe_pointnav::library::Library;
use troupe_pointnav::tour::Tour;

use crate::{FEW, assert_refused, generate, house, open};

const CONTENT: &str = "data/datasets/pointnav/houses/v1/train/content";

fn episode(scene_id: &str, goal: [f32; 3]) -> Value {
    json!({
        "episode_id": 0, "scene_id": scene_id, "start_position": [4.0, 3, 3.0],
        "start_rotation": [0, 1, 0, 0], "goals": [{ "position": goal, "radius": null }],
        "info": { "geodesic_distance": "INFINITY" },
    })
}

const GOAL: [f32; 3] = [9.17, 3.0, 6.12];

/// A dataset of one file, beside a navmesh and no mesh.
fn library_of(episodes: Value) -> Result<(Library, TempDir)> {
    let folder = tempfile::tempdir()?;
    fs::copy(house("navmesh"), folder.path().join("X.basis.navmesh"))?;
    let text = json!({ "episodes": episodes }).to_string().replace("\"INFINITY\"", "Infinity");
    fs::write(folder.path().join("train.json"), text)?;
    let split = Split::open(folder.path().join("train.json"), folder.path().into())?;
    Ok((Library::new(split, false, 0), folder))
}

#[test]
fn one_file_is_grouped_by_scene_and_unreachable_episodes_are_left_out() {
    let elsewhere = house("glb");
    let (library, _folder) = library_of(json!([
        episode("data/scene_datasets/X.basis.glb", GOAL),
        episode(elsewhere.to_str().unwrap(), GOAL),
        episode("X.basis.glb", [3.9, 5.8, 0.6]),
        episode("X.basis.glb", [500.0, 0.0, 0.0]),
    ]))
    .unwrap();
    assert_eq!(Vec::from_iter(library.split.scenes()), ["X", "house"]);
    drop(library.get("X").unwrap());
    let scene = library.get("X").unwrap();
    assert_eq!((scene.episodes.len(), &scene.unreachable[..]), (1, &[1, 2][..]));
    assert_eq!((library.count("X").unwrap(), library.count("house").unwrap()), (1, 1));
    assert_refused(scene.model(), &["X.basis.glb", "No such file"]);
}

#[test]
fn bad_episodes_are_named() {
    let load = |id: &str, goal| {
        let (library, _folder) = library_of(json!([episode(id, goal)]))?;
        library.get(library.split.scenes().next().unwrap())
    };
    assert_refused(load("X.basis.glb", [500.0; 3]), &["X.basis.glb", "none of the 1 episodes"]);
    assert_refused(load("Y.glb", GOAL), &["Y.navmesh is missing", "Y.glb", "No such file"]);
    for id in ["apt_0", "configs/apt_0.scene_instance.json"] {
        assert_refused(load(id, GOAL), &[id, "assembled from object instances"]);
    }
    let twins = json!([episode("a/X.glb", GOAL), episode("b/X.glb", GOAL)]);
    assert_refused(library_of(twins), &["episode 1 of", "train.json", "b/X.glb"]);
    for (key, value, cause) in [
        ("goals", json!([]), "no goal"),
        ("goals", json!([{ "position": [1e18, 0, 0] }, { "position": GOAL }]), "100 km"),
        ("start_rotation", json!([0, 0, 0, 0]), "no rotation"),
        ("start_position", json!([0, 0]), "invalid length 2"),
    ] {
        let mut broken = episode("X.glb", GOAL);
        broken[key] = value;
        assert_refused(library_of(json!([broken])), &["train.json", cause]);
    }
    assert_refused(library_of(json!([])), &["train.json", "no episodes"]);
}

#[test]
fn episodes_or_a_mesh_of_another_place_raise_doubts() {
    let (library, folder) = library_of(json!([episode("X.basis.glb", [9.17, 3.9, 6.12])])).unwrap();
    fs::copy(house("glb"), folder.path().join("X.basis.glb")).unwrap();
    let doubts = || {
        let scene = library.get("X").unwrap();
        scene.model().unwrap();
        scene.doubts()
    };
    assert_eq!(doubts(), ["1 episode(s) begin or end over 0.5 m from the navmesh"]);
    let stage = json!({ "up": [0, 1, 0], "front": [0, 0, -1] }).to_string();
    fs::write(folder.path().join("X.basis.stage_config.json"), stage).unwrap();
    assert!(doubts()[1].contains("no floor"));
}

#[test]
fn only_the_scenes_that_are_asked_for_are_read() {
    let folder = generate(FEW);
    let damaged = folder.path().join(CONTENT).join("train-0001.json.gz");
    fs::write(&damaged, &fs::read(&damaged).unwrap()[..100]).unwrap();
    fs::write(folder.path().join(CONTENT).join("._train-0000.json.gz"), "").unwrap();
    let navmesh = folder.path().join("data/scene_datasets/houses/train-0002.navmesh");
    fs::write(&navmesh, &fs::read(&navmesh).unwrap()[..300]).unwrap();

    let library = Library::new(open(folder.path(), "train"), true, 0);
    assert_eq!(library.split.scenes().count(), 3);
    assert_eq!(library.get("train-0000").unwrap().episodes.len(), 10);
    assert_refused(library.get("train-0001"), &["train-0001.json.gz", "truncated"]);
    assert_refused(library.get("train-0002"), &["train-0002.navmesh", "truncated"]);
}

#[test]
fn the_content_folder_can_be_moved() {
    let folder = generate(FEW);
    fs::rename(folder.path().join(CONTENT), folder.path().join("parts")).unwrap();
    let main =
        json!({ "episodes": [], "content_scenes_path": "{data_path}/parts/{scene}.json.gz" });
    fs::write(folder.path().join("main.json"), main.to_string()).unwrap();
    let split = Split::open(folder.path().join("main.json"), Path::new("scenes").into()).unwrap();
    assert_eq!(
        split.read("train-0002").unwrap().mesh.unwrap(),
        Path::new("scenes/houses/train-0002.glb")
    );
}

#[test]
fn scenes_are_shared_and_those_out_of_use_stay_within_a_bound() {
    let folder = generate(FEW);
    let unbounded = Library::new(open(folder.path(), "train"), true, usize::MAX);
    let sizes = unbounded.split.scenes().map(|name| unbounded.get(name).unwrap().bytes());
    let library = Library::new(open(folder.path(), "train"), true, sizes.skip(1).sum());
    let first = library.get("train-0000").unwrap();
    let others =
        ["train-0001", "train-0002"].map(|name| Arc::downgrade(&library.get(name).unwrap()));
    assert!(Arc::ptr_eq(&first, &library.get("train-0000").unwrap()));
    assert_eq!(Arc::strong_count(&first), 1);
    assert!(others.iter().all(|scene| scene.upgrade().is_some()));
}

#[test]
fn a_tour_stays_in_each_scene_for_a_while_and_repeats_no_episode_within_a_round() {
    let folder = generate(FEW);
    let library = Library::new(open(folder.path(), "train"), false, usize::MAX);
    let mut tour = Tour::new(0, 1000);
    tour.set_scenes(library.split.scenes().map(str::to_owned));
    let mut play = || (tour.advance(650).to_owned(), tour.next_episode(&library).unwrap().1);
    let round = Vec::from_iter((0..30).map(|_| play()));
    assert_eq!(HashSet::<_>::from_iter(&round).len(), 30);
    assert!(round.chunk_by(|a, b| a.0 == b.0).all(|stay| stay.len() == 2));
    assert!(!round.iter().filter(|(name, _)| *name == round[0].0).is_sorted());
}
