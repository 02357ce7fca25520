//! What every actor must agree with. The first actor sets the terms, and checkpoints keep them.

use std::sync::Arc;

use troupe_common::config::{Config, SceneOrder};
use troupe_common::scenes::{self, Scene, SceneError};
use troupe_common::wire::{Fingerprints, Ready, RolloutFormat, label};
use troupe_store::Checkpoint;

use super::Refusal;

pub struct Terms {
    /// In the order of their ids. Unknown until the first catalogue.
    scenes: Option<Vec<Scene>>,
    /// Unknown until the first actor is ready.
    pub format: Option<Arc<RolloutFormat>>,
    pub fingerprints: Fingerprints,
    /// Whether the next actor to be ready may bring other code or data than the checkpoint's.
    accepts_change: bool,
}

impl Terms {
    pub fn new(config: &Config, saved: Option<&Checkpoint>, accepts_change: bool) -> Self {
        Self {
            scenes: saved.map(|saved| saved.scenes.clone()),
            format: saved.map(|saved| Arc::new(RolloutFormat::new(config, saved.spaces.clone()))),
            fingerprints: saved.map(|saved| saved.fingerprints.clone()).unwrap_or_default(),
            accepts_change,
        }
    }

    pub fn scenes(&self) -> &[Scene] {
        self.scenes.as_deref().unwrap_or_default()
    }

    /// For when nobody is left, so that an actor that never worked binds no later one.
    pub fn forget_unproven(&mut self) {
        self.scenes.take_if(|_| self.format.is_none());
    }

    pub fn check_catalogue(&mut self, config: &Config, catalogue: &[Scene]) -> Result<(), Refusal> {
        let wanted = match &self.scenes {
            Some(scenes) => scenes.iter().map(|scene| scene.name.clone()).collect(),
            None => config.env.scenes.clone(),
        };
        let theirs = scenes::resolve(&wanted, catalogue)?;
        if config.fleet.scene_order == SceneOrder::Balanced
            && theirs.iter().all(|scene| scene.episodes == 0)
        {
            return Err(SceneError::NoSizes.into());
        }
        let ours = self.scenes.get_or_insert_with(|| theirs.clone());
        if ours.len() != theirs.len() {
            return Err(Refusal::UnexpectedScenes);
        }
        if let Some((our, their)) = ours.iter().zip(&theirs).find(|(our, their)| our != their) {
            let (name, before, now) = (&our.name, our.episodes, their.episodes);
            let difference = format!("scene {name:?} has {now} episodes, and not {before}");
            self.allow(difference)?;
            self.scenes = Some(theirs);
        }
        Ok(())
    }

    pub fn check_ready(&mut self, config: &Config, ready: &Ready) -> Result<(), Refusal> {
        if let Some(format) = &self.format {
            format.spaces.check_same(&ready.spaces).map_err(Refusal::OtherSpaces)?;
        }
        let format = RolloutFormat::new(config, ready.spaces.clone());
        ready.groups.iter().try_for_each(|&envs| format.check_group(envs))?;

        // Other scenes may load other modules, so only the names that both sides have can differ.
        let differing: Vec<_> = (ready.fingerprints.iter())
            .filter(|&(name, digest)| {
                self.fingerprints.get(name).is_some_and(|ours| ours != digest)
            })
            .map(|(name, _)| label(name))
            .collect();
        if !differing.is_empty() {
            self.allow(format!("there is a difference in {}", differing.join(", ")))?;
        }
        if std::mem::take(&mut self.accepts_change) {
            self.fingerprints.clear();
        }
        self.fingerprints.extend(ready.fingerprints.clone());
        self.format.get_or_insert(Arc::new(format));
        Ok(())
    }

    fn allow(&self, difference: String) -> Result<(), Refusal> {
        if !self.accepts_change {
            return Err(Refusal::OtherEnv(difference));
        }
        tracing::warn!("the env has changed since the checkpoint: {difference}");
        Ok(())
    }
}
