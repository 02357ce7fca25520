//! One lease's connection to the learner: three gRPC streams, served by a background thread, behind
//! a blocking interface. That thread also keeps the lease alive, whatever the envs are doing.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use backon::{ExponentialBuilder, Retryable};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming};
use troupe_common::MAX_ENVS_PER_ACTOR;
use troupe_common::config::Config;
use troupe_common::dial::{Connection, Destination, DialError, Trust};
use troupe_common::rollout::{Credit, Score, Weights};
use troupe_common::scenes::Assignment;
use troupe_common::wire::{WeightsAssembler, WireError, encode_score, printable};
use troupe_proto::MAX_CONTROL_BYTES;
use troupe_proto::v1::training_client::TrainingClient;
use troupe_proto::v1::{self as proto, join_request, join_response};

use crate::interrupt::{Interrupt, POLL_INTERVAL};
use crate::meter::Meter;
use crate::run::Options;

const FIRST_RETRY: Duration = Duration::from_millis(50);
/// With jitter this stays under the time that a restarted learner lets its fleet settle for.
const LONGEST_RETRY: Duration = Duration::from_millis(400);
/// For one attempt to join.
const JOIN_TIME: Duration = Duration::from_secs(15);
/// How long the learner gets to take in an actor's last words, or to give its own.
const FAREWELL_TIME: Duration = Duration::from_secs(1);
const HEARTBEATS_PER_LEASE: f64 = 8.0;
/// Heartbeats also carry the times that `troupe status` shows.
const LONGEST_PULSE: Duration = Duration::from_secs(1);
/// A group holds at most two credits, and has at least one env.
const MAX_ORDERS: usize = 4 * MAX_ENVS_PER_ACTOR;
/// Past this the collector waits for the network.
const MAX_UNSENT_ROLLOUTS: usize = 4;
const BROKEN: &str = "the connection broke";

type Client = TrainingClient<Connection>;

pub enum Order {
    Assign(Assignment),
    /// With the time of its coming.
    Collect(Credit, Instant),
    /// Only wakes the collector: [`Link::weights`] has them.
    NewWeights,
    Evaluate,
}

/// How a link, or an attempt at one, ended.
pub enum Parting {
    /// The run is complete, or the actor has been interrupted.
    Done,
    /// Joining again would not help.
    Refused(anyhow::Error),
    Lost(String),
}

impl From<Status> for Parting {
    fn from(status: Status) -> Self {
        let message = printable(status.message());
        match status.code() {
            Code::InvalidArgument
            | Code::FailedPrecondition
            | Code::Unauthenticated
            | Code::PermissionDenied
            | Code::OutOfRange => {
                Parting::Refused(anyhow!("the learner refused this actor: {message}"))
            }
            Code::Unimplemented => Parting::Refused(anyhow!("that server is not a Troupe learner")),
            Code::Aborted => Parting::Lost("this actor's lease has expired".to_owned()),
            _ if std::error::Error::source(&status).is_some() => Parting::Lost(BROKEN.to_owned()),
            _ => Parting::Lost(message),
        }
    }
}

impl From<DialError> for Parting {
    fn from(error: DialError) -> Self {
        match error {
            DialError::Hopeless(cause) => Parting::Refused(anyhow!(cause)),
            DialError::Unreachable(cause) => Parting::Lost(cause),
            DialError::Failed(status) => status.into(),
        }
    }
}

impl From<WireError> for Parting {
    fn from(error: WireError) -> Self {
        Parting::Refused(anyhow!("the learner broke the protocol: {error}"))
    }
}

pub struct Link<'a> {
    /// The run's id.
    pub run: String,
    pub config: Config,
    lease: u64,
    client: Client,
    control: mpsc::Sender<proto::JoinRequest>,
    rollouts: mpsc::Sender<proto::PushRolloutsRequest>,
    orders: Receiver<Order>,
    weights: watch::Receiver<Option<Weights>>,
    /// Whether an [`Order::NewWeights`] is in the queue.
    is_waking: Arc<AtomicBool>,
    /// Unless the link was only lost, this sets the interrupt as it ends.
    streams: JoinHandle<Parting>,
    runtime: &'a Runtime,
    pub interrupt: &'a Interrupt,
}

struct Joined {
    client: Client,
    control: mpsc::Sender<proto::JoinRequest>,
    responses: Streaming<proto::JoinResponse>,
    welcome: proto::Welcome,
}

impl<'a> Link<'a> {
    /// Tries with backoff, for as long as `options` have patience.
    pub fn join(
        runtime: &'a Runtime,
        options: &Options,
        hello: &proto::Hello,
        meter: &Meter,
        interrupt: &'a Interrupt,
    ) -> Result<Self, Parting> {
        let Joined { client, control, responses, welcome } = runtime
            .block_on(unless(
                || interrupt.is_set(),
                persist(&options.learner, options.patience, hello),
            ))
            .ok_or(Parting::Done)??;
        let proto::Welcome { lease, config, run, encoder } = welcome;
        let mut config = Config::parse(&config, &[]).map_err(|error| {
            Parting::Refused(anyhow!("cannot read the learner's config: {error}"))
        })?;

        config.network.encoder_module = encoder;

        let (rollouts, unsent) = mpsc::channel(MAX_UNSENT_ROLLOUTS);
        let (order_sender, orders) = sync_channel(MAX_ORDERS);
        let (weights_sender, weights) = watch::channel(None);
        let pulse = Duration::from_secs_f64(config.limits.lease_seconds / HEARTBEATS_PER_LEASE);
        runtime.spawn(beat(control.downgrade(), meter.clone(), pulse.min(LONGEST_PULSE)));
        let is_waking = Arc::new(AtomicBool::new(false));
        let waking = is_waking.clone();
        let (mut pusher, watcher, done) = (client.clone(), client.clone(), interrupt.clone());
        let streams = runtime.spawn(async move {
            let data_streams = async {
                let ended = tokio::select! {
                    pushed = pusher.push_rollouts(ReceiverStream::new(unsent)) => {
                        pushed.map(drop).map_err(Parting::from)
                    }
                    read = read_weights(watcher, lease, weights_sender, &waking, &order_sender) => read,
                };
                // The control stream usually ends too, with the better account.
                sleep(FAREWELL_TIME).await;
                ended
            };
            let ended = tokio::select! {
                ended = read_orders(responses, &order_sender) => ended,
                ended = data_streams => ended,
            };
            let parting = ended.err().unwrap_or(Parting::Lost("it hung up".to_owned()));
            if !matches!(parting, Parting::Lost(_)) {
                done.set();
            }
            parting
        });
        Ok(Self {
            run,
            config,
            lease,
            client,
            control,
            rollouts,
            orders,
            weights,
            is_waking,
            streams,
            runtime,
            interrupt,
        })
    }

    pub fn is_over(&self) -> bool {
        self.streams.is_finished() || self.interrupt.is_set()
    }

    pub fn tell(&self, message: join_request::Message) {
        self.send(&self.control, proto::JoinRequest { message: Some(message) });
    }

    pub fn push(&self, credit: u64, held: Duration, rollout: proto::Rollout) {
        let request = proto::PushRolloutsRequest {
            lease: self.lease,
            credit,
            rollout: Some(rollout),
            held_seconds: held.as_secs_f64(),
        };
        self.send(&self.rollouts, request);
    }

    /// This never fails: if the learner has gone, the link is over or about to be.
    fn send<T>(&self, stream: &mpsc::Sender<T>, message: T) {
        self.runtime.block_on(unless(|| self.is_over(), stream.send(message)));
    }

    pub fn next_order(&self, wait: bool) -> Option<Order> {
        let order = if wait {
            self.orders.recv_timeout(POLL_INTERVAL).ok()
        } else {
            self.orders.try_recv().ok()
        };
        if let Some(Order::NewWeights) = order {
            self.is_waking.store(false, Ordering::SeqCst);
        }
        order
    }

    pub fn courier(&self) -> Courier {
        let (client, control) = (self.client.clone(), self.control.downgrade());
        Courier { lease: self.lease, client, control, runtime: self.runtime.handle().clone() }
    }

    /// The newest.
    pub fn weights(&self) -> Option<Weights> {
        self.weights.borrow().clone()
    }

    /// Hangs up, and tells how the learner ended the link.
    pub fn close(self) -> Parting {
        let Self { control, mut streams, runtime, .. } = self;
        drop(control);
        let ended = runtime.block_on(async { timeout(FAREWELL_TIME, &mut streams).await });
        streams.abort();
        ended.ok().and_then(Result::ok).unwrap_or(Parting::Lost("it does not answer".to_owned()))
    }
}

/// What an evaluation's own thread needs of a link.
pub struct Courier {
    lease: u64,
    client: Client,
    control: mpsc::WeakSender<proto::JoinRequest>,
    runtime: Handle,
}

impl Courier {
    pub fn fetch_weights(&mut self, interrupt: &Interrupt) -> anyhow::Result<Weights> {
        let request = proto::WatchWeightsRequest { lease: self.lease };
        let fetch = async {
            let mut chunks = self.client.get_evaluation_weights(request).await?.into_inner();
            let mut assembler = WeightsAssembler::default();
            while let Some(chunk) = chunks.message().await? {
                if let Some(weights) = assembler.push(chunk)? {
                    return Ok(weights);
                }
            }
            Err(anyhow!(BROKEN))
        };
        self.runtime
            .block_on(unless(|| interrupt.is_set(), fetch))
            .unwrap_or(Err(anyhow!("interrupted")))
    }

    pub fn deliver(self, score: Result<Score, String>, interrupt: &Interrupt) {
        // A job that was called off has not failed.
        let Some(control) = self.control.upgrade().filter(|_| !interrupt.is_set()) else { return };
        let message = Some(join_request::Message::Evaluated(encode_score(score)));
        self.runtime
            .block_on(unless(|| interrupt.is_set(), control.send(proto::JoinRequest { message })));
    }
}

async fn persist(
    destination: &Destination,
    patience: Duration,
    hello: &proto::Hello,
) -> Result<Joined, Parting> {
    let address = &destination.address;
    let backoff = ExponentialBuilder::new()
        .with_min_delay(FIRST_RETRY)
        .with_max_delay(LONGEST_RETRY)
        .with_jitter()
        .without_max_times();
    let silence = || "it does not answer".to_owned();
    let last_cause = RefCell::new(None);
    let attempt = || async {
        let joined = timeout(JOIN_TIME, handshake(destination, hello.clone())).await;
        joined.unwrap_or_else(|_| Err(Parting::Lost(silence())))
    };
    let attempts = attempt.retry(backoff).when(|parting| {
        let Parting::Lost(cause) = parting else { return false };
        if last_cause.replace(Some(cause.clone())).is_none() {
            tracing::info!("waiting up to {patience:?} for a learner at {address}: {cause}");
        }
        true
    });
    timeout(patience, attempts).await.unwrap_or_else(|_| {
        let mut cause = last_cause.take().unwrap_or_else(silence);
        if cause == BROKEN && destination.authority.is_none() {
            cause += "; a learner that serves TLS needs `--tls-ca`";
        }
        Err(Parting::Lost(format!(
            "no learner at {address} for {patience:?}, which is `--give-up-after`: {cause}"
        )))
    })
}

async fn handshake(destination: &Destination, hello: proto::Hello) -> Result<Joined, Parting> {
    let mut client = Client::new(destination.dial(Trust::Required).await?)
        .max_decoding_message_size(MAX_CONTROL_BYTES);
    let (control, requests) = mpsc::channel(4);
    let _ =
        control.try_send(proto::JoinRequest { message: Some(join_request::Message::Hello(hello)) });
    let mut responses = client.join(ReceiverStream::new(requests)).await?.into_inner();
    match responses.message().await?.and_then(|response| response.message) {
        Some(join_response::Message::Welcome(welcome)) => {
            Ok(Joined { client, control, responses, welcome })
        }
        Some(join_response::Message::Stop(_)) => Err(Parting::Done),
        _ => Err(Parting::Lost("it hung up".to_owned())),
    }
}

/// The sender is weak so that dropping the link's own ends the stream, and this with it.
async fn beat(control: mpsc::WeakSender<proto::JoinRequest>, meter: Meter, pulse: Duration) {
    while let Some(control) = control.upgrade() {
        let message = Some(join_request::Message::Heartbeat(meter.take().into()));
        let _ = control.try_send(proto::JoinRequest { message });
        drop(control);
        sleep(pulse).await;
    }
}

async fn read_orders(
    mut responses: Streaming<proto::JoinResponse>,
    orders: &SyncSender<Order>,
) -> Result<(), Parting> {
    while let Some(response) = responses.message().await? {
        let order = match response.message {
            Some(join_response::Message::Assignment(assignment)) => {
                Order::Assign(assignment.into())
            }
            Some(join_response::Message::Credit(credit)) => {
                Order::Collect(credit.try_into()?, Instant::now())
            }
            Some(join_response::Message::Evaluate(_)) => Order::Evaluate,
            Some(join_response::Message::Stop(_)) => return Err(Parting::Done),
            Some(join_response::Message::Welcome(_)) | None => {
                return Err(WireError::Missing("order").into());
            }
        };
        if let Err(TrySendError::Full(_)) = orders.try_send(order) {
            return Err(Parting::Lost(
                "this actor has fallen too far behind its orders".to_owned(),
            ));
        }
    }
    Ok(())
}

async fn read_weights(
    mut client: Client,
    lease: u64,
    newest: watch::Sender<Option<Weights>>,
    is_waking: &AtomicBool,
    orders: &SyncSender<Order>,
) -> Result<(), Parting> {
    let mut chunks = client.watch_weights(proto::WatchWeightsRequest { lease }).await?.into_inner();
    let mut assembler = WeightsAssembler::default();
    while let Some(chunk) = chunks.message().await? {
        if let Some(weights) = assembler.push(chunk)? {
            newest.send_replace(Some(weights));
            // One wake-up at a time, or a long build would let them fill the queue.
            if !is_waking.swap(true, Ordering::SeqCst) {
                let _ = orders.try_send(Order::NewWeights);
            }
        }
    }
    Ok(())
}

/// Gives up on `work` once `is_over`.
async fn unless<T>(is_over: impl Fn() -> bool, work: impl Future<Output = T>) -> Option<T> {
    let over = async {
        while !is_over() {
            sleep(POLL_INTERVAL).await;
        }
    };
    tokio::select! {
        biased;
        result = work => Some(result),
        () = over => None,
    }
}
