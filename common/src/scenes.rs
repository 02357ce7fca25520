//! Which scenes a run has, and who owns each.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet, VecDeque};

use crate::nearest;

/// In `env.scenes`, stands for every scene that the factory lists.
pub const ALL: &str = "*";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scene {
    /// Position in the run's list of scenes.
    pub id: u32,
    pub name: String,
}

/// What one actor is to build.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub id: u64,
    /// Empty for an env without scenes.
    pub scenes: Vec<Scene>,
    pub first_index: u32,
    pub first_seed: u32,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SceneError {
    #[error(
        "`env.scenes` has \"*\", but the factory lists no scenes: give it a `scenes` attribute, \
         or name the scenes in the config"
    )]
    NoCatalogue,
    #[error("the factory lists no scene {name:?}; the nearest is {nearest:?}")]
    Unknown { name: String, nearest: String },
    #[error("scene {0:?} is listed twice")]
    Repeated(String),
}

/// The run's scenes, from the config's list and the factory's. Either may be empty.
pub fn resolve(wanted: &[String], catalogue: &[String]) -> Result<Vec<String>, SceneError> {
    let listed: HashSet<_> = catalogue.iter().collect();
    let unknown = wanted.iter().find(|name| *name != ALL && !listed.contains(name));
    if let Some(name) = unknown
        && let Some(nearest) = nearest(name, catalogue.iter().map(String::as_str))
    {
        return Err(SceneError::Unknown { name: name.clone(), nearest: nearest.to_owned() });
    }
    let wants_all = wanted.iter().any(|name| name == ALL);
    if wants_all && catalogue.is_empty() {
        return Err(SceneError::NoCatalogue);
    }
    let scenes = if wants_all || wanted.is_empty() { catalogue } else { wanted };
    let mut seen = HashSet::new();
    match scenes.iter().find(|name| !seen.insert(*name)) {
        Some(name) => Err(SceneError::Repeated(name.clone())),
        None => Ok(scenes.to_vec()),
    }
}

/// Shares `scenes` among owners, which are actors or one actor's envs.
///
/// `sizes[i]` is the number of envs that owner `i` has, and `previous[i]` what it held before, if
/// anything. Shares follow the sizes and cover every scene. They are disjoint, except that with
/// fewer scenes than owners each owner gets one and the scenes repeat evenly. Owners keep what
/// they can; the rest goes round-robin, so equal new owners get scene k mod their number.
pub fn deal(previous: &[Vec<Scene>], sizes: &[usize], scenes: &[Scene]) -> Vec<Vec<Scene>> {
    let mut shares = vec![Vec::new(); sizes.len()];
    if scenes.is_empty() || sizes.is_empty() {
        return shares;
    }
    let held = |owner: usize| previous.get(owner).map_or(&[][..], Vec::as_slice);
    let cards = scenes.len().max(sizes.len());
    let quotas = quotas(sizes, cards, |owner| held(owner).len());

    // Each pass deals every scene at most once, which keeps any repetition even.
    let mut undealt = cards;
    let mut open: VecDeque<usize> = (0..sizes.len()).collect();
    while undealt > 0 {
        let mut free: HashSet<&Scene> = scenes.iter().collect();
        for &owner in &open {
            let room = quotas[owner] - shares[owner].len();
            let kept = held(owner).iter().filter(|scene| free.remove(scene));
            shares[owner].extend(kept.take(room).cloned());
        }
        open.retain(|&owner| shares[owner].len() < quotas[owner]);
        for scene in scenes.iter().filter(|scene| free.contains(scene)) {
            let Some(owner) = open.pop_front() else { break };
            shares[owner].push(scene.clone());
            if shares[owner].len() < quotas[owner] {
                open.push_back(owner);
            }
        }
        undealt = undealt.saturating_sub(scenes.len());
    }
    shares
}

/// Adams's apportionment: each card goes to whoever has the fewest per env, so nobody has none.
/// A tie goes to an owner that can fill the place with a scene that it already holds.
fn quotas(sizes: &[usize], cards: usize, held: impl Fn(usize) -> usize) -> Vec<usize> {
    let claim = |owner: usize, quota: usize| {
        let per_env = ((quota as u64) << 32) / sizes[owner].max(1) as u64;
        Reverse((per_env, quota >= held(owner), owner))
    };
    let mut quotas = vec![0; sizes.len()];
    let mut claims: BinaryHeap<_> = (0..sizes.len()).map(|owner| claim(owner, 0)).collect();
    for _ in 0..cards {
        let Reverse((_, _, owner)) = claims.pop().expect("there is an owner");
        quotas[owner] += 1;
        claims.push(claim(owner, quotas[owner]));
    }
    quotas
}
