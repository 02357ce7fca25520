//! One Python process, and the channel to it. `python/troupe/host/channel.py` gives the protocol.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::process_group::ProcessGroup;
use crate::interrupt::{Interrupt, POLL_INTERVAL};

macro_rules! sources {
    ($($file:literal),* $(,)?) => {
        [$(($file, include_str!(concat!("../../../python/", $file)))),*]
    };
}

const BOOTSTRAP: &str = include_str!("../../../python/troupe/host/bootstrap.py");
/// Sent to each host, so that nothing of Troupe's need be installed beside the user's simulator.
const SOURCES: [(&str, &str); 11] = sources![
    "troupe/__init__.py",
    "troupe/wrappers.py",
    "troupe/host/__init__.py",
    "troupe/host/buffers.py",
    "troupe/host/channel.py",
    "troupe/host/errors.py",
    "troupe/host/host.py",
    "troupe/host/making.py",
    "troupe/host/spaces.py",
    "troupe/host/stepping.py",
    "troupe/host/unit.py",
];

/// Each would otherwise start a thread for every core, in every host.
const THREAD_VARIABLES: [&str; 3] = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"];

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply<T> {
    Ok(T),
    Error(String),
}

pub struct Host {
    process: Child,
    channel: BufReader<UnixStream>,
    interrupt: Interrupt,
}

impl Host {
    pub fn spawn(
        python: &Path,
        group: &ProcessGroup,
        memory: &File,
        interrupt: Interrupt,
    ) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(POLL_INTERVAL))?;
        let unset = THREAD_VARIABLES.into_iter().filter(|name| std::env::var_os(name).is_none());
        let process = Command::new(python)
            .args(["-u", "-c", BOOTSTRAP, &memory.as_raw_fd().to_string()])
            .envs(unset.map(|name| (name, "1")))
            .stdin(OwnedFd::from(theirs))
            // An env's prints are logs, not results.
            .stdout(std::io::stderr())
            .process_group(group.id())
            .spawn()
            .with_context(|| {
                format!("cannot run {}; `--python` chooses the interpreter", python.display())
            })?;
        let mut host = Self { process, channel: BufReader::new(ours), interrupt };
        host.send(serde_json::json!(BTreeMap::from(SOURCES)))?;
        Ok(host)
    }

    pub fn send(&mut self, request: impl Display) -> Result<()> {
        match self.channel.get_mut().write_all(format!("{request}\n").as_bytes()) {
            // The host has gone. The next `receive` finds its last words, or how it died.
            Err(error)
                if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) =>
            {
                Ok(())
            }
            result => result.context("cannot write to an env process"),
        }
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = Vec::new();
        while let Err(error) = self.channel.read_until(b'\n', &mut line) {
            self.interrupt.check()?;
            // A dead host's own children may be holding its end of the channel open.
            if error.kind() != ErrorKind::WouldBlock || self.process.try_wait()?.is_some() {
                break;
            }
        }
        let reply = match &line[..] {
            b"\n" => Reply::Ok(T::deserialize(serde_json::Value::Null)?),
            [.., b'\n'] => {
                serde_json::from_slice(&line).context("an env process sent a malformed reply")?
            }
            _ => return Err(self.cause_of_death()),
        };
        match reply {
            Reply::Ok(result) => Ok(result),
            Reply::Error(message) => bail!(message),
        }
    }

    fn cause_of_death(&mut self) -> anyhow::Error {
        self.end_by(Instant::now() + Duration::from_secs(1));
        match self.process.wait() {
            Ok(status) => anyhow!("an env's Python process died ({status})"),
            Err(error) => error.into(),
        }
    }

    /// Tells the host to close its envs and exit.
    pub fn hang_up(&self) {
        let _ = self.channel.get_ref().shutdown(Shutdown::Write);
    }

    /// Waits for the process, and kills it at `deadline`.
    pub fn end_by(&mut self, deadline: Instant) {
        while matches!(self.process.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
