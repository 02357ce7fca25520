//! Troupe's side of benchmark N: one optimiser step of Habitat's ResNet-18 on 128×128 depth.
//!
//! It takes the number of threads, and that of frames.

use std::time::Instant;

use rand::SeedableRng;
use tch::kind::FLOAT_CPU;
use tch::{Device, Kind, Tensor};
use troupe_common::config::{CnnKind, Memory, NetworkConfig};
use troupe_common::space::{DType, Leaf};
use troupe_common::spaces::{SpaceTrees, Spaces};
use troupe_common::tree::Tree;
use troupe_learner::training::adam::Adam;
use troupe_policy::{Inputs, Policy, Rng, runtime};

const WARM_UP: usize = 2;
const REPETITIONS: usize = 5;

fn main() -> anyhow::Result<()> {
    let numbers: Vec<usize> = std::env::args().skip(1).map(|word| word.parse()).collect::<Result<_, _>>()?;
    let [threads, frames] = numbers[..] else { anyhow::bail!("give the threads and the frames") };
    runtime::configure(threads);
    let depth = Leaf::Box { dtype: DType::Float32, shape: vec![128, 128, 1], low: Some(0.0), high: Some(1.0) };
    let action = Tree::Leaf(Leaf::Discrete { n: 4, start: 0 });
    let spaces = Spaces::try_from(SpaceTrees { has_mask: false, observation: Tree::Leaf(depth), action })?;
    let config = NetworkConfig { cnn: CnnKind::Resnet18, cnn_norm: false, memory: Memory::None, ..Default::default() };
    let mut policy = Policy::new(&config, &spaces, Device::Cpu)?;
    policy.parameters().initialize(&mut Rng::seed_from_u64(0));
    let (mut weights, mut gradients) = (policy.parameters().trained(), policy.parameters().track_gradients());
    let mut adam = Adam::new(&weights);

    let observations = &[Tensor::rand([frames as i64, 128, 128, 1], FLOAT_CPU)];
    let (state, mask) = (&Tensor::zeros(policy.state_shape(frames), FLOAT_CPU), &vec![true; frames]);
    let time_once = |_| {
        let started = Instant::now();
        let unroll = policy.unroll(&Inputs { observations, state, mask });
        let outputs = [&unroll.distribution, &unroll.normalized_values];
        let [logits, values] = outputs.map(|output| (output - 1.0).square().mean(Kind::Float));
        unroll.backward(&(logits + values));
        let _ = adam.step(&mut weights, &mut gradients, 1e-5, 0.5, None);
        started.elapsed()
    };
    let mut times = Vec::from_iter((0..WARM_UP + REPETITIONS).map(time_once)).split_off(WARM_UP);
    times.sort();
    let median_ms = times[REPETITIONS / 2].as_secs_f64() * 1e3;
    println!(r#"{{"median_ms": {median_ms}, "parameters": {}}}"#, weights.numel());
    Ok(())
}
