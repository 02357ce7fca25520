//! Where gRPC's tasks and the training thread meet the fleet. It carries out the fleet's effects.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use bytes::Bytes;
use tokio::sync::{mpsc, watch};
use tonic::Status;
use troupe_common::MAX_ENVS_PER_ACTOR;
use troupe_common::config::Config;
use troupe_common::rollout::{Rollout, Score, Weights};
use troupe_common::scenes::Scene;
use troupe_common::spaces::Spaces;
use troupe_proto::v1::join_response::Message;
use troupe_proto::v1::{self as proto, JoinResponse};
use troupe_query::survey::{self, Survey};
use troupe_store::Counters;

use super::{Action, Command};
use crate::clock::Clock;
use crate::fleet::{Effect, Fault, Fleet, Hello, Lease, Part, Refusal};

/// Twice the most credits that an actor can hold. Only one that has stopped reading fills it.
const OUTBOX_CAPACITY: usize = 4 * MAX_ENVS_PER_ACTOR;
/// Actors that may fail before the env has ever worked. One alone may only have the wrong Python.
const MAX_FALSE_STARTS: u32 = 3;
/// Of `Control`, waiting for the training thread.
pub const MAX_COMMANDS: usize = 8;

type Response = Result<JoinResponse, Status>;

/// For the training thread.
pub enum Work<Batch = Vec<Part<Arc<Rollout>>>> {
    Begin { spaces: Box<Spaces>, scenes: Vec<Scene> },
    Train(Batch),
    Evaluated(Result<Score, String>),
    Command(Command),
}

pub enum Departure {
    /// It hung up in good order.
    Left,
    Lost,
    Failed(String),
    Refused(Refusal),
}

/// Why the learner is exiting.
#[derive(Clone, Copy)]
pub enum Closing {
    /// Actors exit too.
    Finished,
    /// Actors wait for it to come back.
    Unfinished,
}

pub struct Hub {
    state: Mutex<State>,
    /// The newest only, so that a slow actor skips versions.
    weights: watch::Sender<Option<Weights>>,
    /// Since the training thread last showed signs of life.
    quiet_ticks: AtomicU64,
    /// Set by a signal. Ctrl-C reaches local actors too, and then their leaving is no news.
    stop: Arc<AtomicBool>,
    config_text: String,
    encoder: Bytes,
    run: String,
    is_lockstep: bool,
}

struct State {
    fleet: Fleet,
    clock: Clock,
    outboxes: HashMap<Lease, mpsc::Sender<Response>>,
    work: SyncSender<Work>,
    /// Whether any actor has shown that the env can work.
    env_has_worked: bool,
    false_starts: u32,
    last_fault: String,
    last_departure: Option<String>,
    failure: Option<String>,
    /// By `Control`, which cannot be taken back.
    is_told_to_stop: bool,
    closing: Option<Closing>,
}

impl Hub {
    pub fn new(
        config: &Config,
        counters: &Counters,
        fleet: Fleet,
        clock: Clock,
        stop: Arc<AtomicBool>,
    ) -> (Arc<Self>, Receiver<Work>) {
        // The ledger allows `max_lag + 1` batches, and there is one `Begin` and one evaluation.
        let (work, receiver) = sync_channel(config.ppo.max_lag as usize + 3 + MAX_COMMANDS);
        let state = State {
            fleet,
            clock,
            outboxes: HashMap::new(),
            work,
            env_has_worked: counters.step > 0,
            false_starts: 0,
            last_fault: String::new(),
            last_departure: None,
            failure: None,
            is_told_to_stop: false,
            closing: None,
        };
        let hub = Self {
            state: Mutex::new(state),
            weights: watch::Sender::new(None),
            quiet_ticks: AtomicU64::new(0),
            stop,
            config_text: config.to_toml(),
            encoder: config.network.encoder_module.clone(),
            run: counters.run.clone(),
            is_lockstep: config.fleet.lockstep,
        };
        (Arc::new(hub), receiver)
    }

    /// Tells the fleet of an event, and acts on what follows from it.
    pub fn with_fleet<T>(&self, event: impl FnOnce(&mut Fleet) -> T) -> T {
        let mut state = self.lock();
        let result = event(&mut state.fleet);
        state.flush();
        result
    }

    pub fn admit(&self, hello: Hello) -> Result<(Lease, mpsc::Receiver<Response>), Status> {
        let (mut state, name, is_local) = (self.lock(), hello.name.clone(), hello.is_local);
        let lease = state.fleet.handle_hello(hello).map_err(|refusal| {
            tracing::warn!(actor = name, "refused actor {name}: {refusal}");
            status_of(&refusal)
        })?;
        let (outbox, responses) = mpsc::channel(OUTBOX_CAPACITY);
        if let Some(closing) = state.closing {
            let _ = outbox.try_send(farewell(closing));
            return Ok((lease, responses));
        }
        state.outboxes.insert(lease, outbox);
        let (config, run, encoder) =
            (self.config_text.clone(), self.run.clone(), self.encoder.clone());
        state
            .send(lease, Message::Welcome(proto::Welcome { lease: lease.0, config, run, encoder }));
        if !is_local {
            tracing::info!(actor = name, lease = lease.0, "actor {name} joined");
        }
        Ok((lease, responses))
    }

    /// Reports a fault, and lets the fleet decide what follows.
    pub fn take_fault(&self, lease: Lease, fault: Fault) -> Result<(), Refusal> {
        let message = &fault.message;
        let mut state = self.lock();
        let name = state.fleet.members().get(&lease).ok_or(Refusal::NoLease)?.name.clone();
        if self.is_lockstep {
            state.failure.get_or_insert(format!("actor {name}: {message}"));
            return Ok(());
        }
        // A traceback is shown once, however often it comes in a row.
        let (headline, traceback) = message.split_once('\n').unwrap_or((message, ""));
        if !traceback.is_empty() && state.last_fault == traceback {
            tracing::warn!(actor = name, "actor {name}: {headline} as before");
        } else {
            tracing::warn!(actor = name, "actor {name}: {}", message.trim_end());
        }
        state.last_fault = traceback.to_owned();
        state.fleet.handle_fault(lease, fault, Instant::now())?;
        state.flush();
        Ok(())
    }

    /// Only the first reason for a lease counts.
    pub fn dismiss(&self, lease: Lease, departure: Departure) {
        let mut state = self.lock();
        let Some(member) = state.fleet.handle_departure(lease, Instant::now()) else { return };
        if let Some(outbox) = state.outboxes.remove(&lease) {
            let _ = outbox.try_send(Err(match &departure {
                Departure::Refused(refusal) => status_of(refusal),
                _ => status_of(&Refusal::NoLease),
            }));
        }
        if state.closing.is_some() || self.is_stopping() {
            return;
        }
        let is_last = state.fleet.members().is_empty();
        // A host that never worked says nothing about an env that has worked elsewhere.
        let is_hopeless = is_last && (member.has_worked || !state.env_has_worked);
        let ends_run = match departure {
            _ if self.is_lockstep => member.first_index().is_some() || member.is_local,
            Departure::Left | Departure::Lost | Departure::Refused(Refusal::NoLease) => false,
            // Local actors are all alike, so a cause that ends one would end the rest.
            _ if member.is_local => true,
            Departure::Refused(Refusal::KeepsFailing(_)) => is_hopeless,
            Departure::Failed(_) if is_hopeless && !member.has_worked => {
                state.false_starts += 1;
                state.false_starts == MAX_FALSE_STARTS
            }
            Departure::Failed(_) | Departure::Refused(_) => false,
        };
        state.env_has_worked |= member.has_worked;
        let name = member.name;
        let account = match departure {
            Departure::Left => format!("actor {name} left"),
            Departure::Lost => format!("lost actor {name}"),
            Departure::Failed(cause) => format!("actor {name}: {cause}"),
            Departure::Refused(Refusal::NoLease) => format!("actor {name} fell silent"),
            Departure::Refused(refusal @ Refusal::KeepsFailing(_)) => {
                format!("ejected actor {name}: {refusal}")
            }
            Departure::Refused(refusal) => format!("refused actor {name}: {refusal}"),
        };
        if ends_run {
            let mode = if self.is_lockstep { "a run in lockstep needs every actor: " } else { "" };
            state.failure.get_or_insert(format!("{mode}{account}"));
            return;
        }
        tracing::warn!(actor = name, lease = lease.0, "{}", account.trim_end());
        // A traceback begins with where, and ends with what.
        let mut lines = account.trim().lines();
        let ends = [lines.next(), lines.next_back()];
        state.last_departure = Some(Vec::from_iter(ends.into_iter().flatten()).join(" "));
        if is_last {
            tracing::warn!("no actors are left; waiting for one to join");
        }
        state.flush();
    }

    /// Gives the number of ticks since [`Self::show_life`].
    pub fn tick(&self) -> u64 {
        for lease in self.with_fleet(|fleet| fleet.handle_tick(Instant::now())) {
            self.dismiss(lease, Departure::Refused(Refusal::NoLease));
        }
        self.quiet_ticks.fetch_add(1, Ordering::Relaxed)
    }

    /// For the training thread, between pieces of work.
    pub fn show_life(&self) {
        self.quiet_ticks.store(0, Ordering::Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.load(Ordering::SeqCst)
    }

    pub fn seconds(&self) -> f64 {
        self.lock().clock.seconds()
    }

    /// After a pause or a stop, no batch is handed over behind the command.
    pub fn command(&self, command: Command) {
        let mut state = self.lock();
        if matches!(command.action, Action::Pause | Action::Stop) {
            state.set_paused(true);
        }
        state.is_told_to_stop |= command.action == Action::Stop;
        state.hand_over(Work::Command(command));
    }

    pub fn resume(&self) -> Result<(), Status> {
        let mut state = self.lock();
        if state.is_told_to_stop {
            return Err(Status::unavailable("it is exiting"));
        }
        if state.fleet.is_paused() {
            tracing::info!("resumed by request");
        }
        state.set_paused(false);
        Ok(())
    }

    pub fn survey(&self) -> Survey {
        let state = self.lock();
        let mut survey = Survey {
            seconds: state.clock.seconds(),
            last_failure: state.last_departure.clone(),
            ..state.fleet.survey()
        };
        if state.is_told_to_stop || state.closing.is_some() || self.is_stopping() {
            survey.state = survey::State::Stopping;
        }
        survey
    }

    /// Why the run must end, if it must.
    pub fn failure(&self) -> Option<String> {
        self.lock().failure.clone()
    }

    /// Gives the weights that these replace, so that they can be freed outside any lock.
    pub fn publish(&self, weights: Weights) -> Option<Weights> {
        self.weights.send_replace(Some(weights))
    }

    pub fn watch_weights(&self, lease: Lease) -> Result<watch::Receiver<Option<Weights>>, Status> {
        let is_member = self.lock().outboxes.contains_key(&lease);
        is_member.then(|| self.weights.subscribe()).ok_or_else(|| status_of(&Refusal::NoLease))
    }

    /// Tells every actor, and any that joins from now on.
    pub fn close(&self, closing: Closing) {
        self.show_life();
        let mut state = self.lock();
        state.closing = Some(closing);
        for (_, outbox) in state.outboxes.drain() {
            let _ = outbox.try_send(farewell(closing));
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no thread panics while it holds the fleet")
    }
}

impl State {
    fn set_paused(&mut self, is_paused: bool) {
        self.fleet.set_paused(is_paused);
        self.clock.set_running(!is_paused);
        self.flush();
    }

    fn flush(&mut self) {
        while self.failure.is_none()
            && let Some(effect) = self.fleet.poll(Instant::now())
        {
            match effect {
                Effect::Assign(lease, assignment) => {
                    self.send(lease, Message::Assignment(assignment.into()))
                }
                Effect::Grant(lease, credit) => self.send(lease, Message::Credit(credit.into())),
                Effect::Begin { spaces, scenes } => self.hand_over(Work::Begin { spaces, scenes }),
                Effect::Train(parts) => self.hand_over(Work::Train(parts)),
                Effect::Evaluate(lease) => self.send(lease, Message::Evaluate(proto::Evaluate {})),
                Effect::Evaluated(score) => self.hand_over(Work::Evaluated(score)),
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
        let is_full = matches!(self.work.try_send(work), Err(TrySendError::Full(_)));
        assert!(!is_full, "the ledger bounds the batches, and a semaphore the commands");
    }
}

fn farewell(closing: Closing) -> Response {
    match closing {
        Closing::Finished => Ok(JoinResponse { message: Some(Message::Stop(proto::Stop {})) }),
        Closing::Unfinished => Err(Status::unavailable("it is exiting")),
    }
}

/// The one place where refusals become gRPC codes.
pub fn status_of(refusal: &Refusal) -> Status {
    match refusal {
        Refusal::NoLease => Status::aborted(refusal.to_string()),
        Refusal::Protocol(_) | Refusal::Wire(_) | Refusal::EnvCount => {
            Status::invalid_argument(refusal.to_string())
        }
        _ => Status::failed_precondition(refusal.to_string()),
    }
}
