//! The portable path. Sequences are cut at their resets, and the pieces run as one packed batch.

use std::cmp::Reverse;

use tch::Tensor;

use super::{Cell, Shape};
use crate::host;

/// A stretch of one env's sequence with no reset inside.
struct Piece {
    env: usize,
    start: usize,
    len: usize,
}

/// Indices between the time-major rows and libtorch's packed order, in which step k of every
/// piece that long comes before step k + 1 of any.
struct Packing {
    /// How many pieces have each step.
    batch_sizes: Vec<i64>,
    row_of_packed: Vec<i64>,
    packed_of_row: Vec<i64>,
    /// For each piece: its env if it carries on from the given state, else N, a row of zeros.
    first_states: Vec<i64>,
    /// For each env.
    last_pieces: Vec<i64>,
}

impl Packing {
    fn new(mask: &[bool], envs: usize) -> Self {
        let steps = mask.len() / envs;
        let mut pieces = Vec::new();
        for env in 0..envs {
            let mut start = 0;
            for end in (1..=steps).filter(|&t| t == steps || !mask[t * envs + env]) {
                pieces.push(Piece { env, start, len: end - start });
                start = end;
            }
        }
        pieces.sort_by_key(|piece| Reverse(piece.len));

        let (mut batch_sizes, mut row_of_packed) = (Vec::new(), Vec::new());
        let mut packed_of_row = vec![0; mask.len()];
        for step in 0..pieces[0].len {
            let running = &pieces[..pieces.partition_point(|piece| piece.len > step)];
            batch_sizes.push(running.len() as i64);
            for piece in running {
                let row = (piece.start + step) * envs + piece.env;
                packed_of_row[row] = row_of_packed.len() as i64;
                row_of_packed.push(row as i64);
            }
        }

        let mut last_pieces = vec![0; envs];
        let mut first_states = Vec::new();
        for (index, &Piece { env, start, len }) in pieces.iter().enumerate() {
            first_states.push(if start == 0 && mask[env] { env } else { envs } as i64);
            if start + len == steps {
                last_pieces[env] = index as i64;
            }
        }
        Self { batch_sizes, row_of_packed, packed_of_row, first_states, last_pieces }
    }
}

/// Gives the output and the last state. `weights` are each layer's four, in PyTorch's order.
pub fn forward(
    shape: Shape,
    weights: &[&Tensor],
    input: &Tensor,
    state: &Tensor,
    mask: &[bool],
) -> (Tensor, Tensor) {
    let packing = Packing::new(mask, state.size()[0] as usize);
    let select = |from: &Tensor, axis: i64, indices: &[i64]| {
        from.index_select(axis, &host::upload(Tensor::from_slice(indices), from.device()))
    };
    let data = select(input, 0, &packing.row_of_packed);
    let batch_sizes = Tensor::from_slice(&packing.batch_sizes);
    let with_zeros = Tensor::cat(&[state, &state.narrow(0, 0, 1).zeros_like()], 0);
    // [S, pieces, H]
    let first = select(&with_zeros.transpose(0, 1), 1, &packing.first_states).contiguous();

    let layers = shape.layers as i64;
    // cuDNN keeps what its backward pass needs only when told that it is training.
    let train = weights[0].requires_grad() || input.requires_grad() || state.requires_grad();
    let (output, last) = match shape.cell {
        Cell::Gru => {
            Tensor::gru_data(&data, &batch_sizes, &first, weights, true, layers, 0.0, train, false)
        }
        Cell::Lstm => {
            let (h, c) = (first.narrow(0, 0, layers), first.narrow(0, layers, layers));
            let (output, h, c) = Tensor::lstm_data(
                &data,
                &batch_sizes,
                &[&h, &c],
                weights,
                true,
                layers,
                0.0,
                train,
                false,
            );
            (output, Tensor::cat(&[h, c], 0))
        }
    };
    (
        select(&output, 0, &packing.packed_of_row),
        select(&last.transpose(0, 1), 0, &packing.last_pieces),
    )
}
