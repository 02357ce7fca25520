//! Sigmoid and tanh without branches or library calls, so that loops over them vectorise.

use std::f32::consts::{LN_2, LOG2_E};

/// Within 2e-7 of the true value.
#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// Within 4e-7 of the true value.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    1.0 - 2.0 / (1.0 + exp(2.0 * x))
}

/// eˣ = 2ᵏ·eʳ, with k the integer nearest x / ln 2 and eʳ from its Taylor series.
#[inline(always)]
fn exp(x: f32) -> f32 {
    // Adding 1.5·2²³ rounds to an integer, which lands in the low bits of the mantissa.
    const ROUNDER: f32 = 12_582_912.0;
    // Both activations are flat long before this, and their products stay clear of subnormals.
    let x = x.clamp(-30.0, 30.0);
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let r = (shifted - ROUNDER).mul_add(-LN_2, x);
    let series = [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]
        .iter()
        .fold(1.0 / 720.0, |sum: f32, &coefficient| sum.mul_add(r, coefficient));
    series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_stay_within_their_stated_error() {
        let sweep = (-200_000..=200_000).map(|step| step as f32 * 2.5e-4);
        for x in sweep.chain([f32::MIN, f32::MAX, f32::INFINITY, f32::NEG_INFINITY]) {
            let exact = f64::from(x);
            assert!((f64::from(sigmoid(x)) - 1.0 / (1.0 + (-exact).exp())).abs() < 2e-7, "{x}");
            assert!((f64::from(tanh(x)) - exact.tanh()).abs() < 4e-7, "{x}");
        }
    }

    #[test]
    fn nan_is_not_hidden() {
        assert!(sigmoid(f32::NAN).is_nan() && tanh(f32::NAN).is_nan());
    }
}
