//! The whole policy.

use rand::{RngExt, SeedableRng};
use tch::{Kind, Tensor};
use troupe_common::config::{Memory, NetworkConfig};
use troupe_common::space::{DType, Leaf};
use troupe_common::spaces::{SpaceTrees, Spaces};
use troupe_common::tree::Tree;
use troupe_policy::{Inputs, Policy, Rng, categorical, host};

use crate::harness::{DEVICE, assert_close};

fn boxed(dtype: DType, shape: &[usize]) -> Leaf {
    let (low, high) = (Some(0.0), Some(255.0));
    Leaf::Box { dtype, shape: shape.to_vec(), low, high }
}

fn policy(leaves: &[Leaf], config: &NetworkConfig) -> Policy {
    let spaces = Spaces::try_from(SpaceTrees {
        has_mask: false,
        observation: Tree::Tuple(leaves.iter().cloned().map(Tree::Leaf).collect()),
        action: Tree::Leaf(Leaf::Discrete { n: 3, start: 0 }),
    });
    let policy = Policy::new(config, &spaces.unwrap(), *DEVICE).unwrap();
    policy.parameters().initialize(&mut Rng::seed_from_u64(0));
    policy
}

fn observe(leaf: &Leaf, rows: usize, rng: &mut Rng) -> Tensor {
    let blank = host::leaf_tensor(leaf, &vec![0; rows * leaf.bytes()], &[rows]);
    let range = match *leaf {
        Leaf::Discrete { n, start } => start..start + n as i64,
        _ => 0..4,
    };
    let values: Vec<i64> = (0..blank.numel()).map(|_| rng.random_range(range.clone())).collect();
    Tensor::from_slice(&values).view_as(&blank).to_kind(blank.kind()).to(*DEVICE)
}

#[test]
fn an_unroll_equals_its_steps_and_every_parameter_gets_a_gradient() {
    let leaves = [
        boxed(DType::Uint8, &[40, 36, 3]),
        boxed(DType::Float64, &[2, 2]),
        Leaf::Discrete { n: 4, start: -1 },
        boxed(DType::Float32, &[1, 36, 44]),
        boxed(DType::Bool, &[]),
    ];
    let (steps, envs) = (4, 2);
    let mask = [true, false, true, true, false, true, true, true];
    for memory in [Memory::Gru, Memory::Lstm, Memory::None] {
        let config = NetworkConfig {
            memory,
            hidden: 8,
            layers: 2,
            cnn_features: 16,
            normalize_observations: true,
            ..Default::default()
        };
        let mut policy = policy(&leaves, &config);
        let mut rng = Rng::seed_from_u64(1);
        let observations = leaves.each_ref().map(|leaf| observe(leaf, steps * envs, &mut rng));
        let first =
            Tensor::ones([envs as i64, config.state_rows() as i64, 8], (Kind::Float, *DEVICE));

        let (mut state, mut logits, mut values) = (first.copy(), Vec::new(), Vec::new());
        for (t, mask) in mask.chunks(envs).enumerate() {
            let observations =
                &observations.each_ref().map(|all| all.narrow(0, (t * envs) as i64, envs as i64));
            let step = policy.step(&Inputs { observations, state: &state, mask });
            state = step.state;
            logits.push(step.distribution);
            values.push(step.values);
        }
        // Only now, so that the steps above take the kernels that acting does.
        let gradients = policy.parameters().track_gradients();
        let unroll =
            policy.unroll(&Inputs { observations: &observations, state: &first, mask: &mask });
        assert_close(&unroll.distribution, &Tensor::cat(&logits, 0), 1e-5, 0.0, "logits");
        assert_close(&unroll.normalized_values, &Tensor::cat(&values, 0), 1e-4, 0.0, "values");

        let loss = unroll.distribution.square().sum(Kind::Float)
            + unroll.normalized_values.sum(Kind::Float);
        unroll.backward(&loss);
        for entry in policy.parameters().entries().iter().filter(|entry| entry.is_trained) {
            assert!(
                entry.view(&gradients).norm().double_value(&[]) > 0.0,
                "{memory:?} {}",
                entry.name
            );
        }
    }
}

#[test]
fn only_images_get_a_cnn() {
    for (dtype, shape, is_image) in [
        (DType::Uint8, &[210, 160, 3][..], true),
        (DType::Uint8, &[4, 84, 84], true),
        (DType::Uint8, &[84, 84], true),
        (DType::Float32, &[64, 64, 1], true),
        (DType::Uint8, &[7, 7, 3], false),
        (DType::Float32, &[64, 40], false),
    ] {
        let policy = policy(
            &[boxed(dtype, shape)],
            &NetworkConfig { cnn_features: 4, ..Default::default() },
        );
        let has_cnn =
            policy.parameters().entries().iter().any(|entry| entry.name.starts_with("cnn."));
        assert_eq!(has_cnn, is_image, "{shape:?}");
    }
}

#[test]
fn an_image_reads_the_same_with_its_channels_first_or_last() {
    let config = NetworkConfig {
        memory: Memory::None,
        cnn_features: 8,
        normalize_observations: true,
        ..Default::default()
    };
    let (last, first) = (boxed(DType::Uint8, &[40, 50, 3]), boxed(DType::Uint8, &[3, 40, 50]));
    let frames = observe(&last, 2, &mut Rng::seed_from_u64(2)) * 60;
    let state = &Tensor::zeros([2, 0, 64], (Kind::Float, *DEVICE));
    let values = |leaf: Leaf, frames: Tensor| {
        policy(&[leaf], &config)
            .step(&Inputs { observations: &[frames], state, mask: &[true; 2] })
            .values
    };
    let transposed = frames.permute([0, 3, 1, 2]).contiguous();
    assert_close(&values(first, transposed), &values(last, frames), 1e-5, 0.0, "values");
}

#[test]
fn sampling_follows_the_softmax_and_agrees_with_the_likelihood() {
    let probabilities = [0.1f32, 0.0, 0.6, 0.3];
    let logits = probabilities.map(|p| p.ln() + 500.0);
    let device = *DEVICE;
    let mut rng = Rng::seed_from_u64(3);
    let (actions, log_probs): (Vec<_>, Vec<_>) =
        (0..20_000).map(|_| categorical::sample(&logits, &mut rng)).unzip();
    for (action, probability) in (0..).zip(probabilities) {
        let share = actions.iter().filter(|&&chosen| chosen == action).count() as f32 / 20_000.0;
        assert!((share - probability).abs() < 0.01, "{action}: {share}");
    }
    assert!(!actions.contains(&1));
    let rows = Tensor::from_slice(&logits).repeat([20_000, 1]).to(device);
    let likelihood = categorical::likelihood(&rows, &Tensor::from_slice(&actions).to(device));
    assert_close(
        &likelihood.log_probs,
        &Tensor::from_slice(&log_probs),
        1e-5,
        0.0,
        "log-probabilities",
    );
}

#[test]
fn the_kernels_give_libtorchs_results_and_gradients() {
    use troupe_common::config::CnnKind::{Impala, Resnet18, Resnet50, Small};
    let cases = [
        (Small, [64, 64, 1], 27),
        (Small, [41, 50, 3], 3),
        (Impala, [9, 14, 3], 7),
        (Resnet18, [70, 130, 1], 3),
        (Resnet18, [32, 32, 1], 70),
        (Resnet50, [64, 64, 4], 2),
    ];
    for (cnn, shape, rows) in cases {
        let leaves = [boxed(DType::Uint8, &shape), boxed(DType::Float32, &[5])];
        let features = vec![toml::from_str("path = 'observation[0]'\nfunction = 'image'").unwrap()];
        let config = NetworkConfig {
            cnn,
            cnn_features: 24,
            mlp: vec![17, 32],
            memory: Memory::None,
            features,
            ..Default::default()
        };
        let fast = policy(&leaves, &config);
        let plain = Policy::traceable(&config, fast.spaces()).unwrap();
        let mut rng = Rng::seed_from_u64(1);
        let observations = leaves.each_ref().map(|leaf| observe(leaf, rows, &mut rng));
        // So that no bias is zero.
        let flat = fast.parameters().flat().to(tch::Device::Cpu);
        let noise = Vec::from_iter((0..flat.numel()).map(|_| rng.random_range(-0.01..0.01f32)));
        let flat = flat + Tensor::from_slice(&noise);
        let [(ours, our_gradients), (theirs, their_gradients)] = [fast, plain].map(|mut policy| {
            policy.parameters().flat().copy_(&flat);
            let (gradients, device) = (policy.parameters().track_gradients(), policy.device());
            let state = &Tensor::zeros(policy.state_shape(rows), (Kind::Float, device));
            let observations = &observations.each_ref().map(|leaf| leaf.to(device));
            let unroll = policy.unroll(&Inputs { observations, state, mask: &vec![true; rows] });
            let logits = unroll.distribution.shallow_clone();
            unroll.backward(&logits.square().sum(Kind::Float));
            let entries = policy.parameters().entries().iter().filter(|entry| entry.is_trained);
            let named = entries
                .map(|entry| (entry.name.clone(), entry.view(&gradients).to(tch::Device::Cpu)));
            (logits.detach(), Vec::from_iter(named))
        });
        assert_close(&ours, &theirs, 1e-5, 1e-4, "logits");
        for ((name, ours), (_, theirs)) in our_gradients.iter().zip(&their_gradients) {
            let [error, size] =
                [&(ours - theirs), theirs].map(|tensor| tensor.norm().double_value(&[]));
            assert!(error <= 2e-3 * size, "{cnn:?} {name}: {error} of {size}");
        }
    }
}
