//! What stands in the rooms.

use glam::{Vec2, Vec3};
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::plan::{HALF_WALL, Plan};
use super::shapes::{Rect, vase};
use crate::Rng;
use crate::mesh::Triangle;

/// Metres that stay free between two pieces, before a door, and around a piece that stands alone.
const GANGWAY: f32 = 0.8;
/// m² of a room for each try at placing a piece.
const AREA_PER_TRY: f32 = 3.0;

struct Kind {
    /// Along the wall, and out from it.
    size: Vec2,
    height: f32,
    is_against_wall: bool,
}

const fn kind(length: f32, depth: f32, height: f32, is_against_wall: bool) -> Kind {
    Kind { size: Vec2::new(length, depth), height, is_against_wall }
}

/// A bed, a sofa, a wardrobe, a bookcase, a counter, a table and an armchair.
const KINDS: [Kind; 7] = [
    kind(1.4, 2.0, 0.6, true),
    kind(1.9, 0.85, 0.85, true),
    kind(1.2, 0.6, 2.0, true),
    kind(0.9, 0.35, 1.8, true),
    kind(1.6, 0.6, 0.9, true),
    kind(1.4, 0.8, 0.75, false),
    kind(0.75, 0.75, 0.9, false),
];

pub fn furnish(plan: &Plan, ornaments: usize, rng: &mut Rng) -> Vec<Triangle> {
    let mut pieces = Vec::<(Rect, f32)>::new();
    for room in plan.rooms.iter().map(|room| room.grown(-HALF_WALL)) {
        for _ in 0..(room.size().element_product() / AREA_PER_TRY) as usize {
            let kind = KINDS.choose(rng).expect("there are kinds");
            let Some(base) = place(kind, room, rng) else { continue };
            let mut others = plan.doors.iter().chain(pieces.iter().map(|(base, _)| base));
            if !others.any(|other| other.overlaps(base.grown(GANGWAY))) {
                pieces.push((base, kind.height));
            }
        }
    }
    let mut triangles =
        Vec::from_iter(pieces.iter().flat_map(|&(base, top)| base.raised(0.0, top)));
    for &(base, top) in pieces.iter().cycle().take(ornaments) {
        let radius = rng.random_range(0.08..0.17);
        let spot =
            base.least + radius + (base.size() - 2.0 * radius) * Vec2::from_array(rng.random());
        triangles.extend(vase(Vec3::new(spot.x, top, spot.y), radius, 4.0 * radius));
    }
    triangles
}

/// `None` if it would leave no way past.
fn place(kind: &Kind, room: Rect, rng: &mut Rng) -> Option<Rect> {
    // It stands out from the wall along this axis.
    let axis = rng.random_range(0..2);
    let size = if axis == 1 { kind.size } else { Vec2::new(kind.size.y, kind.size.x) };
    let area = if kind.is_against_wall { room } else { room.grown(-GANGWAY) };
    let slack = area.size() - size;
    let mut offset = slack * Vec2::from_array(rng.random());
    if kind.is_against_wall {
        offset[axis] = if rng.random() { slack[axis] } else { 0.0 };
    }
    let fits = slack.min_element() >= if kind.is_against_wall { GANGWAY } else { 0.0 };
    fits.then(|| Rect { least: area.least + offset, greatest: area.least + offset + size })
}
