//! The order in which one env plays its scenes' episodes. It is Habitat's: shuffled, with each
//! scene's episodes together, and a change of scene at the first reset after so many steps.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::Rng;
use crate::library::Library;
use crate::scene::Scene;

/// A stay is up to this part longer or shorter, so that envs do not all load at once.
const STAY_SPREAD: f64 = 0.2;

struct Stop {
    name: String,
    /// The places of the episodes that are yet to be played in this round.
    unplayed: Vec<u32>,
}

pub struct Tour {
    rng: Rng,
    /// The present one is first.
    stops: VecDeque<Stop>,
    mean_stay: u64,
    /// In steps.
    stay_left: u64,
}

impl Tour {
    pub fn new(seed: u64, mean_stay: u64) -> Self {
        Self { rng: Rng::seed_from_u64(seed), stops: VecDeque::new(), mean_stay, stay_left: 0 }
    }

    pub fn set_scenes(&mut self, names: impl Iterator<Item = String>) {
        self.stops = names.map(|name| Stop { name, unplayed: Vec::new() }).collect();
        self.stops.make_contiguous().shuffle(&mut self.rng);
        self.stay_left = 0;
    }

    /// Gives the scene of the next episode, after one of `steps`.
    pub fn advance(&mut self, steps: u64) -> &str {
        self.stay_left = self.stay_left.saturating_sub(steps);
        if self.stay_left == 0 || self.stops[0].unplayed.is_empty() {
            self.stops.rotate_left(1);
            let scale = self.rng.random_range(1.0 - STAY_SPREAD..1.0 + STAY_SPREAD);
            self.stay_left = (self.mean_stay as f64 * scale) as u64;
        }
        &self.stops[0].name
    }

    /// That scene, and the episode's place in it.
    pub fn next_episode(&mut self, library: &Library) -> Result<(Arc<Scene>, usize)> {
        let Stop { name, unplayed } = &mut self.stops[0];
        let scene = library.get(name)?;
        if unplayed.is_empty() {
            unplayed.extend(0..scene.episodes.len() as u32);
        }
        let place = unplayed.swap_remove(self.rng.random_range(0..unplayed.len()));
        // The file may have been changed since it was last loaded.
        let place = place as usize % scene.episodes.len();
        Ok((scene, place))
    }
}
