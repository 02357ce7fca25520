//! Logs and progress, on stderr: a bar on a terminal, and plain lines anywhere else.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use tracing::Level;
use troupe_common::config::Config;
use troupe_store::Metrics;

const LINE_INTERVAL: Duration = Duration::from_secs(5);
const BAR_LENGTH: f64 = 1000.0;

pub fn start_log(level: Level, bar: ProgressBar) {
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_ansi(io::stderr().is_terminal())
        // Its way of reporting a closed stderr is a panic, which would cost the last checkpoint.
        .log_internal_errors(false)
        .with_writer(move || AboveBar(bar.clone()))
        .init();
}

struct AboveBar(ProgressBar);

impl Write for AboveBar {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Progress {
    bar: ProgressBar,
    steps: Option<u64>,
    seconds: Option<f64>,
    last_line: Option<Instant>,
    latest: String,
}

impl Progress {
    pub fn new(config: &Config) -> Self {
        let style = ProgressStyle::with_template("{bar:20} {percent:>3}% {wide_msg}")
            .expect("a valid template");
        let bar = ProgressBar::new(BAR_LENGTH as u64).with_style(style);
        Self {
            bar,
            steps: config.steps,
            seconds: config.seconds,
            last_line: None,
            latest: String::new(),
        }
    }

    pub fn bar(&self) -> ProgressBar {
        self.bar.clone()
    }

    pub fn show(&mut self, metrics: &Metrics) {
        let speed = metrics.latest.as_ref().map_or(0, |latest| latest.steps_per_second as u64);
        let score = metrics
            .episode_return
            .map_or("no episode has ended".to_owned(), |mean| format!("return {mean:.2}"));
        self.latest =
            format!("step {}, {score}, {} steps/s", HumanCount(metrics.step), HumanCount(speed));
        if !self.bar.is_hidden() {
            let of_steps = self.steps.map_or(0.0, |steps| metrics.step as f64 / steps as f64);
            let of_seconds = self.seconds.map_or(0.0, |seconds| metrics.seconds / seconds);
            self.bar.set_position((of_steps.max(of_seconds) * BAR_LENGTH) as u64);
            self.bar.set_message(self.latest.clone());
        } else if self.last_line.is_none_or(|then| then.elapsed() >= LINE_INTERVAL) {
            self.last_line = Some(Instant::now());
            tracing::info!("{}", self.latest);
        }
    }

    pub fn finish(self) {
        self.bar.finish_and_clear();
        if !self.latest.is_empty() {
            tracing::info!("{}", self.latest);
        }
    }
}
