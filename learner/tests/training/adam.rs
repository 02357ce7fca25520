//! The optimiser's kernels.

use tch::Tensor;
use tch::nn::{self, OptimizerConfig};
use troupe_learner::training::Adam;
use troupe_policy::host::{to_vec, upload_slice};

use crate::DEVICE;

fn step(adam: &mut Adam, parameters: &mut Tensor, gradients: &mut Tensor, max_norm: f64) -> f64 {
    let rates = adam.advance(0.1).map(|rate| Tensor::from(rate as f32).to(*DEVICE));
    let is_allowed = Tensor::from(true).to(*DEVICE);
    let norm = adam.step(parameters, gradients, rates.each_ref(), max_norm, &is_allowed);
    assert!(to_vec::<f32>(gradients).iter().all(|&gradient| gradient == 0.0));
    norm.double_value(&[])
}

#[test]
fn it_follows_libtorchs_adam_with_clipping() {
    let store = nn::VarStore::new(*DEVICE);
    let mut ours = upload_slice(&[1.0f32, -2.0, 0.003], *DEVICE);
    let (theirs, mut adam) = (store.root().var_copy("x", &ours), Adam::new(&ours));
    let mut reference =
        nn::Adam { eps: 1e-5, amsgrad: true, ..Default::default() }.build(&store, 0.1).unwrap();
    for _ in 0..60 {
        reference.backward_step_clip_norm(&theirs.square().sum(None), 2.0);
        let (mut gradients, revision) = (&ours * 2.0, ours.internal_version());
        step(&mut adam, &mut ours, &mut gradients, 2.0);
        // Only the CPU's layers keep anything that they derive from their weights.
        assert!(DEVICE.is_cuda() || ours.internal_version() > revision);
        assert!(ours.allclose(&theirs, 1e-4, 1e-5, false), "{ours} {theirs}");
    }
}

#[test]
fn a_gradient_that_is_not_finite_changes_nothing() {
    for (bad, max_norm) in [(f32::NAN, 0.5), (f32::INFINITY, 0.5), (f32::INFINITY, f64::INFINITY)] {
        let mut parameters = upload_slice(&[1.0f32, 2.0], *DEVICE);
        let mut adam = Adam::new(&parameters);
        step(&mut adam, &mut parameters, &mut upload_slice(&[3f32, 4.0], *DEVICE), max_norm);
        let state = |parameters: &Tensor, adam: &Adam| {
            [parameters, &adam.mean, &adam.mean_square, &adam.peak].map(to_vec::<f32>)
        };
        let (before, gradients) =
            (state(&parameters, &adam), &mut upload_slice(&[3.0, bad], *DEVICE));
        assert!(!step(&mut adam, &mut parameters, gradients, max_norm).is_finite());
        assert_eq!(state(&parameters, &adam), before);
    }
}
