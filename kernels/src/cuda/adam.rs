//! [`crate::adam`] on a GPU.
#![allow(unsafe_code)]

use tch::{Kind, Tensor};

use super::program::Program;

const THREADS: i64 = 256;

/// `coefficients` are `[3]`: the scale, the step size and epsilon. The host never reads them.
pub fn step(arrays: [&Tensor; 5], coefficients: &Tensor, rates: [f32; 2]) {
    let count = arrays[0].numel();
    assert!(arrays.iter().all(|array| array.numel() == count) && coefficients.numel() == 3);
    let tensors = [&arrays[..], &[coefficients]].concat();
    assert!(tensors.iter().all(|tensor| tensor.kind() == Kind::Float));
    let defines = [0, 1].map(|moment| format!("RATE_{}={:e}f", moment + 1, rates[moment]));
    let program = Program::get(coefficients.device(), include_str!("adam.cu"), &defines);
    let count = i32::try_from(count).expect("a network's size is limited");
    // SAFETY: the sizes and kinds have been checked.
    unsafe {
        program.launch(c"step", [i64::from(count) / THREADS + 1, THREADS], &tensors, &[count])
    }
}
