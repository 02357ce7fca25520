//! One step of each cell, for n envs, compiled once for each family of vector instructions.
//!
//! Every argument has one row per env, H or G·H wide. A backward step overwrites what the forward
//! step saved with the gradient of the matching product.
//!
//! The loops zip rather than index: one bounds check would leave the last vector of every row to
//! scalar code, which costs more than the rest of the row. Most steps are a call for each row, as the
//! compiler would otherwise check for overlaps over all rows at once, find them, and run scalar code.

use itertools::izip;
use multiversion::multiversion;

use super::activations::{sigmoid, tanh};

/// ```text
/// r = σ(xr + hr)    z = σ(xz + hz)    n = tanh(xn + r·hn)    h' = n + z·(h − n)
/// ```
/// `gates` goes from (xr, xz, xn) to (r, z, n); `recurrent` is (hr, hz, hn).
pub fn gru_forward(hidden: usize, gates: &mut [f32], recurrent: &[f32], h: &mut [f32]) {
    let envs = izip!(rows(gates, hidden), recurrent.chunks_exact(3 * hidden), rows(h, hidden));
    envs.for_each(|(gates, recurrent, [h])| gru_forward_row(gates, recurrent, h));
}

#[inline(never)]
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn gru_forward_row(gates: [&mut [f32]; 3], recurrent: &[f32], h: &mut [f32]) {
    let ([r, z, n], hidden) = (gates, h.len());
    for (r, z, hr, hz) in izip!(&mut *r, &mut *z, recurrent, &recurrent[hidden..]) {
        (*r, *z) = (sigmoid(*r + hr), sigmoid(*z + hz));
    }
    for (r, z, n, hn, h) in izip!(r, z, n, &recurrent[2 * hidden..], h) {
        *n = tanh(*n + *r * hn);
        *h = *n + *z * (*h - *n);
    }
}

/// `d_h` goes from the gradient of h' to the part of h's that bypasses the recurrent product.
pub fn gru_backward(
    hidden: usize,
    gates: &mut [f32],
    recurrent: &mut [f32],
    h_before: &[f32],
    d_h: &mut [f32],
) {
    let envs = izip!(
        rows(gates, hidden),
        rows(recurrent, hidden),
        h_before.chunks_exact(hidden),
        rows(d_h, hidden)
    );
    envs.for_each(|(gates, recurrent, h_before, [d_h])| {
        gru_backward_row(gates, recurrent, h_before, d_h)
    });
}

#[inline(never)]
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn gru_backward_row(
    gates: [&mut [f32]; 3],
    recurrent: [&mut [f32]; 3],
    h_before: &[f32],
    d_h: &mut [f32],
) {
    let ([r, z, n], [hr, hz, hn]) = (gates, recurrent);
    for (r, z, n, hr, hz, hn, h_before, d_h) in izip!(r, z, n, hr, hz, hn, h_before, d_h) {
        let d_n = *d_h * (1.0 - *z) * (1.0 - *n * *n);
        let d_z = *d_h * (h_before - *n) * *z * (1.0 - *z);
        let d_r = d_n * *hn * *r * (1.0 - *r);
        *d_h *= *z;
        (*hr, *hz, *hn) = (d_r, d_z, d_n * *r);
        (*r, *z, *n) = (d_r, d_z, d_n);
    }
}

/// ```text
/// i, f, o = σ(·)    g = tanh(·)    c' = f·c + i·g    h' = o·tanh(c')
/// ```
/// `gates` goes from the sum of both products to (i, f, g, o).
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
pub fn lstm_forward(
    hidden: usize,
    gates: &mut [f32],
    tanh_c: &mut [f32],
    h: &mut [f32],
    c: &mut [f32],
) {
    // Two passes, as the processor can overlap independent activations but not chained ones.
    for [i, f, g, o] in rows(gates, hidden) {
        for (i, f, g, o) in izip!(i, f, g, o) {
            (*i, *f, *g, *o) = (sigmoid(*i), sigmoid(*f), tanh(*g), sigmoid(*o));
        }
    }
    let envs = izip!(rows(gates, hidden), rows(tanh_c, hidden), rows(h, hidden), rows(c, hidden));
    for ([i, f, g, o], [tanh_c], [h], [c]) in envs {
        for (i, f, g, o, tanh_c, h, c) in izip!(i, f, g, o, tanh_c, h, c) {
            *c = *f * *c + *i * *g;
            *tanh_c = tanh(*c);
            *h = *o * *tanh_c;
        }
    }
}

/// `d_c` goes from the gradient of c' to that of c. `d_h` is the gradient of h'.
pub fn lstm_backward(
    hidden: usize,
    gates: &mut [f32],
    tanh_c: &[f32],
    c_before: &[f32],
    d_h: &[f32],
    d_c: &mut [f32],
) {
    let [tanh_c, c_before, d_h] = [tanh_c, c_before, d_h].map(|all| all.chunks_exact(hidden));
    izip!(rows(gates, hidden), tanh_c, c_before, d_h, rows(d_c, hidden)).for_each(
        |(gates, tanh_c, c_before, d_h, [d_c])| {
            lstm_backward_row(gates, tanh_c, c_before, d_h, d_c)
        },
    );
}

#[inline(never)]
#[multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
fn lstm_backward_row(
    gates: [&mut [f32]; 4],
    tanh_c: &[f32],
    c_before: &[f32],
    d_h: &[f32],
    d_c: &mut [f32],
) {
    let [i, f, g, o] = gates;
    for (i, f, g, o, tanh_c, c_before, d_h, d_c) in izip!(i, f, g, o, tanh_c, c_before, d_h, d_c) {
        let d_cell = *d_c + d_h * *o * (1.0 - tanh_c * tanh_c);
        *d_c = d_cell * *f;
        (*i, *f, *g, *o) = (
            d_cell * *g * *i * (1.0 - *i),
            d_cell * c_before * *f * (1.0 - *f),
            d_cell * *i * (1.0 - *g * *g),
            d_h * tanh_c * *o * (1.0 - *o),
        );
    }
}

/// Each env's row, cut into N blocks of `hidden` values.
#[inline(always)]
fn rows<const N: usize>(
    values: &mut [f32],
    hidden: usize,
) -> impl Iterator<Item = [&mut [f32]; N]> {
    values.chunks_exact_mut(N * hidden).map(move |mut row| {
        std::array::from_fn(|_| row.split_off_mut(..hidden).expect("a row has N blocks"))
    })
}
