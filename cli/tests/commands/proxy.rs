//! A TCP proxy in front of a run's learner, whichever process that is at the time.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use troupe_policy::Rng;
use troupe_store::Address;

use crate::sandbox::Sandbox;

const KEPT_BYTES: usize = 1 << 16;

#[derive(Default)]
struct Shared {
    is_cut: AtomicBool,
    /// The first bytes to pass, either way.
    seen: Mutex<Vec<u8>>,
}

pub struct Proxy {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

impl Proxy {
    pub fn new(sandbox: &Sandbox) -> Self {
        Self::with_delay(sandbox, 0..=0, 0)
    }

    /// The delay is in milliseconds, each way, and is drawn anew for each piece.
    pub fn with_delay(sandbox: &Sandbox, delay: RangeInclusive<u64>, seed: u64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), shared: Arc::default() };
        let (run_dir, shared) = (sandbox.path("run"), proxy.shared.clone());
        spawn(move || {
            for client in listener.incoming().flatten() {
                // A killed learner leaves its address behind, and another test may get that port.
                let learner = Address::read(&run_dir).filter(|learner| {
                    std::fs::read_link(format!("/proc/{}/cwd", learner.pid)).is_ok()
                });
                let Some(Ok(server)) = learner.map(|learner| TcpStream::connect(learner.address))
                else {
                    continue;
                };
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let [from, to] = [from, to].map(|socket| socket.try_clone().unwrap());
                    relay(from, to, delay.clone(), Rng::seed_from_u64(seed), shared.clone());
                }
            }
        });
        proxy
    }

    /// While it is cut nothing passes, not even a connection's end.
    pub fn set_cut(&self, is_cut: bool) {
        self.shared.is_cut.store(is_cut, Ordering::SeqCst);
    }

    pub fn has_seen(&self, text: &str) -> bool {
        self.shared.seen.lock().unwrap().windows(text.len()).any(|bytes| bytes == text.as_bytes())
    }
}

fn relay(
    mut from: TcpStream,
    mut to: TcpStream,
    delay: RangeInclusive<u64>,
    mut rng: Rng,
    shared: Arc<Shared>,
) {
    let (pieces, on_the_way) = sync_channel::<(Instant, Vec<u8>)>(1024);
    spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let due = Instant::now() + Duration::from_millis(rng.random_range(delay.clone()));
            if pieces.send((due, buffer[..count].to_vec())).is_err() {
                break;
            }
        }
    });
    spawn(move || {
        let hold = || {
            while shared.is_cut.load(Ordering::SeqCst) {
                sleep(Duration::from_millis(10));
            }
        };
        let _ = to.set_nodelay(true);
        let _ = on_the_way.iter().try_for_each(|(due, piece)| {
            sleep(due.saturating_duration_since(Instant::now()));
            hold();
            let mut seen = shared.seen.lock().unwrap();
            if seen.len() < KEPT_BYTES {
                seen.extend(&piece);
            }
            drop(seen);
            to.write_all(&piece)
        });
        hold();
        let _ = to.shutdown(Shutdown::Both);
    });
}
