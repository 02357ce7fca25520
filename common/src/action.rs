//! Any action space, as one row of float32s: every choice, counted from zero, and then every real
//! number, in units in which its bounds are −1 and 1. Rollouts hold these *raw* actions.

use std::ops::Range;

use crate::feature::Affine;
use crate::schema::{Schema, SchemaError};
use crate::space::{Choice, DType, Leaf};

/// Options and real numbers together.
const MAX_OUTPUTS: usize = 1 << 20;
/// Envs write their dtype's limits for "unbounded".
const MAX_BOUND: f64 = 1e18;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ActionLayout {
    pub choices: Vec<Choice>,
    pub reals: Vec<Affine>,
    /// For each leaf: its dtype, and its place among the reals if that is a float, or else the choices.
    pub leaves: Vec<(DType, Range<usize>)>,
}

impl ActionLayout {
    pub fn new(schema: &Schema) -> Result<Self, SchemaError> {
        let mut layout = Self::default();
        for (path, leaf) in schema.leaves() {
            let unsupported =
                |rule: String| SchemaError::Unsupported(format!("`{path}` is {leaf}, but {rule}"));
            let first = match (leaf, leaf.choices()) {
                (_, Some(choices)) => append(&mut layout.choices, choices),
                (Leaf::Continuous { low, high, .. }, _) => {
                    let finite = |bound: Option<f64>| bound.filter(|bound| bound.abs() < MAX_BOUND);
                    let affine = |(&low, &high)| {
                        Affine::between(
                            finite(low).unwrap_or(f64::NEG_INFINITY),
                            finite(high).unwrap_or(f64::INFINITY),
                        )
                    };
                    let reals = low.iter().zip(high).map(affine).collect::<Result<_, _>>();
                    append(&mut layout.reals, reals.map_err(unsupported)?)
                }
                _ => {
                    return Err(unsupported("a Box of actions needs each element's bounds".into()));
                }
            };
            layout.leaves.push((leaf.dtype(), first..first + leaf.size()));
        }
        if layout.options() + layout.reals.len() > MAX_OUTPUTS {
            return Err(SchemaError::Unsupported(format!(
                "`action` has over {MAX_OUTPUTS} options and numbers"
            )));
        }
        Ok(layout)
    }

    /// Of a raw action.
    pub fn width(&self) -> usize {
        self.choices.len() + self.reals.len()
    }

    /// Of all choices together: the length of the logits, and of a mask.
    pub fn options(&self) -> usize {
        self.choices.iter().map(|choice| choice.n).sum()
    }

    /// The first value in rows of raw actions that is not one.
    pub fn find_invalid(&self, rows: &[f32]) -> Option<f32> {
        let is_valid = |place: usize, value: f32| match self.choices.get(place % self.width()) {
            Some(choice) => (0.0..choice.n as f32).contains(&value) && value.fract() == 0.0,
            None => value.is_finite(),
        };
        rows.iter()
            .copied()
            .enumerate()
            .find(|&(place, value)| !is_valid(place, value))
            .map(|(_, value)| value)
    }

    /// Rows of raw actions as the env takes them: the bytes of each leaf.
    pub fn for_env(&self, rows: &[f32]) -> Vec<Vec<u8>> {
        let of_leaf = |(dtype, places): &(DType, Range<usize>)| {
            let mut bytes =
                Vec::with_capacity(rows.len() / self.width() * places.len() * dtype.bytes());
            for row in rows.chunks_exact(self.width()) {
                let choice = |place: usize| self.choices[place].start + row[place] as i64;
                let real =
                    |place: usize| self.reals[place].apply(row[self.choices.len() + place].into());
                for place in places.clone() {
                    match dtype {
                        DType::Float32 => bytes.extend((real(place) as f32).to_le_bytes()),
                        DType::Float64 => bytes.extend(real(place).to_le_bytes()),
                        DType::Int8 => bytes.push(choice(place) as u8),
                        _ => bytes.extend(choice(place).to_le_bytes()),
                    }
                }
            }
            bytes
        };
        self.leaves.iter().map(of_leaf).collect()
    }
}

/// Gives the place of the first.
fn append<T>(all: &mut Vec<T>, more: Vec<T>) -> usize {
    let first = all.len();
    all.extend(more);
    first
}
