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

    pub fn is_float(self) -> bool {
        matches!(self, DType::Float32 | DType::Float64)
    }

    /// Reads values of this dtype. Integers past 2⁵³ are rounded.
    pub fn numbers(self, data: &[u8]) -> impl Iterator<Item = f64> {
        use bytemuck::pod_read_unaligned as read;
        data.chunks_exact(self.bytes()).map(move |bytes| match self {
            DType::Bool | DType::Uint8 => bytes[0].into(),
            DType::Int8 => read::<i8>(bytes).into(),
            DType::Int16 => read::<i16>(bytes).into(),
            DType::Int32 => read::<i32>(bytes).into(),
            DType::Int64 => read::<i64>(bytes) as f64,
            DType::Float32 => read::<f32>(bytes).into(),
            DType::Float64 => read(bytes),
        })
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
    /// Int64s, each with its own choice.
    MultiDiscrete { shape: Vec<usize>, choices: Vec<Choice> },
    /// Int8s, each 0 or 1.
    MultiBinary { shape: Vec<usize> },
    /// A Box of actions, which needs every element's own bounds. They are `None` where infinite.
    Continuous { dtype: DType, shape: Vec<usize>, low: Vec<Option<f64>>, high: Vec<Option<f64>> },
}

/// The integers `start..start + n`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub n: usize,
    pub start: i64,
}

impl Choice {
    pub fn last(self) -> i64 {
        self.start.saturating_add(self.n as i64 - 1)
    }

    fn lacks(self, value: i64) -> bool {
        value < self.start || value > self.last()
    }
}

impl Leaf {
    pub fn dtype(&self) -> DType {
        match self {
            Leaf::Box { dtype, .. } | Leaf::Continuous { dtype, .. } => *dtype,
            Leaf::Discrete { .. } | Leaf::MultiDiscrete { .. } => DType::Int64,
            Leaf::MultiBinary { .. } => DType::Int8,
        }
    }

    /// Of one observation.
    pub fn shape(&self) -> &[usize] {
        match self {
            Leaf::Box { shape, .. }
            | Leaf::MultiDiscrete { shape, .. }
            | Leaf::MultiBinary { shape }
            | Leaf::Continuous { shape, .. } => shape,
            Leaf::Discrete { .. } => &[],
        }
    }

    /// How many values one observation has.
    pub fn size(&self) -> usize {
        self.bytes() / self.dtype().bytes()
    }

    /// For each element, if they are choices.
    pub fn choices(&self) -> Option<Vec<Choice>> {
        match self {
            &Leaf::Discrete { n, start } => Some(vec![Choice { n, start }]),
            Leaf::MultiDiscrete { choices, .. } => Some(choices.clone()),
            Leaf::MultiBinary { .. } => Some(vec![Choice { n: 2, start: 0 }; self.size()]),
            Leaf::Box { .. } | Leaf::Continuous { .. } => None,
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
            (&Leaf::Discrete { n, start }, _) => find(data, |v| Choice { n, start }.lacks(v)),
            (Leaf::MultiDiscrete { choices, .. }, _) => {
                let values = data.chunks_exact(size_of::<i64>()).map(bytemuck::pod_read_unaligned);
                let mut pairs = values.zip(choices.iter().cycle());
                pairs
                    .find(|&(value, choice)| choice.lacks(value))
                    .map(|(value, _)| value.to_string())
            }
            (Leaf::MultiBinary { .. }, _) => find(data, |v: i8| v & !1 != 0),
            (_, DType::Bool) => find(data, |v: u8| v > 1),
            (_, DType::Float32) => find(data, |v: f32| !v.is_finite()),
            (_, DType::Float64) => find(data, |v: f64| !(v as f32).is_finite()),
            _ => None,
        }
    }

    /// Overwrites one observation with a value that a network can take.
    pub fn blank(&self, data: &mut [u8]) {
        match self {
            Leaf::Discrete { start, .. } => data.copy_from_slice(&start.to_le_bytes()),
            Leaf::MultiDiscrete { choices, .. } => data.copy_from_slice(&Vec::from_iter(
                choices.iter().flat_map(|c| c.start.to_le_bytes()),
            )),
            _ => data.fill(0),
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
            Leaf::MultiDiscrete { choices, .. } => {
                write!(f, "MultiDiscrete({})", abridged(choices.iter().map(|choice| choice.n)))?;
                match choices.iter().any(|choice| choice.start != 0) {
                    true => {
                        write!(f, " from {}", abridged(choices.iter().map(|choice| choice.start)))
                    }
                    false => Ok(()),
                }
            }
            Leaf::MultiBinary { shape } => write!(f, "MultiBinary({shape:?})"),
            Leaf::Continuous { dtype, shape, low, high } => {
                let side = |bounds: &[Option<f64>], none| {
                    abridged(bounds.iter().map(|bound| bound.unwrap_or(none) as f32))
                };
                let (low, high) = (side(low, f64::NEG_INFINITY), side(high, f64::INFINITY));
                write!(f, "Box({low}, {high}, {shape:?}, {})", dtype.name())
            }
        }
    }
}

fn abridged<T: fmt::Debug>(values: impl ExactSizeIterator<Item = T>) -> String {
    const SHOWN: usize = 8;
    let more = if values.len() > SHOWN { "..." } else { "" };
    format!("{:?}{more}", Vec::from_iter(values.take(SHOWN)))
}

/// Little-endian, row-major values.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub data: Bytes,
}
