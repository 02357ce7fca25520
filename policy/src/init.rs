//! How parameters start.

use std::sync::Arc;

use rand::RngExt;
use rand_distr::StandardNormal;
use tch::Tensor;

use crate::Rng;

#[derive(Clone, Debug)]
pub enum Init {
    Constant(f64),
    Given(Arc<[f32]>),
    /// Of the whole matrix `[shape[0], the rest]` (Saxe et al. 2014).
    Orthogonal {
        gain: f64,
    },
}

impl Init {
    /// Draws from `rng` and not from libtorch's generator, which is global.
    pub fn sample(&self, shape: &[i64], rng: &mut Rng) -> Tensor {
        match *self {
            Init::Given(ref values) => Tensor::from_slice(values).reshape(shape),
            Init::Constant(value) => Tensor::full(shape, value, tch::kind::FLOAT_CPU),
            Init::Orthogonal { gain } => {
                let (rows, columns) = (shape[0], shape[1..].iter().product::<i64>());
                let noise: Vec<f32> =
                    (0..rows * columns).map(|_| rng.sample(StandardNormal)).collect();
                let tall = Tensor::from_slice(&noise).view([rows.max(columns), rows.min(columns)]);
                let (q, r) = Tensor::linalg_qr(&tall, "reduced");
                // Fixing the signs makes the draw uniform over orthogonal matrices.
                let q = q * r.diag(0).sign() * gain;
                if rows < columns { q.tr() } else { q }.reshape(shape)
            }
        }
    }
}
