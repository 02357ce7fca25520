//! A scene's triangles, from a `.glb` and its stage config.

mod accessor;
mod glb;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use glam::{Affine3A, Mat3, Vec3};
use serde::Deserialize;

pub use self::glb::encode;
use crate::files;

/// Anticlockwise, seen from the front.
pub type Triangle = [Vec3; 3];

/// Whether it is within 100 km, where a float's steps are already a centimetre. NaN is not.
pub fn is_sane(point: &Vec3) -> bool {
    point.abs().cmple(Vec3::splat(1e5)).all()
}

/// How a mesh lies in the world. The defaults are those of a bare `.glb`.
#[derive(Deserialize)]
#[serde(default)]
struct Stage {
    up: Vec3,
    front: Vec3,
    scale: Vec3,
    origin: Vec3,
}

impl Default for Stage {
    fn default() -> Self {
        Self { up: Vec3::Z, front: Vec3::Y, scale: Vec3::ONE, origin: Vec3::ZERO }
    }
}

impl Stage {
    fn to_world(&self) -> Result<Affine3A> {
        let (up, front) = (self.up.normalize(), self.front.normalize());
        ensure!(up.dot(front).abs() < 1e-3, "`up` and `front` must be at right angles");
        ensure!(self.scale.element_product().is_normal(), "`scale` must not be zero");
        let rotation = Mat3::from_cols(front.cross(up), up, -front).transpose();
        Ok(Affine3A::from_mat3(Mat3::from_diagonal(self.scale) * rotation)
            * Affine3A::from_translation(-self.origin))
    }
}

/// In the world's coordinates.
pub fn load(path: &Path) -> Result<Vec<Triangle>> {
    let config = path.with_extension("stage_config.json");
    let stage = if config.exists() { files::load_json(&config)? } else { Stage::default() };
    let to_world = stage.to_world().with_context(|| config.display().to_string())?;
    files::load(path, |bytes| glb::decode(&bytes, to_world))
}
