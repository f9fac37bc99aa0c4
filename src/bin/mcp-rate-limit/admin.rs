//! `/metrics` and `/healthz`.

use std::{convert::Infallible, future::ready, time::Duration};

use http::{HeaderValue, Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::body::Incoming;
use hyper_util::server::graceful::GracefulShutdown;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tower::BoxError;

use crate::listen::Listener;

const STORE_SECONDS: [f64; 8] = [0.000_25, 0.000_5, 0.001, 0.002_5, 0.01, 0.025, 0.1, 1.0];

pub(crate) fn spawn(listener: Listener) -> Result<(), BoxError> {
    let metrics = PrometheusBuilder::new()
        .set_buckets(&STORE_SECONDS)?
        .install_recorder()?;
    // Histogram samples pile up until they are folded in, whether or not anyone scrapes.
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    let service = tower::service_fn(move |request: Request<Incoming>| {
        ready(Ok::<_, Infallible>(answer(request.uri().path(), &metrics)))
    });
    tokio::spawn(async move { listener.serve(service, &GracefulShutdown::new()).await });
    Ok(())
}

fn answer(path: &str, metrics: &PrometheusHandle) -> Response<String> {
    let (status, body) = match path {
        "/metrics" => (StatusCode::OK, metrics.render()),
        "/healthz" => (StatusCode::OK, "ok\n".to_owned()),
        _ => (
            StatusCode::NOT_FOUND,
            "Only /metrics and /healthz are served here.\n".to_owned(),
        ),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(
        CONTENT_TYPE,
        HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
    );
    response
}
