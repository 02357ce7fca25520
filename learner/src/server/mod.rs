//! The gRPC server, on threads of its own, apart from training.

mod access;
mod control;
mod hub;
mod routes;
mod training;

use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::process::{Resource, getrlimit};
use tch::Device;
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_stream::{Stream, StreamExt};
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use troupe_proto::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};
use troupe_query::Board;

pub use self::access::{Access, TlsFiles};
pub use self::control::{Action, Command};
pub use self::hub::{Closing, Hub, Work};
use crate::answering::Answerer;
use crate::fleet::TICK;

/// On one connection. It is more than `Act` lets wait, so that a caller hears of an overload.
const MAX_OPEN_CALLS: u32 = 512;
/// Kept from connections, so that a checkpoint can always be written.
const RESERVED_DESCRIPTORS: u64 = 64;
/// Finds a peer that vanished before it spoke.
const TCP_KEEPALIVE: Duration = Duration::from_secs(60);
/// Two, so that one can answer a health check while the other moves a large message.
const WORKER_THREADS: usize = 2;
/// How long actors get to hear that the learner is exiting.
const FAREWELL_TIME: Duration = Duration::from_secs(2);

/// Ends the process with an error. It is for when the training thread will never return.
pub type Abort = fn(anyhow::Error) -> !;

pub struct Server {
    board: Arc<Board>,
    health: HealthReporter,
    shutdown: oneshot::Sender<()>,
    serving: JoinHandle<Result<(), tonic::transport::Error>>,
    runtime: Runtime,
    answering: std::thread::JoinHandle<()>,
}

impl Server {
    /// `hub` is absent for a stored run. `Act` gets `device`, with `threads` threads.
    pub fn start(
        listener: TcpListener,
        access: &Access,
        board: Arc<Board>,
        hub: Option<(Arc<Hub>, Abort)>,
        (device, threads): (Device, usize),
    ) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(WORKER_THREADS)
            .max_blocking_threads(WORKER_THREADS)
            .enable_all()
            .build()?;
        let _entered = runtime.enter();
        let incoming = accept(listener)?;
        let (health, limits) = (HealthReporter::new(), board.config.limits);
        let answerer = Answerer::new(board.clone(), device, threads)?;
        let (query, jobs) = troupe_query::Service::new(board.clone(), answerer.clone().shortcut());
        let routes = routes::assemble(
            access,
            &health,
            query,
            board.clone(),
            hub.as_ref().map(|(hub, _)| hub),
        )?;
        // Leases decide who is in the fleet. Pings only close the sockets of those who are not.
        let keepalive = Duration::from_secs_f64(limits.lease_seconds);
        let (shutdown, stopped) = oneshot::channel();
        let serving = runtime.spawn(
            (access.secure(tonic::transport::Server::builder())?)
                .accept_http1(true)
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .max_concurrent_streams(MAX_OPEN_CALLS)
                .http2_keepalive_interval(Some(keepalive))
                .http2_keepalive_timeout(Some(3 * keepalive))
                .add_routes(routes)
                .serve_with_incoming_shutdown(incoming, async {
                    stopped.await.unwrap_or_default()
                }),
        );
        if let Some((hub, abort)) = hub {
            runtime.spawn(keep_time(hub, health.clone(), limits.update_seconds, abort));
        }
        let answering = answerer.start(jobs)?;
        Ok(Self { board, health, shutdown, serving, runtime, answering })
    }

    /// Waits only so long for clients to hang up, since a frozen one never would.
    pub fn stop(self) {
        self.board.close();
        self.runtime.block_on(async {
            self.health.set_service_status("", ServingStatus::NotServing).await;
            let _ = self.shutdown.send(());
            let _ = tokio::time::timeout(FAREWELL_TIME, self.serving).await;
        });
        drop(self.runtime);
        // libtorch's exit handlers are unsafe while a thread computes.
        let _ = self.answering.join();
    }
}

fn accept(listener: TcpListener) -> Result<impl Stream<Item = std::io::Result<TcpStream>>> {
    listener.set_nonblocking(true)?;
    // The builder's own `tcp_nodelay` does not apply to a listener that is handed in.
    let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?);
    // The kernel gives out the lowest free number, so a high one means that few are left.
    let leaves_room = |socket: &TcpStream| {
        let limit = getrlimit(Resource::Nofile).current;
        limit.is_none_or(|limit| socket.as_raw_fd() as u64 + RESERVED_DESCRIPTORS < limit)
    };
    let incoming = incoming.with_nodelay(Some(true)).with_keepalive(Some(TCP_KEEPALIVE));
    Ok(incoming.filter(move |accepted| accepted.as_ref().map_or(true, leaves_room)))
}

/// Ticks for the fleet, and watches over the training thread.
async fn keep_time(hub: Arc<Hub>, health: HealthReporter, update_seconds: f64, abort: Abort) {
    // Ticks are counted, and not the clock read, so that a suspended process is not a hung one.
    while hub.tick() as f64 * TICK.as_secs_f64() <= update_seconds {
        tokio::time::sleep(TICK).await;
    }
    health.set_service_status("", ServingStatus::NotServing).await;
    hub.close(Closing::Unfinished);
    tokio::time::sleep(FAREWELL_TIME / 2).await;
    abort(anyhow!(
        "training has hung: an update or a save has taken over {update_seconds} s, which is \
         `limits.update_seconds`"
    ))
}
