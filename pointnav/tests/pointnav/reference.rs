//! The simulator against what Habitat did. Scenes are found by listing folders.

use std::fs;
use std::path::{Path, PathBuf};

use glam::{Quat, Vec3};
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::Value;
use troupe_pointnav::dataset::{Episode, Goal};
use troupe_pointnav::depth::{Camera, Model};
use troupe_pointnav::mesh;
use troupe_pointnav::navmesh::{self, NavMesh};
use troupe_pointnav::task::{Action, Rules, Walk};

const TOLERANCE: f32 = 1e-3;

/// Habitat's published data, if `make reference` was given any.
fn published() -> Option<PathBuf> {
    let beside = Path::new(&std::env::var("TROUPE_REFERENCE_DIR").unwrap()).join("../habitat");
    let named = std::env::var("HABITAT_DIR").ok().map(PathBuf::from);
    assert!(named.iter().all(|folder| folder.is_dir()), "HABITAT_DIR is no folder");
    named.or(Some(beside).filter(|folder| folder.is_dir()))
}

fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    itertools::sorted(entries.map(|entry| entry.unwrap().path())).collect()
}

/// Each scene's folder, with its file of this name.
fn recordings(file: &str) -> Vec<(PathBuf, Value)> {
    let given = Path::new(&std::env::var("TROUPE_REFERENCE_DIR").unwrap()).join("pointnav");
    assert!(!children(&given).is_empty(), "{given:?} has no scenes");
    // Its scenes may all lack the file, but ours does not.
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("../reference/pointnav");
    let roots = [given, own]
        .map(|root| root.canonicalize().unwrap())
        .into_iter()
        .dedup()
        .chain(published().map(|folder| folder.join("recorded")));
    let read = |scene: PathBuf| {
        let json = serde_json::from_slice(&fs::read(scene.join(file)).ok()?).unwrap();
        Some((scene, json))
    };
    let found = Vec::from_iter(roots.flat_map(|root| children(&root)).filter_map(read));
    assert!(!found.is_empty(), "no scene has a {file}");
    found
}

fn get<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

/// `null` stands for NaN or infinity.
fn point(value: &Value) -> Option<Vec3> {
    serde_json::from_value(value.clone()).ok()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

fn navmesh_of(scene: &Path, json: &Value) -> NavMesh {
    NavMesh::load(&scene.join(get::<String>(&json["navmesh"]))).unwrap()
}

fn agree<T>(ours: Option<T>, theirs: Option<T>, gap: fn(T, T) -> f32) -> bool {
    match (ours, theirs) {
        (Some(ours), Some(theirs)) => gap(ours, theirs) <= TOLERANCE,
        (ours, theirs) => ours.is_none() == theirs.is_none(),
    }
}

fn assert_share(scene: &Path, what: &str, least: f64, matches: impl Iterator<Item = bool>) {
    let matches = Vec::from_iter(matches);
    let (good, all) = (matches.iter().filter(|&&is| is).count(), matches.len());
    println!("{}: {good} of {all} {what}", scene.display());
    assert!(
        all > 0 && good as f64 >= least * all as f64,
        "{}: {good} of {all} {what}",
        scene.display()
    );
}

#[test]
fn distances_steps_and_snaps_match() {
    for (scene, json) in recordings("pathfinder.json") {
        let navmesh = navmesh_of(&scene, &json);
        let distances = list(&json["pairs"]).map(|pair| {
            let ours = navmesh.distance(get(&pair["start"]), get(&pair["goal"]));
            agree(ours, get(&pair["geodesic"]), |a, b| (a - b).abs())
        });
        assert_share(&scene, "distances", 0.995, distances);
        for (key, slides) in [("sliding", true), ("no_sliding", false)] {
            let steps = list(&json["try_step"]).map(|step| {
                let ours = navmesh.step(get(&step["start"]), get(&step["target"]), slides);
                agree(Some(ours), point(&step[key]), Vec3::distance)
            });
            assert_share(&scene, key, 0.995, steps);
        }
        let snaps = list(&json["snap"]).map(|snap| {
            agree(navmesh.snap(get(&snap["point"])), point(&snap["snapped"]), Vec3::distance)
        });
        assert_share(&scene, "snaps", 0.995, snaps);
    }
}

fn assert_readings(walk: &Walk, recorded: &Value, place: &str) {
    let ([range, bearing], [their_range, their_bearing]) =
        (walk.point_goal(), get::<[f32; 2]>(&recorded["pointgoal"]));
    let gaps = [
        ("position", walk.position.distance(get(&recorded["position"]))),
        (
            "rotation",
            (walk.rotation.inverse() * get::<Quat>(&recorded["rotation"])).xyz().length() * 2.0,
        ),
        ("range", range - their_range),
        // π and −π are one bearing.
        ("bearing", 2.0 * ((bearing - their_bearing) / 2.0).sin()),
        ("distance", walk.distance - get::<f32>(&recorded["distance_to_goal"])),
        ("success", walk.success() - get::<f32>(&recorded["success"])),
        ("spl", walk.spl() - get::<f32>(&recorded["spl"])),
        ("soft_spl", walk.soft_spl() - get::<f32>(&recorded["soft_spl"])),
    ];
    for (name, gap) in gaps {
        assert!(gap.abs() <= TOLERANCE, "{place}: {name} is off by {gap}");
    }
    assert_eq!(walk.has_collided, recorded["collided"], "{place}");
}

#[test]
fn rollouts_replay() {
    for (scene, json) in recordings("rollouts.json") {
        let navmesh = navmesh_of(&scene, &json);
        for (number, rollout) in list(&json["rollouts"]).enumerate() {
            let episode = Episode {
                start_position: get(&rollout["start_position"]),
                start_rotation: get(&rollout["start_rotation"]),
                goals: vec![Goal { position: get(&rollout["goal"]) }],
            };
            let rules = Rules { sliding: get(&rollout["allow_sliding"]), ..Default::default() };
            let mut walk = Walk::new(&navmesh, episode, rules).unwrap();
            assert_readings(&walk, &rollout["reset"], &format!("{scene:?}, rollout {number}"));
            for step in list(&rollout["steps"]) {
                let place = format!("{scene:?}, rollout {number}, step {}", walk.steps);
                let reward = walk.step(&navmesh, Action::ALL[get::<usize>(&step["action"])]);
                assert_readings(&walk, step, &place);
                assert!((reward - get::<f32>(&step["reward"])).abs() <= TOLERANCE, "{place}");
                assert_eq!(walk.is_over(), step["done"], "{place}");
            }
        }
    }
}

/// The height, width and values of a float32 `.npy`.
fn read_frame(path: &Path) -> (usize, usize, Vec<f32>) {
    let bytes = fs::read(path).unwrap();
    let (header, data) = bytes[10..].split_at(u16::from_le_bytes([bytes[8], bytes[9]]).into());
    let shape = str::from_utf8(header).unwrap().split(['(', ')']).nth(1).unwrap();
    let sizes = Vec::from_iter(shape.split(',').flat_map(|size| size.trim().parse()));
    (sizes[0], sizes[1], bytemuck::pod_collect_to_vec(data))
}

#[test]
fn depth_matches() {
    for (scene, json) in recordings("depth.json") {
        let model = Model::new(&mesh::load(&scene.join(get::<String>(&json["scene"]))).unwrap());
        let pixels = list(&json["frames"]).flat_map(|frame| {
            let (height, width, theirs) = read_frame(&scene.join(get::<String>(&frame["file"])));
            let mut camera = Camera::new(height, width);
            let ours = camera.render(&model, get(&frame["position"]), get(&frame["rotation"]));
            Vec::from_iter(ours.iter().zip(theirs).map(|(a, b)| (a - b).abs() <= TOLERANCE))
        });
        assert_share(&scene, "pixels", 0.999, pixels);
    }
}

#[test]
fn a_navmesh_that_is_built_here_has_habitats_floor() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../reference/pointnav/house");
    let built = navmesh::build(&mesh::load(&folder.join("house.glb")).unwrap()).unwrap();
    let ours = NavMesh::parse(&built).unwrap();
    let json: Value =
        serde_json::from_slice(&fs::read(folder.join("pathfinder.json")).unwrap()).unwrap();
    let area: f32 = ours.polygons().map(navmesh::Polygon::area).sum();
    assert!(ours.fits_agent && (area / get::<f32>(&json["area"]) - 1.0).abs() < 0.01, "{area}");
    let distances = list(&json["pairs"]).map(|pair| {
        let ours = ours.distance(get(&pair["start"]), get(&pair["goal"]));
        // Within 0.5%.
        agree(ours, get(&pair["geodesic"]), |a, b| (a / b - 1.0).abs() / 5.0)
    });
    assert_share(&folder, "distances on our own navmesh", 1.0, distances);
}

fn episode_files(folder: &Path) -> Vec<PathBuf> {
    let below = |path: PathBuf| if path.is_dir() { episode_files(&path) } else { vec![path] };
    let all = children(folder).into_iter().flat_map(below);
    all.filter(|path| path.to_string_lossy().ends_with(".json.gz")).collect()
}

#[test]
fn published_episodes_have_their_stored_distances() {
    let Some(root) = published() else { return println!("skipped: there is no published data") };
    let files = episode_files(&root.join("datasets"));
    assert!(!files.is_empty());
    for file in files {
        let unpacked =
            std::io::BufReader::new(flate2::read::GzDecoder::new(fs::File::open(&file).unwrap()));
        let json: Value = serde_json::from_reader(unpacked).unwrap();
        if list(&json["episodes"]).count() == 0 {
            continue;
        }
        let mut navmeshes = std::collections::HashMap::new();
        let distances = list(&json["episodes"]).map(|episode| {
            let navmesh =
                navmeshes.entry(episode["scene_id"].as_str().unwrap()).or_insert_with_key(|id| {
                    let id = id.trim_start_matches("data/scene_datasets/");
                    NavMesh::load(&root.join("scene_datasets").join(id).with_extension("navmesh"))
                        .unwrap()
                });
            let mut ends = [&episode["start_position"], &episode["goals"][0]["position"]].map(get);
            // The published files have the distance from the goal.
            if !file.starts_with(root.join("datasets/pointnav/generated")) {
                ends.reverse();
            }
            let ours = navmesh.distance(ends[0], ends[1]);
            agree(ours, get(&episode["info"]["geodesic_distance"]), |a, b| (a - b).abs())
        });
        assert_share(&file, "stored distances", 0.995, distances);
    }
}
