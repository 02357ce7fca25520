//! Matrix products whose operands are picked out of larger arrays by lists of offsets.
//!
//! That is all that a convolution and its two gradients need, with no copy of each pixel's window.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;
use fearless_simd::{Level, f32x16};

use crate::tile::{LANES, Tiled, run_at, tile};

/// A matrix whose element (i, j) is at `rows[i] + columns[j]`.
#[derive(Clone, Copy)]
pub struct Offsets<'a> {
    pub rows: &'a [usize],
    pub columns: &'a [usize],
}

type Operand<'a> = (&'a [f32], Offsets<'a>);

pub fn multiples(count: usize, stride: usize) -> Vec<usize> {
    (0..count).map(|n| n * stride).collect()
}

/// `sum += left · right`. Each column of `sum` and of `right` is the first of a strip of [`LANES`], and
/// elements of `sum` may be shared.
pub fn add_product(sum: (&mut [f32], Offsets), left: Operand, right: Operand) {
    add_product_at(Level::new(), sum, left, right);
}

fn add_product_at(level: Level, sum: (&mut [f32], Offsets), left: Operand, right: Operand) {
    let last = |offsets: &[usize]| offsets.iter().copied().max().expect("no matrix is empty");
    assert!(last(left.1.rows) + last(left.1.columns) < left.0.len());
    assert!(last(right.1.rows) + last(right.1.columns) + LANES <= right.0.len());
    assert_eq!(
        [sum.1.rows, left.1.columns, sum.1.columns].map(<[_]>::len),
        [left.1.rows, right.1.rows, right.1.columns].map(<[_]>::len)
    );
    run_at(level, Product { sum, left, right });
}

struct Product<'a> {
    sum: (&'a mut [f32], Offsets<'a>),
    left: Operand<'a>,
    right: Operand<'a>,
}

impl Tiled for Product<'_> {
    fn is_wide(&self) -> bool {
        self.sum.1.columns.len().is_multiple_of(2)
    }

    fn rows(&self) -> usize {
        self.sum.1.rows.len()
    }

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize, const STRIPS: usize>(self, simd: S) {
        let Self { sum: (sum, places), left: (left, picks), right: (right, strips) } = self;
        let groups = places.columns.as_chunks::<STRIPS>().0.iter();
        for (columns, firsts) in groups.zip(strips.columns.as_chunks::<STRIPS>().0) {
            let firsts = firsts.map(|first| right[first..].as_ptr());
            for (sum_rows, left_rows) in places.rows.chunks(ROWS).zip(picks.rows.chunks(ROWS)) {
                // A short tile repeats its first row, and throws those results away.
                let mut starts = [left[left_rows[0]..].as_ptr(); ROWS];
                for (row, start) in starts.iter_mut().enumerate() {
                    *start = left_rows.get(row).map_or(*start, |&offset| left[offset..].as_ptr());
                }
                let terms = picks.columns.iter().copied().zip(strips.rows.iter().copied());
                // SAFETY: `add_product_at` has checked the greatest row and column of each side.
                let tile = unsafe { tile(simd, starts, firsts, terms) };
                for (row, results) in tile.into_iter().enumerate() {
                    let Some(start) = sum_rows.get(row) else { break };
                    for (column, result) in columns.iter().zip(results) {
                        let target = &mut sum[start + column..][..LANES];
                        (f32x16::from_slice(simd, target) + result).store_slice(target);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;

    #[test]
    fn every_instruction_set_gives_the_plain_sum() {
        let numbers = |count: usize| Vec::from_iter((0..count).map(|n| (n * 7 % 11) as f32 - 5.0));
        let (left, right) = (numbers(100), numbers(5 * 4 * LANES));
        for (level, rows, strips) in iproduct!(crate::tile::levels(), [1, 8, 17, 19], 1..=4) {
            // The result's rows overlap.
            let places = Offsets { rows: &multiples(rows, 3), columns: &multiples(strips, 20) };
            let picks = Offsets { rows: &multiples(rows, 4), columns: &[9, 0, 1, 20, 2] };
            let (mut sum, mut expected) = (numbers(140), numbers(140));
            let in_strips =
                Offsets { rows: &multiples(5, 4 * LANES), columns: &multiples(strips, LANES) };
            add_product_at(level, (&mut sum, places), (&left, picks), (&right, in_strips));
            for (row, step, column) in iproduct!(0..rows, 0..5, 0..strips * LANES) {
                expected[places.rows[row] + places.columns[column / LANES] + column % LANES] +=
                    left[picks.rows[row] + picks.columns[step]] * right[step * 4 * LANES + column];
            }
            assert_eq!(sum, expected);
        }
    }
}
