//! TensorBoard's event files: TFRecords of the few fields of `tensorflow.Event` that scalars need.

use std::fs::{DirEntry, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use prost::Message;

use crate::{Counters, Evaluation, Metrics, StoreError, cannot};

const PREFIX: &str = "events.out.tfevents.";
const SUFFIX: &str = ".troupe";
/// TensorBoard shows 1,000 points of a curve, so a long run need not write ten a second.
const POINTS_TO_AN_AGE: f64 = 1000.0;
const LONGEST_GAP_SECONDS: f64 = 5.0;
/// `SessionLog.START`
const START: i32 = 1;

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(uint64, tag = "2")]
    step: u64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<SummaryValue>,
}

#[derive(Message)]
struct SummaryValue {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

#[derive(Message)]
struct SessionLog {
    #[prost(int32, tag = "1")]
    status: i32,
}

/// One for each start of the run.
pub struct EventFile {
    path: PathBuf,
    file: File,
    /// The run's seconds at the last point.
    written_at: Option<f64>,
    held_back: Option<Metrics>,
}

impl EventFile {
    pub fn create(folder: &Path, counters: &Counters) -> Result<Self, StoreError> {
        // TensorBoard reads files in the order of their names, so this one must come last even if
        // the run has gone back to an earlier start's checkpoint.
        let number = |entry: DirEntry| {
            entry.file_name().to_str()?.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?.parse().ok()
        };
        let entries = std::fs::read_dir(folder).map_err(cannot("list", folder))?;
        let last: u64 = entries.flatten().filter_map(number).max().unwrap_or(0);
        let path = folder.join(format!("{PREFIX}{:06}{SUFFIX}", last + 1));
        let file = File::create_new(&path).map_err(cannot("create", &path))?;
        let mut events = Self { path, file, written_at: None, held_back: None };
        events.write(Event { file_version: Some("brain.Event:2".into()), ..Default::default() })?;
        // This has readers drop what a killed learner wrote after its checkpoint.
        let session_log = Some(SessionLog { status: START });
        events.write(Event { step: counters.step + 1, session_log, ..Default::default() })?;
        Ok(events)
    }

    pub fn offer(&mut self, metrics: &Metrics) -> Result<(), StoreError> {
        let gap = (metrics.seconds / POINTS_TO_AN_AGE).min(LONGEST_GAP_SECONDS);
        self.held_back = Some(metrics.clone());
        if self.written_at.is_none_or(|then| metrics.seconds - then >= gap) {
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<(), StoreError> {
        let Some(metrics) = self.held_back.take() else { return Ok(()) };
        self.written_at = Some(metrics.seconds);
        let own = metrics
            .scalars()
            .into_iter()
            .filter(|scalar| !scalar.tag.is_empty())
            .map(|scalar| (scalar.tag.to_owned(), scalar.value));
        let measures = metrics.measures.iter().map(|(name, &mean)| (format!("env/{name}"), mean));
        self.write_scalars(metrics.step, own.chain(measures))
    }

    /// At the step of its weights.
    pub fn add_evaluation(
        &mut self,
        Evaluation { step, score, .. }: &Evaluation,
    ) -> Result<(), StoreError> {
        let own =
            [("episodic_return", score.episode_return), ("episodic_length", score.episode_length)];
        let own = own.map(|(name, mean)| (format!("eval/{name}"), mean));
        let measures =
            score.measures.iter().map(|(name, &mean)| (format!("eval/env/{name}"), mean));
        self.write_scalars(*step, own.into_iter().chain(measures))
    }

    fn write_scalars(
        &mut self,
        step: u64,
        scalars: impl Iterator<Item = (String, f64)>,
    ) -> Result<(), StoreError> {
        let value = |(tag, value): (_, f64)| SummaryValue { tag, simple_value: Some(value as f32) };
        let summary = Some(Summary { values: scalars.map(value).collect() });
        self.write(Event { step, summary, ..Default::default() })
    }

    fn write(&mut self, event: Event) -> Result<(), StoreError> {
        let wall_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let data = Event { wall_time, ..event }.encode_to_vec();
        let length = (data.len() as u64).to_le_bytes();
        let record = [&length[..], &checksum(&length), &data, &checksum(&data)].concat();
        self.file.write_all(&record).map_err(cannot("write", &self.path))
    }
}

/// TFRecord's masked CRC-32C.
fn checksum(data: &[u8]) -> [u8; 4] {
    crc32c::crc32c(data).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}
