//! The scenes that an actor has loaded, which its envs share.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Result, ensure};

use crate::dataset::Split;
use crate::scene::Scene;

#[derive(Default)]
struct Shelf {
    scene: Weak<Scene>,
    has_been_loaded: bool,
}

/// A scene stays while an env is in it, or while it is among the latest to have been loaded.
pub struct Library {
    pub split: Split,
    needs_meshes: bool,
    /// Each has its own lock, so that only those who want a scene wait for its loading.
    shelves: Mutex<HashMap<String, Arc<Mutex<Shelf>>>>,
    /// Oldest first, with their bytes.
    latest: Mutex<VecDeque<(Arc<Scene>, usize)>>,
    /// For those.
    max_bytes: usize,
}

impl Library {
    pub fn new(split: Split, needs_meshes: bool, max_bytes: usize) -> Self {
        Self { split, needs_meshes, shelves: Mutex::default(), latest: Mutex::default(), max_bytes }
    }

    /// It has at least one episode.
    pub fn get(&self, name: &str) -> Result<Arc<Scene>> {
        let shelf = self.shelf(name);
        let mut shelf = shelf.lock().unwrap();
        if let Some(scene) = shelf.scene.upgrade() {
            return Ok(scene);
        }
        let scene = Arc::new(Scene::load(self.split.read(name)?)?);
        ensure!(
            !scene.episodes.is_empty(),
            "none of the {} episodes in {} has a goal that can be reached",
            scene.unreachable,
            scene.mesh.display()
        );
        if self.needs_meshes {
            scene.model()?;
        }
        shelf.note_loading(name, &scene);
        shelf.scene = Arc::downgrade(&scene);
        self.retain(scene.clone());
        Ok(scene)
    }

    /// The episodes that can be played. It keeps nothing loaded.
    pub fn count(&self, name: &str) -> Result<usize> {
        let listing = self.split.read(name)?;
        if listing.episodes.is_empty() {
            return Ok(0);
        }
        let scene = Scene::load(listing)?;
        self.shelf(name).lock().unwrap().note_loading(name, &scene);
        Ok(scene.episodes.len())
    }

    fn shelf(&self, name: &str) -> Arc<Mutex<Shelf>> {
        self.shelves.lock().unwrap().entry(name.to_owned()).or_default().clone()
    }

    fn retain(&self, scene: Arc<Scene>) {
        let (mut latest, bytes) = (self.latest.lock().unwrap(), scene.bytes());
        latest.push_back((scene, bytes));
        let mut total: usize = latest.iter().map(|(_, bytes)| bytes).sum();
        while total > self.max_bytes {
            total -= latest.pop_front().map_or(total, |(_, bytes)| bytes);
        }
    }
}

impl Shelf {
    fn note_loading(&mut self, name: &str, Scene { episodes, unreachable, .. }: &Scene) {
        if !std::mem::replace(&mut self.has_been_loaded, true) && *unreachable > 0 {
            tracing::warn!(
                "scene {name:?}: leaving out {unreachable} of {} episodes, whose goals cannot be reached",
                unreachable + episodes.len()
            );
        }
    }
}
