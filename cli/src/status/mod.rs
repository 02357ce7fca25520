//! `troupe status`: ask a learner, or read a run directory.

mod json;
mod text;

use std::io::{ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use tokio::time::timeout;
use tokio_stream::StreamExt;
use tonic::Code;
use troupe_common::dial::{Destination, DialError, Trust};
use troupe_common::token::{READ_TOKEN_VARIABLE, TOKEN_VARIABLE, Token};
use troupe_common::wire::{printable, printable_json};
use troupe_proto::v1::get_status_response::State;
use troupe_proto::v1::query_client::QueryClient;
use troupe_proto::v1::{ActorStatus, GetStatusResponse, SceneStatus};
use troupe_query::Board;
use troupe_store::{Address, RunDir};

use crate::args::{Log, Status};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// For the status itself. The lists of a million scenes may take longer.
const ANSWER_TIME: Duration = Duration::from_secs(10);
const LIST_TIME: Duration = Duration::from_secs(120);
const SILENCE: &str = "it is silent";
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

struct Report {
    status: GetStatusResponse,
    actors: Vec<ActorStatus>,
    scenes: Vec<SceneStatus>,
}

pub fn show(args: &Status) -> Result<ExitCode> {
    Log::default().start(indicatif::ProgressBar::hidden());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut is_first = true;
    loop {
        let report = match &args.dir {
            Some(dir) => runtime.block_on(of_dir(dir, args))?,
            None => match runtime.block_on(ask(&args.learner, args))? {
                Ok(report) => report,
                // One that is frozen has not gone.
                Err(cause) if is_first || cause == SILENCE => {
                    bail!("no learner answers at {}: {cause}", args.learner)
                }
                Err(cause) => {
                    tracing::info!("the learner has gone: {cause}");
                    break;
                }
            },
        };
        let page = match args.json {
            true => printable_json(&format!("{}\n", json::render(&report))),
            false if !args.watch => text::render(&report)?,
            false if std::io::stdout().is_terminal() => {
                CLEAR_SCREEN.to_owned() + &text::render(&report)?
            }
            false => text::render(&report)? + "\n",
        };
        match std::io::stdout().write_all(page.as_bytes()) {
            // As under `| head`.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            written => written?,
        }
        if report.status.state() == State::Unreachable {
            return Ok(ExitCode::FAILURE);
        }
        if !args.watch || matches!(report.status.state(), State::Stopped | State::Finished) {
            break;
        }
        is_first = false;
        std::thread::sleep(WATCH_INTERVAL);
    }
    Ok(ExitCode::SUCCESS)
}

async fn of_dir(dir: &Path, args: &Status) -> Result<Report> {
    let is_address = !dir.exists() && dir.to_string_lossy().contains(':');
    ensure!(
        !is_address,
        "there is no directory {}; an address goes after `--learner`",
        dir.display()
    );
    let mut notice = None;
    if let Some(Address { address, run, .. }) = Address::read(dir) {
        let cause =
            match ask(&address.to_string(), args).await.map_err(|error| match args.tls_ca {
                Some(_) => anyhow!(
                    "{error}. If its certificate has a name, give `--learner NAME:{}`",
                    address.port()
                ),
                None => error,
            })? {
                Ok(report) if report.status.run == run => return Ok(report),
                Ok(_) => "another run is there".to_owned(),
                Err(cause) => cause,
            };
        // One that exits in good order takes its address with it.
        notice = Address::read(dir).map(|_| {
            format!(
                "its learner does not answer at {address} ({cause}), so this is the last \
                 checkpoint. If that runs on another host, give `--learner`"
            )
        });
    }
    let board = Arc::new(Board::stored(&RunDir::peek(dir)?));
    let mut status = board.status();
    if let Some(notice) = notice {
        status.set_state(State::Unreachable);
        status.notices.push(notice);
    }
    Ok(Report { status, actors: Vec::new(), scenes: board.scenes().collect() })
}

/// The inner error says why nobody answered.
async fn ask(address: &str, args: &Status) -> Result<Result<Report, String>> {
    let token = match Token::load(args.token_file.as_deref(), READ_TOKEN_VARIABLE)? {
        None => Token::load(None, TOKEN_VARIABLE)?,
        token => token,
    };
    let learner =
        Destination { address: address.to_owned(), token, authority: args.tls_ca.clone() };
    let greet = async {
        let mut client = QueryClient::new(learner.dial(Trust::Optional).await?);
        Ok::<_, DialError>((client.get_status(empty()).await?.into_inner(), client))
    };
    let Ok(greeted) = timeout(ANSWER_TIME, greet).await else { return Ok(Err(SILENCE.to_owned())) };
    let fetch = async {
        let (status, mut client) = greeted?;
        let actors =
            client.list_actors(empty()).await?.into_inner().collect::<Result<_, _>>().await?;
        let scenes =
            client.list_scenes(empty()).await?.into_inner().collect::<Result<_, _>>().await?;
        Ok(Report { status, actors, scenes })
    };
    match timeout(LIST_TIME, fetch).await {
        Ok(Ok(report)) => Ok(Ok(report)),
        Ok(Err(DialError::Hopeless(cause))) => Err(anyhow!(cause)),
        Ok(Err(DialError::Unreachable(cause))) => Ok(Err(cause)),
        Ok(Err(DialError::Failed(status))) => match status.code() {
            Code::Unauthenticated => {
                bail!("the learner refused this call: {}", printable(status.message()))
            }
            Code::Unimplemented => Ok(Err("that server is not Troupe's".to_owned())),
            _ if args.tls_ca.is_some() => Ok(Err("the connection broke".to_owned())),
            _ => Ok(Err("the connection broke; one that serves TLS needs `--tls-ca`".to_owned())),
        },
        Err(_) => Ok(Err(SILENCE.to_owned())),
    }
}

fn empty<T: Default>() -> tonic::Request<T> {
    tonic::Request::new(T::default())
}
