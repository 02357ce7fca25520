//! What a PointNav agent observes, under Habitat's names.

use std::f64::consts::PI;

use serde::Deserialize;
use troupe_common::space::{DType, Leaf};

/// Metres. It is read as 1, and so is anything further.
pub const MAX_DEPTH: f32 = 10.0;

/// In the order of their keys, which is that of the leaves.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sensor {
    Collision,
    Compass,
    Depth,
    Gps,
    Pointgoal,
}

impl Sensor {
    pub fn leaf(self, [height, width]: [usize; 2]) -> (String, Leaf) {
        let (key, shape, bounds) = match self {
            Sensor::Collision => ("collided", vec![1], Some((0.0, 1.0))),
            Sensor::Compass => ("compass", vec![1], Some((-PI, PI))),
            Sensor::Depth => ("depth", vec![height, width, 1], Some((0.0, 1.0))),
            Sensor::Gps => ("gps", vec![2], None),
            Sensor::Pointgoal => ("pointgoal_with_gps_compass", vec![2], None),
        };
        let (low, high) = bounds.unzip();
        (key.to_owned(), Leaf::Box { dtype: DType::Float32, shape, low, high })
    }
}
