//! `Act` up to the network: checking a call, queueing it, and wording the answer.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};

use bytes::Bytes;
use tokio::sync::oneshot;
use tonic::{Response, Status};
use troupe_common::MAX_ENVS_PER_ACTOR;
use troupe_common::config::Config;
use troupe_common::rollout::Version;
use troupe_common::schema::SchemaError;
use troupe_common::space::{Array, DType, Leaf};
use troupe_common::spaces::Spaces;
use troupe_common::wire::{WireError, decode_array, encode_array, label};
use troupe_proto::v1::{ActRequest, ActResponse};

use crate::admission::{Budget, MAX_CALL_BYTES, overloaded};

const MAX_WAITING_CALLS: usize = 256;
pub(crate) const STATE: &str = "state";

/// A call that fits the policy.
pub struct Question {
    pub rows: usize,
    /// `[rows, ...]` for each leaf.
    pub leaves: Vec<Bytes>,
    /// `[rows, S, H]`
    pub state: Vec<f32>,
    pub choice: Choice,
}

#[derive(Clone, Copy)]
pub enum Choice {
    Greedy,
    Sampled { seed: Option<u64> },
}

#[derive(Default)]
pub struct Answer {
    pub version: Version,
    /// `[rows, A]`, raw.
    pub actions: Vec<f32>,
    pub log_probs: Vec<f32>,
    pub values: Vec<f32>,
    pub state: Vec<f32>,
}

/// Answers on the caller's own thread, if that can be done in next to no time.
pub type Shortcut = Box<dyn Fn(&Question) -> Option<Result<Answer, Status>> + Send + Sync>;

/// For the thread that owns the network.
pub struct Job {
    pub question: Question,
    pub reply: oneshot::Sender<Result<Answer, Status>>,
}

pub(crate) struct Queue {
    jobs: SyncSender<Job>,
    pub budget: Budget,
    shortcut: Shortcut,
}

impl Queue {
    pub fn new(shortcut: Shortcut) -> (Self, Receiver<Job>) {
        let (jobs, receiver) = sync_channel(MAX_WAITING_CALLS);
        (Self { jobs, budget: Budget::default(), shortcut }, receiver)
    }

    pub async fn ask(
        &self,
        request: ActRequest,
        spaces: &Spaces,
        config: &Config,
    ) -> Result<Response<ActResponse>, Status> {
        let arrays = request.observations.values().chain(&request.state);
        let in_numbers = arrays.into_iter().any(|array| !array.values.is_empty());
        let question = check(request, spaces, config)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        let rows = question.rows;
        // An action, its log-probability and a value.
        let row_bytes = (spaces.layout().width() + 1) * size_of::<f64>();
        let answer_bytes = size_of_val(&question.state[..]) + rows * row_bytes;
        let room = self.budget.take(if in_numbers { 2 * answer_bytes } else { answer_bytes })?;
        let Answer { version, actions, log_probs, values, state } = match (self.shortcut)(&question)
        {
            Some(answer) => answer?,
            None => self.wait_in_line(question).await?,
        };
        if !log_probs.iter().chain(&values).chain(&state).fold(true, |all, x| all & x.is_finite()) {
            return Err(Status::invalid_argument(
                "`observation` or `state` holds values so large that the network overflows",
            ));
        }
        let array = |dtype, shape: &[usize], data: Vec<u8>| {
            encode_array(
                Array { dtype, shape: [&[rows], shape].concat(), data: data.into() },
                in_numbers,
            )
        };
        let leaves = spaces.action().leaves().iter().zip(spaces.layout().for_env(&actions));
        let state =
            array(DType::Float32, &state_shape(config), bytemuck::pod_collect_to_vec(&state));
        let mut response = Response::new(ActResponse {
            actions: leaves
                .map(|((path, leaf), data)| (path.clone(), array(leaf.dtype(), leaf.shape(), data)))
                .collect(),
            values,
            log_probs,
            state: Some(state),
            version: Some(version.into()),
        });
        response.extensions_mut().insert(room);
        Ok(response)
    }

    async fn wait_in_line(&self, question: Question) -> Result<Answer, Status> {
        let exiting = || Status::unavailable("it is exiting");
        let (reply, answer) = oneshot::channel();
        self.jobs.try_send(Job { question, reply }).map_err(|error| match error {
            TrySendError::Full(_) => overloaded(),
            TrySendError::Disconnected(_) => exiting(),
        })?;
        answer.await.map_err(|_| exiting())?
    }
}

/// S and H.
pub fn state_shape(config: &Config) -> [usize; 2] {
    [config.network.state_rows(), config.network.hidden]
}

fn row_bytes(spaces: &Spaces, config: &Config) -> usize {
    let leaves = spaces.observation().leaves().iter().map(|(_, leaf)| leaf.bytes());
    leaves.sum::<usize>()
        + spaces.layout().width() * size_of::<f64>()
        + state_shape(config).iter().product::<usize>() * size_of::<f32>()
}

fn check(request: ActRequest, spaces: &Spaces, config: &Config) -> Result<Question, WireError> {
    let schema = spaces.observation();
    let mut arrays = BTreeMap::new();
    for (path, array) in request.observations {
        if !schema.leaves().iter().any(|(known, _)| *known == path) {
            let nearest = troupe_common::nearest(
                &label(&path),
                schema.leaves().iter().map(|(path, _)| &**path),
            );
            let nearest = nearest.expect("a schema has leaves");
            let problem =
                format!("there is no path `{}`; the nearest is `{nearest}`", label(&path));
            return Err(WireError::Invalid(problem));
        }
        arrays.insert(path.clone(), decode_array(&path, array)?);
    }
    // A lone observation that lacks its first axis is then compared with a batch of one.
    let (first_path, first_leaf) = &schema.leaves()[0];
    let first = arrays.get(first_path).filter(|array| array.shape.len() > first_leaf.shape().len());
    let rows = first.map_or(1, |array| array.shape[0]);
    let leaves = schema.arrange(&arrays, &[rows])?;
    let most = MAX_ENVS_PER_ACTOR.min(MAX_CALL_BYTES / row_bytes(spaces, config));
    if !(1..=most).contains(&rows) {
        let problem = format!("`{first_path}` has {rows} rows, and a call may have 1 to {most}");
        return Err(WireError::Invalid(problem));
    }
    for (input, ((path, leaf), data)) in schema.leaves().iter().zip(&leaves).enumerate() {
        check_values(path, leaf, spaces.find_invalid(input, data))?;
    }

    let shape = [&[rows], &state_shape(config)[..]].concat();
    let state = match request.state {
        Some(state) => check_state(decode_array(STATE, state)?, shape)?,
        None => vec![0.0; shape.iter().product()],
    };
    let choice =
        if request.sample { Choice::Sampled { seed: request.seed } } else { Choice::Greedy };
    Ok(Question { rows, leaves, state, choice })
}

fn check_state(state: Array, shape: Vec<usize>) -> Result<Vec<f32>, WireError> {
    if state.dtype != DType::Float32 || state.shape != shape {
        let found = format!("{} {:?}", state.dtype.name(), state.shape);
        let expected = format!("float32 {shape:?}");
        return Err(SchemaError::Mismatch { path: STATE.to_owned(), found, expected }.into());
    }
    let leaf = Leaf::Box { dtype: state.dtype, shape, low: None, high: None };
    check_values(STATE, &leaf, leaf.find_invalid(&state.data))?;
    Ok(bytemuck::pod_collect_to_vec(&state.data))
}

fn check_values(path: &str, leaf: &Leaf, invalid: Option<String>) -> Result<(), WireError> {
    let Some(value) = invalid else { return Ok(()) };
    Err(WireError::Invalid(format!(
        "`{path}` holds {}, which is no usable value of {leaf}",
        value.trim_end_matches(',')
    )))
}
