//! One connection to a learner that has shown who it is.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};
use troupe_common::token::{CHALLENGE_BYTES, TOKEN_VARIABLE, Token};
use troupe_proto::v1::ProveRequest;
use troupe_proto::v1::identity_client::IdentityClient;
use troupe_proto::v1::training_client::TrainingClient;
use troupe_proto::{CONNECTION_WINDOW_BYTES, MAX_CONTROL_BYTES, STREAM_WINDOW_BYTES};

use super::Parting;

/// Notices a learner whose host has vanished without closing the connection.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub type Client = TrainingClient<InterceptedService<Channel, Credentials>>;

/// Where the learner is, and how to know it.
pub struct Destination {
    /// `HOST:PORT`
    pub address: String,
    pub token: Option<Token>,
    /// A PEM file. With one, the connection is TLS.
    pub authority: Option<PathBuf>,
    /// How long to go on trying while there is no learner.
    pub patience: Duration,
}

#[derive(Clone)]
pub struct Credentials(Option<AsciiMetadataValue>);

impl Interceptor for Credentials {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

impl Destination {
    pub(super) fn endpoint(&self) -> Result<Endpoint> {
        let Self { address, authority, .. } = self;
        let scheme = if authority.is_some() { "https" } else { "http" };
        let (host, endpoint) = (address.rsplit_once(':'))
            .filter(|(_, port)| port.parse::<u16>().is_ok() && !address.contains('/'))
            .and_then(|(host, _)| {
                Some((host, Endpoint::from_shared(format!("{scheme}://{address}")).ok()?))
            })
            .with_context(|| {
                format!("the learner's address {address:?} is not of the form HOST:PORT")
            })?;
        let endpoint = endpoint
            .http2_keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        let Some(path) = authority else { return Ok(endpoint) };
        let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(pem))
            .domain_name(host.trim_matches(['[', ']']));
        endpoint
            .tls_config(tls)
            .with_context(|| format!("{} is not a PEM certificate", path.display()))
    }

    pub(super) async fn dial(&self, endpoint: &Endpoint) -> Result<Client, Parting> {
        let lost = |error: io::Error| Parting::Lost(error.to_string());
        let socket = TcpStream::connect(&self.address).await.map_err(lost)?;
        socket.set_nodelay(true).map_err(lost)?;
        let is_near = socket.peer_addr().map_err(lost)?.ip().to_canonical().is_loopback();
        if !is_near && self.token.is_none() && self.authority.is_none() {
            return Err(self.distrust(format!(
                "it is not on loopback, so give `--token-file` or set {TOKEN_VARIABLE}"
            )));
        }
        // tonic would reconnect in silence, and perhaps to something that has proved nothing.
        let mut socket = Some(socket);
        let only_once = tower::service_fn(move |_| {
            let socket = socket.take().ok_or(io::Error::from(io::ErrorKind::NotConnected));
            std::future::ready(socket.map(TokioIo::new))
        });
        let channel = endpoint.connect_with_connector(only_once).await.map_err(|error| {
            let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
            match causes.find_map(|cause| cause.downcast_ref::<io::Error>()) {
                Some(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                    self.distrust(format!("TLS failed: {cause}"))
                }
                _ => Parting::Lost(anyhow!(error).root_cause().to_string()),
            }
        })?;
        if let Some(token) = self.token.as_ref().filter(|_| self.authority.is_none()) {
            self.ask_for_proof(channel.clone(), token).await?;
        }
        let header = self.token.as_ref().map(|token| {
            let mut header =
                AsciiMetadataValue::try_from(token.header()).expect("a token is ASCII");
            header.set_sensitive(true);
            header
        });
        let client = TrainingClient::with_interceptor(channel, Credentials(header));
        Ok(client.max_decoding_message_size(MAX_CONTROL_BYTES))
    }

    async fn ask_for_proof(&self, channel: Channel, token: &Token) -> Result<(), Parting> {
        let mut challenge = vec![0; CHALLENGE_BYTES];
        getrandom::fill(&mut challenge).map_err(|error| Parting::Refused(error.into()))?;
        let request = ProveRequest { challenge: challenge.clone().into() };
        let proofs = IdentityClient::new(channel).prove(request).await?.into_inner().proofs;
        if proofs.iter().any(|proof| token.is_proved_by(proof, &challenge)) {
            return Ok(());
        }
        Err(self.distrust("it does not know this actor's token".to_owned()))
    }

    fn distrust(&self, reason: String) -> Parting {
        Parting::Refused(anyhow!("cannot trust the learner at {}: {reason}", self.address))
    }
}
