//! A learner's progress, on stderr: a bar on a terminal, and lines of the log anywhere else.

use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tracing::Level;
use troupe_cli::args::{Log, LogFormat};
use troupe_query::Board;
use troupe_query::diagnosis::{self, Bottleneck, Kind, word};
use troupe_store::Metrics;

const BAR_LENGTH: f64 = 1000.0;
const LINE_INTERVAL: Duration = Duration::from_secs(5);
const DIAGNOSIS_INTERVAL: Duration = Duration::from_secs(1);
/// Advice comes once a bottleneck has been found this often in a row, and once for each kind.
const STEADY_DIAGNOSES: u32 = 3;

pub struct Progress {
    pub bar: ProgressBar,
    last_line: Option<Instant>,
    latest: Option<Metrics>,
    diagnosed_at: Instant,
    bottleneck: Option<Kind>,
    streak: u32,
    advised: Vec<Kind>,
}

impl Progress {
    pub fn new(log: Log) -> Self {
        let style = ProgressStyle::with_template("{bar:20} {percent:>3}% {wide_msg}");
        let bar = match log.log_format == LogFormat::Text && log.log_level >= Level::INFO {
            true => {
                ProgressBar::new(BAR_LENGTH as u64).with_style(style.expect("a valid template"))
            }
            false => ProgressBar::hidden(),
        };
        Self {
            bar,
            last_line: None,
            latest: None,
            diagnosed_at: Instant::now(),
            bottleneck: None,
            streak: 0,
            advised: Vec::new(),
        }
    }

    pub fn show(&mut self, board: &Board) {
        if self.diagnosed_at.elapsed() >= DIAGNOSIS_INTERVAL {
            self.diagnose(board);
        }
        let metrics = board.metrics();
        if !self.bar.is_hidden() {
            let spent = board.config.spent(metrics.step, metrics.seconds);
            self.bar.set_position((spent * BAR_LENGTH) as u64);
            self.bar.set_message(self.describe(&metrics));
        } else if self.last_line.is_none_or(|then| then.elapsed() >= LINE_INTERVAL) {
            self.last_line = Some(Instant::now());
            self.log(&metrics);
        }
        self.latest = Some(metrics);
    }

    pub fn finish(self) {
        self.bar.finish_and_clear();
        self.latest.iter().for_each(|metrics| self.log(metrics));
    }

    fn diagnose(&mut self, board: &Board) {
        self.diagnosed_at = Instant::now();
        let Some(found) = diagnosis::bottleneck(&board.survey(), &board.config) else { return };
        let kind = found.kind();
        self.streak = if self.bottleneck.replace(kind) == Some(kind) { self.streak + 1 } else { 1 };
        if self.streak >= STEADY_DIAGNOSES && !self.advised.contains(&kind) {
            self.advised.push(kind);
            let (bottleneck, Bottleneck { evidence, advice, .. }) =
                (word(kind.as_str_name()), found);
            tracing::info!(
                bottleneck,
                "bottleneck: {bottleneck} ({evidence}). To go faster, {advice}"
            );
        }
    }

    fn describe(&self, metrics: &Metrics) -> String {
        let score = (metrics.episode_return)
            .map_or("no episode has ended".to_owned(), |mean| format!("return {mean:.2}"));
        let limit =
            self.bottleneck_name().map_or(String::new(), |name| format!(", bottleneck: {name}"));
        format!(
            "step {}, {score}, {} steps/s{limit}",
            HumanCount(metrics.step),
            HumanCount(speed(metrics))
        )
    }

    fn log(&self, metrics: &Metrics) {
        tracing::info!(
            step = metrics.step,
            episode_return = metrics.episode_return,
            steps_per_second = speed(metrics),
            bottleneck = self.bottleneck_name(),
            "{}",
            self.describe(metrics)
        );
    }

    fn bottleneck_name(&self) -> Option<String> {
        self.bottleneck.map(|kind| word(kind.as_str_name()))
    }
}

fn speed(metrics: &Metrics) -> u64 {
    metrics.latest.as_ref().map_or(0, |latest| latest.steps_per_second as u64)
}
