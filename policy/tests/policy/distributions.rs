//! Every kind of action, against what `distributions.py` recorded of `torch.distributions`.

use rand::SeedableRng;
use serde_json::Value;
use tch::Tensor;
use troupe_common::action::ActionLayout;
use troupe_common::feature::Affine;
use troupe_common::space::Choice;
use troupe_policy::distribution::{choose, likelihood};
use troupe_policy::{Rng, host};

use crate::harness::{DEVICE, assert_close};

#[test]
fn likelihoods_agree_with_torch_and_with_the_sampler() {
    let device = *DEVICE;
    for line in include_str!("distributions.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let name = case["name"].as_str().unwrap();
        let floats = |key: &str| serde_json::from_value::<Vec<f32>>(case[key].clone()).unwrap();
        let layout = ActionLayout {
            choices: floats("sizes").iter().map(|&n| Choice { n: n as usize, start: 0 }).collect(),
            reals: vec![Affine::new(1.0, 0.0); case["reals"].as_u64().unwrap() as usize],
            leaves: Vec::new(),
        };
        let rows = |values: &[f32], width: usize| {
            Tensor::from_slice(values).view([-1, width as i64]).to(device)
        };
        let width = layout.options() + 2 * layout.reals.len();
        let parameters = rows(&floats("parameters"), width);
        let ours = likelihood(&layout, &parameters, &rows(&floats("actions"), layout.width()));
        for (actual, key) in [(ours.log_probs, "log_probs"), (ours.entropy, "entropy")] {
            assert_close(&actual, &Tensor::from_slice(&floats(key)), 1e-5, 1e-5, name);
        }

        let parameters = parameters.repeat([500, 1]);
        let (mut rng, mut actions) = (Rng::seed_from_u64(0), Vec::new());
        let sampled: Vec<f32> = (host::to_vec::<f32>(&parameters).chunks(width))
            .map(|row| choose(&layout, row, Some(&mut rng), &mut actions))
            .collect();
        assert!(sampled.iter().all(|&log_prob| log_prob > -1e3), "{name} took a masked option");
        let ours = likelihood(&layout, &parameters, &rows(&actions, layout.width()));
        assert_close(&ours.log_probs, &Tensor::from_slice(&sampled), 1e-4, 1e-5, name);
        // The entropy is the mean surprise of a sample.
        let gap = (ours.entropy + ours.log_probs).mean(None).double_value(&[]);
        assert!(gap.abs() < 0.15, "{name}: {gap}");
    }
}
