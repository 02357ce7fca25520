//! The episodes of an evaluation, fixed before any is played, and which env plays which.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use rand::seq::SliceRandom;
use troupe_common::MAX_EPISODES;
use troupe_common::config::EvalConfig;
use troupe_common::scenes::Scene;

use crate::site::Purpose;

/// For an env with no list. It is rounded up, so that every scene has as many.
const DEFAULT_EPISODES: u64 = 100;

/// All that decides an episode, but for the policy.
#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    /// Its place in the evaluation.
    pub number: usize,
    pub seed: usize,
    pub scene: Option<u32>,
    /// Its place in the scene's list, if the env has lists.
    pub episode: Option<u64>,
}

/// With lists, this is all of them, or a uniform sample. Otherwise scenes take turns.
pub fn items(config: &EvalConfig, scenes: &[Scene], is_listed: bool) -> Result<Vec<Item>> {
    let listed = scenes.iter().fold(0u64, |total, scene| total.saturating_add(scene.episodes));
    let count = match config.episodes {
        _ if is_listed => config.episodes.unwrap_or(listed).min(listed),
        Some(count) => count,
        None => DEFAULT_EPISODES.next_multiple_of(scenes.len().max(1) as u64),
    };
    ensure!(
        count <= MAX_EPISODES,
        "there are {count} episodes, and the limit is {MAX_EPISODES}: set `eval.episodes`"
    );
    ensure!(count > 0, "the factory lists no episodes in these scenes");
    let mut rng = Purpose::Evaluation.rng(config.seed);
    let places: Vec<_> = if is_listed {
        let mut chosen =
            rand::seq::index::sample(&mut rng, listed as usize, count as usize).into_vec();
        chosen.sort_unstable();
        let (mut scene, mut before) = (0, 0);
        let locate = |place: usize| {
            while place as u64 - before >= scenes[scene].episodes {
                (before, scene) = (before + scenes[scene].episodes, scene + 1);
            }
            (Some(scenes[scene].id), Some(place as u64 - before))
        };
        chosen.into_iter().map(locate).collect()
    } else {
        // Shuffled, as the episodes may not go round evenly, and names often sort by difficulty.
        let mut ids: Vec<_> = scenes.iter().map(|scene| scene.id).collect();
        ids.shuffle(&mut rng);
        let scene = |number: usize| ids.get(number % ids.len().max(1)).copied();
        (0..count as usize).map(|number| (scene(number), None)).collect()
    };
    let first_seed = Purpose::Evaluation.first_seed(config.seed);
    let item =
        |(number, (scene, episode))| Item { number, seed: first_seed + number, scene, episode };
    Ok(places.into_iter().enumerate().map(item).collect())
}

/// What has yet to be played, in turns: a turn is the episodes that one unit begins together.
pub struct Agenda {
    /// By scene id. Without scenes there is one.
    queues: Vec<VecDeque<Vec<Item>>>,
    /// No env has asked for the scenes from here on.
    untouched: usize,
}

impl Agenda {
    /// A vector env's envs count on from its seed, so its episodes are given new seeds to suit.
    pub fn new(mut items: Vec<Item>, unit_size: usize) -> Self {
        let first_seed = items[0].seed;
        items.sort_by_key(|item| item.scene);
        if unit_size > 1 {
            items.iter_mut().zip(first_seed..).for_each(|(item, seed)| item.seed = seed);
        }
        let mut queues = Vec::new();
        for of_scene in items.chunk_by(|a, b| a.scene == b.scene) {
            queues.resize_with(queue_of(&of_scene[0]), VecDeque::new);
            queues.push(of_scene.chunks(unit_size).map(Vec::from).collect());
        }
        Self { queues, untouched: 0 }
    }

    /// Drops every turn but the one with this episode.
    pub fn keep_only(&mut self, number: usize) {
        let has_it = |turn: &Vec<Item>| turn.iter().any(|item| item.number == number);
        self.queues.iter_mut().for_each(|queue| queue.retain(has_it));
    }

    /// Loading a scene may be slow, so a unit stays with the one that it has for as long as it can.
    pub fn next(&mut self, held: Option<u32>) -> Option<Vec<Item>> {
        let own = held.unwrap_or(0) as usize;
        self.untouched += usize::from(own == self.untouched);
        if let Some(turn) = self.queues.get_mut(own).and_then(VecDeque::pop_front) {
            return Some(turn);
        }
        while let Some(queue) = self.queues.get_mut(self.untouched) {
            self.untouched += 1;
            if let Some(turn) = queue.pop_front() {
                return Some(turn);
            }
        }
        let turn = self.queues.iter_mut().max_by_key(|queue| queue.len())?.pop_front();
        if turn.is_none() {
            // So that idle units do not search them at every step.
            self.queues.clear();
        }
        turn
    }

    pub fn put_back(&mut self, turn: Vec<Item>) {
        let queue = queue_of(&turn[0]);
        self.queues.resize_with(self.queues.len().max(queue + 1), VecDeque::new);
        self.queues[queue].push_front(turn);
    }
}

fn queue_of(item: &Item) -> usize {
    item.scene.unwrap_or(0) as usize
}
