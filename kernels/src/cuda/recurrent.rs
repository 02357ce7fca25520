//! One recurrent layer on a GPU.
//!
//! Resets are read from a mask on the device, so the same kernels run wherever episodes end. That is
//! what lets a graph replay them; cuDNN's packed sequences change shape with every batch.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ops::Range;

use tch::{Kind, Tensor};

use super::program::Program;
use crate::autograd;

/// Up to these, a block is faster making its own env's products than waiting for cuBLAS at every step.
/// Each block reads all the recurrent weights.
const MAX_WEIGHTS: i64 = 1 << 16;
const MAX_WEIGHTS_READ: i64 = 1 << 24;
const MAX_THREADS: i64 = 1024;

/// Gives `[T·N, H]` outputs, and after them an LSTM's last c, `[N, H]`.
///
/// `gates` is the input's product with its bias, `[T·N, G·H]`, and is overwritten. `first` is a GRU's h or
/// an LSTM's h and c, `[1 or 2, N, H]`, already masked. `keep` is the mask, `[T·N]`.
pub fn layer(gates: Tensor, [weight, bias]: [&Tensor; 2], first: &Tensor, keep: &Tensor) -> Tensor {
    let ((parts, envs, hidden), rows) =
        (first.size3().expect("it has three axes"), gates.size()[0]);
    let (is_lstm, width) = (parts == 2, (parts + 2) * hidden);
    assert!(parts <= 2 && rows % envs == 0 && keep.kind() == Kind::Bool);
    assert!([&gates, weight, bias, first].iter().all(|tensor| tensor.kind() == Kind::Float));
    let sizes = [&gates, weight, bias, keep].map(Tensor::size);
    assert_eq!(sizes, [&[rows, width][..], &[width, hidden], &[width], &[rows]]);

    let multiplies = width * hidden <= MAX_WEIGHTS.min(MAX_WEIGHTS_READ / envs);
    let defines = [("H", hidden), ("LSTM", is_lstm.into()), ("MULTIPLIES", multiplies.into())]
        .map(|(name, value)| format!("{name}={value}"));
    let empty = |size: &[i64]| Tensor::empty(size, (Kind::Float, gates.device()));
    let pass = Pass {
        program: Program::get(gates.device(), include_str!("recurrent.cu"), &defines),
        grid: [envs, if multiplies { width } else { hidden.min(MAX_THREADS) }],
        steps: rows / envs,
        multiplies,
        is_lstm,
        gates: gates.detach(),
        recurrent: empty(&[if is_lstm { envs } else { rows }, width]),
        before: empty(&[parts, rows, hidden]),
        weight: weight.detach(),
        keep: keep.contiguous(),
    };
    pass.before.narrow(1, 0, envs).copy_(&first.detach());
    let result = empty(&[rows + (parts - 1) * envs, hidden]);
    pass.forward(&result, bias);
    autograd::attach(result, [&gates, weight, bias, first], move |d_result| {
        pass.backward(&d_result.contiguous()).map(Some)
    })
}

/// What a forward pass leaves for the backward one, which then overwrites it with gradients.
struct Pass {
    program: Program,
    /// A block for each env, and its threads.
    grid: [i64; 2],
    steps: i64,
    multiplies: bool,
    is_lstm: bool,
    /// `[T·N, G·H]`: the input's product, then the gates, then that product's gradient.
    gates: Tensor,
    /// The recurrent product: one step of an LSTM's, or all of a GRU's and then its gradient.
    recurrent: Tensor,
    /// h, and c, before each step and already masked: `[1 or 2, T·N, H]`.
    before: Tensor,
    weight: Tensor,
    keep: Tensor,
}

impl Pass {
    fn forward(&self, result: &Tensor, bias: &Tensor) {
        let transposed = self.weight.tr();
        if self.multiplies {
            return self.launch(
                c"forward",
                [result, &transposed.contiguous(), bias],
                0..self.steps,
            );
        }
        let h_before = self.before.get(0);
        for t in 0..self.steps {
            let product = self.step(&self.recurrent, if self.is_lstm { 0 } else { t });
            let _ = self.step(&h_before, t).mm_out(&product, &transposed);
            self.launch(c"forward", [result, &self.weight, bias], t..t + 1);
        }
    }

    fn backward(&self, d_result: &Tensor) -> [Tensor; 4] {
        let carried = self.before.narrow(1, 0, self.grid[0]);
        let carried = Tensor::empty(carried.size(), (Kind::Float, carried.device()));
        let d_product = if self.is_lstm { &self.gates } else { &self.recurrent };
        let tensors = [d_result, &self.weight, &carried];
        if self.multiplies {
            self.launch(c"backward", tensors, 0..self.steps);
        } else {
            let mut d_h = carried.get(0);
            for t in (0..self.steps).rev() {
                self.launch(c"backward", tensors, t..t + 1);
                let _ = d_h.addmm_(&self.step(d_product, t), &self.weight);
            }
        }
        let d_weight = d_product.tr().mm(&self.before.get(0));
        [self.gates.shallow_clone(), d_weight, d_product.sum_dim_intlist(0, false, None), carried]
    }

    fn step(&self, rows: &Tensor, t: i64) -> Tensor {
        rows.narrow(0, t * self.grid[0], self.grid[0])
    }

    fn launch(&self, name: &CStr, [result, weight, last]: [&Tensor; 3], steps: Range<i64>) {
        let tensors =
            [&self.gates, &self.recurrent, &self.before, result, &self.keep, weight, last];
        let numbers = [self.steps, steps.start, steps.end].map(|number| number as i32);
        // SAFETY: `layer` has checked or made every tensor, and autograd checks a gradient's shape.
        unsafe { self.program.launch(name, self.grid, &tensors, &numbers) }
    }
}
