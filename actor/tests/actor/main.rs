//! Real Python processes, running `counting.py`. `TROUPE_TEST_PYTHON` chooses their interpreter.

mod collecting;
mod hosting;

use troupe_actor::Interrupt;
use troupe_actor::python::{HostOptions, Hosts, Sizes};
use troupe_common::config::Config;
use troupe_common::scenes::Assignment;

const ENVS: usize = 4;
const ASSIGNMENT: Assignment =
    Assignment { id: 0, scenes: Vec::new(), first_index: 0, first_seed: 100 };

/// `env` is the rest of the config's table of that name.
fn config(env: &str) -> Config {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/actor");
    Config::parse(&format!("[env]\npath = {folder:?}\n{env}"), &[]).unwrap()
}

fn sizes(envs: usize) -> Sizes {
    Sizes { envs, max_group: 64, min_groups: 2 }
}

fn hosts(config: &Config) -> Hosts {
    let python = std::env::var("TROUPE_TEST_PYTHON").unwrap_or(env!("TROUPE_VENV_PYTHON").into());
    let options =
        HostOptions { python: python.into(), processes: 2, device: "cpu".into(), data_root: None };
    Hosts::start(&config.env, &options, &Interrupt::default()).unwrap()
}
