//! One step of AMSGrad, in one pass over memory.

use itertools::izip;
use multiversion::multiversion;
use rayon::prelude::*;

/// Numbers that are worth a thread.
const CHUNK: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Coefficients {
    /// On the gradients, for clipping.
    pub scale: f32,
    /// 1 − β, for each moment.
    pub rates: [f32; 2],
    /// Both have the bias corrections in them.
    pub step_size: f32,
    pub epsilon: f32,
}

/// Takes the parameters, their gradients, which it zeroes, the two moments and the second's peak.
pub fn step(arrays: [&mut [f32]; 5], coefficients: Coefficients) {
    let [a, b, c, d, e] = arrays.map(|array| array.par_chunks_mut(CHUNK));
    (a, b, c, d, e).into_par_iter().for_each(|chunks| step_chunk(chunks.into(), coefficients));
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn step_chunk([a, b, c, d, e]: [&mut [f32]; 5], coefficients: Coefficients) {
    let Coefficients { scale, rates, step_size, epsilon } = coefficients;
    for (parameter, gradient, mean, mean_square, peak) in izip!(a, b, c, d, e) {
        let gradient = std::mem::take(gradient) * scale;
        *mean += (gradient - *mean) * rates[0];
        *mean_square += (gradient * gradient - *mean_square) * rates[1];
        *peak = peak.max(*mean_square);
        *parameter -= step_size * *mean / (peak.sqrt() + epsilon);
    }
}
