//! Why an actor is sent away. Each message follows the actor's name.

use troupe_common::MAX_ENVS_PER_ACTOR;
use troupe_common::scenes::SceneError;
use troupe_common::schema::SchemaError;
use troupe_common::wire::WireError;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("it speaks protocol {0}, and the learner {ours}: run the same release on both", ours = troupe_proto::PROTOCOL)]
    OtherProtocol(u32),
    #[error(
        "it belongs to run {theirs:?}, and this is run {ours:?}: start it again to join this one"
    )]
    OtherRun { theirs: String, ours: String },
    /// The only one after which an actor should join again.
    #[error("its lease has expired")]
    NoLease,
    #[error("it broke the protocol: {0}")]
    Protocol(&'static str),
    #[error("an actor runs 1 to {MAX_ENVS_PER_ACTOR} envs")]
    EnvCount,
    #[error("the run has {0} actor(s) already, which is its limit")]
    Full(usize),
    #[error(
        "{0} of its envs step as one, which is more than a batch, so most of their work would be \
         dropped: set `ppo.batch` to {0}, or give the factory a `num_envs` parameter"
    )]
    LargeGroup(usize),
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error(transparent)]
    Scenes(#[from] SceneError),
    #[error("its env's spaces are not the run's: {0}")]
    OtherSpaces(SchemaError),
    #[error(
        "its env's code or data is not the run's: {0}. If that is meant, stop the other actors \
         and start the learner again with `--accept-env-change`, as `troupe train` does"
    )]
    OtherEnv(String),
    #[error("its envs keep failing, past `limits.failures`. The last failure: {0}")]
    KeepsFailing(String),
}
