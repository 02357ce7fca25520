//! An actor's life: join, build what is assigned, and collect against credits until told to stop.

use std::collections::VecDeque;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use tch::Device;
use troupe_common::config::{Config, DeviceChoice};
use troupe_common::rollout::Credit;
use troupe_common::scenes::Assignment;
use troupe_common::wire::{RolloutFormat, encode_space};
use troupe_policy::runtime;
use troupe_proto::PROTOCOL;
use troupe_proto::v1::{self as proto, join_request::Message};

use crate::collector::Collector;
use crate::interrupt::Interrupt;
use crate::link::{Link, Order};
use crate::policies::Policies;
use crate::python::{HostOptions, Hosts, Sizes, default_interpreter};
use crate::shard::Shard;

/// What differs from host to host. Whatever is unset comes from the learner's config.
pub struct Options {
    /// `HOST:PORT`
    pub learner: String,
    pub name: String,
    pub envs: Option<usize>,
    pub cores: usize,
    pub python: Option<PathBuf>,
    pub device: Option<DeviceChoice>,
    pub data_root: Option<PathBuf>,
}

/// How an actor ended, once it had joined.
pub enum Ending {
    /// By the learner's word, or by `interrupt`.
    Stopped,
    /// The learner knows of this too, unless it has gone itself.
    Failed(anyhow::Error),
}

pub fn run(options: &Options, interrupt: &Interrupt) -> Result<Ending> {
    let hello = proto::Hello {
        protocol: PROTOCOL,
        name: options.name.clone(),
        envs: options.envs.unwrap_or(0) as u32,
    };
    let (link, config) = match Link::join(&options.learner, hello, interrupt) {
        Err(_) if interrupt.is_set() => return Ok(Ending::Stopped),
        joined => joined?,
    };
    tracing::info!("joined the learner at {}", options.learner);

    let Err(error) = Actor { options, config: &config, link: &link, interrupt }.work();
    if !interrupt.is_set() {
        // Whatever the learner answers, this error is the cause.
        let _ = link.close(Some(format!("{error:#}")));
        return Ok(Ending::Failed(error));
    }
    Ok(link.close(None).map_or_else(Ending::Failed, |()| Ending::Stopped))
}

struct Actor<'a> {
    options: &'a Options,
    config: &'a Config,
    link: &'a Link,
    interrupt: &'a Interrupt,
}

impl Actor<'_> {
    /// Ends only by an error, which an interrupt also is.
    fn work(&self) -> Result<std::convert::Infallible> {
        let Self { options, config, link, interrupt } = self;
        let device = runtime::select_device(options.device.unwrap_or(config.fleet.device))?;
        runtime::configure(1);
        let envs = options.envs.unwrap_or(config.fleet.envs);
        let host_options = HostOptions {
            python: options.python.clone().unwrap_or_else(|| default_interpreter(&config.env)),
            // One core is for inference.
            processes: config.fleet.workers.unwrap_or(options.cores - 1).clamp(1, envs),
            device: match device {
                Device::Cuda(index) => DeviceChoice::Cuda(index).to_string(),
                _ => DeviceChoice::Cpu.to_string(),
            },
            data_root: options.data_root.clone(),
        };
        let mut hosts = Hosts::start(&config.env, &host_options, interrupt)?;
        link.tell(Message::Catalogue(proto::Catalogue { scenes: hosts.catalogue().to_vec() }));

        let mut assignment = loop {
            interrupt.check()?;
            if let Some(Order::Assign(assignment)) = link.next_order(true) {
                break assignment;
            }
        };
        // On one core nothing can overlap, and one large group is cheaper than two small ones.
        let sizes = Sizes { envs, max_group: config.ppo.batch, min_groups: options.cores.min(2) };
        loop {
            let shard = hosts.build(&assignment, sizes)?;
            assignment = self.collect(shard, &assignment, device)?;
        }
    }

    /// Returns the next assignment, once every credit for this one is honoured.
    fn collect(
        &self,
        shard: impl Shard,
        assignment: &Assignment,
        device: Device,
    ) -> Result<Assignment> {
        let Self { config, link, interrupt, .. } = self;
        let spaces = shard.spaces().clone();
        let groups = shard.groups().to_vec();
        tracing::info!(
            "running {} envs on {} scene(s)",
            groups.iter().sum::<usize>(),
            assignment.scenes.len()
        );
        link.tell(Message::Ready(proto::Ready {
            assignment: assignment.id,
            observation_space: Some(encode_space(spaces.observation().tree())),
            action_space: Some(encode_space(spaces.action().tree())),
            groups: groups.iter().map(|&envs| envs as u32).collect(),
        }));

        let format = RolloutFormat::new(config, spaces.clone());
        let mut policies = Policies::new(config.network.clone(), spaces, device);
        let mut collector = Collector::new(shard, config.ppo.rollout, assignment.first_seed.into());
        let mut waiting: VecDeque<Credit> = VecDeque::new();
        // The credit that each group is collecting against.
        let mut in_use: Vec<Option<u64>> = vec![None; groups.len()];
        let mut next_assignment = None;
        loop {
            interrupt.check()?;
            while let Some(index) = waiting.iter().position(|credit| in_use[credit.group].is_none())
                && let Some(weights) = link.weights()
                && weights.version >= waiting[index].version
                && let Some(credit) = waiting.remove(index)
            {
                collector.start(credit.group, policies.load(&weights)?)?;
                in_use[credit.group] = Some(credit.id);
            }
            if collector.is_idle()
                && waiting.is_empty()
                && let Some(assignment) = next_assignment.take()
            {
                return Ok(assignment);
            }
            match link.next_order(collector.is_idle()) {
                Some(Order::Collect(credit)) => {
                    ensure!(credit.group < groups.len(), "the learner sent credit for no group");
                    waiting.push_back(credit);
                }
                Some(Order::Assign(assignment)) => next_assignment = Some(assignment),
                Some(Order::NewWeights) => {}
                None => {
                    if let Some((group, rollout)) = collector.advance()? {
                        let credit = in_use[group].take().expect("a rollout starts with a credit");
                        link.push(credit, format.encode(rollout), interrupt);
                    }
                }
            }
        }
    }
}
