//! What the training thread posts for others to read. Posting never waits for a reader.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::broadcast;
use troupe_common::config::Config;
use troupe_common::rollout::Version;
use troupe_common::scenes::Scene;
use troupe_common::space::Array;
use troupe_common::spaces::Spaces;
use troupe_store::{Checkpoint, Counters, Metrics, SceneResults};

use crate::survey::{State, Survey};

/// A reader that falls further behind misses the oldest.
const MAX_UNREAD_LINES: usize = 256;

/// One version of the policy.
pub struct Model {
    pub version: Version,
    pub spaces: Arc<Spaces>,
    pub arrays: BTreeMap<String, Array>,
}

impl From<&Checkpoint> for Model {
    fn from(saved: &Checkpoint) -> Self {
        Self {
            version: Version { start: saved.counters.starts, update: saved.counters.update },
            spaces: saved.spaces.clone().into(),
            arrays: saved.policy_arrays(),
        }
    }
}

pub struct Board {
    pub config: Config,
    pub run: String,
    survey: Box<dyn Fn() -> Survey + Send + Sync>,
    posted: Mutex<Posted>,
}

struct Posted {
    metrics: Metrics,
    by_scene: BTreeMap<String, SceneResults>,
    model: Option<Arc<Model>>,
    last_line: Option<Arc<Metrics>>,
    /// Absent once no more will come.
    lines: Option<broadcast::Sender<Arc<Metrics>>>,
}

impl Board {
    /// `survey` is called for each question about the fleet.
    pub fn new(
        config: &Config,
        counters: &Counters,
        model: Option<Model>,
        survey: impl Fn() -> Survey + Send + Sync + 'static,
    ) -> Self {
        let metrics = Metrics::new(counters, None);
        let posted = Posted {
            last_line: (counters.step > 0).then(|| metrics.clone().into()),
            metrics,
            by_scene: counters.by_scene.clone(),
            model: model.map(Arc::new),
            lines: Some(broadcast::Sender::new(MAX_UNREAD_LINES)),
        };
        let (config, run) = (config.clone(), counters.run.clone());
        Self { config, run, survey: Box::new(survey), posted: Mutex::new(posted) }
    }

    /// For a run that is not training.
    pub fn stored(saved: &Checkpoint) -> Self {
        let Counters { step, seconds, .. } = saved.counters;
        let is_finished = saved.config.spent(step, seconds) >= 1.0;
        let state = if is_finished { State::Finished } else { State::Stopped };
        let scenes: Arc<[Scene]> = saved.scenes[..].into();
        let survey =
            move || Survey { state, seconds, scenes: scenes.clone(), ..Default::default() };
        let board = Self::new(&saved.config, &saved.counters, Some(saved.into()), survey);
        board.close();
        board
    }

    pub fn post_model(&self, model: Model) {
        // Bound, so that it is freed outside the lock.
        let _replaced = self.lock().model.replace(model.into());
    }

    /// After each update. `played` are the scenes whose results have changed.
    pub fn post_update(&self, metrics: Metrics, counters: &Counters, played: &[&Scene]) {
        let results = |scene: &&Scene| (scene.name.clone(), counters.by_scene[&scene.name].clone());
        let mut posted = self.lock();
        posted.metrics = metrics;
        posted.by_scene.extend(played.iter().map(results));
    }

    /// For each line of `metrics.jsonl`.
    pub fn post_line(&self, line: Metrics) {
        let (mut posted, line) = (self.lock(), Arc::new(line));
        posted.lines.iter().for_each(|lines| drop(lines.send(line.clone())));
        posted.last_line = Some(line);
    }

    /// Ends every stream of lines.
    pub fn close(&self) {
        self.lock().lines = None;
    }

    pub fn survey(&self) -> Survey {
        (self.survey)()
    }

    pub fn metrics(&self) -> Metrics {
        self.lock().metrics.clone()
    }

    pub fn model(&self) -> Option<Arc<Model>> {
        self.lock().model.clone()
    }

    pub(crate) fn results_of(&self, scene: &str) -> SceneResults {
        self.lock().by_scene.get(scene).cloned().unwrap_or_default()
    }

    /// The last line, and all after it.
    pub(crate) fn subscribe(&self) -> (Option<Arc<Metrics>>, broadcast::Receiver<Arc<Metrics>>) {
        let posted = self.lock();
        let later = posted.lines.as_ref().map(broadcast::Sender::subscribe);
        (posted.last_line.clone(), later.unwrap_or_else(|| broadcast::channel(1).1))
    }

    fn lock(&self) -> MutexGuard<'_, Posted> {
        self.posted.lock().expect("no thread panics while it holds the board")
    }
}
