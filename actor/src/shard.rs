//! The one interface through which any kind of env is stepped.

use anyhow::Result;
use troupe_common::rollout::Outcome;
use troupe_common::schema::Spaces;

/// An actor's envs, already reset, in groups that each step as a batch.
///
/// A step is begun and finished apart, so that one group's inference can run while another group
/// steps. Steps must be finished in the order that they were begun.
pub trait Shard {
    fn spaces(&self) -> &Spaces;

    /// The number of envs in each group.
    fn groups(&self) -> &[usize];

    /// `actions` has one index for each env, counted from zero.
    fn begin_step(&mut self, group: usize, actions: &[i64]) -> Result<()>;

    fn finish_step(&mut self, group: usize) -> Result<()>;

    /// Only for a group that is not in mid-step.
    fn view(&self, group: usize) -> View<'_>;
}

/// A group between steps. Every array has one row for each env.
pub struct View<'a> {
    /// What the next actions are to be chosen on, leaf by leaf. Envs reset themselves, so after an
    /// ending this is the next episode's first observation, unless the next step is
    /// [`Outcome::Resetting`].
    pub observations: Vec<&'a [u8]>,
    /// The scene that each of `observations` is in; negative where unknown.
    pub scene_ids: &'a [i32],
    /// Of the last step.
    pub rewards: &'a [f32],
    pub outcomes: &'a [Outcome],
    /// Meaningful only where the last step ended an episode.
    pub final_observations: Vec<&'a [u8]>,
}
