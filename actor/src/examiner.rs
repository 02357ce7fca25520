//! An evaluation that the learner has asked for. It has its own thread and its own envs, so the
//! actor goes on collecting, and training's episodes are not disturbed.

use std::thread::JoinHandle;

use anyhow::Result;
use troupe_common::config::Config;
use troupe_common::rollout::{Score, Weights};
use troupe_common::spaces::Spaces;
use troupe_policy::runtime;

use crate::evaluation::{Evaluation, Summary};
use crate::link::Courier;
use crate::policies::Policies;
use crate::{Interrupt, Site};

/// Dropping it calls the job off.
pub struct Examiner {
    cancel: Interrupt,
    thread: Option<JoinHandle<()>>,
}

impl Examiner {
    pub fn start(mut courier: Courier, config: Config, spaces: Spaces, site: Site) -> Result<Self> {
        let cancel = Interrupt::default();
        let interrupt = cancel.clone();
        let thread = std::thread::Builder::new().name("troupe-eval".into()).spawn(move || {
            runtime::configure(1);
            let weights = courier.fetch_weights(&interrupt);
            let score =
                weights.and_then(|weights| score(&config, spaces, &weights, &site, &interrupt));
            courier.deliver(score.map_err(|error| format!("{error:#}")), &interrupt);
        })?;
        Ok(Self { cancel, thread: Some(thread) })
    }
}

impl Drop for Examiner {
    fn drop(&mut self) {
        self.cancel.set();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn score(
    config: &Config,
    spaces: Spaces,
    weights: &Weights,
    site: &Site,
    interrupt: &Interrupt,
) -> Result<Score> {
    let snapshot =
        Policies::new(config.network.clone(), spaces.clone(), site.device).load(weights)?;
    let evaluation = Evaluation { config, spaces: &spaces, snapshot, scenes: &[], site, interrupt };
    Ok(Summary::of(&evaluation.play(&mut |_, _| {})?.played).score())
}
