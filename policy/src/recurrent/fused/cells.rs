//! One step of each cell, for n envs, compiled once for each family of vector instructions.
//!
//! Every argument has one row per env, H or G·H wide. A backward step overwrites what the forward
//! step saved with the gradient of the matching product.

use multiversion::multiversion;

use super::activations::{sigmoid, tanh};

/// ```text
/// r = σ(xr + hr)    z = σ(xz + hz)    n = tanh(xn + r·hn)    h' = n + z·(h − n)
/// ```
/// `gates` goes from (xr, xz, xn) to (r, z, n); `recurrent` is (hr, hz, hn).
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
pub fn gru_forward(hidden: usize, gates: &mut [f32], recurrent: &mut [f32], h: &mut [f32]) {
    for env in 0..h.len() / hidden {
        let [r, z, n] = blocks(gates, env, hidden);
        let [hr, hz, hn] = blocks(recurrent, env, hidden);
        let [h] = blocks(h, env, hidden);
        for j in 0..hidden {
            r[j] = sigmoid(r[j] + hr[j]);
            z[j] = sigmoid(z[j] + hz[j]);
        }
        for j in 0..hidden {
            n[j] = tanh(n[j] + r[j] * hn[j]);
            h[j] = n[j] + z[j] * (h[j] - n[j]);
        }
    }
}

/// `d_h` goes from the gradient of h' to the part of h's that bypasses the recurrent product.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
pub fn gru_backward(
    hidden: usize,
    gates: &mut [f32],
    recurrent: &mut [f32],
    h_before: &mut [f32],
    d_h: &mut [f32],
) {
    for env in 0..d_h.len() / hidden {
        let [r, z, n] = blocks(gates, env, hidden);
        let [hr, hz, hn] = blocks(recurrent, env, hidden);
        let [h_before] = blocks(h_before, env, hidden);
        let [d_h] = blocks(d_h, env, hidden);
        for j in 0..hidden {
            let d_n = d_h[j] * (1.0 - z[j]) * (1.0 - n[j] * n[j]);
            let d_z = d_h[j] * (h_before[j] - n[j]) * z[j] * (1.0 - z[j]);
            let d_r = d_n * hn[j] * r[j] * (1.0 - r[j]);
            d_h[j] *= z[j];
            (hr[j], hz[j], hn[j]) = (d_r, d_z, d_n * r[j]);
            (r[j], z[j], n[j]) = (d_r, d_z, d_n);
        }
    }
}

/// ```text
/// i, f, o = σ(·)    g = tanh(·)    c' = f·c + i·g    h' = o·tanh(c')
/// ```
/// `gates` goes from the sum of both products to (i, f, g, o).
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
pub fn lstm_forward(
    hidden: usize,
    gates: &mut [f32],
    tanh_c: &mut [f32],
    h: &mut [f32],
    c: &mut [f32],
) {
    for env in 0..h.len() / hidden {
        let [i, f, g, o] = blocks(gates, env, hidden);
        let [tanh_c] = blocks(tanh_c, env, hidden);
        let [h] = blocks(h, env, hidden);
        let [c] = blocks(c, env, hidden);
        // Two loops, as the processor can overlap independent activations but not chained ones.
        for j in 0..hidden {
            (i[j], f[j], g[j], o[j]) = (sigmoid(i[j]), sigmoid(f[j]), tanh(g[j]), sigmoid(o[j]));
        }
        for j in 0..hidden {
            c[j] = f[j] * c[j] + i[j] * g[j];
            tanh_c[j] = tanh(c[j]);
            h[j] = o[j] * tanh_c[j];
        }
    }
}

/// `d_c` goes from the gradient of c' to that of c. `d_h` is the gradient of h'.
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
pub fn lstm_backward(
    hidden: usize,
    gates: &mut [f32],
    tanh_c: &mut [f32],
    c_before: &mut [f32],
    d_h: &mut [f32],
    d_c: &mut [f32],
) {
    for env in 0..d_h.len() / hidden {
        let [i, f, g, o] = blocks(gates, env, hidden);
        let [tanh_c] = blocks(tanh_c, env, hidden);
        let [c_before] = blocks(c_before, env, hidden);
        let [d_h] = blocks(d_h, env, hidden);
        let [d_c] = blocks(d_c, env, hidden);
        for j in 0..hidden {
            let d_cell = d_c[j] + d_h[j] * o[j] * (1.0 - tanh_c[j] * tanh_c[j]);
            d_c[j] = d_cell * f[j];
            (i[j], f[j], g[j], o[j]) = (
                d_cell * g[j] * i[j] * (1.0 - i[j]),
                d_cell * c_before[j] * f[j] * (1.0 - f[j]),
                d_cell * i[j] * (1.0 - g[j] * g[j]),
                d_h[j] * tanh_c[j] * o[j] * (1.0 - o[j]),
            );
        }
    }
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
pub fn add(sum: &mut [f32], term: &[f32]) {
    assert_eq!(sum.len(), term.len());
    for (sum, term) in sum.iter_mut().zip(term) {
        *sum += term;
    }
}

/// One env's row, cut into blocks that the compiler knows to be `hidden` long.
#[inline(always)]
fn blocks<const N: usize>(rows: &mut [f32], env: usize, hidden: usize) -> [&mut [f32]; N] {
    let mut rest = &mut rows[env * N * hidden..];
    std::array::from_fn(|_| {
        let block;
        (block, rest) = std::mem::take(&mut rest).split_at_mut(hidden);
        block
    })
}
