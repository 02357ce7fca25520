//! A temporary folder in which to run the commands, with an empty environment.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group,
    prlimit, waitid,
};
use serde_json::Value;
use troupe_store::Address;

/// Only a hang comes near it.
const TIME_LIMIT: Duration = Duration::from_secs(180);

/// Eight scenes on a batch that two actors of four envs fill, with a short lease.
pub const ROOMS: &str = "steps = 1e12\nenv.factory = 'tasks:Rooms'\nfleet.envs = 4\nppo.batch = 8\n\
    limits.lease_seconds = 3\noutput.checkpoint_seconds = 0.2\n";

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
        self.start_with(line, &[])
    }

    pub fn start_with(&self, line: &str, variables: &[(&str, &str)]) -> Process {
        let mut words = line.split_whitespace();
        let program = Path::new(env!("CARGO_BIN_EXE_troupe")).with_file_name(words.next().unwrap());
        let [stdout, stderr] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let child = Command::new(program)
            .args(words)
            .current_dir(self.0.path())
            .env_clear()
            .envs(variables.iter().copied())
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

    /// Starts `troupe-learner` on `task.toml`, and waits until it listens.
    pub fn learner(&self, flags: &str) -> Process {
        let mut learner = self.start(&format!(
            "troupe-learner task.toml --run-dir run --cores 1 --listen 127.0.0.1:0 {flags}"
        ));
        wait_for("the learner to listen", || {
            let is_listening =
                Address::read(&self.path("run")).is_some_and(|a| a.pid == learner.id());
            (is_listening || !learner.is_running()).then_some(())
        });
        learner
    }

    /// Starts `troupe serve` on the run, and waits until it listens.
    pub fn serve(&self) -> (Process, SocketAddr) {
        let server = self.start("troupe serve run --listen 127.0.0.1:0");
        server.wait_for_log("serving");
        let address = wait_for("its address", || {
            let line: Value = serde_json::from_slice(&fs::read(&server.stdout).ok()?).ok()?;
            line["address"].as_str()?.parse().ok()
        });
        (server, address)
    }

    /// Starts a `troupe-actor` that connects straight to the learner.
    pub fn actor(&self, flags: &str) -> Process {
        self.actor_at(self.learner_address().address, flags)
    }

    pub fn actor_at(&self, address: SocketAddr, flags: &str) -> Process {
        self.start(&format!("troupe-actor --learner {address} --cores 1 {flags}"))
    }

    /// Waits for a line of metrics, after those that there are now, with this many actors.
    pub fn wait_for_actors(&self, count: usize) {
        let known = self.metrics().len();
        let has_count = |line: &Value| line["actors"] == count;
        wait_for("the fleet", || self.metrics().iter().skip(known).any(has_count).then_some(()));
    }

    /// Waits until every scene has been trained on for more than any backlog could account for.
    pub fn wait_for_every_scene(&self) {
        let steps = || {
            let text = fs::read(self.path("run/steps-by-scene.json")).ok()?;
            serde_json::from_slice::<BTreeMap<String, u64>>(&text).ok()
        };
        let before = wait_for("a checkpoint", steps);
        let has_grown = |(name, now): (&String, &u64)| *now > before[name] + 2000;
        wait_for("every scene", || steps()?.iter().all(has_grown).then_some(()));
    }

    /// What `tasks.Rooms` wrote down as each env was made.
    pub fn envs_made(&self) -> Vec<Value> {
        self.json_lines("made.jsonl")
    }

    pub fn learner_address(&self) -> Address {
        wait_for("the learner to listen", || Address::read(&self.path("run")))
    }

    pub fn metrics(&self) -> Vec<Value> {
        self.json_lines("run/metrics.jsonl")
    }

    fn json_lines(&self, name: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.path(name)).unwrap_or_default();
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

    pub fn wait_for_log(&self, text: &str) {
        wait_for(text, || self.log().contains(text).then_some(()));
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// A field of /proc/PID/status, such as `VmRSS`.
    pub fn memory_bytes(&self, field: &str) -> u64 {
        memory_bytes(Path::new(&format!("/proc/{}", self.id())), field)
    }

    pub fn limit(&self, resource: Resource, most: u64) {
        let limit = Rlimit { current: Some(most), maximum: Some(most) };
        prlimit(Some(Pid::from_child(&self.child)), resource, limit).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, signal).unwrap();
        if signal == Signal::STOP {
            // Its threads go on for a moment after the signal is sent.
            let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(pid), changes).unwrap();
        }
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

/// `process` is its folder in /proc.
pub fn memory_bytes(process: &Path, field: &str) -> u64 {
    let status = fs::read_to_string(process.join("status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024
}

pub fn number(record: &Value, key: &str) -> f64 {
    record[key].as_f64().unwrap_or_else(|| panic!("no {key} in {record}"))
}
