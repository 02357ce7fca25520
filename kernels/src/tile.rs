//! The innermost loop of every product: as many sums as the registers hold.
#![allow(unsafe_code)]

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16};

/// Columns that must lie side by side in a right-hand side. They are called a strip.
pub const LANES: usize = 16;

/// A product that can be cut into tiles of any size.
pub trait Tiled {
    /// Whether its strips come in pairs.
    fn is_wide(&self) -> bool;

    fn rows(&self) -> usize;

    /// Must be inlined, to be compiled for `simd`.
    fn run<S: Simd, const ROWS: usize, const STRIPS: usize>(self, simd: S);
}

pub fn run_at(level: Level, product: impl Tiled) {
    // The last tile is filled up with rows that are thrown away, and one of four is 5% slower.
    let computed = |height| product.rows().next_multiple_of(height);
    let usual = if level.as_avx512().is_some() { 8 } else { 6 };
    let wastes_rows = 20 * computed(4) < 19 * computed(usual);
    match level.as_avx512() {
        Some(simd) => simd.vectorize(
            #[inline(always)]
            || match product.is_wide() {
                true if wastes_rows => product.run::<_, 4, 2>(simd),
                true => product.run::<_, 8, 2>(simd),
                false => product.run::<_, 8, 1>(simd),
            },
        ),
        None if wastes_rows => dispatch!(level, simd => product.run::<_, 4, 1>(simd)),
        None => dispatch!(level, simd => product.run::<_, 6, 1>(simd)),
    }
}

/// Sums, over `terms`, each row's number times each strip. A term is their two offsets.
///
/// # Safety
///
/// Every row and strip must be readable at every term's offset.
#[inline(always)]
pub unsafe fn tile<S: Simd, const ROWS: usize, const STRIPS: usize>(
    simd: S,
    rows: [*const f32; ROWS],
    strips: [*const f32; STRIPS],
    terms: impl Iterator<Item = (usize, usize)>,
) -> [[f32x16<S>; STRIPS]; ROWS] {
    let mut sums = [[f32x16::splat(simd, 0.0); STRIPS]; ROWS];
    for (in_row, in_strip) in terms {
        let mut factors = [f32x16::splat(simd, 0.0); STRIPS];
        for (factor, strip) in factors.iter_mut().zip(strips) {
            // SAFETY: the caller's promise.
            let strip = unsafe { std::slice::from_raw_parts(strip.add(in_strip), LANES) };
            *factor = f32x16::from_slice(simd, strip);
        }
        for row in 0..ROWS {
            // SAFETY: the caller's promise.
            let number = f32x16::splat(simd, unsafe { *rows[row].add(in_row) });
            for strip in 0..STRIPS {
                sums[row][strip] = number.mul_add(factors[strip], sums[row][strip]);
            }
        }
    }
    sums
}

/// The instruction sets that this machine has.
#[cfg(test)]
pub fn levels() -> Vec<Level> {
    let all =
        [Some(Level::new()), Level::new().as_avx2().map(Level::Avx2), Some(Level::baseline())];
    all.into_iter().flatten().collect()
}
