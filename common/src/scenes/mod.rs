//! Which scenes a run has, and who owns each.

mod deal;

use std::collections::{HashMap, HashSet};

use rand::SeedableRng;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

pub use self::deal::deal;
use crate::config::{Config, SceneOrder};
use crate::nearest;

/// In `env.scenes`, stands for every scene that the factory lists.
pub const ALL: &str = "*";

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Scene {
    /// Position in the run's list of scenes. It means nothing in a catalogue.
    pub id: u32,
    pub name: String,
    /// In its dataset, which is also its size. Zero where unknown.
    pub episodes: u64,
}

/// What one actor is to build.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assignment {
    pub id: u64,
    /// At least one for each env, with repeats if need be. Empty for an env without scenes.
    pub scenes: Vec<Scene>,
    pub first_index: u32,
    pub first_seed: u32,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SceneError {
    #[error(
        "\"*\" stands for the scenes that the factory lists, but it lists no scenes: give it a \
         `scenes` attribute, or name the scenes"
    )]
    NoCatalogue,
    #[error("the env lists no scene {name:?}; the nearest is {nearest:?}")]
    Unknown { name: String, nearest: String },
    #[error("scene {0:?} is listed twice")]
    Repeated(String),
    #[error("`fleet.strict_scenes` is set, and there are {scenes} scenes for {envs} envs")]
    TooFew { scenes: usize, envs: usize },
    #[error(
        "`fleet.scene_order` is \"balanced\", but the factory gives no sizes: make its `scenes` a \
         dict from each name to its number of episodes"
    )]
    NoSizes,
    #[error(
        "`eval.scenes` leaves no scene to train on: name some in `env.scenes`, or hold fewer out"
    )]
    AllHeldOut,
    #[error("`eval.scenes` is \"*\", but `env.scenes` names every scene that the factory lists")]
    NoneHeldOut,
}

/// No scene is on both sides. Each side has its own ids.
pub struct Split {
    pub training: Vec<Scene>,
    pub held_out: Vec<Scene>,
}

/// A run's scenes, from its config and the factory's list.
pub fn split(config: &Config, catalogue: &[Scene]) -> Result<Split, SceneError> {
    let training = resolve(&config.env.scenes, catalogue)?;
    let wanted = &config.eval.scenes;
    if wanted.is_empty() {
        return Ok(Split { training, held_out: Vec::new() });
    }
    let held_out = resolve(wanted, catalogue)?;
    let split = match wanted.iter().any(|name| name == ALL) {
        true => Split { held_out: without(held_out, &training), training },
        false => Split { training: without(training, &held_out), held_out },
    };
    match (split.training.is_empty(), split.held_out.is_empty()) {
        (true, _) => Err(SceneError::AllHeldOut),
        (_, true) => Err(SceneError::NoneHeldOut),
        _ => Ok(split),
    }
}

fn without(scenes: Vec<Scene>, others: &[Scene]) -> Vec<Scene> {
    let names: HashSet<_> = others.iter().map(|scene| &scene.name).collect();
    numbered(scenes.into_iter().filter(|scene| !names.contains(&scene.name)))
}

/// Gives each its place as its id.
pub fn numbered(scenes: impl IntoIterator<Item = Scene>) -> Vec<Scene> {
    (0..).zip(scenes).map(|(id, scene)| Scene { id, ..scene }).collect()
}

/// The `wanted` scenes, or all of the catalogue if none are named. That may be empty too.
pub fn resolve(wanted: &[String], catalogue: &[Scene]) -> Result<Vec<Scene>, SceneError> {
    let listed = || catalogue.iter().map(|scene| scene.name.as_str());
    let episodes: HashMap<_, _> = listed().zip(catalogue.iter().map(|s| s.episodes)).collect();
    let unknown = wanted.iter().find(|name| *name != ALL && !episodes.contains_key(name.as_str()));
    if let Some(name) = unknown
        && let Some(nearest) = nearest(name, listed())
    {
        return Err(SceneError::Unknown { name: name.clone(), nearest: nearest.to_owned() });
    }
    let wants_all = wanted.iter().any(|name| name == ALL);
    if wants_all && catalogue.is_empty() {
        return Err(SceneError::NoCatalogue);
    }
    let names: Vec<&str> = if wants_all || wanted.is_empty() {
        listed().collect()
    } else {
        wanted.iter().map(String::as_str).collect()
    };
    let mut seen = HashSet::new();
    if let Some(name) = names.iter().find(|name| !seen.insert(**name)) {
        return Err(SceneError::Repeated((*name).to_owned()));
    }
    let scene = |(id, name): (u32, &str)| Scene {
        id,
        name: name.to_owned(),
        episodes: episodes.get(name).copied().unwrap_or(0),
    };
    Ok((0..).zip(names).map(scene).collect())
}

/// The order in which a run's scenes are dealt.
pub fn arrange(mut scenes: Vec<Scene>, order: SceneOrder, seed: u64) -> Vec<Scene> {
    if order == SceneOrder::Shuffled {
        scenes.shuffle(&mut rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(seed));
    }
    scenes
}

/// In the order of their first appearance.
pub fn distinct(scenes: &[Scene]) -> Vec<Scene> {
    let mut seen = HashSet::new();
    scenes.iter().filter(|scene| seen.insert(scene.id)).cloned().collect()
}
