//! Python envs, in child processes that share their arrays with the actor.
//!
//! A step costs each host one wake-up however many envs it has. `python/troupe/host` is the other
//! side.

mod host;
mod interpreter;
mod plan;
mod process_group;
mod shared_memory;

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use troupe_common::config::EnvConfig;
use troupe_common::scenes::Assignment;
use troupe_common::schema::{SpaceTrees, Spaces};

use self::host::Host;
pub use self::interpreter::default_interpreter;
pub use self::plan::Sizes;
use self::plan::{Plan, UnitSize};
use self::process_group::ProcessGroup;
use self::shared_memory::GroupMemory;
use crate::Interrupt;
use crate::shard::{Shard, View};

/// How long envs get to close before they are killed.
const CLOSING_TIME: Duration = Duration::from_secs(2);

pub struct HostOptions {
    pub python: PathBuf,
    pub processes: usize,
    /// For the factory.
    pub device: String,
    pub data_root: Option<PathBuf>,
}

/// Python processes that have imported the env's code.
pub struct Hosts {
    hosts: Vec<Host>,
    memory: File,
    catalogue: Vec<String>,
    unit_size: UnitSize,
    _group: ProcessGroup,
}

#[derive(Deserialize)]
struct Loaded {
    scenes: Vec<String>,
    takes_num_envs: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Built {
    Spaces(Vec<SpaceTrees>),
    /// The factory made this many envs, which was not the plan.
    UnitSize(usize),
}

impl Hosts {
    pub fn start(env: &EnvConfig, options: &HostOptions, interrupt: &Interrupt) -> Result<Self> {
        let group = ProcessGroup::new().context("cannot start /bin/sh to watch over the envs")?;
        let memory = shared_memory::create().context("cannot create shared memory")?;
        let hosts = (0..options.processes)
            .map(|_| Host::spawn(&options.python, &group, &memory, interrupt.clone()))
            .collect::<Result<_>>()?;
        let mut this = Self {
            hosts,
            memory,
            catalogue: Vec::new(),
            unit_size: UnitSize::Fixed(1),
            _group: group,
        };

        let text = |path: &PathBuf| path.to_string_lossy().into_owned();
        let wrappers: Vec<_> = (env.wrappers.iter())
            .map(|wrapper| json!({ "id": wrapper.id, "kwargs": to_json(&wrapper.kwargs.clone().into()) }))
            .collect();
        let request = json!({
            "method": "load",
            "env": { "id": env.id, "factory": env.factory, "wrappers": wrappers, "kwargs": to_json(&env.kwargs.clone().into()) },
            "paths": options.data_root.iter().chain(&env.path).map(text).collect::<Vec<_>>(),
            "context": { "device": options.device, "data_root": options.data_root.as_ref().map(text) },
        });
        let loaded: Loaded = this.ask_all(|_| request.clone())?.swap_remove(0);
        this.catalogue = loaded.scenes;
        if loaded.takes_num_envs {
            this.unit_size = UnitSize::AsAsked;
        }
        Ok(this)
    }

    /// The scenes that the factory lists.
    pub fn catalogue(&self) -> &[String] {
        &self.catalogue
    }

    /// Makes and resets envs, in place of any earlier ones. A vector env of fixed size may force
    /// other `sizes`.
    pub fn build(&mut self, assignment: &Assignment, sizes: Sizes) -> Result<PythonShard<'_>> {
        let mut is_second_plan = false;
        let (plan, spaces) = 'plan: loop {
            let plan = Plan::new(assignment, sizes, self.hosts.len(), self.unit_size)?;
            let mut spaces = Vec::new();
            for built in
                self.ask_all(|host| json!({ "method": "build", "units": plan.units_of(host) }))?
            {
                match built {
                    Built::Spaces(trees) => spaces.extend(trees),
                    Built::UnitSize(_) if is_second_plan => {
                        bail!(
                            "the factory must make `num_envs` envs, or the same number every time"
                        )
                    }
                    Built::UnitSize(size) => {
                        (self.unit_size, is_second_plan) = (UnitSize::Fixed(size), true);
                        continue 'plan;
                    }
                }
            }
            break (plan, common_spaces(spaces)?);
        };

        let memory = shared_memory::map_groups(&self.memory, &plan.groups, spaces.observation())
            .context("cannot map shared memory for the envs")?;
        let layouts: Vec<_> = memory.iter().map(GroupMemory::layout).collect();
        self.ask_all::<()>(|_| json!({ "method": "attach", "groups": layouts }))?;
        Ok(PythonShard {
            hosts: &mut self.hosts,
            hosts_of_group: (0..plan.groups.len()).map(|group| plan.hosts_of(group)).collect(),
            groups: plan.groups,
            spaces,
            memory,
        })
    }

    /// All hosts work at once.
    fn ask_all<T: DeserializeOwned>(&mut self, request: impl Fn(usize) -> Value) -> Result<Vec<T>> {
        for (index, host) in self.hosts.iter_mut().enumerate() {
            host.send(request(index))?;
        }
        self.hosts.iter_mut().map(Host::receive).collect()
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        self.hosts.iter().for_each(Host::hang_up);
        let deadline = Instant::now() + CLOSING_TIME;
        self.hosts.iter_mut().for_each(|host| host.end_by(deadline));
    }
}

fn common_spaces(trees: Vec<SpaceTrees>) -> Result<Spaces> {
    let mut all = trees.into_iter().map(Spaces::try_from);
    let first = all.next().expect("a plan has a unit")?;
    for other in all {
        first.check_same(&other?).context("the envs do not all have the same spaces")?;
    }
    Ok(first)
}

fn to_json(value: &toml::Value) -> Value {
    match value {
        toml::Value::Float(number) if !number.is_finite() => {
            json!({ "$float": number.to_string() })
        }
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.iter().map(to_json).collect(),
        toml::Value::Table(table) => {
            table.iter().map(|(key, value)| (key, to_json(value))).collect()
        }
        plain => json!(plain),
    }
}

pub struct PythonShard<'a> {
    hosts: &'a mut [Host],
    hosts_of_group: Vec<Vec<usize>>,
    groups: Vec<usize>,
    spaces: Spaces,
    memory: Vec<GroupMemory>,
}

impl Shard for PythonShard<'_> {
    fn spaces(&self) -> &Spaces {
        &self.spaces
    }

    fn groups(&self) -> &[usize] {
        &self.groups
    }

    fn begin_step(&mut self, group: usize, actions: &[i64]) -> Result<()> {
        self.memory[group].lend(actions);
        self.hosts_of_group[group].iter().try_for_each(|&host| self.hosts[host].send(group))
    }

    fn finish_step(&mut self, group: usize) -> Result<()> {
        self.hosts_of_group[group].iter().try_for_each(|&host| self.hosts[host].receive::<()>())?;
        self.memory[group].take_back();
        Ok(())
    }

    fn view(&self, group: usize) -> View<'_> {
        self.memory[group].view()
    }
}
