//! An actor's life: one lease after another, until the run is complete or no learner can be found.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tch::Device;
use troupe_common::config::DeviceChoice;
use troupe_common::dial::Destination;
use troupe_common::scenes::Assignment;
use troupe_policy::runtime;
use troupe_proto::PROTOCOL;
use troupe_proto::v1::{self as proto, join_request::Message};

use crate::collector::Collector;
use crate::interrupt::Interrupt;
use crate::link::{Link, Parting};
use crate::meter::{Meter, Phase};
use crate::shift::Shift;
use crate::site::Site;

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
        let site = Site {
            python: options.python.clone(),
            data_root: options.data_root.clone(),
            device,
            env_devices: options.env_devices.clone(),
            cores: options.cores,
        };
        let setup = site.for_training(&link.config, options.envs.unwrap_or(link.config.fleet.envs));
        self.collector.take_if(|collector| *collector.shard().setup() != setup);
        let collector = match &mut self.collector {
            Some(collector) => collector,
            none => none.insert(Collector::launch(setup, self.meter.clone(), interrupt)?),
        };
        Shift::new(link, collector, &mut self.held, site).work()
    }
}
