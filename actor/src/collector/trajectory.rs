//! An unbroken run of one env's steps, within one episode.

use std::io::{self, Write};
use std::path::Path;

use bytemuck::bytes_of;
use troupe_common::rollout::{Outcome, Rollout};
use troupe_common::space::DType;
use troupe_common::spaces::Spaces;

use super::spool::Spool;

/// The columns that follow the inputs and the action's leaves, in the order of [`Trajectory::push`].
const SCALARS: [(&str, DType); 5] = [
    ("reward", DType::Float32),
    ("terminated", DType::Bool),
    ("truncated", DType::Bool),
    ("log_prob", DType::Float32),
    ("value", DType::Float32),
];

/// Something that every step has.
#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub dtype: DType,
    /// Of one step.
    pub shape: Vec<usize>,
}

impl Column {
    /// The policy's inputs come first.
    pub fn all(spaces: &Spaces) -> Vec<Column> {
        let leaves = spaces.observation().leaves().iter().chain(spaces.action().leaves());
        let leaves = leaves.map(|(path, leaf)| (path.as_str(), leaf.dtype(), leaf.shape()));
        (leaves.chain(SCALARS.map(|(name, dtype)| (name, dtype, &[][..]))))
            .map(|(name, dtype, shape)| Column { name: name.into(), dtype, shape: shape.into() })
            .collect()
    }
}

pub struct Trajectory {
    /// Counted over the shard's groups.
    pub env: usize,
    pub episode_id: u64,
    pub scene: Option<u32>,
    /// Of the weights behind its first step.
    pub update: u64,
    pub steps: u64,
    /// Whether its first step is the episode's first.
    pub opens_episode: bool,
    /// Of its last step.
    pub outcome: Outcome,
    /// What its last step led to, leaf by leaf.
    pub final_observation: Vec<Vec<u8>>,
    columns: Vec<Spool>,
}

impl Trajectory {
    /// Empty, for the env on `row` of a round's rollout.
    pub(super) fn new(env: usize, opens_episode: bool, round: &Rollout, row: usize) -> Self {
        Self {
            env,
            episode_id: round.episode_ids[row],
            scene: round.scene_ids[row].try_into().ok(),
            update: round.version.update,
            steps: 0,
            opens_episode,
            outcome: Outcome::Running,
            final_observation: Vec::new(),
            columns: Vec::new(),
        }
    }

    pub fn is_whole_episode(&self) -> bool {
        self.opens_episode && self.outcome.ends_episode()
    }

    /// Writes every step's bytes of one of [`Column::all`]. Actions are as the env takes them.
    pub fn copy_column(&self, column: usize, output: &mut impl Write) -> io::Result<()> {
        self.columns[column].copy_to(output)
    }

    /// `actions` are the round's, as the envs took them.
    pub(super) fn push(
        &mut self,
        round: &Rollout,
        row: usize,
        actions: &[Vec<u8>],
        spill: &Path,
    ) -> io::Result<()> {
        (self.steps, self.outcome) = (self.steps + 1, round.outcomes[row]);
        let scalars = [
            bytes_of(&round.rewards[row]),
            &[(self.outcome == Outcome::Terminated).into()],
            &[(self.outcome == Outcome::Truncated).into()],
            bytes_of(&round.log_probs[row]),
            bytes_of(&round.values[row]),
        ];
        self.columns
            .resize_with(round.observations.len() + actions.len() + SCALARS.len(), Spool::default);
        let values = row_of(&round.observations, round.envs, row)
            .chain(row_of(actions, round.envs, row))
            .chain(scalars);
        self.columns
            .iter_mut()
            .zip(values)
            .try_for_each(|(column, bytes)| column.push(bytes, spill))
    }
}

/// One env's part of each of a group's leaves.
pub(super) fn row_of(
    leaves: &[impl AsRef<[u8]>],
    envs: usize,
    row: usize,
) -> impl Iterator<Item = &[u8]> {
    leaves
        .iter()
        .map(AsRef::as_ref)
        .map(move |leaf| &leaf[row * (leaf.len() / envs)..][..leaf.len() / envs])
}
