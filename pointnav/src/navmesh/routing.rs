//! Routes between points: a corridor of polygons, and a string pulled taut through it.
//!
//! The corridor is chosen by the midpoints of edges, so the route is not always the shortest.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use glam::Vec3;

use super::locating::Place;
use super::{NavMesh, Polygon, flat};

/// Beyond either of these, Habitat finds no route.
const MAX_SEARCHED: usize = 2048;
const MAX_CORRIDOR: usize = 256;
const HEURISTIC_SCALE: f32 = 0.999;
/// Metres. Points that are nearer are one.
const SAME_POINT: f32 = 1.0 / 16_384.0;

#[derive(Clone, Copy)]
struct Visit {
    polygon: u16,
    /// The middle of the edge through which it was first reached.
    point: Vec3,
    cost: f32,
    /// With the estimate of what remains.
    total: f32,
    /// A place in the list of visits.
    parent: Option<u16>,
}

impl NavMesh {
    /// The length of the [route](Self::route).
    pub fn distance(&self, start: Vec3, goal: Vec3) -> Option<f32> {
        Some(self.route(start, goal)?.windows(2).map(|pair| pair[0].distance(pair[1])).sum())
    }

    /// Its corners, with both ends.
    pub fn route(&self, start: Vec3, goal: Vec3) -> Option<Vec<Vec3>> {
        let (from, to) = (self.locate(start)?, self.locate(goal)?);
        if from.point.distance(to.point) <= 1e-5 * from.point.length().min(to.point.length()) {
            return Some(vec![from.point; 2]);
        }
        let (first, last) = (self.polygon(from.polygon), self.polygon(to.polygon));
        (first.island == last.island).then_some(())?;
        let corridor = self.corridor(from, to)?;
        let gates = corridor.windows(2).map(|pair| self.polygon(pair[0]).gate_to(pair[1]));
        let goal = last.held_inside(goal);
        pull_taut(first.held_inside(start), &Vec::from_iter(gates.chain([[goal; 2]])))
    }

    /// A*.
    fn corridor(&self, from: Place, to: Place) -> Option<Vec<u16>> {
        let Place { polygon, point } = from;
        let mut visits = Vec::with_capacity(64);
        visits.push(Visit { polygon, point, cost: 0.0, total: 0.0, parent: None });
        let mut places = vec![None; self.polygons.len()];
        places[usize::from(polygon)] = Some(0u16);
        // The bits of floats that are not negative sort as the floats do.
        let mut open = BinaryHeap::with_capacity(32);
        open.push(Reverse((0, 0u16)));
        while let Some(Reverse((total, place))) = open.pop() {
            let here = visits[usize::from(place)];
            if total != here.total.to_bits() {
                continue;
            }
            let parent_of = |visit: &Visit| Some(visits[usize::from(visit.parent?)]);
            if here.polygon == to.polygon {
                let back = std::iter::successors(Some(here), parent_of).take(MAX_CORRIDOR + 1);
                let mut corridor = Vec::from_iter(back.map(|visit| visit.polygon));
                corridor.reverse();
                return (corridor.len() <= MAX_CORRIDOR).then_some(corridor);
            }
            let came_from = parent_of(&here).map(|visit| visit.polygon);
            let polygon = self.polygon(here.polygon);
            for &next in polygon.neighbours.iter().flatten().filter(|&&id| Some(id) != came_from) {
                let next_place = *places[usize::from(next)].get_or_insert_with(|| {
                    let [left, right] = polygon.gate_to(next);
                    let point = (left + right) * 0.5;
                    visits.push(Visit { polygon: next, point, total: f32::INFINITY, ..here });
                    (visits.len() - 1) as u16
                });
                let visit = &mut visits[usize::from(next_place)];
                let cost = here.cost + here.point.distance(visit.point);
                let scale = if next == to.polygon { 1.0 } else { HEURISTIC_SCALE };
                let total = cost + visit.point.distance(to.point) * scale;
                if total < visit.total {
                    (visit.cost, visit.total, visit.parent) = (cost, total, Some(place));
                    open.push(Reverse((total.to_bits(), next_place)));
                }
            }
            (visits.len() <= MAX_SEARCHED).then_some(())?;
        }
        None
    }
}

impl Polygon {
    /// The left and right ends of the edge that leads to a neighbour.
    fn gate_to(&self, neighbour: u16) -> [Vec3; 2] {
        let edge = self.neighbours.iter().position(|&id| id == Some(neighbour));
        let edge = edge.expect("it is a neighbour");
        [self.corners[edge], *self.corners.get(edge + 1).unwrap_or(&self.corners[0])]
    }

    /// A point that is over or under the polygon keeps its height.
    fn held_inside(&self, point: Vec3) -> Vec3 {
        if self.contains(point) {
            return point;
        }
        flat::nearest_on_any(point, self.edges().map(|(a, b, _)| (a, b))).unwrap_or(point)
    }
}

/// The funnel algorithm (Lee and Preparata 1984). Both ends of the last gate are the goal.
fn pull_taut(start: Vec3, gates: &[[Vec3; 2]]) -> Option<Vec<Vec3>> {
    let is_same = |a: Vec3, b: Vec3| a.distance_squared(b) < SAME_POINT * SAME_POINT;
    let [left, right] = gates[0];
    let is_in_gate = gates.len() > 1 && flat::nearest_on_segment(start, left, right).1 < 1e-6;
    let (mut corners, mut apex, mut gate) = (vec![start], start, usize::from(is_in_gate));
    // The funnel's left and right sides: where each ends, and in which gate.
    let mut sides = [(apex, 0); 2];
    while gate < gates.len() {
        for (side, outward) in [(1, 1.0), (0, -1.0)] {
            let (point, own, other) = (gates[gate][side], sides[side].0, sides[1 - side]);
            if outward * flat::turn(apex, own, point) > 0.0 {
                continue;
            }
            if is_same(apex, own) || outward * flat::turn(apex, other.0, point) > 0.0 {
                sides[side] = (point, gate);
                continue;
            }
            // This side would cross the other, whose end is therefore a corner.
            ((apex, gate), sides) = (other, [other; 2]);
            corners.push(apex);
            break;
        }
        gate += 1;
        (corners.len() <= 2 * MAX_CORRIDOR).then_some(())?;
    }
    corners.push(gates[gates.len() - 1][0]);
    corners.dedup_by(|a, b| is_same(*a, *b));
    Some(corners)
}
