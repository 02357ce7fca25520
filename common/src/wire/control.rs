//! The small messages of the control stream.

use troupe_proto::v1 as proto;

use super::WireError;
use crate::rollout::{Credit, Version};
use crate::scenes::{Assignment, Scene};

impl From<Version> for proto::Version {
    fn from(Version { start, update }: Version) -> Self {
        Self { start, update }
    }
}

impl TryFrom<Option<proto::Version>> for Version {
    type Error = WireError;

    fn try_from(version: Option<proto::Version>) -> Result<Self, WireError> {
        let proto::Version { start, update } = version.ok_or(WireError::Missing("version"))?;
        Ok(Self { start, update })
    }
}

impl From<Credit> for proto::Credit {
    fn from(credit: Credit) -> Self {
        Self { id: credit.id, group: credit.group as u32, version: Some(credit.version.into()) }
    }
}

impl TryFrom<proto::Credit> for Credit {
    type Error = WireError;

    fn try_from(credit: proto::Credit) -> Result<Self, WireError> {
        Ok(Self {
            id: credit.id,
            group: credit.group as usize,
            version: credit.version.try_into()?,
        })
    }
}

impl From<Assignment> for proto::Assignment {
    fn from(assignment: Assignment) -> Self {
        let scenes = assignment.scenes.into_iter();
        Self {
            id: assignment.id,
            scenes: scenes.map(|Scene { id, name }| proto::Scene { id, name }).collect(),
            first_index: assignment.first_index,
            first_seed: assignment.first_seed,
        }
    }
}

impl From<proto::Assignment> for Assignment {
    fn from(assignment: proto::Assignment) -> Self {
        let scenes = assignment.scenes.into_iter();
        Self {
            id: assignment.id,
            scenes: scenes.map(|proto::Scene { id, name }| Scene { id, name }).collect(),
            first_index: assignment.first_index,
            first_seed: assignment.first_seed,
        }
    }
}
