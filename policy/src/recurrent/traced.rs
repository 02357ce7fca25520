//! One step through libtorch's own cells, with nothing that depends on the size of the batch.

use tch::Tensor;

use super::{Cell, Shape};

/// Gives the output and the next state.
pub fn step(
    shape: Shape,
    weights: &[[&Tensor; 4]],
    input: &Tensor,
    state: &Tensor,
) -> (Tensor, Tensor) {
    let (mut output, mut hs, mut cs) = (input.shallow_clone(), Vec::new(), Vec::new());
    for (layer, &[weight_ih, weight_hh, bias_ih, bias_hh]) in weights.iter().enumerate() {
        let before = |part: usize| state.select(1, (part * shape.layers + layer) as i64);
        let (bias_ih, bias_hh) = (Some(bias_ih), Some(bias_hh));
        output = match shape.cell {
            Cell::Gru => output.gru_cell(&before(0), weight_ih, weight_hh, bias_ih, bias_hh),
            Cell::Lstm => {
                let (h, c) = output.lstm_cell(
                    &[&before(0), &before(1)],
                    weight_ih,
                    weight_hh,
                    bias_ih,
                    bias_hh,
                );
                cs.push(c);
                h
            }
        };
        hs.push(output.shallow_clone());
    }
    hs.extend(cs);
    (output, Tensor::stack(&hs, 1))
}
