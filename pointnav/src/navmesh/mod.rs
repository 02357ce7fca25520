//! Where an agent can stand: convex polygons, each with finer triangles for its height.
//!
//! Queries give the answers that Habitat's do, Detour's shortcuts and tie-breaks included, since
//! rewards and SPL would otherwise not be comparable with published ones.

mod building;
mod flat;
mod format;
mod locating;
mod routing;
mod stepping;
mod writing;

use std::path::Path;

use anyhow::Result;
use glam::Vec3;

pub use self::building::build;
use self::locating::Index;
use crate::files;
use crate::mesh::Triangle;

/// m². Habitat disables smaller polygons.
const MIN_AREA: f32 = 1e-5;

pub struct NavMesh {
    polygons: Vec<Polygon>,
    index: Index,
    /// The height that an agent can step up.
    climb: f32,
    /// Whether it was built with Habitat's settings, or is too old to say.
    pub fits_agent: bool,
}

pub struct Polygon {
    pub corners: Vec<Vec3>,
    /// Across the edge from each corner to the next.
    neighbours: Vec<Option<u16>>,
    pub surface: Vec<Triangle>,
    /// For each of those, two bits an edge: the lower is set on the polygon's outline.
    edge_flags: Vec<u8>,
    is_enabled: bool,
    /// Polygons that are joined have the same.
    pub island: u16,
}

impl Polygon {
    /// From each corner to the next, beginning with the edge that ends at the first.
    fn edges(&self) -> impl Iterator<Item = (Vec3, Vec3, Option<u16>)> {
        let last = self.corners.len() - 1;
        (0..=last).map(move |to| {
            let from = if to == 0 { last } else { to - 1 };
            (self.corners[from], self.corners[to], self.neighbours[from])
        })
    }

    /// Seen from above.
    fn contains(&self, point: Vec3) -> bool {
        self.edges().filter(|&(from, to, _)| flat::is_left_of_edge(point, to, from)).count() % 2
            == 1
    }

    pub fn area(&self) -> f32 {
        self.surface.iter().copied().map(area).sum()
    }
}

pub fn area([a, b, c]: Triangle) -> f32 {
    0.5 * (b - a).cross(c - b).length()
}

impl NavMesh {
    pub fn load(path: &Path) -> Result<Self> {
        files::load(path, |bytes| Self::parse(&bytes))
    }

    /// Those that can be walked on.
    pub fn polygons(&self) -> impl Iterator<Item = &Polygon> {
        self.polygons.iter().filter(|polygon| polygon.is_enabled)
    }

    pub fn island_at(&self, point: Vec3) -> Option<u16> {
        self.locate(point).map(|place| self.polygon(place.polygon).island)
    }

    pub fn bytes(&self) -> usize {
        let of = |polygon: &Polygon| 256 + size_of_val(&polygon.surface[..]);
        self.polygons.iter().map(of).sum::<usize>() + self.index.bytes()
    }

    fn polygon(&self, id: u16) -> &Polygon {
        &self.polygons[usize::from(id)]
    }
}

/// Numbers the islands, and then walls off slivers. Habitat does so in this order.
fn connect(polygons: &mut [Polygon]) {
    let mut is_seen = Vec::from_iter(polygons.iter().map(|polygon| !polygon.is_enabled));
    for first in 0..polygons.len() {
        let mut open = vec![first];
        while let Some(id) = open.pop() {
            if !std::mem::replace(&mut is_seen[id], true) {
                polygons[id].island = first as u16;
                open.extend(polygons[id].neighbours.iter().flatten().map(|&id| usize::from(id)));
            }
        }
    }
    let is_enabled = Vec::from_iter(polygons.iter().map(|p| p.is_enabled && p.area() >= MIN_AREA));
    for (polygon, &is_kept) in polygons.iter_mut().zip(&is_enabled) {
        polygon.is_enabled = is_kept;
        for neighbour in &mut polygon.neighbours {
            neighbour.take_if(|id| !is_enabled[usize::from(*id)]);
        }
    }
}
