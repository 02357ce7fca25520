//! An actor's life: one lease after another, until the run is complete or no learner can be found.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tch::Device;
use troupe_common::config::{Config, DeviceChoice};
use troupe_common::dial::Destination;
use troupe_common::scenes::Assignment;
use troupe_policy::runtime;
use troupe_proto::PROTOCOL;
use troupe_proto::v1::{self as proto, join_request::Message};

use crate::collector::Collector;
use crate::envs::{Setup, Shard, Sizes, Source};
use crate::interrupt::Interrupt;
use crate::link::{Link, Parting};
use crate::meter::{Meter, Phase};
use crate::shift::Shift;

/// What differs from host to host. Whatever is unset comes from the learner's config.
pub struct Options {
    pub learner: Destination,
    /// How long to go on trying while there is no learner.
    pub patience: Duration,
    pub name: String,
    /// Whether the learner's own `troupe train` started it.
    pub is_local: bool,
    pub envs: Option<usize>,
    pub cores: usize,
    pub python: Option<PathBuf>,
    pub device: Option<DeviceChoice>,
    pub env_devices: Option<Vec<String>>,
    pub data_root: Option<PathBuf>,
}

pub enum Ending {
    /// By the learner's word, or by `interrupt`.
    Stopped,
    /// It has given up looking for a learner.
    Alone(String),
    /// The learner knows of this too, unless it has gone itself.
    Failed(anyhow::Error),
}

/// What outlasts a lease, so that a break in the network or a restart of the learner costs no loading.
#[derive(Default)]
struct Belongings {
    device: Option<Device>,
    collector: Option<Collector>,
    held: Option<Assignment>,
    meter: Meter,
    /// The id of the run, once that has had an update.
    run: Option<String>,
}

/// An error is one that no learner knows of.
pub fn run(options: &Options, interrupt: &Interrupt) -> Result<Ending> {
    let network =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let mut belongings = Belongings::default();
    loop {
        let hello = proto::Hello {
            protocol: PROTOCOL,
            name: options.name.clone(),
            envs: options.envs.unwrap_or(0) as u32,
            is_local: options.is_local,
            run: belongings.run.clone().unwrap_or_default(),
            held: belongings.held.clone().map(Into::into),
        };
        belongings.meter.enter(Phase::Untimed);
        let link = match Link::join(&network, options, &hello, &belongings.meter, interrupt) {
            Ok(link) => link,
            Err(Parting::Refused(error)) => return Err(error),
            Err(Parting::Lost(cause)) => return Ok(Ending::Alone(cause)),
            Err(Parting::Done) => return Ok(Ending::Stopped),
        };
        let Options { learner, cores, .. } = options;
        tracing::info!(cores, "joined the learner at {}, with {cores} core(s)", learner.address);

        if let Err(error) = belongings.work(&link, options, interrupt)
            && !interrupt.is_set()
        {
            link.tell(Message::Failure(proto::Failure { message: format!("{error:#}") }));
            link.close();
            return Ok(Ending::Failed(error));
        }
        if link.weights().is_some_and(|weights| weights.version.update > 0) {
            belongings.run = Some(link.run.clone());
        }
        match link.close() {
            Parting::Refused(error) => return Ok(Ending::Failed(error)),
            Parting::Lost(cause) if !interrupt.is_set() => {
                tracing::info!("lost the learner: {cause}")
            }
            _ => return Ok(Ending::Stopped),
        }
        // Such a run has no checkpoint. It may start over, and hand out the same seeds again.
        if belongings.run.is_none() {
            (belongings.collector, belongings.held) = (None, None);
        }
    }
}

impl Belongings {
    fn work(&mut self, link: &Link, options: &Options, interrupt: &Interrupt) -> Result<()> {
        let device = match self.device {
            Some(device) => device,
            None => {
                let device =
                    runtime::select_device(options.device.unwrap_or(link.config.fleet.device))?;
                runtime::configure(1);
                *self.device.insert(device)
            }
        };
        let setup = setup(options, &link.config, device);
        self.collector.take_if(|collector| *collector.shard().setup() != setup);
        let collector = match &mut self.collector {
            Some(collector) => collector,
            none => {
                let source = Source::of(&setup)?;
                none.insert(Collector::new(
                    Shard::start(setup, source, interrupt)?,
                    self.meter.clone(),
                ))
            }
        };
        Shift::new(link, collector, &mut self.held, device).work()
    }
}

fn setup(options: &Options, config: &Config, device: Device) -> Setup {
    let Config { env, fleet, ppo, limits, .. } = config;
    let own_device = match device {
        Device::Cuda(index) => DeviceChoice::Cuda(index),
        _ => DeviceChoice::Cpu,
    };
    let devices = options.env_devices.as_ref().or(fleet.env_devices.as_ref());
    Setup {
        env: env.clone(),
        python: options.python.clone(),
        data_root: options.data_root.clone(),
        // One core is for inference.
        workers: fleet.workers.unwrap_or(options.cores - 1),
        devices: devices.cloned().unwrap_or(vec![own_device.to_string()]),
        sizes: Sizes {
            envs: options.envs.unwrap_or(fleet.envs),
            max_group: ppo.batch,
            // On one core nothing can overlap, and one large group is cheaper than two small ones.
            min_groups: options.cores.min(2),
        },
        order: fleet.scene_order,
        limits: *limits,
    }
}
