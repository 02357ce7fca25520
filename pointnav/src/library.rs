//! The scenes that an actor has loaded, which its envs share.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;

use crate::dataset::Split;
use crate::scene::Scene;

#[derive(Default)]
struct Shelf {
    scene: Weak<Scene>,
    /// Known from the first loading on.
    unreachable: Option<Vec<usize>>,
    has_been_played: bool,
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
        let scene = Arc::new(Scene::load(self.split.read(name)?, shelf.unreachable.clone())?);
        scene.check_has_episodes()?;
        if self.needs_meshes {
            scene.model()?;
        }
        shelf.note_loading(name, &scene);
        if !std::mem::replace(&mut shelf.has_been_played, true) {
            scene.doubts().iter().for_each(|doubt| tracing::warn!("scene {name:?}: {doubt}"));
        }
        shelf.scene = Arc::downgrade(&scene);
        self.retain(scene.clone());
        Ok(scene)
    }

    /// The episodes that can be played. It keeps nothing loaded.
    pub fn count(&self, name: &str) -> Result<usize> {
        let listing = self.split.read(name)?;
        if listing.episodes.is_empty() {
            tracing::warn!("scene {name:?} has no episodes");
            return Ok(0);
        }
        let scene = Scene::load(listing, None)?;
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
    fn note_loading(&mut self, name: &str, scene: &Scene) {
        let (count, is_first) = (scene.unreachable.len(), self.unreachable.is_none());
        if is_first && count > 0 {
            tracing::warn!(
                "scene {name:?}: leaving out {count} of {} episodes, whose goals cannot be reached",
                count + scene.episodes.len()
            );
        }
        self.unreachable = Some(scene.unreachable.clone());
    }
}
