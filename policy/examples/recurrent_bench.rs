//! Troupe's side of benchmark R: the recurrent encoder alone, forward and backward.

use std::time::{Duration, Instant};

use clap::Parser;
use rand::{RngExt, SeedableRng};
use tch::kind::FLOAT_CPU;
use tch::{Device, Kind, Tensor};
use troupe_policy::parameters::Layout;
use troupe_policy::recurrent::{Cell, Path, Recurrent, Shape};
use troupe_policy::{Rng, runtime};

const RESET_RATE: f64 = 1.0 / 25.0;
const WARM_UP: usize = 2;
const MIN_REPETITIONS: usize = 3;

#[derive(Parser)]
struct Args {
    #[arg(long, value_parser = ["gru", "lstm"])]
    cell: String,
    #[arg(long)]
    steps: usize,
    #[arg(long)]
    envs: usize,
    #[arg(long)]
    size: usize,
    #[arg(long)]
    layers: usize,
    #[arg(long)]
    threads: usize,
    #[arg(long)]
    seconds: f64,
    /// Time the portable path instead of the fused one.
    #[arg(long)]
    packed: bool,
}

fn main() {
    let args = Args::parse();
    runtime::configure(args.threads);
    let cell = if args.cell == "gru" { Cell::Gru } else { Cell::Lstm };
    let shape = Shape { cell, inputs: args.size, hidden: args.size, layers: args.layers };
    let mut layout = Layout::default();
    let mut core =
        Recurrent::new(&mut layout, shape, if args.packed { Path::Packed } else { Path::Fused });
    let parameters = layout.allocate(Device::Cpu);
    let mut rng = Rng::seed_from_u64(0);
    parameters.initialize(&mut rng);
    let mut gradients = parameters.track_gradients();

    let rows = args.steps * args.envs;
    let input = Tensor::randn([rows as i64, args.size as i64], FLOAT_CPU);
    let state =
        Tensor::randn([args.envs as i64, shape.state_rows() as i64, args.size as i64], FLOAT_CPU);
    let mut time_once = || {
        let mask: Vec<bool> = (0..rows).map(|_| !rng.random_bool(RESET_RATE)).collect();
        let input = input.detach().set_requires_grad(true);
        // A write, as an optimiser step would make, so that the weights are repacked every time.
        let _ = parameters.flat().g_mul_scalar_(1.0);
        let started = Instant::now();
        let _ = gradients.zero_();
        let pass = core.forward(&parameters, &input, &state, &mask);
        let loss = pass.output.sum(Kind::Float);
        pass.backward(&loss);
        started.elapsed()
    };

    for _ in 0..WARM_UP {
        time_once();
    }
    let deadline = Instant::now() + Duration::from_secs_f64(args.seconds);
    let mut times = Vec::new();
    while times.len() < MIN_REPETITIONS || Instant::now() < deadline {
        times.push(time_once());
    }
    times.sort();
    let median_ms = times[times.len() / 2].as_secs_f64() * 1e3;
    println!("{}", serde_json::json!({ "median_ms": median_ms }));
}
