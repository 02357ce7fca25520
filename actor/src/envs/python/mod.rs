//! A worker that is a Python process. `python/troupe/host/channel.py` gives the protocol.
//!
//! A step costs each process one wake-up, however many envs it has.

mod interpreter;
mod process_group;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use troupe_common::rollout::Frame;
use troupe_common::token::{READ_TOKEN_VARIABLE, TOKEN_VARIABLE};

pub use self::interpreter::default_interpreter;
use self::process_group::ProcessGroup;
use super::Setup;
use super::memory::{self, GroupMemory};
use super::worker::{Activity, Failure, Reply, Request, Watch, Worker};
use crate::interrupt::POLL_INTERVAL;

macro_rules! sources {
    ($($file:literal),* $(,)?) => {
        [$(($file, include_str!(concat!("../../../../python/", $file)))),*]
    };
}

const BOOTSTRAP: &str = include_str!("../../../../python/troupe/host/bootstrap.py");
/// Sent to each host, so that nothing of Troupe's need be installed beside the user's simulator.
const SOURCES: [(&str, &str); 16] = sources![
    "troupe/__init__.py",
    "troupe/wrappers.py",
    "troupe/host/__init__.py",
    "troupe/host/actions.py",
    "troupe/host/adapters.py",
    "troupe/host/buffers.py",
    "troupe/host/channel.py",
    "troupe/host/errors.py",
    "troupe/host/fingerprints.py",
    "troupe/host/host.py",
    "troupe/host/making.py",
    "troupe/host/measures.py",
    "troupe/host/rendering.py",
    "troupe/host/spaces.py",
    "troupe/host/stepping.py",
    "troupe/host/unit.py",
];

/// Each would otherwise start a thread for every core, in every host.
const THREAD_VARIABLES: [&str; 3] = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"];
/// How long envs get to close before they are killed.
const CLOSING_TIME: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Ok(Reply),
    Error(Failure),
}

pub struct Host {
    process: Child,
    channel: BufReader<UnixStream>,
    /// Holds the code of the host's [`Activity`], and after that its latest frame.
    status: File,
    /// When it will have had long enough to exit by itself.
    closing_until: Option<Instant>,
    _group: ProcessGroup,
}

impl Host {
    pub fn spawn(python: &Path, setup: &Setup, memory: &File) -> Result<Self> {
        ensure!(
            !python.is_dir(),
            "`--python {0}` is a folder: try {0}/bin/python",
            python.display()
        );
        let group = ProcessGroup::new().context("cannot start /bin/sh to watch over the envs")?;
        let status = memory::create()?;
        status.set_len(size_of::<u32>() as u64)?;
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(POLL_INTERVAL))?;
        let unset = THREAD_VARIABLES.into_iter().filter(|name| std::env::var_os(name).is_none());
        // A copy that the host inherits. Only the terminal's own process group may read it.
        let terminal =
            setup.is_foreground.then(|| rustix::io::dup(std::io::stdin())).transpose()?;
        let mut command = Command::new(python);
        if terminal.is_none() {
            command.process_group(group.id());
        }
        let process = command
            .args(["-u", "-c", BOOTSTRAP])
            .args([memory, &status].map(|file| file.as_raw_fd().to_string()))
            .args(terminal.as_ref().map(|file| file.as_raw_fd().to_string()))
            .envs(unset.map(|name| (name, "1")))
            .env_remove(TOKEN_VARIABLE)
            .env_remove(READ_TOKEN_VARIABLE)
            .stdin(OwnedFd::from(theirs))
            // An env's prints are logs, not results.
            .stdout(std::io::stderr())
            .spawn()
            .with_context(|| {
                format!("cannot run {}; `--python` chooses the interpreter", python.display())
            })?;
        let channel = BufReader::new(ours);
        let mut host = Self { process, channel, status, closing_until: None, _group: group };
        host.write(json!(BTreeMap::from(SOURCES)));
        host.write(settings(setup));
        Ok(host)
    }

    /// If the host has gone, the next `receive` finds its last words, or how it died.
    fn write(&mut self, line: impl Display) {
        let _ = self.channel.get_mut().write_all(format!("{line}\n").as_bytes());
    }

    fn activity(&self) -> Option<Activity> {
        let mut code = [0; size_of::<u32>()];
        self.status.read_exact_at(&mut code, 0).ok()?;
        Activity::decode(u32::from_ne_bytes(code))
    }

    fn fill(&self, mut frame: Frame) -> Result<Reply, Failure> {
        frame.rgb = vec![0; 3 * usize::from(frame.height) * usize::from(frame.width)];
        let read = self.status.read_exact_at(&mut frame.rgb, size_of::<u32>() as u64);
        read.map(|()| Reply::Frame(frame)).map_err(|error| Failure::new(error, None))
    }

    /// Waits for the process until it has had long enough, and then kills it.
    fn end(&mut self) -> String {
        while matches!(self.process.try_wait(), Ok(None))
            && self.closing_until.is_some_and(|deadline| Instant::now() < deadline)
        {
            std::thread::sleep(Duration::from_millis(2));
        }
        let _ = self.process.kill();
        self.process.wait().map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

impl Worker for Host {
    fn send(&mut self, request: Request, _: &[GroupMemory]) {
        match request {
            Request::Step { group } => self.write(group),
            other => self.write(json!(other)),
        }
    }

    fn receive(&mut self, _: &mut [GroupMemory], mut watch: Watch) -> Result<Reply, Failure> {
        let mut line = Vec::new();
        while let Err(error) = self.channel.read_until(b'\n', &mut line) {
            // A dead host's own children may be holding its end of the channel open.
            if error.kind() != ErrorKind::WouldBlock || !matches!(self.process.try_wait(), Ok(None))
            {
                break;
            }
            watch.poll(self.activity())?;
        }
        if line == b"\n" {
            return Ok(Reply::Done);
        }
        let activity = self.activity();
        let failure = match serde_json::from_slice(&line) {
            Ok(Answer::Ok(Reply::Frame(frame))) => return self.fill(frame),
            Ok(Answer::Ok(reply)) => return Ok(reply),
            Ok(Answer::Error(failure)) => Failure { activity, ..failure },
            Err(error) if line.ends_with(b"\n") => Failure::new(
                format!("its Python process sent a malformed reply: {error}"),
                activity,
            ),
            Err(_) => {
                self.hang_up();
                Failure::new(format!("its Python process died ({})", self.end()), activity)
            }
        };
        self.hang_up();
        Err(failure)
    }

    fn hang_up(&mut self) {
        let _ = self.channel.get_ref().shutdown(Shutdown::Write);
        self.closing_until.get_or_insert(Instant::now() + CLOSING_TIME);
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.end();
    }
}

/// The arguments of the Python side's `Host`.
fn settings(Setup { env, data_root, renders, .. }: &Setup) -> Value {
    let text = |path: &PathBuf| path.to_string_lossy().into_owned();
    let kwargs = |table: &toml::Table| to_json(&table.clone().into());
    let wrappers: Vec<_> = (env.wrappers.iter())
        .map(|wrapper| json!({ "id": wrapper.id, "kwargs": kwargs(&wrapper.kwargs) }))
        .collect();
    json!({
        "env": {
            "id": env.id, "factory": env.factory, "wrappers": wrappers, "kwargs": kwargs(&env.kwargs),
            "leave_out": env.leave_out, "action_mask": env.action_mask,
        },
        "paths": data_root.iter().chain(&env.path).map(text).collect::<Vec<_>>(),
        "data_root": data_root.as_ref().map(text),
        "renders": renders,
    })
}

fn to_json(value: &toml::Value) -> Value {
    match value {
        toml::Value::Float(number) if !number.is_finite() => {
            json!({ "$float": number.to_string() })
        }
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.iter().map(to_json).collect(),
        toml::Value::Table(table) => {
            table.iter().map(|(key, value)| (key, to_json(value))).collect()
        }
        plain => json!(plain),
    }
}
