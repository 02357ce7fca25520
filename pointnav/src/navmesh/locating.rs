//! From a point to the nearest place on the navmesh.

use glam::{U16Vec3, UVec2, Vec2, Vec3, Vec3Swizzles};
use itertools::{Itertools, iproduct};

use super::format::{Node, TileHeader};
use super::{NavMesh, Polygon, flat};

/// How far from a point its polygon's box may be.
const REACH: Vec3 = Vec3::new(2.0, 4.0, 2.0);
/// A cell lists the polygons that come this near it: more than a step, so that few searches need more.
const MARGIN: f32 = 0.3;
/// On average. The grid is made coarser until this holds, which bounds its memory.
const MAX_CELLS_PER_POLYGON: usize = 32;

#[derive(Clone, Copy)]
pub struct Place {
    pub polygon: u16,
    pub point: Vec3,
}

struct Entry {
    polygon: u16,
    /// As the file has them, in its own units.
    stored_bounds: [U16Vec3; 2],
    /// Of X and Z.
    bounds: [Vec2; 2],
}

pub struct Index {
    tile: TileHeader,
    /// In the order of the file's tree, which decides between equally near polygons.
    entries: Vec<Entry>,
    /// Of the square grid, in cells.
    side: u32,
    /// Places in `entries`, by row and column.
    cells: Vec<Vec<u16>>,
}

impl Index {
    /// `None` unless the tree has every polygon.
    pub fn new(tile: &TileHeader, nodes: &[Node], polygons: &[Polygon]) -> Option<Self> {
        let mut entries = Vec::new();
        for node in nodes.iter().filter(|node| node.index >= 0).unique_by(|node| node.index) {
            let polygon = polygons.get(node.index as usize)?;
            let points =
                || polygon.surface.iter().flatten().chain(&polygon.corners).map(|p| p.xz());
            entries.push(Entry {
                polygon: node.index as u16,
                stored_bounds: [node.least.into(), node.greatest.into()],
                bounds: [points().reduce(Vec2::min)?, points().reduce(Vec2::max)?],
            });
        }
        (entries.len() == polygons.len()).then_some(())?;
        entries.retain(|entry| polygons[usize::from(entry.polygon)].is_enabled);

        let side = 2 * entries.len().isqrt() as u32;
        let mut index = Self { tile: *tile, entries, side, cells: Vec::new() };
        let limit = MAX_CELLS_PER_POLYGON * index.entries.len();
        while index.entries.iter().flat_map(|entry| index.cells_near(entry)).nth(limit).is_some() {
            index.side /= 2;
        }
        let mut cells = vec![Vec::new(); index.side.pow(2) as usize];
        for (place, entry) in index.entries.iter().enumerate() {
            index.cells_near(entry).for_each(|cell| cells[cell].push(place as u16));
        }
        Some(Self { cells, ..index })
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.cells[..]) + self.entries.len() * 2 * MAX_CELLS_PER_POLYGON
    }

    fn cell_at(&self, point: Vec2) -> UVec2 {
        let (least, greatest) = (self.tile.least.xz(), self.tile.greatest.xz());
        let place = (point - least) / (greatest - least) * self.side as f32;
        place.as_uvec2().min(UVec2::splat(self.side - 1))
    }

    fn cells_near(&self, entry: &Entry) -> impl Iterator<Item = usize> {
        let (first, last) =
            (self.cell_at(entry.bounds[0] - MARGIN), self.cell_at(entry.bounds[1] + MARGIN));
        iproduct!(first.y..=last.y, first.x..=last.x)
            .map(|(row, column)| (row * self.side + column) as usize)
    }

    /// The box around `point`, rounded outwards as Detour does. `None` if it misses the tile.
    fn reach_of(&self, point: Vec3) -> Option<[U16Vec3; 2]> {
        let TileHeader { least, greatest, quantisation, .. } = self.tile;
        let (low, high) = (point - REACH, point + REACH);
        let units = |corner: Vec3| (corner.max(least).min(greatest) - least) * quantisation;
        (point.is_finite()
            && low.xz().cmplt(greatest.xz()).all()
            && high.xz().cmpge(least.xz()).all())
        .then(|| [units(low).as_u16vec3() & !1, (units(high) + 1.0).as_u16vec3() | 1])
    }
}

impl NavMesh {
    pub fn snap(&self, point: Vec3) -> Option<Vec3> {
        self.locate(point).map(|place| place.point)
    }

    pub(super) fn locate(&self, point: Vec3) -> Option<Place> {
        let Index { entries, side, cells, .. } = &self.index;
        let (reach, cell) = (self.index.reach_of(point)?, self.index.cell_at(point.xz()));
        let listed = cells[(cell.y * side + cell.x) as usize].iter();
        let near = listed.map(|&place| &entries[usize::from(place)]);
        (self.nearest(point, reach, near, MARGIN * MARGIN))
            .or_else(|| self.nearest(point, reach, entries.iter(), f32::MAX))
    }

    /// The first of the nearest, if its squared distance is under `best`.
    fn nearest<'a>(
        &self,
        point: Vec3,
        [low, high]: [U16Vec3; 2],
        entries: impl Iterator<Item = &'a Entry>,
        mut best: f32,
    ) -> Option<Place> {
        let mut nearest = None;
        for &Entry { polygon: id, stored_bounds, bounds } in entries {
            if point.xz().max(bounds[0]).min(bounds[1]).distance_squared(point.xz()) > best
                || stored_bounds[0].cmpgt(high).any()
                || stored_bounds[1].cmplt(low).any()
            {
                continue;
            }
            let polygon = self.polygon(id);
            let (found, distance) = match polygon.height_at(point) {
                // Within a step's height of a floor counts as on it.
                Some(y) => (point.with_y(y), ((point.y - y).abs() - self.climb).max(0.0).powi(2)),
                None => {
                    let Some(found) = polygon.nearest_on_edges(point, true) else { continue };
                    (found, found.distance_squared(point))
                }
            };
            if distance < best {
                (nearest, best) = (Some(Place { polygon: id, point: found }), distance);
            }
            if best == 0.0 {
                break;
            }
        }
        nearest
    }
}

impl Polygon {
    /// `None` outside it.
    pub(super) fn height_at(&self, point: Vec3) -> Option<f32> {
        self.contains(point).then_some(())?;
        let within = self.surface.iter().find_map(|&triangle| flat::height_in(point, triangle));
        // Rounding may leave a point on an edge in neither triangle.
        within.or_else(|| Some(self.nearest_on_edges(point, false)?.y))
    }

    fn nearest_on_edges(&self, point: Vec3, only_outline: bool) -> Option<Vec3> {
        let edges = self.surface.iter().zip(&self.edge_flags).flat_map(|(triangle, flags)| {
            let is_wanted = move |&from: &usize| !only_outline || flags >> (2 * from) & 1 == 1;
            let edge = |from: usize| (triangle[from], triangle[(from + 1) % 3]);
            [2, 0, 1].into_iter().filter(is_wanted).map(edge)
        });
        flat::nearest_on_any(point, edges)
    }
}
