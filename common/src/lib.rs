//! What the learner and its actors agree on. Nothing here knows about tensors.

pub mod action;
pub mod config;
pub mod dial;
pub mod feature;
pub mod rollout;
pub mod scenes;
pub mod schema;
pub mod space;
pub mod spaces;
pub mod times;
pub mod token;
pub mod tree;
pub mod wire;

pub const MAX_ACTORS: usize = 4096;
pub const MAX_ENVS_PER_ACTOR: usize = 16_384;
/// In one evaluation, which holds all their results.
pub const MAX_EPISODES: u64 = 1_000_000;
/// EnvPool and ALE refuse seeds of 2³¹ and more.
pub const SEED_LIMIT: u64 = 1 << 31;

/// Cuts `total` into `parts` sizes that differ by at most one, largest first.
pub fn even_split(total: usize, parts: usize) -> impl Iterator<Item = usize> {
    (0..parts).map(move |part| total / parts + usize::from(part < total % parts))
}

/// The candidate that `typed` is most likely a misspelling of.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |candidate: &str| strsim::jaro_winkler(typed, candidate);
    candidates.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}
