//! Real Python processes, running `counting.py`. `TROUPE_TEST_PYTHON` chooses their interpreter.

mod collecting;
mod gathering;
mod hosting;
mod native;
mod rebuilding;

use std::rc::Rc;

use rand::SeedableRng;
use tch::Device;
use troupe_actor::Interrupt;
use troupe_actor::collector::Collector;
use troupe_actor::envs::{Setup, Shard, Sizes, Source};
use troupe_actor::policies::{Behaviour, Policies, Snapshot};
use troupe_common::config::{Config, LimitsConfig, NetworkConfig, SceneOrder};
use troupe_common::rollout::{Rollout, Version, Weights};
use troupe_common::scenes::Assignment;
use troupe_policy::host::to_vec;
use troupe_policy::{Policy, Rng};

const ASSIGNMENT: Assignment =
    Assignment { id: 0, scenes: Vec::new(), first_index: 0, first_seed: 100 };

/// `env` is the rest of the config's table of that name.
fn setup(env: &str, envs: usize) -> Setup {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/actor");
    let python = std::env::var("TROUPE_TEST_PYTHON").unwrap_or(env!("TROUPE_VENV_PYTHON").into());
    Setup {
        env: Config::parse(&format!("[env]\npath = {folder:?}\n{env}"), &[]).unwrap().env,
        network: NetworkConfig::default(),
        is_foreground: false,
        python: Some(python.into()),
        data_root: None,
        workers: 2,
        devices: Vec::new(),
        sizes: Sizes { envs, max_group: 64, min_groups: 1 },
        order: SceneOrder::Given,
        limits: LimitsConfig { step_seconds: 2.0, ..Default::default() },
        vector_size: None,
        may_grow: false,
        renders: false,
        later_split: None,
    }
}

fn start(setup: Setup) -> Shard {
    let source = Source::of(&setup).unwrap();
    Shard::start(setup, source, &Interrupt::default()).unwrap()
}

/// Collects from a shard's first group, under a new policy.
struct Harness {
    collector: Collector,
    snapshot: Rc<Snapshot>,
}

impl Harness {
    fn new(shard: Shard, assignment: &Assignment) -> Self {
        let mut collector = Collector::new(shard, Default::default());
        collector.build(assignment).unwrap();
        let (network, spaces) = (NetworkConfig::default(), collector.shard().spaces().clone());
        let policy = Policy::new(&network, &spaces, Device::Cpu).unwrap();
        policy.parameters().initialize(&mut Rng::seed_from_u64(0));
        // The value head starts at zero, which would make every value agree.
        let weights = policy.parameters().flat() + 0.01;
        let data = bytemuck::pod_collect_to_vec(&to_vec::<f32>(&weights)).into();
        let weights = Weights { version: Version::default(), data };
        let snapshot = Policies::new(network, spaces, Device::Cpu).load(&weights).unwrap();
        Self { collector, snapshot }
    }

    fn rollout(&mut self, steps: usize) -> Rollout {
        self.collector.start(0, Behaviour::Sampled(self.snapshot.clone()), steps);
        std::iter::repeat_with(|| self.collector.advance().unwrap()).flatten().next().unwrap().1
    }
}

/// One env's part of a column.
fn of_env<T: Clone>(column: &[T], rollout: &Rollout, env: usize) -> Vec<T> {
    column[env..].iter().step_by(rollout.envs).cloned().collect()
}
