//! Drawing episodes by the rules of Habitat's own generator.

use std::f32::consts::TAU;

use anyhow::{Result, ensure};
use glam::{Quat, Vec3};
use itertools::Itertools;
use rand::RngExt;
use rand::distr::weighted::WeightedIndex;

use crate::Rng;
use crate::dataset::{Episode, Goal};
use crate::navmesh::{NavMesh, Polygon, area};

// In metres.
const DISTANCES: std::ops::RangeInclusive<f32> = 1.0..=30.0;
const MAX_RISE: f32 = 0.5;
const MIN_ISLAND_RADIUS: f32 = 1.5;
/// Routes that are straighter than this are mostly thrown away, as too easy.
const DETOUR: f32 = 1.1;
const MAX_TRIES_PER_EPISODE: usize = 10_000;

/// Each with its distance.
pub fn draw(navmesh: &NavMesh, count: usize, rng: &mut Rng) -> Result<Vec<(Episode, f32)>> {
    let by_island = navmesh.polygons().sorted_by_key(|polygon| polygon.island).collect_vec();
    let islands = by_island.chunk_by(|a, b| a.island == b.island);
    let large = islands.filter(|island| radius(island) >= MIN_ISLAND_RADIUS).flatten();
    let floor = large.flat_map(|polygon| &polygon.surface).copied().collect_vec();
    let by_area = WeightedIndex::new(floor.iter().copied().map(area))?;
    let point = |rng: &mut Rng| {
        let [a, b, c] = floor[rng.sample(&by_area)];
        a.lerp(b.lerp(c, rng.random()), rng.random::<f32>().sqrt())
    };
    let attempt = |_| {
        let (start, goal) = (point(rng), point(rng));
        let distance = navmesh.distance(start, goal).filter(|metres| DISTANCES.contains(metres))?;
        let ratio = distance / start.distance(goal);
        let is_kept = ratio >= DETOUR || rng.random::<f32>() < 20.0 * (ratio - 0.98).powi(2);
        let episode = Episode {
            start_position: start,
            start_rotation: Quat::from_rotation_y(rng.random_range(0.0..TAU)),
            goals: vec![Goal { position: goal }],
        };
        (is_kept && (start.y - goal.y).abs() <= MAX_RISE).then_some((episode, distance))
    };
    let episodes = (0..count * MAX_TRIES_PER_EPISODE).filter_map(attempt).take(count).collect_vec();
    ensure!(episodes.len() == count, "a house has no room for episodes");
    Ok(episodes)
}

fn radius(island: &[&Polygon]) -> f32 {
    let corners = island.iter().flat_map(|polygon| &polygon.corners).collect_vec();
    let centre = corners.iter().copied().sum::<Vec3>() / corners.len() as f32;
    corners.iter().map(|corner| corner.distance(centre)).fold(0.0, f32::max)
}
