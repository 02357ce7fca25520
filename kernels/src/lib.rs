//! Float32 arithmetic on plain memory, which is faster than libtorch's at a policy's sizes, and the
//! means to make it a step of autograd. Each kernel picks its instructions at run time.

pub mod adam;
pub mod autograd;
pub mod convolution;
mod gathered;
pub mod group_norm;
pub mod matmul;
mod packed;
mod tile;

pub use tile::LANES;

#[inline]
#[multiversion::multiversion(targets("x86_64+avx512f", "x86_64+avx2+fma"))]
pub fn add(sum: &mut [f32], term: &[f32]) {
    assert_eq!(sum.len(), term.len());
    for (sum, term) in sum.iter_mut().zip(term) {
        *sum += term;
    }
}
