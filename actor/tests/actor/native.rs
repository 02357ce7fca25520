//! Envs written in Rust.

use std::sync::Arc;

use anyhow::{Result, ensure};
use troupe_actor::Interrupt;
use troupe_actor::envs::native::{Env, Factory};
use troupe_actor::envs::{Setup, Shard, Source, Unit};
use troupe_common::rollout::Outcome;
use troupe_common::scenes::Assignment;
use troupe_common::space::Leaf;
use troupe_common::spaces::SpaceTrees;
use troupe_common::tree::Tree;

use crate::{ASSIGNMENT, Harness, setup, start};

#[test]
fn inline_and_threaded_envs_give_the_same_rollouts() {
    let rollout = |workers| {
        let shard = start(Setup { workers, ..setup("id = 'troupe:CartPole'", 7) });
        Harness::new(shard, &ASSIGNMENT).rollout(60)
    };
    assert!(rollout(0).episodes.len() > 7 && rollout(0) == rollout(3));
}

#[test]
fn the_built_in_cartpole_moves_as_gymnasiums_does() {
    let mut shard = start(setup("id = 'troupe:CartPole'", 1));
    shard.build(&ASSIGNMENT).unwrap();
    let state = |leaves: &[&[u8]]| bytemuck::pod_collect_to_vec::<u8, f32>(leaves[0]);
    let first = state(&shard.view(0).observations);
    let mut theirs =
        start(setup(&format!("factory = 'counting:cartpole'\nkwargs.state = {first:?}"), 1));
    theirs.build(&ASSIGNMENT).unwrap();
    for action in [0, 1, 1].into_iter().cycle() {
        let [(ours, outcome), (expected, expected_outcome)] =
            [&mut shard, &mut theirs].map(|shard| {
                shard.begin_step(0, &[action as f32]);
                shard.finish_step(0).unwrap();
                let view = shard.view(0);
                let next = if view.outcomes[0].continues() {
                    &view.observations
                } else {
                    &view.final_observations
                };
                (state(next), view.outcomes[0])
            });
        assert!(ours.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4));
        assert_eq!(outcome, expected_outcome);
        if outcome.ends_episode() {
            break;
        }
    }
}

/// The env with seed 101 fails in its first step.
#[derive(Clone, Copy)]
struct Flawed {
    hangs: bool,
    seed: usize,
}

impl Factory for Flawed {
    fn spaces(&self) -> SpaceTrees {
        let choice = || Tree::Leaf(Leaf::Discrete { n: 2, start: 0 });
        SpaceTrees { has_mask: false, observation: choice(), action: choice() }
    }

    fn make(&self, unit: &Unit) -> Result<Box<dyn Env>> {
        Ok(Box::new(Self { seed: unit.seed, ..*self }))
    }
}

impl Env for Flawed {
    fn reset(&mut self) -> Result<Option<u32>> {
        Ok(None)
    }

    fn step(&mut self, _: i64) -> Result<(f32, Outcome)> {
        if self.seed == 101 && self.hangs {
            std::thread::sleep(std::time::Duration::from_secs(600));
        }
        ensure!(self.seed != 101, "it broke");
        Ok((1.0, Outcome::Running))
    }

    fn prepare(&mut self, seed: usize, _: Option<u64>) {
        self.seed = seed;
    }

    fn observe(&self, leaves: &mut [Vec<u8>]) {
        leaves[0].extend(0i64.to_le_bytes());
    }
}

#[test]
fn a_native_env_that_fails_or_hangs_is_named_and_replaced() {
    for (workers, hangs, cause) in
        [(0, false, "it broke"), (2, false, "it broke"), (2, true, "it hung")]
    {
        let setup = Setup { workers, ..setup("id = 'Unused-v0'", 2) };
        let source = Source::Native(Arc::new(Flawed { hangs, seed: 0 }));
        let shard = Shard::start(setup, source, &Interrupt::default()).unwrap();
        let mut harness = Harness::new(shard, &ASSIGNMENT);
        assert_eq!(harness.rollout(2).outcomes[1], Outcome::Void);
        let message = harness.collector.take_fault().unwrap().unwrap().message;
        assert!(message.starts_with(&format!("env 1 failed in step: {cause}")), "{message}");
        harness.collector.build(&Assignment { first_seed: 200, ..ASSIGNMENT }).unwrap();
        assert_eq!(harness.rollout(2).outcomes, [Outcome::Running; 4]);
    }
}
