//! From the world to the frame.
//!
//! The camera's space is sheared so that a point (x, y, z) falls on column x / z and row y / z, where
//! z is its depth. Pixels have their centres at whole numbers.

use glam::{Mat3A, Quat, Vec3, Vec3A, Vec4, Vec4Swizzles};

use crate::mesh::Triangle;

/// Metres. Habitat's camera sees nothing nearer.
pub const NEAR: f32 = 0.01;
/// In pixels, against rounding.
const SLACK: f32 = 0.01;

/// The pixels that something may cover. Both ranges are inclusive.
#[derive(Clone, Copy)]
pub struct Patch {
    pub columns: [u32; 2],
    pub rows: [u32; 2],
    /// The inverse of its least depth.
    pub nearness: f32,
}

/// A triangle, as functions a · column + b · row + c.
pub struct Face {
    pub patch: Patch,
    /// None is negative inside it.
    pub edges: [Vec3A; 3],
    /// The inverse of depth.
    pub nearness: Vec3A,
}

pub struct Lens {
    eye: Vec3A,
    to_frame: Mat3A,
    /// The world's X, Y and Z, against the normals of the four planes that bound the view: those
    /// through the first column, the first row, the last column and the last row.
    sides: [Vec4; 3],
    /// The optical axis.
    ahead: Vec3A,
    /// The last column and row, twice.
    last: Vec4,
}

impl Lens {
    pub fn new(eye: Vec3, rotation: Quat, [height, width]: [usize; 2]) -> Self {
        let [right, up, ahead] = [Vec3A::X, Vec3A::Y, Vec3A::NEG_Z].map(|axis| rotation * axis);
        let (focal, last_column, last_row) = (width as f32 / 2.0, width - 1, height - 1);
        let last = Vec4::from([last_column, last_row, last_column, last_row].map(|n| n as f32));
        let (across, down) =
            (right * focal + ahead * last.x / 2.0, ahead * last.y / 2.0 - up * focal);
        let normals = [across, down, ahead * last.x - across, ahead * last.y - down];
        Self {
            eye: eye.into(),
            to_frame: Mat3A::from_cols(across, down, ahead).transpose(),
            sides: [0, 1, 2].map(|axis| normals.map(|normal| normal[axis]).into()),
            ahead,
            last,
        }
    }

    /// For choosing which of two boxes to draw first.
    #[inline(always)]
    pub fn remoteness(&self, centre: Vec3, half_size: Vec3) -> f32 {
        ((Vec3A::from(centre) - self.eye).abs() - Vec3A::from(half_size)).max_element()
    }

    #[inline(always)]
    pub fn patch_of_box(&self, centre: Vec3, half_size: Vec3) -> Option<Patch> {
        let (centre, half) = (Vec3A::from(centre) - self.eye, Vec3A::from(half_size));
        let [x, y, z] = self.sides;
        // How far inside each plane the box reaches, at most and at least.
        let middle = x * centre.x + y * centre.y + z * centre.z;
        let spread = x.abs() * half.x + y.abs() * half.y + z.abs() * half.z;
        let (depth, thickness) = (self.ahead.dot(centre), self.ahead.abs().dot(half));
        if (middle + spread).cmplt(Vec4::ZERO).any() || depth + thickness < NEAR {
            return None;
        }
        // No part of it is fewer pixels than this from each side of the frame.
        let inset = (middle - spread) / (depth + thickness);
        let (least, greatest) = (inset.xyxy(), self.last - inset.zwzw());
        // Those bounds are tight for a thin box, but a deep one is better bounded from the far side.
        let nearness = (depth - thickness).max(NEAR).recip();
        let reach = (middle + spread) * nearness;
        self.patch(least.max(self.last - reach.zwzw()), greatest.min(reach.xyxy()), nearness)
    }

    /// `None` if it faces away, or covers no pixel.
    #[inline(always)]
    pub fn face_of(&self, triangle: &Triangle) -> Option<Face> {
        let [a, b, c] = triangle;
        let [a, b, c] =
            [Vec3A::from(*a) - self.eye, Vec3A::from(*b) - self.eye, Vec3A::from(*c) - self.eye];
        if (b - a).cross(c - a).dot(a) >= 0.0 {
            return None;
        }
        let [a, b, c] = [self.to_frame * a, self.to_frame * b, self.to_frame * c];
        let (mut least, mut greatest) = (Vec3A::INFINITY, Vec3A::NEG_INFINITY);
        for (from, to) in [(a, b), (b, c), (c, a)] {
            if from.z >= NEAR {
                (least, greatest) = (least.min(from / from.z), greatest.max(from / from.z));
            }
            if (from.z >= NEAR) != (to.z >= NEAR) {
                let cut = (from + (to - from) * ((NEAR - from.z) / (to.z - from.z))) / NEAR;
                // Rounding is magnified so near the eye.
                (least, greatest) = (least.min(cut - 1.0), greatest.max(cut + 1.0));
            }
        }
        let nearness = a.z.min(b.z).min(c.z).max(NEAR).recip();
        let patch = self.patch(least.extend(0.0), greatest.extend(0.0), nearness)?;
        // Neighbours get exactly opposite functions for the edge that they share, so there are no cracks.
        let (edges, normal) = ([b.cross(a), c.cross(b), a.cross(c)], (b - a).cross(c - a));
        Some(Face { patch, edges, nearness: normal / normal.dot(a) })
    }

    /// Each bound is a column and then a row.
    #[inline(always)]
    fn patch(&self, least: Vec4, greatest: Vec4, nearness: f32) -> Option<Patch> {
        let (least, greatest) =
            ((least - SLACK).max(Vec4::ZERO), (greatest + SLACK).min(self.last));
        let (left, right) = (least.x.ceil(), greatest.x.floor());
        let (top, bottom) = (least.y.ceil(), greatest.y.floor());
        (left <= right && top <= bottom).then_some(Patch {
            columns: [left as u32, right as u32],
            rows: [top as u32, bottom as u32],
            nearness,
        })
    }
}
