//! One connection to a learner, for an actor or a client. No token goes to a server that has not
//! shown who it is.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};
use troupe_proto::v1::ProveRequest;
use troupe_proto::v1::identity_client::IdentityClient;
use troupe_proto::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES};

use crate::token::{CHALLENGE_BYTES, TOKEN_VARIABLE, Token};

/// Notices a learner whose host has vanished without closing the connection.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub type Connection = InterceptedService<Channel, Credentials>;

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    /// Trying again would not help.
    #[error("{0}")]
    Hopeless(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("{}", crate::wire::printable(.0.message()))]
    Failed(#[from] Status),
}

/// Whether the learner must show who it is, even if it asks for no token.
#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    /// For an actor, which runs the code that its learner names.
    Required,
    Optional,
}

/// Where the learner is, and how to know it.
pub struct Destination {
    /// `HOST:PORT`
    pub address: String,
    pub token: Option<Token>,
    /// A PEM file. With one, the connection is TLS.
    pub authority: Option<PathBuf>,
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
    pub async fn dial(&self, trust: Trust) -> Result<Connection, DialError> {
        let endpoint = self.endpoint().map_err(DialError::Hopeless)?;
        let lost = |error: io::Error| DialError::Unreachable(error.to_string());
        let socket = TcpStream::connect(&self.address).await.map_err(lost)?;
        socket.set_nodelay(true).map_err(lost)?;
        let is_near = socket.peer_addr().map_err(lost)?.ip().to_canonical().is_loopback();
        if trust == Trust::Required && !is_near && self.token.is_none() && self.authority.is_none()
        {
            return Err(self.distrust(&format!(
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
            let causes = || std::iter::successors(error.source(), |&cause| cause.source());
            match causes().find_map(|cause| cause.downcast_ref::<io::Error>()) {
                Some(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                    self.distrust(&format!("TLS failed: {cause}"))
                }
                _ => DialError::Unreachable(causes().last().unwrap_or(&error).to_string()),
            }
        })?;
        let token = match &self.token {
            Some(token) if self.authority.is_none() => {
                self.ask_for_proof(channel.clone(), token, trust).await?.then_some(token)
            }
            token => token.as_ref(),
        };
        let header = token.map(|token| {
            let mut header =
                AsciiMetadataValue::try_from(token.header()).expect("a token is ASCII");
            header.set_sensitive(true);
            header
        });
        Ok(InterceptedService::new(channel, Credentials(header)))
    }

    fn endpoint(&self) -> Result<Endpoint, String> {
        let Self { address, authority, .. } = self;
        let scheme = if authority.is_some() { "https" } else { "http" };
        let (host, endpoint) = (address.rsplit_once(':'))
            .filter(|(_, port)| port.parse::<u16>().is_ok() && !address.contains('/'))
            .and_then(|(host, _)| {
                Some((host, Endpoint::from_shared(format!("{scheme}://{address}")).ok()?))
            })
            .ok_or(format!("the learner's address {address:?} is not of the form HOST:PORT"))?;
        let endpoint = endpoint
            .http2_keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        let Some(path) = authority else { return Ok(endpoint) };
        let pem = std::fs::read(path)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(pem))
            .domain_name(host.trim_matches(['[', ']']));
        endpoint.tls_config(tls).map_err(|_| format!("{} is not a PEM certificate", path.display()))
    }

    /// Tells whether the learner wants the token.
    async fn ask_for_proof(
        &self,
        channel: Channel,
        token: &Token,
        trust: Trust,
    ) -> Result<bool, DialError> {
        let mut challenge = vec![0; CHALLENGE_BYTES];
        getrandom::fill(&mut challenge).map_err(|error| DialError::Hopeless(error.to_string()))?;
        let request = ProveRequest { challenge: challenge.clone().into() };
        let proofs = IdentityClient::new(channel).prove(request).await?.into_inner().proofs;
        let is_proved = proofs.iter().any(|proof| token.is_proved_by(proof, &challenge));
        if is_proved || (proofs.is_empty() && trust == Trust::Optional) {
            return Ok(is_proved);
        }
        Err(self.distrust("it does not know this token"))
    }

    fn distrust(&self, reason: &str) -> DialError {
        DialError::Hopeless(format!("cannot trust the learner at {}: {reason}", self.address))
    }
}
