//! The fleet's rules, with no sockets and a made-up clock.

mod exams;
mod ledger;
mod roster;
mod simulation;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() }
}
