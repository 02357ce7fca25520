//! The solids that houses are made of.

use std::f32::consts::TAU;

use glam::{Vec2, Vec3};

use crate::mesh::Triangle;

/// Of a vase, around and upwards.
const SEGMENTS: usize = 32;

/// On the floor plan, whose axes are the world's X and Z.
#[derive(Clone, Copy)]
pub struct Rect {
    pub least: Vec2,
    pub greatest: Vec2,
}

impl Rect {
    pub fn size(self) -> Vec2 {
        self.greatest - self.least
    }

    pub fn grown(self, margin: f32) -> Self {
        Self { least: self.least - margin, greatest: self.greatest + margin }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.least.cmplt(other.greatest).all() && other.least.cmplt(self.greatest).all()
    }

    /// With these bounds on one axis.
    pub fn with(mut self, axis: usize, least: f32, greatest: f32) -> Self {
        (self.least[axis], self.greatest[axis]) = (least, greatest);
        self
    }

    /// Anticlockwise from above.
    pub fn corners(self, height: f32) -> [Vec3; 4] {
        let Self { least: a, greatest: b } = self;
        [(a.x, a.y), (a.x, b.y), (b.x, b.y), (b.x, a.y)].map(|(x, z)| Vec3::new(x, height, z))
    }

    /// The outside of a box.
    pub fn raised(self, bottom: f32, top: f32) -> Vec<Triangle> {
        let (low, high) = (self.corners(bottom), self.corners(top));
        let sides = (0..4).map(|n| [low[n], low[(n + 1) % 4], high[(n + 1) % 4], high[n]]);
        let underside = (bottom > 0.0).then(|| reversed(low));
        sides.chain([high]).chain(underside).flat_map(quad).collect()
    }
}

pub fn quad([a, b, c, d]: [Vec3; 4]) -> [Triangle; 2] {
    [[a, b, c], [a, c, d]]
}

pub fn reversed([a, b, c, d]: [Vec3; 4]) -> [Vec3; 4] {
    [d, c, b, a]
}

pub fn vase(foot: Vec3, radius: f32, height: f32) -> Vec<Triangle> {
    let point = |around: usize, up: usize| {
        let (angle, part) =
            (TAU * (around % SEGMENTS) as f32 / SEGMENTS as f32, up as f32 / SEGMENTS as f32);
        let width = radius * (0.7 + 0.3 * (TAU * part).sin());
        foot + Vec3::new(width * angle.sin(), height * part, width * angle.cos())
    };
    itertools::iproduct!(0..SEGMENTS, 0..SEGMENTS)
        .flat_map(|(n, up)| {
            quad([point(n, up), point(n + 1, up), point(n + 1, up + 1), point(n, up + 1)])
        })
        .collect()
}
