//! Products of row-major float32 matrices, mostly by rten-gemm.

use rayon::prelude::*;
use rten_gemm::{BiasVector, GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix};
use rten_tensor::Matrix;

use crate::gathered::{LANES, Offsets, add_product, multiples};

/// Rows of a sum that are made together, and terms that are added at a time. That much of the left
/// operand stays in the cache.
const BAND: usize = 96;
const TERMS: usize = 1024;

thread_local! {
    static GEMM: GemmExecutor = GemmExecutor::new();
}

/// A right-hand side in the kernel's own layout. With the few rows of one step, repacking the
/// weights would cost as much as multiplying by them.
pub struct Packed(PackedBMatrix<f32>);

impl Packed {
    pub fn new(values: &[f32], columns: usize) -> Self {
        Self(GEMM.with(|gemm| gemm.prepack_b(matrix(values, columns))))
    }

    /// `columns` is the width of `values` as they are stored.
    pub fn transposed(values: &[f32], columns: usize) -> Self {
        Self(GEMM.with(|gemm| gemm.prepack_b(matrix(values, columns).transposed())))
    }
}

/// What a product is added to.
pub enum Start<'a> {
    Zero,
    Existing,
    /// The same for every row.
    Bias(&'a [f32]),
}

/// `output = start + left · right`
pub fn product(output: &mut [f32], start: Start, left: &[f32], right: &Packed) {
    let options = match start {
        Start::Zero => GemmOptions::default(),
        Start::Existing => GemmOptions { beta: 1.0, ..Default::default() },
        Start::Bias(bias) => {
            GemmOptions { bias: Some(BiasVector::Row(bias)), ..Default::default() }
        }
    };
    let right = GemmInputB::Packed(&right.0);
    let left = GemmInputA::Unpacked(matrix(left, right.rows()));
    GEMM.with(|gemm| gemm.gemm(output, left, right, options)).expect("the shapes agree");
}

/// `output = leftᵀ · right`, where both have `rows` rows.
///
/// rten-gemm would repack the transposed operand one number at a time.
pub fn sum_of_outer_products(output: &mut Vec<f32>, left: &[f32], right: &[f32], rows: usize) {
    let (height, width) = (left.len() / rows, right.len() / rows);
    let (padded_width, strip_stride) = (width.next_multiple_of(LANES), rows * LANES);
    let (left, right) = (in_strips(left, height), in_strips(right, width));
    let (steps, columns) = (multiples(rows, LANES), multiples(padded_width / LANES, LANES));
    let strips = multiples(columns.len(), strip_stride);
    output.clear();
    output.resize(height * padded_width, 0.0);
    output.par_chunks_mut(BAND * padded_width).enumerate().for_each(|(band, sum)| {
        let count = sum.len() / padded_width;
        let start = |row: usize| row / LANES * strip_stride + row % LANES;
        let starts = Vec::from_iter((BAND * band..).take(count).map(start));
        let places = Offsets { rows: &multiples(count, padded_width), columns: &columns };
        for steps in steps.chunks(TERMS) {
            add_product(
                (sum, places),
                (&left, Offsets { rows: &starts, columns: steps }),
                (&right, Offsets { rows: steps, columns: &strips }),
            );
        }
    });
    if padded_width > width {
        *output = output.chunks(padded_width).flat_map(|row| &row[..width]).copied().collect();
    }
}

/// `[columns / LANES, rows, LANES]`, with zeros to fill the last strip.
fn in_strips(values: &[f32], columns: usize) -> Vec<f32> {
    let mut strips = Vec::with_capacity(values.len() / columns * columns.next_multiple_of(LANES));
    for first in (0..columns).step_by(LANES) {
        for row in values.chunks_exact(columns) {
            match row[first..].first_chunk::<LANES>() {
                Some(whole) => strips.extend(whole),
                None => strips.extend(row[first..].iter().chain(&[0.0; LANES]).take(LANES)),
            }
        }
    }
    strips
}

fn matrix(values: &[f32], columns: usize) -> Matrix<'_> {
    Matrix::from_data([values.len() / columns, columns], values)
}
