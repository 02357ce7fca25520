//! The network behind `Act`. It is a copy of its own, so training never waits for it.

use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rand::SeedableRng;
use tch::{Device, TchError, Tensor};
use tonic::Status;
use troupe_common::rollout::Version;
use troupe_policy::{Inputs, Policy, Rng, distribution, host, runtime};
use troupe_query::Board;
use troupe_query::act::{Answer, Choice, Job, Question, Shortcut};

/// In one pass of the network, which bounds the memory that any call can take.
const MAX_ROWS: usize = 1024;
/// Handing a call to another thread and back takes about 100 µs, which is ten times what a small
/// network needs. So a call that should take less than this is answered on the runtime's thread.
const SHORTCUT_TIME: Duration = Duration::from_micros(500);

thread_local! {
    /// Is touched by each of the runtime's threads before it takes the shortcut.
    static CONFIGURED: () = runtime::configure(1);
}

pub struct Answerer {
    network: Mutex<Network>,
    device: Device,
    threads: usize,
}

struct Network {
    board: Arc<Board>,
    device: Device,
    /// Built on the first call, and loaded only when asked, so a run that nobody asks pays nothing.
    policy: Option<Policy>,
    version: Option<Version>,
    rng: Rng,
    /// Its rows, and how long it took.
    last_pass: Option<(usize, Duration)>,
}

/// For the rows of several questions, one after another.
#[derive(Default)]
struct Outputs {
    rows: usize,
    distributions: Vec<f32>,
    values: Vec<f32>,
    state: Vec<f32>,
}

impl Answerer {
    pub fn new(board: Arc<Board>, device: Device, threads: usize) -> Result<Arc<Self>> {
        let rng = Rng::seed_from_u64(getrandom::u64()?);
        let network = Network { board, device, policy: None, version: None, rng, last_pass: None };
        Ok(Arc::new(Self { network: Mutex::new(network), device, threads }))
    }

    pub fn shortcut(self: Arc<Self>) -> Shortcut {
        Box::new(move |question| {
            let mut network = self.network.try_lock().ok()?;
            let (rows, took) = network.last_pass?;
            let is_quick = took * question.rows.div_ceil(rows) as u32 <= SHORTCUT_TIME;
            if !is_quick || self.device != Device::Cpu || self.threads > 1 {
                return None;
            }
            CONFIGURED.with(|()| network.answer(&[question]).pop())
        })
    }

    /// The thread ends when the jobs do.
    pub fn start(self: Arc<Self>, jobs: Receiver<Job>) -> Result<JoinHandle<()>> {
        Ok(std::thread::Builder::new().name("act".into()).spawn(move || {
            runtime::configure(self.threads);
            while let Ok(first) = jobs.recv() {
                let mut network = self.network.lock().expect("a panic ends the process");
                // Nobody waits for company: a batch is whoever came during the last one.
                let (mut rows, mut batch) = (first.question.rows, vec![first]);
                while rows < MAX_ROWS
                    && let Ok(job) = jobs.try_recv()
                {
                    rows += job.question.rows;
                    batch.push(job);
                }
                batch.retain(|job| !job.reply.is_closed());
                let answers =
                    network.answer(&Vec::from_iter(batch.iter().map(|job| &job.question)));
                drop(network);
                for (job, answer) in batch.into_iter().zip(answers) {
                    let _ = job.reply.send(answer);
                }
            }
        })?)
    }
}

impl Network {
    fn answer(&mut self, questions: &[&Question]) -> Vec<Result<Answer, Status>> {
        let (began, mut first_row) = (Instant::now(), 0);
        let outputs = self.load().map(|(policy, version)| (run(policy, questions), version));
        // One caller's input must not fail another's call.
        if matches!(outputs, Ok((Err(_), _))) && questions.len() > 1 {
            return questions.iter().flat_map(|question| self.answer(&[question])).collect();
        }
        let answer = |question: &&Question| {
            let (outputs, version) =
                outputs.as_ref().map_err(|error| Status::internal(error.to_string()))?;
            let outputs = outputs.as_ref().map_err(refusal)?;
            let answer = self.choose(question, outputs, first_row);
            first_row += question.rows;
            Ok(Answer { version: *version, ..answer })
        };
        let answers = questions.iter().map(answer).collect();
        self.last_pass = (first_row > 0).then(|| (first_row, began.elapsed()));
        answers
    }

    fn load(&mut self) -> Result<(&mut Policy, Version)> {
        let model = self.board.model().context("there is no network yet")?;
        let policy = match &mut self.policy {
            Some(policy) => policy,
            none => {
                none.insert(Policy::new(&self.board.config.network, &model.spaces, self.device)?)
            }
        };
        if self.version != Some(model.version) {
            policy.parameters().load(&model.arrays)?;
            self.version = Some(model.version);
        }
        Ok((policy, model.version))
    }

    fn choose(&mut self, question: &Question, outputs: &Outputs, first_row: usize) -> Answer {
        let [distributions, values, state] =
            [&outputs.distributions, &outputs.values, &outputs.state]
                .map(|all| rows_of(all, outputs.rows, first_row, question.rows));
        let layout = self.policy.as_ref().expect("it has just run").spaces().layout();
        let mut seeded;
        let mut rng = match question.choice {
            Choice::Greedy => None,
            Choice::Sampled { seed } => {
                seeded = seed.map(Rng::seed_from_u64);
                Some(seeded.as_mut().unwrap_or(&mut self.rng))
            }
        };
        let (rows, mut actions) =
            (distributions.chunks_exact(distributions.len() / question.rows), Vec::new());
        let log_probs = rows
            .map(|row| distribution::choose(layout, row, rng.as_deref_mut(), &mut actions))
            .collect();
        Answer {
            actions,
            log_probs,
            values: values.into(),
            state: state.into(),
            ..Default::default()
        }
    }
}

fn refusal(error: &TchError) -> Status {
    let text = runtime::without_backtrace(&error.to_string()).to_owned();
    // TorchScript puts the module's source first, and the cause last.
    let cause = text.trim_end().lines().last().unwrap_or_default();
    Status::invalid_argument(format!("`network.encoder` fails on this observation: {cause}"))
}

fn run(policy: &mut Policy, questions: &[&Question]) -> Result<Outputs, TchError> {
    let rows = questions.iter().map(|question| question.rows).sum();
    let join =
        |leaf: usize| questions.iter().map(|q| &q.leaves[leaf][..]).collect::<Vec<_>>().concat();
    let leaves: Vec<_> = (0..questions.first().map_or(0, |q| q.leaves.len())).map(join).collect();
    let states = questions.iter().map(|question| &question.state[..]).collect::<Vec<_>>().concat();

    let mut outputs = Outputs { rows, ..Default::default() };
    for first in (0..rows).step_by(MAX_ROWS) {
        let count = MAX_ROWS.min(rows - first);
        let leaves: Vec<_> = leaves.iter().map(|leaf| rows_of(leaf, rows, first, count)).collect();
        let state =
            host::upload(Tensor::from_slice(rows_of(&states, rows, first, count)), policy.device());
        let step = policy.try_step(&Inputs {
            observations: &policy.observations(&leaves, count),
            state: &state.view(policy.state_shape(count)),
            mask: &vec![true; count],
        })?;
        outputs.distributions.extend(host::to_vec::<f32>(&step.distribution));
        outputs.values.extend(host::to_vec::<f32>(&step.values));
        outputs.state.extend(host::to_vec::<f32>(&step.state));
    }
    Ok(outputs)
}

/// `count` rows of an array that has `rows`.
fn rows_of<T>(array: &[T], rows: usize, first: usize, count: usize) -> &[T] {
    let width = array.len() / rows;
    &array[first * width..][..count * width]
}
