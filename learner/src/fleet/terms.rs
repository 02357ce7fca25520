//! What every actor must agree with. The first actor sets the terms, and checkpoints keep them.

use std::collections::BTreeMap;
use std::sync::Arc;

use troupe_common::config::{Config, SceneOrder};
use troupe_common::scenes::{self, Scene, SceneError};
use troupe_common::wire::{Fingerprints, Ready, RolloutFormat, differing_fingerprints};
use troupe_store::Checkpoint;

use super::Refusal;

pub struct Terms {
    /// In the order of their ids. Unknown until the first catalogue.
    scenes: Option<Arc<[Scene]>>,
    /// Unknown until the first actor is ready.
    pub format: Option<Arc<RolloutFormat>>,
    pub fingerprints: Fingerprints,
    /// Whether the next actor to be ready may bring other code or data than the checkpoint's.
    accepts_change: bool,
    has_seated: bool,
}

impl Terms {
    pub fn new(config: &Config, saved: Option<&Checkpoint>, accepts_change: bool) -> Self {
        Self {
            scenes: saved.map(|saved| saved.scenes[..].into()),
            format: saved.map(|saved| Arc::new(RolloutFormat::new(config, saved.spaces.clone()))),
            fingerprints: saved.map(|saved| saved.fingerprints.clone()).unwrap_or_default(),
            accepts_change,
            has_seated: false,
        }
    }

    pub fn scenes(&self) -> &[Scene] {
        self.scenes.as_deref().unwrap_or_default()
    }

    pub fn shared_scenes(&self) -> Arc<[Scene]> {
        self.scenes.clone().unwrap_or_default()
    }

    /// For when nobody is left, so that an actor that never worked binds no later one.
    /// Tells whether the scenes' ids may now change.
    pub fn forget_unproven(&mut self) -> bool {
        self.scenes.take_if(|_| self.format.is_none());
        self.has_seated &= self.scenes.is_some() && !self.accepts_change;
        !self.has_seated
    }

    pub fn check_catalogue(
        &mut self,
        config: &Config,
        catalogue: &[Scene],
        fingerprints: &Fingerprints,
    ) -> Result<(), Refusal> {
        let theirs = scenes::split(config, catalogue)?.training;
        if config.fleet.scene_order == SceneOrder::Balanced
            && theirs.iter().all(|scene| scene.episodes == 0)
        {
            return Err(SceneError::NoSizes.into());
        }
        match self.scenes.as_ref().map(|ours| scene_difference(ours, &theirs)) {
            Some(None) => {}
            // Ids cannot change under an actor that has been given them.
            Some(Some(difference)) if self.has_seated => return Err(Refusal::OtherEnv(difference)),
            Some(Some(difference)) => {
                self.allow(difference)?;
                self.scenes = Some(theirs.into());
            }
            None => self.scenes = Some(theirs.into()),
        }
        if !self.accepts_change {
            self.check_fingerprints(fingerprints)?;
        }
        self.has_seated = true;
        Ok(())
    }

    pub fn check_ready(&mut self, config: &Config, ready: &Ready) -> Result<(), Refusal> {
        if let Some(format) = &self.format {
            format.spaces.check_same(&ready.spaces).map_err(Refusal::OtherSpaces)?;
        }
        let format = RolloutFormat::new(config, ready.spaces.clone());
        ready.groups.iter().try_for_each(|&envs| format.check_group(envs))?;

        self.check_fingerprints(&ready.fingerprints)?;
        if std::mem::take(&mut self.accepts_change) {
            self.fingerprints.clear();
        }
        self.fingerprints.extend(ready.fingerprints.clone());
        self.format.get_or_insert(Arc::new(format));
        Ok(())
    }

    fn check_fingerprints(&self, theirs: &Fingerprints) -> Result<(), Refusal> {
        differing_fingerprints(&self.fingerprints, theirs)
            .map_or(Ok(()), |difference| self.allow(difference))
    }

    fn allow(&self, difference: String) -> Result<(), Refusal> {
        if !self.accepts_change {
            return Err(Refusal::OtherEnv(difference));
        }
        tracing::warn!("the env has changed since the checkpoint: {difference}");
        Ok(())
    }
}

/// The first by name. Order is no difference, as hosts may list a folder's files in any.
fn scene_difference(ours: &[Scene], theirs: &[Scene]) -> Option<String> {
    let [ours, theirs]: [BTreeMap<_, _>; 2] =
        [ours, theirs].map(|list| list.iter().map(|scene| (&scene.name, scene.episodes)).collect());
    ours.keys().chain(theirs.keys()).find_map(|name| match (ours.get(name), theirs.get(name)) {
        (Some(_), None) => Some(format!("scene {name:?} is missing")),
        (None, Some(_)) => Some(format!("scene {name:?} is new")),
        (Some(before), Some(now)) if before != now => {
            Some(format!("scene {name:?} has {now} episodes, and not {before}"))
        }
        _ => None,
    })
}
