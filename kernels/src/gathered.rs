//! Matrix products whose operands are picked out of larger arrays by lists of offsets.
//!
//! That is all that a convolution and its two gradients need, with no copy of each pixel's window.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};

/// Columns that must lie side by side, in a result and in a right-hand side.
pub const LANES: usize = 16;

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
    // As many sums as the registers hold.
    match level.as_avx512() {
        Some(simd) => simd.vectorize(
            #[inline(always)]
            || match sum.1.columns.len() % 2 {
                0 => in_tiles::<_, 8, 2>(simd, sum, left, right),
                _ => in_tiles::<_, 8, 1>(simd, sum, left, right),
            },
        ),
        None => dispatch!(level, simd => in_tiles::<_, 6, 1>(simd, sum, left, right)),
    }
}

#[inline(always)]
fn in_tiles<S: Simd, const ROWS: usize, const STRIPS: usize>(
    simd: S,
    (sum, places): (&mut [f32], Offsets),
    (left, picks): Operand,
    (right, strips): Operand,
) {
    let groups = places.columns.as_chunks::<STRIPS>().0.iter();
    for (columns, firsts) in groups.zip(strips.columns.as_chunks::<STRIPS>().0) {
        let firsts = firsts.map(|first| right[first..].as_ptr());
        for (sum_rows, left_rows) in places.rows.chunks(ROWS).zip(picks.rows.chunks(ROWS)) {
            // A short tile repeats its first row, and throws those results away.
            let mut starts = [left[left_rows[0]..].as_ptr(); ROWS];
            for (row, start) in starts.iter_mut().enumerate() {
                *start = left_rows.get(row).map_or(*start, |&offset| left[offset..].as_ptr());
            }
            let mut tile = [[f32x16::splat(simd, 0.0); STRIPS]; ROWS];
            for (&column, &step) in picks.columns.iter().zip(strips.rows) {
                let mut factors = [f32x16::splat(simd, 0.0); STRIPS];
                for (factor, first) in factors.iter_mut().zip(firsts) {
                    // SAFETY: the caller has checked the end of the last strip's last row.
                    let strip = unsafe { std::slice::from_raw_parts(first.add(step), LANES) };
                    *factor = f32x16::from_slice(simd, strip);
                }
                for row in 0..ROWS {
                    // SAFETY: the caller has checked the greatest row and column together.
                    let number = f32x16::splat(simd, unsafe { *starts[row].add(column) });
                    for strip in 0..STRIPS {
                        tile[row][strip] = number.mul_add(factors[strip], tile[row][strip]);
                    }
                }
            }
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

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;

    #[test]
    fn every_instruction_set_gives_the_plain_sum() {
        let numbers = |count: usize| Vec::from_iter((0..count).map(|n| (n * 7 % 11) as f32 - 5.0));
        let (left, right) = (numbers(100), numbers(5 * 4 * LANES));
        let levels =
            [Some(Level::new()), Level::new().as_avx2().map(Level::Avx2), Some(Level::baseline())];
        for (level, rows, strips) in iproduct!(levels.into_iter().flatten(), [1, 8, 19], 1..=4) {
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
