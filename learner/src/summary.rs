//! Where a run stands when its learner exits.

use std::collections::BTreeMap;

use serde::Serialize;
use troupe_common::config::Config;
use troupe_store::{Counters, Evaluation, Metrics, UpdateMetrics};

use crate::fleet::Fleet;
use crate::training::schedule;

#[derive(Serialize)]
pub struct Summary {
    /// Whether the budget is spent.
    pub finished: bool,
    #[serde(flatten)]
    pub metrics: Metrics,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm_up_steps: Option<u64>,
    /// Absent if the network was never built.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights_sha256: Option<String>,
    /// The latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evaluation: Option<Evaluation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best: Option<Evaluation>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub steps_by_scene: BTreeMap<String, u64>,
    /// Those of envs that have several scenes, and do not say which they are in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps_in_unnamed_scenes: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scenes_set_aside: Vec<String>,
    /// The episodes in each present env's scenes, by its index.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub episodes_by_env: BTreeMap<u32, u64>,
}

impl Summary {
    pub(crate) fn new(
        config: &Config,
        counters: &Counters,
        latest: Option<UpdateMetrics>,
        fleet: &Fleet,
    ) -> Self {
        let steps_by_scene = counters.steps_by_scene();
        let unnamed = counters.step - steps_by_scene.values().sum::<u64>();
        let members = fleet.members().values();
        Self {
            finished: schedule::budget_is_spent(config, counters),
            metrics: Metrics::new(counters, latest),
            warm_up_steps: Some(counters.warm_up_steps).filter(|&steps| steps > 0),
            weights_sha256: None,
            evaluation: counters.evaluation.clone(),
            best: None,
            steps_in_unnamed_scenes: (unnamed > 0 && !steps_by_scene.is_empty()).then_some(unnamed),
            steps_by_scene,
            scenes_set_aside: fleet.scenes_aside().map(|scene| scene.name.clone()).collect(),
            episodes_by_env: members
                .filter_map(|member| Some((member.first_index()?..).zip(member.episodes.clone())))
                .flatten()
                .collect(),
        }
    }
}
