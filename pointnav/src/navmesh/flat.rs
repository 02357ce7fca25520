//! Geometry as seen from above. The order of the operations is Detour's, as its rounding decides
//! which side of an edge a point on that edge is on.

use glam::Vec3;

use crate::mesh::Triangle;

/// Whether a ray from `point` along +X crosses the edge.
pub fn is_left_of_edge(point: Vec3, a: Vec3, b: Vec3) -> bool {
    (a.z > point.z) != (b.z > point.z)
        && point.x < (b.x - a.x) * (point.z - a.z) / (b.z - a.z) + a.x
}

/// Twice the signed area of the triangle.
pub fn turn(a: Vec3, b: Vec3, c: Vec3) -> f32 {
    cross(c - a, b - a)
}

fn cross(u: Vec3, v: Vec3) -> f32 {
    u.x * v.z - u.z * v.x
}

pub fn squared_gap(a: Vec3, b: Vec3) -> f32 {
    let gap = a - b;
    gap.x * gap.x + gap.z * gap.z
}

pub fn between(a: Vec3, b: Vec3, part: f32) -> Vec3 {
    a + (b - a) * part
}

/// The point of a segment that is nearest to `point`, and its squared distance.
pub fn nearest_on_segment(point: Vec3, a: Vec3, b: Vec3) -> (Vec3, f32) {
    let (along, offset, squared_length) = (b - a, point - a, squared_gap(b, a));
    let reach = along.x * offset.x + along.z * offset.z;
    let part = if squared_length > 0.0 { reach / squared_length } else { reach };
    let nearest = between(a, b, part.clamp(0.0, 1.0));
    (nearest, squared_gap(nearest, point))
}

/// The first of the nearest.
pub fn nearest_on_any(point: Vec3, segments: impl Iterator<Item = (Vec3, Vec3)>) -> Option<Vec3> {
    let candidates = segments.map(|(a, b)| nearest_on_segment(point, a, b));
    candidates.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(nearest, _)| nearest)
}

/// The point of the segment from `a` to `b` where the one from `start` to `end` crosses it.
pub fn crossing(start: Vec3, end: Vec3, a: Vec3, b: Vec3) -> Option<Vec3> {
    let (step, edge, offset) = (end - start, b - a, start - a);
    let skew = cross(step, edge);
    let parts = [cross(edge, offset) / skew, cross(step, offset) / skew];
    let does_cross = skew.abs() >= 1e-6 && parts.iter().all(|part| (0.0..=1.0).contains(part));
    does_cross.then(|| between(a, b, parts[1]))
}

/// The triangle's height at `point`, if it lies over or under it.
pub fn height_in(point: Vec3, [a, b, c]: Triangle) -> Option<f32> {
    let (to_c, to_b, offset) = (c - a, b - a, point - a);
    let whole = cross(to_c, to_b);
    let [whole, of_c, of_b] =
        [whole, cross(offset, to_b), cross(to_c, offset)].map(|area| area * whole.signum());
    let is_inside = whole >= 1e-6 && of_c >= 0.0 && of_b >= 0.0 && of_c + of_b <= whole;
    is_inside.then(|| a.y + (to_c.y * of_c + to_b.y * of_b) / whole)
}
