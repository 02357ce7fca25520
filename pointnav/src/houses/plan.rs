//! A floor plan: a rectangle that is cut, again and again, into rooms.

use std::ops::Range;

use glam::Vec2;
use itertools::Itertools;
use rand::RngExt;
use rand::seq::SliceRandom;

use super::shapes::{Rect, quad, reversed};
use crate::Rng;
use crate::mesh::Triangle;

// In metres.
const LENGTH: Range<f32> = 8.0..13.0;
const BREADTH: Range<f32> = 6.5..10.0;
const CORRIDOR_WIDTH: Range<f32> = 1.3..1.8;
const DOOR_WIDTH: Range<f32> = 0.9..1.4;
const MIN_ROOM_SIDE: f32 = 2.4;
/// A room is cut again if it is longer than a draw from this.
const MAX_ROOM_SIDE: Range<f32> = 4.9..7.0;
/// From a door to a corner.
const JAMB: f32 = 0.2;
pub const HALF_WALL: f32 = 0.06;
const CEILING: f32 = 2.7;
const DOOR_HEIGHT: f32 = 2.2;

const CORRIDOR_CHANCE: f64 = 0.5;
/// For two neighbouring rooms that are already joined some other way.
const SPARE_DOOR_CHANCE: f64 = 0.4;

pub struct Plan {
    outline: Rect,
    pub rooms: Vec<Rect>,
    /// These two have no thickness.
    walls: Vec<Rect>,
    pub doors: Vec<Rect>,
    corridor: Option<Rect>,
}

impl Plan {
    pub fn draw(rng: &mut Rng) -> Self {
        let size = Vec2::new(rng.random_range(LENGTH), rng.random_range(BREADTH));
        let outline = Rect { least: Vec2::ZERO, greatest: size };
        let (rooms, walls, doors) = Default::default();
        let mut plan = Self { outline, rooms, walls, doors, corridor: None };
        if rng.random_bool(CORRIDOR_CHANCE) {
            let width = rng.random_range(CORRIDOR_WIDTH);
            let start = rng.random_range(MIN_ROOM_SIDE..size.y - MIN_ROOM_SIDE - width.min(1.6));
            let [near, rest] = plan.cut(outline, 1, start);
            let [corridor, far] = plan.cut(rest, 1, start + width);
            plan.corridor = Some(corridor);
            plan.divide(near, rng);
            plan.divide(far, rng);
        } else {
            plan.divide(outline, rng);
        }
        plan.add_doors(rng);
        plan
    }

    pub fn triangles(&self) -> Vec<Triangle> {
        let (floor, ceiling) = (self.outline.corners(0.0), self.outline.corners(CEILING));
        let outer =
            (0..4).map(|n| [floor[n], ceiling[n], ceiling[(n + 1) % 4], floor[(n + 1) % 4]]);
        let mut triangles = Vec::from_iter(outer.chain([floor, reversed(ceiling)]).flat_map(quad));
        for &wall in &self.walls {
            let (axis, solid) = (wall.size().max_position(), wall.grown(HALF_WALL));
            let doors = self
                .doors
                .iter()
                .filter(|door| door.size().max_position() == axis && door.overlaps(solid));
            let mut start = wall.least[axis];
            for door in doors.sorted_by(|a, b| a.least[axis].total_cmp(&b.least[axis])) {
                let (from, to) = (door.least[axis], door.greatest[axis]);
                triangles.extend(solid.with(axis, start, from).raised(0.0, CEILING));
                triangles.extend(solid.with(axis, from, to).raised(DOOR_HEIGHT, CEILING));
                start = to;
            }
            triangles.extend(solid.with(axis, start, wall.greatest[axis]).raised(0.0, CEILING));
        }
        triangles
    }

    fn divide(&mut self, area: Rect, rng: &mut Rng) {
        let axis = area.size().max_position();
        if area.size()[axis] < rng.random_range(MAX_ROOM_SIDE) {
            return self.rooms.push(area);
        }
        let at =
            rng.random_range(area.least[axis] + MIN_ROOM_SIDE..area.greatest[axis] - MIN_ROOM_SIDE);
        for half in self.cut(area, axis, at) {
            self.divide(half, rng);
        }
    }

    fn cut(&mut self, area: Rect, axis: usize, at: f32) -> [Rect; 2] {
        self.walls.push(area.with(axis, at, at));
        [area.with(axis, area.least[axis], at), area.with(axis, at, area.greatest[axis])]
    }

    /// A random spanning tree, and some more. Every room on the corridor opens onto it.
    fn add_doors(&mut self, rng: &mut Rng) {
        let spaces = Vec::from_iter(self.corridor.iter().chain(&self.rooms).copied());
        let mut pairs: Vec<(usize, usize)> = (0..spaces.len()).tuple_combinations().collect();
        pairs.shuffle(rng);
        let is_corridor = |space: usize| space == 0 && self.corridor.is_some();
        pairs.sort_by_key(|&(one, _)| !is_corridor(one));
        let mut groups = Vec::from_iter(0..spaces.len());
        for (one, other) in pairs {
            let shared = Rect {
                least: spaces[one].least.max(spaces[other].least),
                greatest: spaces[one].greatest.min(spaces[other].greatest),
            };
            let (axis, width) = (shared.size().max_position(), rng.random_range(DOOR_WIDTH));
            let room = shared.size()[axis] - width - 2.0 * JAMB;
            let (kept, merged) = (groups[one], groups[other]);
            if shared.size()[1 - axis] == 0.0
                && room > 0.0
                && (kept != merged || rng.random_bool(SPARE_DOOR_CHANCE))
            {
                let start = shared.least[axis] + JAMB + rng.random_range(0.0..room);
                self.doors.push(shared.with(axis, start, start + width));
                groups.iter_mut().filter(|group| **group == merged).for_each(|group| *group = kept);
            }
        }
    }
}
