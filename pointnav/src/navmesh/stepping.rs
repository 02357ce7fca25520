//! Moving along the navmesh.

use glam::Vec3;

use super::{NavMesh, flat};

/// Detour's limit on the polygons of one move.
const MAX_VISITS: usize = 64;
/// Metres. It takes a point off a wall that has no thickness.
const NUDGE: f32 = 1e-4;

struct Visit {
    polygon: u16,
    /// A place in the list of visits.
    parent: Option<usize>,
}

impl NavMesh {
    /// Where an agent ends that tries to go straight from `start` to `target`.
    pub fn step(&self, start: Vec3, target: Vec3, slides: bool) -> Vec3 {
        self.try_step(start, target, slides).unwrap_or(start)
    }

    fn try_step(&self, start: Vec3, target: Vec3, slides: bool) -> Option<Vec3> {
        let from = self.locate(start)?;
        let island = self.polygon(from.polygon).island;
        (self.island_at(target)? == island).then_some(())?;
        let mut visits = vec![Visit { polygon: from.polygon, parent: None }];
        let (mut point, last) = self.slide(from.point, target, &mut visits)?;
        if !slides {
            // Habitat looks only at the walls along the way that the slide took.
            let way = std::iter::successors(Some(last), |&place| visits[place].parent);
            let edges = way.flat_map(|place| self.polygon(visits[place].polygon).edges());
            let walls = edges.filter(|(.., neighbour)| neighbour.is_none());
            let crossings = walls.filter_map(|(a, b, _)| flat::crossing(from.point, target, a, b));
            let gap = |point: &Vec3| flat::squared_gap(*point, target);
            point = crossings.min_by(|a, b| gap(a).total_cmp(&gap(b))).unwrap_or(point);
        }
        let polygon = self.polygon(visits[last].polygon);
        let end = point.with_y(polygon.height_at(point).unwrap_or(point.y));
        if self.island_at(end) == Some(island) {
            return Some(end);
        }
        let centre = polygon.corners.iter().sum::<Vec3>() / polygon.corners.len() as f32;
        Some(end + NUDGE * (centre - end).normalize_or_zero())
    }

    /// Searches outwards, through the edges that touch the circle around the move, for the target or
    /// else for the point of a wall that is nearest to it. Gives that, and the place of its visit.
    fn slide(&self, start: Vec3, target: Vec3, visits: &mut Vec<Visit>) -> Option<(Vec3, usize)> {
        let centre = flat::between(start, target, 0.5);
        let squared_radius = (start.distance(target) / 2.0 + 0.001).powi(2);
        let (mut best, mut least_gap, mut place) = (None, f32::MAX, 0);
        while let Some(visit) = visits.get(place) {
            let polygon = self.polygon(visit.polygon);
            if polygon.contains(target) {
                return Some((target, place));
            }
            for (a, b, neighbour) in polygon.edges() {
                let Some(next) = neighbour else {
                    let (point, gap) = flat::nearest_on_segment(target, a, b);
                    if gap < least_gap {
                        (best, least_gap) = (Some((point, place)), gap);
                    }
                    continue;
                };
                if visits.len() < MAX_VISITS
                    && visits.iter().all(|visit| visit.polygon != next)
                    && flat::nearest_on_segment(centre, a, b).1 <= squared_radius
                {
                    visits.push(Visit { polygon: next, parent: Some(place) });
                }
            }
            place += 1;
        }
        best
    }
}
