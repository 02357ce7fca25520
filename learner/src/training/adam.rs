//! Adam (Kingma and Ba 2015) as AMSGrad (Reddi et al. 2018), with gradient clipping, over one flat
//! buffer.
//!
//! Once a task is solved its gradients all but vanish. Plain Adam then forgets their usual size, takes
//! full steps on noise, and may wreck the policy for good. AMSGrad remembers the largest.
//!
//! tch's own optimisers cannot be saved, and its clipping waits for the GPU and lets NaN through.

use tch::{Kind, Tensor};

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
}

impl Adam {
    pub fn new(parameters: &Tensor) -> Self {
        let [mean, mean_square, peak] = [(); 3].map(|()| parameters.zeros_like());
        Self { mean, mean_square, peak, steps: 0 }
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
        let _ = gradients.g_mul_(&scale).nan_to_num_(0.0, 0.0, 0.0);

        self.steps += 1;
        let _ = self.mean.lerp_tensor_(gradients, &(&is_usable * (1.0 - BETA_1)));
        let _ = self.mean_square.lerp_tensor_(&gradients.square_(), &(&is_usable * (1.0 - BETA_2)));

        let _ = self.peak.maximum_out(&self.peak, &self.mean_square);

        // With both bias corrections moved out of the arrays, and `gradients` as scratch space.
        let correction = |beta: f64| 1.0 - beta.powf(self.steps as f64);
        let root = correction(BETA_2).sqrt();
        let mut step = self.peak.sqrt_out(gradients);
        step += EPSILON * root;
        let mut step = self.mean.div_out(&step, &step);
        step *= is_usable * (learning_rate * root / correction(BETA_1));
        *parameters -= step;
        let _ = gradients.zero_();
        norm
    }
}

#[cfg(test)]
mod tests {
    use tch::Device;
    use tch::nn::{self, OptimizerConfig};
    use troupe_policy::host::to_vec;

    use super::*;

    #[test]
    fn it_follows_libtorchs_adam_with_clipping() {
        let start = Tensor::from_slice(&[1.0f32, -2.0, 0.003]);
        let store = nn::VarStore::new(Device::Cpu);
        let theirs = store.root().var_copy("x", &start);
        let mut reference = nn::Adam { eps: EPSILON, amsgrad: true, ..Default::default() }
            .build(&store, 0.1)
            .unwrap();
        let (mut ours, mut adam) = (start.copy(), Adam::new(&start));
        for _ in 0..60 {
            reference.backward_step_clip_norm(&theirs.square().sum(Kind::Float), 2.0);
            let mut gradients = &ours * 2.0;
            let _ = adam.step(&mut ours, &mut gradients, 0.1, 2.0, None);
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
