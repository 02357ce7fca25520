//! The fused path on a GPU: one kernel for each layer, between libtorch's own operations.

use tch::Tensor;
use troupe_kernels::cuda::recurrent::layer;

use super::{Cell, Shape};

/// Gives the output and the last state.
pub fn forward(
    shape: Shape,
    weights: &[[&Tensor; 4]],
    input: &Tensor,
    state: &Tensor,
    mask: &Tensor,
) -> (Tensor, Tensor) {
    let (rows, envs) = (input.size()[0], state.size()[0]);
    let is_reset = mask.narrow(0, 0, envs).logical_not().view([-1, 1, 1]);
    // [L, 1 or 2, N, H]
    let first = state
        .masked_fill(&is_reset, 0.0)
        .unflatten(1, [-1, shape.layers as i64])
        .permute([2, 1, 0, 3]);
    let (mut output, mut hs, mut cs) = (input.shallow_clone(), Vec::new(), Vec::new());
    for (first, &[weight_ih, weight_hh, bias_ih, bias_hh]) in first.unbind(0).iter().zip(weights) {
        let result =
            layer(output.linear(weight_ih, Some(bias_ih)), [weight_hh, bias_hh], first, mask);
        hs.push(result.narrow(0, rows - envs, envs));
        cs.extend((shape.cell == Cell::Lstm).then(|| result.narrow(0, rows, envs)));
        output = result.narrow(0, 0, rows);
    }
    hs.extend(cs);
    (output, Tensor::stack(&hs, 1))
}
