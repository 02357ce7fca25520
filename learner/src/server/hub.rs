//! Where gRPC's tasks and the training thread meet the fleet. It carries out the fleet's effects.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use tokio::sync::{mpsc, watch};
use tonic::Status;
use troupe_common::MAX_ENVS_PER_ACTOR;
use troupe_common::config::Config;
use troupe_common::rollout::{Rollout, Weights};
use troupe_common::schema::Spaces;
use troupe_proto::v1::join_response::Message;
use troupe_proto::v1::{self as proto, JoinResponse};

use crate::fleet::{Effect, Fleet, Lease, Part, Refusal};

/// Twice the most credits that an actor can hold. Only one that has stopped reading fills it.
const OUTBOX_CAPACITY: usize = 4 * MAX_ENVS_PER_ACTOR;

pub type Responses = mpsc::Receiver<Result<JoinResponse, Status>>;

/// For the training thread.
pub enum Work {
    Begin { spaces: Box<Spaces>, scenes: Vec<String> },
    Train(Vec<Part<Arc<Rollout>>>),
}

pub enum Departure {
    /// It hung up in good order.
    Left,
    Lost,
    Failed(String),
    Refused(Refusal),
}

pub struct Hub {
    state: Mutex<State>,
    /// The newest only, so that a slow actor skips versions.
    weights: watch::Sender<Option<Weights>>,
    config_text: String,
    /// Whether the run is to end when any actor does.
    needs_every_actor: bool,
}

struct State {
    fleet: Fleet,
    outboxes: HashMap<Lease, mpsc::Sender<Result<JoinResponse, Status>>>,
    work: SyncSender<Work>,
    failure: Option<String>,
    is_closed: bool,
}

impl Hub {
    pub fn new(config: &Config, fleet: Fleet, needs_every_actor: bool) -> (Self, Receiver<Work>) {
        // The ledger allows `max_lag + 1` batches, and there is one `Begin`.
        let (work, receiver) = sync_channel(config.ppo.max_lag as usize + 2);
        let state =
            State { fleet, outboxes: HashMap::new(), work, failure: None, is_closed: false };
        let weights = watch::Sender::new(None);
        (
            Self {
                state: Mutex::new(state),
                weights,
                config_text: config.to_toml(),
                needs_every_actor,
            },
            receiver,
        )
    }

    /// Tells the fleet of an event, and acts on what follows from it.
    pub fn with_fleet<T>(&self, event: impl FnOnce(&mut Fleet) -> T) -> T {
        let mut state = self.lock();
        let result = event(&mut state.fleet);
        state.flush();
        result
    }

    pub fn admit(&self, hello: proto::Hello) -> Result<(Lease, Responses), Status> {
        if hello.protocol != troupe_proto::PROTOCOL {
            return Err(status_of(&Refusal::OtherProtocol(hello.protocol)));
        }
        let mut state = self.lock();
        if state.is_closed {
            return Err(Status::unavailable("it is shutting down"));
        }
        let name = hello.name.escape_debug().take(100).collect::<String>();
        let envs = (hello.envs > 0).then_some(hello.envs as usize);
        let lease =
            state.fleet.handle_hello(name.clone(), envs).map_err(|refusal| status_of(&refusal))?;
        let (outbox, responses) = mpsc::channel(OUTBOX_CAPACITY);
        state.outboxes.insert(lease, outbox);
        state.send(
            lease,
            Message::Welcome(proto::Welcome { lease: lease.0, config: self.config_text.clone() }),
        );
        if !self.needs_every_actor {
            tracing::info!("actor {name} joined");
        }
        Ok((lease, responses))
    }

    /// Only the first reason for a lease counts.
    pub fn dismiss(&self, lease: Lease, departure: Departure) {
        let mut state = self.lock();
        let Some(name) = state.fleet.handle_departure(lease).filter(|_| !state.is_closed) else {
            return;
        };
        if let Some(outbox) = state.outboxes.remove(&lease) {
            let _ = outbox.try_send(match &departure {
                Departure::Refused(refusal) => Err(status_of(refusal)),
                _ => Ok(stop()),
            });
        }
        let account = match departure {
            Departure::Left => format!("actor {name} left"),
            Departure::Lost => format!("lost actor {name}"),
            Departure::Failed(cause) => format!("actor {name}: {cause}"),
            Departure::Refused(refusal) => format!("refused actor {name}: {refusal}"),
        };
        if self.needs_every_actor {
            state.failure.get_or_insert(account);
            return;
        }
        tracing::warn!("{account}");
        if state.outboxes.is_empty() {
            tracing::warn!("no actors are left; waiting for one to join");
        }
        state.flush();
    }

    /// Why the run must end, if it must.
    pub fn failure(&self) -> Option<String> {
        self.lock().failure.clone()
    }

    pub fn publish(&self, weights: Weights) {
        self.weights.send_replace(Some(weights));
    }

    pub fn watch_weights(&self, lease: Lease) -> Result<watch::Receiver<Option<Weights>>, Status> {
        let is_member = self.lock().outboxes.contains_key(&lease);
        is_member.then(|| self.weights.subscribe()).ok_or_else(|| status_of(&Refusal::NoLease))
    }

    /// Tells every actor to stop, or that the learner has failed.
    pub fn close(&self, has_failed: bool) {
        let mut state = self.lock();
        state.is_closed = true;
        for (_, outbox) in state.outboxes.drain() {
            let _ = outbox.try_send(if has_failed {
                Err(Status::unavailable("it failed"))
            } else {
                Ok(stop())
            });
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no thread panics while it holds the fleet")
    }
}

impl State {
    fn flush(&mut self) {
        while let Some(effect) = self.fleet.poll(Instant::now()) {
            match effect {
                Effect::Assign(lease, assignment) => {
                    self.send(lease, Message::Assignment(assignment.into()))
                }
                Effect::Grant(lease, credit) => self.send(lease, Message::Credit(credit.into())),
                Effect::Begin { spaces, scenes } => self.hand_over(Work::Begin { spaces, scenes }),
                Effect::Train(parts) => self.hand_over(Work::Train(parts)),
            }
        }
    }

    /// An actor that cannot take a message has its stream ended, and so departs.
    fn send(&mut self, lease: Lease, message: Message) {
        let response = Ok(JoinResponse { message: Some(message) });
        if self.outboxes.get(&lease).is_some_and(|outbox| outbox.try_send(response).is_err()) {
            self.outboxes.remove(&lease);
        }
    }

    fn hand_over(&mut self, work: Work) {
        let is_full =
            matches!(self.work.try_send(work), Err(std::sync::mpsc::TrySendError::Full(_)));
        assert!(!is_full, "the ledger bounds the batches");
    }
}

fn stop() -> JoinResponse {
    JoinResponse { message: Some(Message::Stop(proto::Stop {})) }
}

/// The one place where refusals become gRPC codes.
pub fn status_of(refusal: &Refusal) -> Status {
    match refusal {
        Refusal::Protocol(_) | Refusal::Wire(_) | Refusal::EnvCount => {
            Status::invalid_argument(refusal.to_string())
        }
        _ => Status::failed_precondition(refusal.to_string()),
    }
}
