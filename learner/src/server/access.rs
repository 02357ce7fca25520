//! Who may reach the learner, and how it shows who it is.

use std::net::{TcpListener, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tonic::service::Interceptor;
use tonic::transport::{self, ServerTlsConfig};
use tonic::{Request, Response, Status};
use troupe_common::token::{CHALLENGE_BYTES, READ_TOKEN_VARIABLE, TOKEN_VARIABLE, Token};
use troupe_proto::v1::identity_server::Identity;
use troupe_proto::v1::{ProveRequest, ProveResponse};

#[derive(Clone, Default)]
pub struct Access {
    /// Without one, anyone who can connect may do anything.
    pub token: Option<Token>,
    pub read_token: Option<Token>,
    pub tls: Option<TlsFiles>,
}

/// Which token a call needs, where there are any.
#[derive(Clone, Copy)]
pub enum Need {
    /// Either.
    Read,
    Full,
}

/// PEM files.
#[derive(Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Access {
    pub(crate) fn bind(&self, address: &str) -> Result<TcpListener> {
        if let Some(read_token) = &self.read_token {
            ensure!(
                self.token.as_ref().is_some_and(|token| !token.is_in(read_token.header().as_ref())),
                "a read-only token (`--read-token-file` or {READ_TOKEN_VARIABLE}) needs a full token \
                 beside it, and the two must differ"
            );
        }
        let candidates: Vec<_> = (address.to_socket_addrs())
            .with_context(|| format!("`--listen {address}` is not a usable HOST:PORT"))?
            .collect();
        ensure!(
            self.token.is_some() || candidates.iter().all(|candidate| candidate.ip().is_loopback()),
            "`--listen {address}` is not on loopback, so it needs a token: give `--token-file`, or \
             set {TOKEN_VARIABLE}"
        );
        TcpListener::bind(&candidates[..])
            .with_context(|| format!("cannot listen on {address} (`--listen` sets the address)"))
    }

    pub(super) fn secure(&self, server: transport::Server) -> Result<transport::Server> {
        let Some(TlsFiles { certificate, key }) = &self.tls else { return Ok(server) };
        let read = |path: &PathBuf| {
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let identity = transport::Identity::from_pem(read(certificate)?, read(key)?);
        server.tls_config(ServerTlsConfig::new().identity(identity)).with_context(|| {
            format!(
                "{} and {} are not a PEM certificate and its key",
                certificate.display(),
                key.display()
            )
        })
    }

    /// It runs before any of a call's body is read.
    pub(super) fn guard(&self, need: Need) -> impl Interceptor + Clone + use<> {
        let access = self.clone();
        move |request: Request<()>| {
            let header = request.metadata().get("authorization").map(|text| text.as_bytes());
            access.check(header, need).map(|()| request)
        }
    }

    pub(super) fn check(&self, header: Option<&[u8]>, need: Need) -> Result<(), Status> {
        let is_given = |token: &Token| token.is_in(header.unwrap_or_default());
        if self.token.as_ref().is_none_or(is_given) {
            return Ok(());
        }
        match (self.read_token.as_ref().is_some_and(is_given), need) {
            (true, Need::Read) => Ok(()),
            (true, Need::Full) => Err(Status::permission_denied("its token is the read-only one")),
            (false, _) => Err(Status::unauthenticated(format!(
                "its token is missing or wrong: give a token file, set {TOKEN_VARIABLE}, or send the \
                 header \"authorization: Bearer TOKEN\""
            ))),
        }
    }
}

#[tonic::async_trait]
impl Identity for Access {
    async fn prove(
        &self,
        request: Request<ProveRequest>,
    ) -> Result<Response<ProveResponse>, Status> {
        let challenge = &request.get_ref().challenge;
        if challenge.len() != CHALLENGE_BYTES {
            return Err(Status::invalid_argument(format!(
                "a challenge is {CHALLENGE_BYTES} bytes"
            )));
        }
        let tokens = self.token.iter().chain(&self.read_token);
        let proofs = tokens.map(|token| token.prove(challenge).into()).collect();
        Ok(Response::new(ProveResponse { proofs }))
    }
}
