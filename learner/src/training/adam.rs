//! Adam (Kingma and Ba 2015) as AMSGrad (Reddi et al. 2018), with gradient clipping, over one flat
//! buffer.
//!
//! Once a task is solved its gradients all but vanish. Plain Adam then forgets their usual size, takes
//! full steps on noise, and may wreck the policy for good. AMSGrad remembers the largest.
//!
//! tch's own optimisers cannot be saved, and its clipping waits for the GPU and lets NaN through.

use tch::Tensor;
use troupe_kernels::{adam as kernel, cuda};
use troupe_policy::host::{floats_mut, to_vec};

const BETAS: [f64; 2] = [0.9, 0.999];
/// The usual value for PPO. PyTorch's 1e-8 takes large steps on gradients that are only noise.
const EPSILON: f64 = 1e-5;

pub struct Adam {
    pub mean: Tensor,
    pub mean_square: Tensor,
    /// Of `mean_square`.
    pub peak: Tensor,
    pub steps: u64,
}

impl Adam {
    pub fn new(parameters: &Tensor) -> Self {
        let [mean, mean_square, peak] = [(); 3].map(|()| parameters.zeros_like());
        Self { mean, mean_square, peak, steps: 0 }
    }

    /// Counts a step, and gives its size and its epsilon. Both bias corrections are in them.
    pub fn advance(&mut self, learning_rate: f64) -> [f64; 2] {
        self.steps += 1;
        let [first, second] = BETAS.map(|beta| 1.0 - beta.powf(self.steps as f64));
        [learning_rate * second.sqrt() / first, EPSILON * second.sqrt()]
    }

    /// Moves `parameters`, zeroes `gradients`, and returns their norm before clipping.
    ///
    /// A gradient that is not finite moves neither the parameters nor the moments, and nor does one
    /// where `is_allowed` is false. That is decided on the device, so the host never waits.
    pub fn step(
        &mut self,
        parameters: &mut Tensor,
        gradients: &mut Tensor,
        [step_size, epsilon]: [&Tensor; 2],
        max_norm: f64,
        is_allowed: &Tensor,
    ) -> Tensor {
        let norm = gradients.dot(gradients).sqrt();
        let is_usable = norm.lt(f64::INFINITY).logical_and(is_allowed);
        let scale =
            (norm.reciprocal() * max_norm).clamp_max(1.0).where_scalarother(&is_usable, 0.0);
        let coefficients = Tensor::stack(&[&scale, step_size, epsilon], 0);
        let rates = BETAS.map(|beta| (1.0 - beta) as f32);
        let arrays =
            [&mut *parameters, gradients, &mut self.mean, &mut self.mean_square, &mut self.peak];
        if norm.device().is_cuda() {
            cuda::adam::step(arrays.map(|array| &*array), &coefficients, rates);
            return norm;
        }
        match to_vec(&coefficients)[..] {
            [scale, step_size, epsilon] if scale > 0.0 => {
                let coefficients = kernel::Coefficients { scale, rates, step_size, epsilon };
                kernel::step(arrays.map(floats_mut), coefficients);
                // A write through libtorch, which is how layers know to pack their weights again.
                let _ = parameters.narrow(0, 0, 0).zero_();
            }
            _ => drop(gradients.zero_()),
        }
        norm
    }
}
