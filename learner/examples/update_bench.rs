//! Times the learner's work on one batch, from rollouts in host memory to weights in host memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use rand::{RngExt, SeedableRng};
use troupe_common::config::Config;
use troupe_common::rollout::{Outcome, Rollout};
use troupe_common::schema::{SpaceTrees, Spaces};
use troupe_common::space::{DType, Leaf};
use troupe_common::tree::Tree;
use troupe_learner::fleet::Part;
use troupe_learner::training::{Trainer, batch};
use troupe_policy::{Rng, runtime};

const ACTIONS: usize = 4;
const RESET_RATE: f64 = 1.0 / 25.0;
const WARM_UP: usize = 3;
/// Each has its own resets, as a cache keyed on them would otherwise look better than it is.
const BATCHES: usize = 8;

#[derive(Parser)]
struct Args {
    /// Of the observation, which is bytes
    #[arg(long, value_delimiter = ',')]
    shape: Vec<usize>,
    #[arg(long)]
    seconds: f64,
    /// KEY=VALUE, for the config
    settings: Vec<String>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let config = Config::parse("env.id = 'Unused-v0'", &args.settings)?;
    let device = runtime::select_device(config.device)?;
    runtime::configure(1);
    let leaf =
        Leaf::Box { dtype: DType::Uint8, shape: args.shape, low: Some(0.0), high: Some(255.0) };
    let mut rng = Rng::seed_from_u64(0);
    let batches = [(); BATCHES].map(|()| random_part(&config, leaf.bytes(), &mut rng));
    let action = Tree::Leaf(Leaf::Discrete { n: ACTIONS, start: 0 });
    let spaces = Spaces::try_from(SpaceTrees { observation: Tree::Leaf(leaf), action })?;
    let mut trainer = Trainer::new(&config, &spaces, device)?;

    let mut updates = batches.chunks(1).cycle().map(|parts| {
        let started = Instant::now();
        let report = trainer.update(&batch::join(parts), 0.0, &|| false);
        std::hint::black_box(trainer.weights());
        assert_eq!(report.skipped_minibatches, 0);
        started.elapsed()
    });
    updates.nth(WARM_UP);
    let deadline = Instant::now() + Duration::from_secs_f64(args.seconds);
    let mut times = Vec::new();
    while times.len() < WARM_UP || Instant::now() < deadline {
        times.extend(updates.next());
    }
    times.sort();
    println!("{}", serde_json::json!({ "median_ms": times[times.len() / 2].as_secs_f64() * 1e3 }));
    Ok(())
}

fn random_part(config: &Config, observation_bytes: usize, rng: &mut Rng) -> Part<Arc<Rollout>> {
    let (envs, rows) = (config.ppo.batch, config.ppo.batch * config.ppo.rollout);
    let mut frames = vec![0u8; rows * observation_bytes];
    rng.fill(&mut frames[..]);
    let mut floats = |count| (0..count).map(|_| rng.random_range(-1.0..1.0)).collect::<Vec<f32>>();
    let outcome = |ends| if ends { Outcome::Terminated } else { Outcome::Running };
    let rollout = Rollout {
        envs,
        state: floats(envs * config.network.state_rows() * config.network.hidden),
        first_mask: vec![true; envs],
        observations: vec![frames.into()],
        log_probs: vec![-(ACTIONS as f32).ln(); rows],
        values: floats(rows),
        next_values: floats(rows),
        rewards: floats(rows),
        actions: (0..rows).map(|_| rng.random_range(0..ACTIONS as i64)).collect(),
        outcomes: (0..rows).map(|_| outcome(rng.random_bool(RESET_RATE))).collect(),
        episode_ids: vec![0; rows],
        scene_ids: vec![-1; rows],
        ..Default::default()
    };
    Part { rollout: Arc::new(rollout), envs: 0..envs }
}
