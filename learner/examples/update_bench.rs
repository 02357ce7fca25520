//! Troupe's side of benchmark U: one PPO update, from a batch on the host to weights on the host.
//!
//! It takes a network (`v`, `p` or `resnet18`), a device and a number of threads.
//! `bench/peers/update.py` does the same in PyTorch.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rand::{RngExt, SeedableRng};
use troupe_common::config::Config;
use troupe_common::rollout::{Outcome, Rollout};
use troupe_common::space::{DType, Leaf};
use troupe_common::spaces::{SpaceTrees, Spaces};
use troupe_common::tree::Tree;
use troupe_learner::training::Trainer;
use troupe_policy::{Rng, runtime};

const STEPS: usize = 32;
const RESET_RATE: f64 = 1.0 / 25.0;
const WARM_UP: usize = 2;
const MIN_REPETITIONS: usize = 3;
const MIN_TIME: Duration = Duration::from_secs(1);

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [name, device, threads] = &arguments[..] else {
        bail!("give a network, a device and threads")
    };
    let (network, dtype, shape, options, envs) = match name.as_str() {
        "v" => ("hidden = 128, mlp = [128]", DType::Float32, vec![2], 2, 64),
        "p" => ("hidden = 512, cnn = 'small'", DType::Uint8, vec![1, 64, 64], 4, 32),
        "resnet18" => ("hidden = 512, cnn = 'resnet18'", DType::Float32, vec![128, 128, 1], 4, 8),
        _ => bail!("the networks are v, p and resnet18"),
    };
    let text = format!(
        "env.id = 'Unused-v0'\n\
         network = {{ {network}, memory = 'lstm', cnn_features = 512, cnn_norm = false }}\n\
         ppo = {{ minibatches = 2, epochs = 1, learning_rate = 1e-5 }}"
    );
    let config = Config::parse(&text, &[format!("device={device}")])?;
    let device = runtime::select_device(config.device)?;
    runtime::configure(threads.parse()?);

    let high = if dtype == DType::Uint8 { 255.0 } else { 1.0 };
    let leaf = Leaf::Box { dtype, shape, low: Some(0.0), high: Some(high) };
    let batch = random_batch(&leaf, options, envs, 2 * config.network.hidden);
    let action = Tree::Leaf(Leaf::Discrete { n: options, start: 0 });
    let trees = SpaceTrees { has_mask: false, observation: Tree::Leaf(leaf), action };
    let mut trainer = Trainer::new(&config, &Spaces::try_from(trees)?, device)?;

    let mut times = Vec::new();
    while times.len() < WARM_UP + MIN_REPETITIONS
        || times[WARM_UP..].iter().sum::<Duration>() < MIN_TIME
    {
        let started = Instant::now();
        trainer.update(&batch, 0.0, &|| false).metrics.context("nothing was learnt")?;
        std::hint::black_box(trainer.weights());
        times.push(started.elapsed());
    }
    let times = &mut times[WARM_UP..];
    times.sort();
    let median_ms = times[times.len() / 2].as_secs_f64() * 1e3;
    let parameters = trainer.policy().parameters().trained().numel();
    println!(r#"{{"median_ms": {median_ms}, "parameters": {parameters}}}"#);
    Ok(())
}

fn random_batch(leaf: &Leaf, options: usize, envs: usize, state_width: usize) -> Rollout {
    let (mut rng, rows) = (Rng::seed_from_u64(0), STEPS * envs);
    let outcome = |ends| if ends { Outcome::Terminated } else { Outcome::Running };
    let outcomes = (0..rows).map(|_| outcome(rng.random_bool(RESET_RATE))).collect();
    let mut floats = |count| Vec::from_iter((0..count).map(|_| rng.random::<f32>()));
    let numbers = floats(rows * leaf.size());
    let observations = match leaf.dtype() {
        DType::Uint8 => numbers.iter().map(|number| (number * 256.0) as u8).collect(),
        _ => bytemuck::cast_slice(&numbers).to_vec(),
    };
    Rollout {
        envs,
        state: floats(envs * state_width),
        first_mask: vec![true; envs],
        observations: vec![observations.into()],
        actions: (0..rows).map(|row| (row % options) as f32).collect(),
        log_probs: vec![-(options as f32).ln(); rows],
        values: floats(rows),
        next_values: floats(rows),
        rewards: floats(rows),
        outcomes,
        ..Default::default()
    }
}
