//! The leaves of a space, and the arrays that fill them.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DType {
    Bool,
    Uint8,
    Int8,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
}

impl DType {
    /// NumPy's name for it.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn bytes(self) -> usize {
        match self {
            DType::Bool | DType::Uint8 | DType::Int8 => 1,
            DType::Int16 => 2,
            DType::Int32 | DType::Float32 => 4,
            DType::Int64 | DType::Float64 => 8,
        }
    }
}

/// One leaf of a space, named as Gymnasium names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Leaf {
    Box {
        dtype: DType,
        shape: Vec<usize>,
        /// The loosest bounds over all elements; `None` where infinite.
        low: Option<f64>,
        high: Option<f64>,
    },
    /// One int64 in `start..start + n`.
    Discrete { n: usize, start: i64 },
}

impl Leaf {
    pub fn dtype(&self) -> DType {
        match self {
            Leaf::Box { dtype, .. } => *dtype,
            Leaf::Discrete { .. } => DType::Int64,
        }
    }

    /// Of one observation.
    pub fn shape(&self) -> &[usize] {
        match self {
            Leaf::Box { shape, .. } => shape,
            Leaf::Discrete { .. } => &[],
        }
    }

    /// Of one observation. Saturates, so that an absurd shape fails a size check.
    pub fn bytes(&self) -> usize {
        let sizes = self.shape().iter();
        sizes.fold(self.dtype().bytes(), |total, &size| total.saturating_mul(size))
    }

    /// Describes the first value in `data` that a network cannot take. A Box's bounds are not
    /// enforced, since many envs overstep their own.
    pub fn find_invalid(&self, data: &[u8]) -> Option<String> {
        fn find<T: bytemuck::Pod + fmt::Debug>(
            data: &[u8],
            bad: impl Fn(T) -> bool,
        ) -> Option<String> {
            let values = || data.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned);
            // A first pass with no early exit is vectorised, and is nearly always the only one.
            let has_any = values().fold(false, |has_any, value| has_any | bad(value));
            has_any
                .then(|| values().find(|&value| bad(value)))?
                .map(|value: T| format!("{value:?}"))
        }
        match (self, self.dtype()) {
            (&Leaf::Discrete { n, start }, _) => {
                find(data, |v: i64| v < start || v.abs_diff(start) >= n as u64)
            }
            (_, DType::Bool) => find(data, |v: u8| v > 1),
            (_, DType::Float32) => find(data, |v: f32| !v.is_finite()),
            (_, DType::Float64) => find(data, |v: f64| !(v as f32).is_finite()),
            _ => None,
        }
    }

    /// Overwrites one observation with a value that a network can take.
    pub fn blank(&self, data: &mut [u8]) {
        match self {
            Leaf::Box { .. } => data.fill(0),
            Leaf::Discrete { start, .. } => data.copy_from_slice(&start.to_le_bytes()),
        }
    }
}

impl fmt::Display for Leaf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Leaf::Box { dtype, shape, low, high } => {
                let low = low.unwrap_or(f64::NEG_INFINITY) as f32;
                let high = high.unwrap_or(f64::INFINITY) as f32;
                write!(f, "Box({low:?}, {high:?}, {shape:?}, {})", dtype.name())
            }
            Leaf::Discrete { n, start: 0 } => write!(f, "Discrete({n})"),
            Leaf::Discrete { n, start } => write!(f, "Discrete({n}, start={start})"),
        }
    }
}

/// Little-endian, row-major values.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub data: Bytes,
}
