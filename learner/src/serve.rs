//! `troupe serve`: the `Query` service for a stored run, with no training and no envs.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use troupe_common::config::DeviceChoice;
use troupe_policy::runtime;
use troupe_query::Board;
use troupe_store::RunDir;

use crate::fleet::TICK;
use crate::server::{Access, Server};

pub struct ServeOptions {
    /// A run directory, or one checkpoint.
    pub source: PathBuf,
    /// `HOST:PORT`
    pub listen: String,
    pub access: Access,
    pub device: DeviceChoice,
    pub threads: usize,
}

/// Serves until `stop` is set. `announce` is called once it listens.
pub fn serve(
    options: &ServeOptions,
    stop: &AtomicBool,
    announce: impl FnOnce(SocketAddr, &Board) -> Result<()>,
) -> Result<()> {
    let device = runtime::select_device(options.device)?;
    let board = Arc::new(Board::stored(&RunDir::peek(&options.source)?));
    let listener = options.access.bind(&options.listen)?;
    let address = listener.local_addr()?;
    let server =
        Server::start(listener, &options.access, board.clone(), None, (device, options.threads))?;
    let announced = announce(address, &board);
    while announced.is_ok() && !stop.load(Ordering::SeqCst) {
        std::thread::sleep(TICK);
    }
    server.stop();
    announced
}
