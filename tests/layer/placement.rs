//! Every place in axum and hyper, over real sockets.

use std::{convert::Infallible, net::SocketAddr};

use axum::{Router, body::Body, routing::post as post_route};
use http::{Response, Version};
use http_body_util::BodyExt;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use mcp_rate_limit::{Endpoint, McpRateLimitLayer, Quota, WithPeerAddr};
use tokio::{net::TcpListener, sync::mpsc};
use tower::{Layer, service_fn};

use crate::support::*;

fn limit(path: &str) -> McpRateLimitLayer {
    policy(Endpoint::new(path).tool_calls(Quota::per_minute(2)))
        .build()
        .unwrap()
}

fn server() -> Router {
    Router::new().fallback(async |body: String| body)
}

/// Both HTTP versions draw on one quota of two, and the refusal shows that the caller was known.
async fn assert_guarded(address: SocketAddr, path: &str) {
    let mut replies = Vec::new();
    for version in [
        Version::HTTP_11,
        Version::HTTP_2,
        Version::HTTP_11,
        Version::HTTP_2,
    ] {
        let mut request = call("t").at(path);
        *request.version_mut() = version;
        replies.push(Reply::read(fetch(address, request).await).await);
    }
    assert_eq!(
        replies.iter().map(|reply| reply.status).collect::<Vec<_>>(),
        [200, 200, 429, 429],
        "{path}"
    );
    assert_eq!(replies[1].text(), call_json(7, "t"));
    assert_eq!(replies[3].json()["id"], 7);
    assert_eq!(replies[3].json()["error"]["data"].get("hint"), None);
}

#[tokio::test]
async fn every_axum_placement_is_guarded() {
    let mounted = || Router::new().nest_service("/mcp", server());
    let inside = |path| Router::new().nest_service("/mcp", limit(path).layer(server()));
    for (router, path) in [
        (mounted().layer(limit("/mcp")), "/mcp"),
        (mounted().layer(limit("/mcp")), "/mcp/below"),
        (
            Router::new()
                .route("/mcp", post_route(async |body: String| body))
                .route_layer(limit("/mcp")),
            "/mcp",
        ),
        (
            Router::new().nest("/api", mounted().layer(limit("/mcp"))),
            "/api/mcp",
        ),
        (
            Router::new().nest("/api", mounted().layer(limit("/api/mcp"))),
            "/api/mcp",
        ),
        (
            Router::new().fallback_service(limit("/mcp").layer(mounted())),
            "/mcp",
        ),
        (inside("/mcp"), "/mcp"),
        (inside("/mcp"), "/mcp/"),
        (
            Router::new().nest("/api/{version}", inside("/mcp")),
            "/api/v1/mcp",
        ),
        (
            Router::new().nest("/api", inside("/mcp")),
            "/api/mcp/below/it",
        ),
    ] {
        assert_guarded(serve(router).await, path).await;
    }
}

#[tokio::test]
async fn only_a_stripped_prefix_is_invisible() {
    let app = App::new(
        Router::new().nest(
            "/api",
            Router::new()
                .nest_service("/other", server())
                .layer(limit("/mcp")),
        ),
    );
    assert_eq!(app.served(5, |_| call("t").at("/api/other/mcp")).await, 5);
}

#[tokio::test]
async fn layer_around_the_whole_router_is_guarded() {
    use axum::{ServiceExt, response::IntoResponse};
    let service = tower::ServiceBuilder::new()
        .map_response(IntoResponse::into_response)
        .layer(limit("/mcp"))
        .service(Router::new().nest_service("/mcp", server()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let service = ServiceExt::<axum::extract::Request>::into_make_service_with_connect_info::<
        SocketAddr,
    >(service);
    tokio::spawn(axum::serve(listener, service).into_future());
    assert_guarded(address, "/mcp").await;
}

#[tokio::test]
async fn plain_hyper_is_guarded() {
    let service = limit("/mcp").layer(service_fn(echo));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, peer)) = listener.accept().await {
            let service = WithPeerAddr::new(service.clone(), peer);
            tokio::spawn(async move {
                auto::Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(stream), service)
                    .await
            });
        }
    });
    assert_guarded(address, "/mcp").await;
}

#[tokio::test]
async fn sse_response_streams_event_by_event() {
    let (streams, mut opened) = mpsc::unbounded_channel();
    let events = async move || {
        let (sender, mut receiver) = mpsc::unbounded_channel::<Result<String, Infallible>>();
        streams.send(sender).unwrap();
        Response::new(Body::from_stream(futures_util::stream::poll_fn(
            move |cx| receiver.poll_recv(cx),
        )))
    };
    let address = serve(
        Router::new()
            .route("/mcp", post_route(events))
            .layer(limit("/mcp")),
    )
    .await;
    let mut body = fetch(address, call("t")).await.into_body();
    let sender = opened.recv().await.unwrap();
    for event in ["data: 1\n\n", "data: 2\n\n"] {
        sender.send(Ok(event.to_owned())).unwrap();
        assert_eq!(
            body.frame().await.unwrap().unwrap().into_data().unwrap(),
            event
        );
    }
}
