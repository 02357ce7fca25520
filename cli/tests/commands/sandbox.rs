//! A temporary folder in which to run the commands, with an empty environment.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use troupe_store::Address;

/// Only a hang comes near it.
const TIME_LIMIT: Duration = Duration::from_secs(180);

pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIME_LIMIT;
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    /// With `tasks.py`, and `config` as `task.toml`.
    pub fn new(config: &str) -> Self {
        let sandbox = Self(tempfile::Builder::new().prefix("café $run ").tempdir().unwrap());
        fs::write(sandbox.path("tasks.py"), include_str!("tasks.py")).unwrap();
        fs::write(sandbox.path("task.toml"), config).unwrap();
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `line` is split at spaces. The process leads its own group, as a shell's job does.
    pub fn start(&self, line: &str) -> Process {
        let mut words = line.split_whitespace();
        let program = Path::new(env!("CARGO_BIN_EXE_troupe")).with_file_name(words.next().unwrap());
        let [stdout, stderr] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let child = Command::new(program)
            .args(words)
            .current_dir(self.0.path())
            .env_clear()
            .stdin(Stdio::null())
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap())
            .process_group(0)
            .spawn()
            .unwrap();
        Process { child, stdout, stderr }
    }

    /// Starts `troupe train` on `task.toml`.
    pub fn train(&self, flags: &str) -> Process {
        self.start(&format!("troupe train task.toml --run-dir run --cores 2 {flags}"))
    }

    pub fn learner_address(&self) -> Address {
        wait_for("the learner to listen", || Address::read(&self.path("run")))
    }

    pub fn metrics(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.path("run/metrics.jsonl")).unwrap_or_default();
        text.lines().map_while(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Waits until training has gone past where it is now.
    pub fn wait_for_progress(&self) {
        let step = || self.metrics().last().map_or(0, |line| line["step"].as_u64().unwrap());
        let before = step();
        wait_for("training", || (step() > before).then_some(()));
    }

    /// Those that work in this folder, however they came to be started.
    pub fn processes(&self) -> Vec<PathBuf> {
        let folder = self.0.path().canonicalize().unwrap();
        let all = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
        all.filter(|path| fs::read_link(path.join("cwd")).is_ok_and(|cwd| cwd == folder)).collect()
    }
}

pub struct Process {
    child: Child,
    stdout: tempfile::NamedTempFile,
    stderr: tempfile::NamedTempFile,
}

impl Process {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// A terminal signals the whole job.
    pub fn press_ctrl_c(&self) {
        kill_process_group(Pid::from_child(&self.child), Signal::INT).unwrap();
    }

    /// `None` is for a process that a signal killed.
    pub fn exits_with(&mut self, code: Option<i32>) -> &mut Self {
        let status = wait_for("an exit", || self.child.try_wait().unwrap());
        let log = self.log();
        assert!(status.code() == code && !log.contains("panicked"), "{status}\n{log}");
        self
    }

    pub fn summary(&self) -> Value {
        serde_json::from_slice(&fs::read(&self.stdout).unwrap()).unwrap()
    }

    pub fn succeeds(&mut self) -> Value {
        self.exits_with(Some(0)).summary()
    }

    pub fn fails_with(&mut self, message: &str) {
        let log = self.exits_with(Some(1)).log();
        let errors = log.lines().filter(|line| line.starts_with("error: ")).count();
        assert!(errors == 1 && log.contains(message), "no single error with {message:?}:\n{log}");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- log of process {} ---\n{}", self.child.id(), self.log());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn number(record: &Value, key: &str) -> f64 {
    record[key].as_f64().unwrap_or_else(|| panic!("no {key} in {record}"))
}
