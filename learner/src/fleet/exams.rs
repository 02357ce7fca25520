//! Who plays an evaluation. There is one at a time, and it passes to another actor if one fails it.

use std::collections::BTreeMap;

use troupe_common::rollout::Weights;

use super::{Lease, Member};

/// The actors that may fail one evaluation, or leave during it. It may be what ends them.
const MAX_ATTEMPTS: usize = 3;

pub struct Exam {
    pub weights: Weights,
    pub examiner: Option<Lease>,
    tried: Vec<Lease>,
    last_failure: String,
}

pub enum Next {
    Ask(Lease),
    /// With the cause.
    GiveUp(String),
}

impl Exam {
    pub fn new(weights: Weights) -> Self {
        Self { weights, examiner: None, tried: Vec::new(), last_failure: String::new() }
    }

    pub fn fail(&mut self, cause: String) {
        self.tried.extend(self.examiner.take());
        self.last_failure = cause;
    }

    pub fn poll(&mut self, members: &BTreeMap<Lease, Member>) -> Option<Next> {
        if self.examiner.is_some() {
            return None;
        }
        let untried = || members.iter().filter(|(lease, _)| !self.tried.contains(lease));
        if self.tried.len() >= MAX_ATTEMPTS || (!members.is_empty() && untried().next().is_none()) {
            return Some(Next::GiveUp(self.last_failure.clone()));
        }
        let ready = untried().filter(|(_, member)| member.is_ready);
        self.examiner =
            ready.min_by_key(|(_, member)| member.is_straggler).map(|(&lease, _)| lease);
        self.examiner.map(Next::Ask)
    }
}
