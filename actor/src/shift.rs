//! An actor's work under one lease: build what is assigned, and collect against credits.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use anyhow::{Result, ensure};
use troupe_common::rollout::{Credit, Rollout};
use troupe_common::scenes::{Assignment, distinct};
use troupe_common::wire::RolloutFormat;
use troupe_proto::v1::{self as proto, join_request::Message};

use crate::Site;
use crate::collector::Collector;
use crate::envs::Fault;
use crate::examiner::Examiner;
use crate::link::{Link, Order};
use crate::meter::Phase;
use crate::policies::{Behaviour, Policies};

pub struct Shift<'a> {
    link: &'a Link<'a>,
    collector: &'a mut Collector,
    /// The last assignment that was built.
    held: &'a mut Option<Assignment>,
    site: Site,
    examiner: Option<Examiner>,
    next_assignment: Option<Assignment>,
    /// Present while the envs are in working order.
    tools: Option<(Policies, RolloutFormat)>,
    /// Each with the time of its coming.
    waiting: VecDeque<(Credit, Instant)>,
    /// By group.
    in_use: HashMap<usize, (Credit, Instant)>,
}

impl<'a> Shift<'a> {
    pub fn new(
        link: &'a Link,
        collector: &'a mut Collector,
        held: &'a mut Option<Assignment>,
        site: Site,
    ) -> Self {
        let (waiting, in_use) = Default::default();
        Self {
            link,
            collector,
            held,
            site,
            examiner: None,
            next_assignment: None,
            tools: None,
            waiting,
            in_use,
        }
    }

    /// Goes on until the link is over, and leaves the collector idle.
    pub fn work(mut self) -> Result<()> {
        let scenes = self.collector.shard().catalogue().iter().cloned().map(Into::into).collect();
        let fingerprints = self.collector.shard().fingerprints().clone();
        self.link.tell(Message::Catalogue(proto::Catalogue { scenes, fingerprints }));
        while !self.link.is_over() {
            self.start_rollouts()?;
            let can_build = self.collector.is_idle()
                && self.next_assignment.is_some()
                && (self.waiting.is_empty() || self.tools.is_none());
            let must_wait = self.collector.is_idle() && !can_build;
            if must_wait {
                self.collector.meter.enter(match (&self.tools, self.waiting.front()) {
                    (None, _) => Phase::Untimed,
                    (_, None) => Phase::Idle,
                    // Only the weights are missing.
                    (_, Some(_)) => Phase::Network,
                });
            }
            match self.link.next_order(must_wait) {
                Some(Order::Collect(credit, came)) => {
                    let groups = self.collector.shard().groups().len();
                    ensure!(credit.group < groups, "the learner sent credit for no group");
                    self.waiting.push_back((credit, came));
                }
                Some(Order::Assign(assignment)) => self.next_assignment = Some(assignment),
                Some(Order::NewWeights) => {}
                Some(Order::Evaluate) => self.evaluate()?,
                None if can_build => self.build()?,
                None => self.advance()?,
            }
        }
        // Nobody will take these rollouts, but their episodes can go on under the next lease.
        while !self.collector.is_idle() {
            self.link.interrupt.check()?;
            self.collector.advance()?;
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<()> {
        ensure!(self.held.is_some(), "the learner asked for an evaluation before any assignment");
        let (mut config, shard) = (self.link.config.clone(), self.collector.shard());
        // A host that runs few envs may have no room for many more.
        config.eval.envs = config.eval.envs.min(shard.groups().iter().sum());
        let spaces = shard.spaces().clone();
        self.examiner =
            Some(Examiner::start(self.link.courier(), config, spaces, self.site.clone())?);
        Ok(())
    }

    fn build(&mut self) -> Result<()> {
        let Some(assignment) = self.next_assignment.take() else { return Ok(()) };
        self.collector.build(&assignment)?;
        if self.report_fault()? {
            return Ok(());
        }
        let (config, ready) = (&self.link.config, self.collector.shard().ready(assignment.id));
        let envs = ready.groups.iter().sum::<usize>();
        match distinct(&assignment.scenes).len() {
            0 => tracing::info!("running {envs} envs"),
            scenes => tracing::info!("running {envs} envs on {scenes} scene(s)"),
        }
        if self.held.is_none() && assignment.first_index == 0 {
            self.collector.shard().notices().iter().for_each(|notice| tracing::warn!("{notice}"));
        }
        self.tools.get_or_insert_with(|| {
            let policies =
                Policies::new(config.network.clone(), ready.spaces.clone(), self.site.device);
            (policies, RolloutFormat::new(config, ready.spaces.clone()))
        });
        self.link.tell(Message::Ready(ready.into()));
        *self.held = Some(assignment);
        Ok(())
    }

    fn start_rollouts(&mut self) -> Result<()> {
        while !self.collector.shard().has_failed()
            && let Some((policies, format)) = &mut self.tools
            && let Some(index) =
                self.waiting.iter().position(|(c, _)| !self.in_use.contains_key(&c.group))
            && let Some(weights) = self.link.weights()
            && weights.version >= self.waiting[index].0.version
            && let Some((credit, came)) = self.waiting.remove(index)
        {
            self.collector.meter.enter(Phase::Inference);
            let behaviour = match weights.version.update < self.link.config.ppo.warm_up_updates() {
                true => Behaviour::Random,
                false => Behaviour::Sampled(policies.load(&weights)?),
            };
            self.collector.start(credit.group, behaviour, format.steps);
            let credit = Credit { version: weights.version, ..credit };
            self.in_use.insert(credit.group, (credit, came));
        }
        Ok(())
    }

    fn advance(&mut self) -> Result<()> {
        let Some((group, mut rollout)) = self.collector.advance()? else { return Ok(()) };
        let (credit, came) = self.in_use.remove(&group).expect("a rollout starts with a credit");
        let (_, format) = self.tools.as_ref().expect("a rollout starts with tools");
        if self.collector.shard().has_failed() && rollout.transition_scenes().next().is_none() {
            self.waiting.push_front((credit, came));
        } else {
            // A random rollout has no state, next values or version of its own.
            rollout.state.resize(rollout.envs * format.state_width, 0.0);
            rollout.next_values.resize(rollout.values.len(), 0.0);
            let rollout = format.encode(Rollout { version: credit.version, ..rollout });
            self.collector.meter.enter(Phase::Network);
            self.link.push(credit.id, came.elapsed(), rollout);
        }
        if self.collector.is_idle() {
            self.report_fault()?;
        }
        Ok(())
    }

    /// Tells whether there was one. The learner answers it with a new assignment.
    fn report_fault(&mut self) -> Result<bool> {
        let Some(Fault { message, scenes, host_works, .. }) = self.collector.take_fault()? else {
            return Ok(false);
        };
        tracing::info!("{}", message.trim_end());
        self.link.tell(Message::Fault(proto::Fault { message, scenes, host_works }));
        (self.tools, self.next_assignment) = (None, None);
        Ok(true)
    }
}
