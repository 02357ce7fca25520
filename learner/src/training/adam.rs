//! Adam (Kingma and Ba 2015) as AMSGrad (Reddi et al. 2018), with gradient clipping, over one flat
//! buffer.
//!
//! Once a task is solved its gradients all but vanish. Plain Adam then forgets their usual size, takes
//! full steps on noise, and may wreck the policy for good. AMSGrad remembers the largest.
//!
//! tch's own optimisers cannot be saved, and its clipping waits for the GPU and lets NaN through.

use tch::{Device, Kind, Tensor};
use troupe_kernels::adam as kernel;
use troupe_policy::host::floats_mut;

const BETA_1: f64 = 0.9;
const BETA_2: f64 = 0.999;
/// The usual value for PPO. PyTorch's 1e-8 takes large steps on gradients that are only noise.
const EPSILON: f64 = 1e-5;

pub struct Adam {
    pub mean: Tensor,
    pub mean_square: Tensor,
    /// Of `mean_square`.
    pub peak: Tensor,
    pub steps: u64,
    /// Whether the CPU's kernel takes the place of libtorch's operations.
    is_fused: bool,
}

impl Adam {
    pub fn new(parameters: &Tensor) -> Self {
        let [mean, mean_square, peak] = [(); 3].map(|()| parameters.zeros_like());
        Self { mean, mean_square, peak, steps: 0, is_fused: parameters.device() == Device::Cpu }
    }

    /// Moves `parameters`, zeroes `gradients`, and returns their norm before clipping.
    ///
    /// A gradient that is not finite moves neither the parameters nor the moments, and nor does one
    /// where `is_allowed` is false. That is decided on the device, so the host never waits.
    pub fn step(
        &mut self,
        parameters: &mut Tensor,
        gradients: &mut Tensor,
        learning_rate: f64,
        max_norm: f64,
        is_allowed: Option<&Tensor>,
    ) -> Tensor {
        let norm = gradients.dot(gradients).sqrt();
        let is_usable = is_allowed
            .into_iter()
            .fold(norm.isfinite(), |all, is| all.logical_and(is))
            .to_kind(Kind::Float);
        let scale = (norm.reciprocal() * max_norm).clamp_max(1.0) * &is_usable;
        self.steps += 1;
        // Both bias corrections are moved out of the arrays.
        let correction = |beta: f64| 1.0 - beta.powf(self.steps as f64);
        let root = correction(BETA_2).sqrt();
        let (step_size, epsilon) = (learning_rate * root / correction(BETA_1), EPSILON * root);

        if self.is_fused && is_usable.double_value(&[]) > 0.0 {
            let coefficients = kernel::Coefficients {
                scale: scale.double_value(&[]) as f32,
                rates: [BETA_1, BETA_2].map(|beta| (1.0 - beta) as f32),
                step_size: step_size as f32,
                epsilon: epsilon as f32,
            };
            let Self { mean, mean_square, peak, .. } = self;
            kernel::step(
                [&mut *parameters, gradients, mean, mean_square, peak].map(floats_mut),
                coefficients,
            );
            // A write through libtorch, which is how layers know to pack their weights again.
            let _ = parameters.narrow(0, 0, 0).zero_();
            return norm;
        }

        let _ = gradients.g_mul_(&scale).nan_to_num_(0.0, 0.0, 0.0);
        let _ = self.mean.lerp_tensor_(gradients, &(&is_usable * (1.0 - BETA_1)));
        let _ = self.mean_square.lerp_tensor_(&gradients.square_(), &(&is_usable * (1.0 - BETA_2)));

        let _ = self.peak.maximum_out(&self.peak, &self.mean_square);

        // With `gradients` as scratch space.
        let mut step = self.peak.sqrt_out(gradients);
        step += epsilon;
        let mut step = self.mean.div_out(&step, &step);
        step *= is_usable * step_size;
        *parameters -= step;
        let _ = gradients.zero_();
        norm
    }
}

#[cfg(test)]
mod tests {
    use tch::nn::{self, OptimizerConfig};
    use troupe_policy::host::to_vec;

    use super::*;

    #[test]
    fn both_paths_follow_libtorchs_adam_with_clipping() {
        [true, false].into_iter().for_each(follow);
    }

    fn follow(is_fused: bool) {
        let start = Tensor::from_slice(&[1.0f32, -2.0, 0.003]);
        let store = nn::VarStore::new(Device::Cpu);
        let theirs = store.root().var_copy("x", &start);
        let mut reference = nn::Adam { eps: EPSILON, amsgrad: true, ..Default::default() }
            .build(&store, 0.1)
            .unwrap();
        let (mut ours, mut adam) = (start.copy(), Adam { is_fused, ..Adam::new(&start) });
        for _ in 0..60 {
            reference.backward_step_clip_norm(&theirs.square().sum(Kind::Float), 2.0);
            let mut gradients = &ours * 2.0;
            let revision = ours.internal_version();
            let _ = adam.step(&mut ours, &mut gradients, 0.1, 2.0, None);
            assert!(ours.internal_version() > revision);
            assert!(ours.allclose(&theirs, 1e-4, 1e-5, false), "{ours} {theirs}");
            assert_eq!(to_vec::<f32>(&gradients), [0.0; 3]);
        }
    }

    #[test]
    fn a_gradient_that_is_not_finite_changes_nothing() {
        for (bad, max_norm) in
            [(f32::NAN, 0.5), (f32::INFINITY, 0.5), (f32::INFINITY, f64::INFINITY)]
        {
            let mut parameters = Tensor::from_slice(&[1.0f32, 2.0]);
            let mut adam = Adam::new(&parameters);
            let _ = adam.step(
                &mut parameters,
                &mut Tensor::from_slice(&[3f32, 4.0]),
                0.1,
                max_norm,
                None,
            );
            let state = |parameters: &Tensor, adam: &Adam| {
                [parameters, &adam.mean, &adam.mean_square, &adam.peak].map(to_vec::<f32>)
            };
            let before = state(&parameters, &adam);
            let norm = adam.step(
                &mut parameters,
                &mut Tensor::from_slice(&[3.0, bad]),
                0.1,
                max_norm,
                None,
            );
            assert!(!norm.double_value(&[]).is_finite());
            assert_eq!(state(&parameters, &adam), before);
        }
    }
}
