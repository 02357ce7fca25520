//! What is on a board, in Prometheus's text format.

use std::collections::HashMap;

use prometheus::{Counter, Gauge, Opts, Registry, TextEncoder};

use crate::Board;
use crate::diagnosis::{self, KINDS, word};
use crate::survey::{ActorState, State};

const STATES: [State; 6] = [
    State::Waiting,
    State::Training,
    State::Paused,
    State::Stopping,
    State::Stopped,
    State::Finished,
];

type Labels<'a> = &'a [(&'a str, &'a str)];

impl Board {
    pub fn prometheus_text(&self) -> String {
        let (survey, page) = (self.survey(), Page::default());
        let metrics = self.metrics_at(&survey);
        page.counter("steps", "Env steps trained on", metrics.step as f64);
        page.counter("updates", "Updates of the weights", metrics.update as f64);
        page.counter("run_seconds", "Time spent of the budget of seconds", metrics.seconds);
        let progress = self.config.spent(metrics.step, metrics.seconds);
        page.gauge("progress_ratio", "Share of the nearer budget that is spent", &[], progress);
        // The survey knows the actors even before the first update.
        for scalar in metrics.scalars().into_iter().filter(|scalar| scalar.name != "actors") {
            match scalar.is_total {
                true => page.counter(scalar.name, scalar.help, scalar.value),
                false => page.gauge(scalar.name, scalar.help, &[], scalar.value),
            }
        }
        for (name, &mean) in &metrics.measures {
            page.gauge("env_measure", "Mean of the last 100 episodes", &[("name", name)], mean);
        }

        for state in STATES {
            let (name, is_on) = (word(state.as_str_name()), state == survey.state);
            page.gauge("state", "1 for the run's state", &[("state", &name)], is_on.into());
        }
        let bottleneck = diagnosis::bottleneck(&survey, &self.config).map(|found| found.kind());
        for kind in KINDS {
            let (name, is_on) = (word(kind.as_str_name()), bottleneck == Some(kind));
            page.gauge("bottleneck", "1 for what sets the pace", &[("kind", &name)], is_on.into());
        }
        page.gauge("learner_busy_ratio", "Share of time with a batch", &[], survey.learner_busy);
        page.gauge("actors", "Actors that hold a lease", &[], survey.actors.len() as f64);
        page.gauge("scenes", "Scenes of the run", &[], survey.scenes.len() as f64);
        page.gauge(
            "scenes_set_aside",
            "Scenes that keep failing",
            &[],
            survey.set_aside.len() as f64,
        );

        for actor in &survey.actors {
            let lease = actor.lease.to_string();
            let who = [("actor", &*actor.name), ("lease", &*lease)];
            for (name, help, value) in [
                ("actor_envs", "Its envs", actor.envs as f64),
                ("actor_scenes", "Its scenes", actor.scenes.len() as f64),
                ("actor_late", "1 if it is always late", (actor.state == ActorState::Late).into()),
                ("actor_steps_per_second", "Steps that it delivers", actor.usage.steps_per_second),
                ("actor_lag", "Age of its rollouts' weights, in updates", actor.usage.lag),
            ] {
                page.gauge(name, help, &who, value);
            }
            let Some(times) = actor.usage.shares else { continue };
            let shares = [times.envs, times.inference, times.network, times.idle];
            for (phase, share) in ["envs", "inference", "network", "idle"].into_iter().zip(shares) {
                let labels = [who[0], who[1], ("phase", phase)];
                page.gauge("actor_time_ratio", "Share of its time", &labels, share);
            }
        }
        TextEncoder
            .encode_to_string(&page.0.gather())
            .expect("every family has a name and a sample")
    }
}

/// Made anew for each scrape, so that an actor that has left leaves no series behind.
#[derive(Default)]
struct Page(Registry);

impl Page {
    fn counter(&self, name: &str, help: &str, value: f64) {
        let counter = Counter::with_opts(options(&format!("{name}_total"), help, &[]));
        let counter = counter.expect("the name is valid");
        counter.inc_by(value);
        self.0.register(Box::new(counter)).expect("no series comes twice");
    }

    fn gauge(&self, name: &str, help: &str, labels: Labels, value: f64) {
        let gauge = Gauge::with_opts(options(name, help, labels)).expect("the names are valid");
        gauge.set(value);
        self.0.register(Box::new(gauge)).expect("no series comes twice");
    }
}

fn options(name: &str, help: &str, labels: Labels) -> Opts {
    let labels = labels.iter().map(|&(name, value)| (name.to_owned(), value.to_owned()));
    Opts::new(name, help).namespace("troupe").const_labels(HashMap::from_iter(labels))
}
