//! The built-in simulator, as an env.

mod sensors;
mod settings;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use glam::Vec3;
use troupe_common::config::SceneOrder;
use troupe_common::rollout::{Frame, Measures, Outcome};
use troupe_common::scenes::Scene;
use troupe_common::space::Leaf;
use troupe_common::spaces::SpaceTrees;
use troupe_common::tree::Tree;
use troupe_common::wire::Fingerprints;
use troupe_pointnav::depth::Camera;
use troupe_pointnav::library::Library;
use troupe_pointnav::picture::{self, Picture};
use troupe_pointnav::scene;
use troupe_pointnav::task::{Action, Walk};
use troupe_pointnav::tour::Tour;

use self::sensors::{MAX_DEPTH, Sensor};
use self::settings::Settings;
use super::{BadScene, Env, Factory};
use crate::envs::{Setup, Unit};

pub struct Simulator {
    settings: Arc<Settings>,
    library: Arc<Library>,
    /// With their numbers of episodes, if they are to be balanced by those.
    scenes: Vec<(String, u64)>,
    renders: bool,
}

impl Simulator {
    pub fn open(settings: Settings, setup: &Setup) -> Result<Self> {
        settings.check()?;
        let root =
            setup.data_root.as_deref().or(setup.env.path.as_deref()).unwrap_or(Path::new(""));
        let split = settings.open_split(root, &settings.split)?;
        if let Some(later) = &setup.later_split {
            (settings.open_split(root, later))
                .context("evaluation would fail; set `eval.split`, or hold out `eval.scenes`")?;
        }
        // A file that cannot be read is for the env that gets it to report.
        let size = |name| match setup.order {
            SceneOrder::Balanced => split.read(name).map_or(1, |listing| listing.episodes.len()),
            _ => 0,
        };
        let scenes = split.scenes().map(|name| (name.to_owned(), size(name) as u64)).collect();
        let needs_meshes = settings.sensors.contains(&Sensor::Depth);
        let max_bytes = settings.cache_megabytes.saturating_mul(1 << 20);
        let library = Library::new(split, needs_meshes, max_bytes).into();
        Ok(Self { settings: settings.into(), library, scenes, renders: setup.renders })
    }
}

impl Factory for Simulator {
    fn spaces(&self) -> SpaceTrees {
        let leaves =
            self.settings.sensors.iter().map(|sensor| sensor.leaf(self.settings.depth_size));
        SpaceTrees {
            has_mask: false,
            observation: Tree::Dict(leaves.map(|(key, leaf)| (key, Tree::Leaf(leaf))).collect()),
            action: Tree::Leaf(Leaf::Discrete { n: Action::ALL.len(), start: 0 }),
        }
    }

    fn scenes(&self) -> Vec<(String, u64)> {
        self.scenes.clone()
    }

    fn count_episodes(&self, scene: &str) -> Result<Option<u64>> {
        Ok(Some(self.library.count(scene)? as u64))
    }

    fn fingerprints(&self) -> Fingerprints {
        let names = Vec::from_iter(self.library.split.scenes()).join("/");
        let digest = format!("{:08x}", crc32fast::hash(names.as_bytes()));
        [(format!("the scenes of the split {}", self.settings.split), digest)].into()
    }

    fn make(&self, unit: &Unit) -> Result<Box<dyn Env>> {
        let Settings { sensors, depth_size: [height, width], scene_steps, .. } = &*self.settings;
        let mut agent = Agent {
            settings: self.settings.clone(),
            library: self.library.clone(),
            scenes: HashMap::new(),
            tour: Tour::new(unit.seed as u64, *scene_steps),
            chosen: None,
            camera: sensors.contains(&Sensor::Depth).then(|| Camera::new(*height, *width)),
            present: None,
            trail: self.renders.then(Vec::new),
        };
        agent.set_scenes(&unit.scenes);
        Ok(Box::new(agent))
    }
}

struct Agent {
    settings: Arc<Settings>,
    library: Arc<Library>,
    /// By name.
    scenes: HashMap<String, Scene>,
    tour: Tour,
    /// The place of the next episode, if an evaluation has chosen it.
    chosen: Option<u64>,
    camera: Option<Camera>,
    /// Absent until the first reset.
    present: Option<(Arc<scene::Scene>, Walk)>,
    /// Kept only for a picture.
    trail: Option<Vec<Vec3>>,
}

impl Agent {
    fn present(&self) -> &(Arc<scene::Scene>, Walk) {
        self.present.as_ref().expect("it has been reset")
    }

    fn begin_episode(&mut self) -> Result<(Arc<scene::Scene>, Walk)> {
        let (scene, next) = self.tour.next_episode(&self.library)?;
        let place = self.chosen.take().map_or(next, |place| place as usize);
        let begin = |episode| Walk::new(&scene.navmesh, episode, self.settings.rules());
        let walk = scene.episodes.get(place).cloned().and_then(begin);
        Ok((scene, walk.context("its files have changed since it was first loaded")?))
    }

    fn look(&mut self) -> Result<()> {
        let (scene, walk) = self.present.as_ref().expect("it has been reset");
        if let Some(camera) = &mut self.camera {
            camera.render(scene.model()?, walk.position, walk.rotation);
        }
        self.trail.iter_mut().for_each(|trail| trail.push(walk.position));
        Ok(())
    }
}

impl Env for Agent {
    fn reset(&mut self) -> Result<Option<u32>> {
        let steps = self.present.as_ref().map_or(0, |(_, walk)| walk.steps);
        let scene = self.scenes[self.tour.advance(steps)].clone();
        let id = scene.id;
        self.present = Some(self.begin_episode().map_err(|cause| BadScene { scene, cause })?);
        self.trail.iter_mut().for_each(Vec::clear);
        self.look()?;
        Ok(Some(id))
    }

    fn step(&mut self, action: i64) -> Result<(f32, Outcome)> {
        let (scene, walk) = self.present.as_mut().expect("it has been reset");
        let reward = walk.step(&scene.navmesh, Action::ALL[action as usize]);
        let outcome = match (walk.has_stopped, walk.is_over()) {
            (true, _) => Outcome::Terminated,
            (_, true) => Outcome::Truncated,
            _ => Outcome::Running,
        };
        self.look()?;
        Ok((reward, outcome))
    }

    fn observe(&self, leaves: &mut [Vec<u8>]) {
        let (_, walk) = self.present();
        for (sensor, leaf) in self.settings.sensors.iter().zip(leaves) {
            let mut put = |values: &[f32]| leaf.extend_from_slice(bytemuck::cast_slice(values));
            match sensor {
                Sensor::Collision => put(&[walk.has_collided.into()]),
                Sensor::Compass => put(&[walk.compass()]),
                Sensor::Gps => put(&walk.gps()),
                Sensor::Pointgoal => put(&walk.point_goal()),
                Sensor::Depth => {
                    let metres = self.camera.as_ref().expect("it has a camera").frame().iter();
                    leaf.extend(
                        metres.flat_map(|depth| (depth.min(MAX_DEPTH) / MAX_DEPTH).to_le_bytes()),
                    );
                }
            }
        }
    }

    fn measures(&self) -> Measures {
        let (_, walk) = self.present();
        let measures = [
            ("success", walk.success()),
            ("spl", walk.spl()),
            ("soft_spl", walk.soft_spl()),
            ("distance_to_goal", walk.distance),
            ("collisions", walk.collisions as f32),
        ];
        measures.map(|(name, value)| (name.to_owned(), value.into())).into()
    }

    fn set_scenes(&mut self, scenes: &[Scene]) {
        self.scenes = scenes.iter().map(|scene| (scene.name.clone(), scene.clone())).collect();
        self.tour.set_scenes(scenes.iter().map(|scene| scene.name.clone()));
    }

    fn prepare(&mut self, _: usize, episode: Option<u64>) {
        self.chosen = episode;
    }

    fn render(&mut self) -> Result<Frame> {
        let (scene, walk) = self.present();
        let Picture { height, width, rgb } =
            picture::draw(scene, walk, self.trail.as_deref().unwrap_or_default())?;
        Ok(Frame { height: height as u16, width: width as u16, rgb })
    }
}
