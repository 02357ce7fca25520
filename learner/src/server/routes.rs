//! Everything that the one port serves, and which token each part needs.

use std::sync::Arc;

use anyhow::Result;
use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Version};
use axum::middleware::{from_fn_with_state, map_request};
use axum::response::IntoResponse;
use axum::routing::get;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tonic_reflection::server::Builder;
use tower::Layer;
use troupe_proto::v1::control_server::{self, ControlServer};
use troupe_proto::v1::identity_server::{self, IdentityServer};
use troupe_proto::v1::query_server::{self, QueryServer};
use troupe_proto::v1::training_server::{self, TrainingServer};
use troupe_proto::{DESCRIPTORS, MAX_ROLLOUT_BYTES};
use troupe_query::{Board, admission};

use super::access::{Access, Need};
use super::{Hub, control, training};

/// For every call that carries no arrays or lists.
const MAX_SMALL_BYTES: usize = 1024;

/// Without a hub there is no training, and so nothing to join or to control.
pub fn assemble(
    access: &Access,
    health: &HealthReporter,
    query: troupe_query::Service,
    board: Arc<Board>,
    hub: Option<&Arc<Hub>>,
) -> Result<Routes> {
    let health = HealthServer::new(HealthService::from_health_reporter(health.clone()));
    let identity = IdentityServer::new(access.clone());
    let admission = from_fn_with_state(query.budget(), admission::admit);
    let query = QueryServer::new(query).max_decoding_message_size(MAX_SMALL_BYTES);
    let act = query.clone().max_decoding_message_size(admission::MAX_REQUEST_BYTES);
    let act = admission.layer(act);
    let act = InterceptedService::new(act, access.guard(Need::Read));
    let mut names = vec![
        tonic_health::pb::health_server::SERVICE_NAME,
        identity_server::SERVICE_NAME,
        query_server::SERVICE_NAME,
    ];
    let mut routes = Routes::new(health.max_decoding_message_size(MAX_SMALL_BYTES))
        .add_service(identity.max_decoding_message_size(MAX_SMALL_BYTES))
        .add_service(InterceptedService::new(query, access.guard(Need::Read)));
    if let Some(hub) = hub {
        let training = TrainingServer::new(training::Service(hub.clone()))
            .max_decoding_message_size(MAX_ROLLOUT_BYTES);
        let control = ControlServer::new(control::Service::new(hub.clone()))
            .max_decoding_message_size(MAX_SMALL_BYTES);
        names.extend([training_server::SERVICE_NAME, control_server::SERVICE_NAME]);
        routes = routes
            .add_service(InterceptedService::new(training, access.guard(Need::Full)))
            .add_service(InterceptedService::new(control, access.guard(Need::Full)));
    }

    let reflection = || {
        let builder = Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
        names.iter().fold(builder, |builder, &name| builder.with_service_name(name))
    };
    // Python's grpcio knows only the older of the two.
    let routes = routes
        .add_service(reflection().build_v1()?.max_decoding_message_size(MAX_SMALL_BYTES))
        .add_service(reflection().build_v1alpha()?.max_decoding_message_size(MAX_SMALL_BYTES));

    let access = access.clone();
    let scrape = move |headers| async move { scrape(&access, &board, &headers) };
    Ok(routes
        .into_axum_router()
        .route_service("/troupe.v1.Query/Act", act)
        .layer(map_request(only_grpc))
        .route("/metrics", get(scrape))
        .into())
}

/// Prometheus needs HTTP/1. Without this, any web page could then post a call to a learner on
/// loopback that has no token.
async fn only_grpc(request: Request) -> Result<Request, (StatusCode, &'static str)> {
    let kind = request.headers().get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    if request.version() == Version::HTTP_2 && kind.starts_with(b"application/grpc") {
        return Ok(request);
    }
    Err((StatusCode::NOT_FOUND, "This is Troupe's gRPC port. Its only page is /metrics.\n"))
}

fn scrape(access: &Access, board: &Board, headers: &HeaderMap) -> axum::response::Response {
    match access.check(headers.get(AUTHORIZATION).map(HeaderValue::as_bytes), Need::Read) {
        Ok(()) => {
            let kind = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
            (kind, board.prometheus_text()).into_response()
        }
        Err(_) => {
            let advice = "This needs the header \"Authorization: Bearer TOKEN\".\n";
            (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], advice).into_response()
        }
    }
}
