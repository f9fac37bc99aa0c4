//! An rmcp server on axum, with the default limits.

mod common;

use std::net::SocketAddr;

use axum::Router;
use mcp_rate_limit::McpRateLimitLayer;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    tracing_subscriber::fmt::init();
    let app = Router::new()
        .nest_service("/mcp", common::mcp_server())
        .layer(McpRateLimitLayer::new("/mcp"));

    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("Serving http://{}/mcp", listener.local_addr()?);
    // Without the connect info, the layer cannot tell callers apart.
    axum::serve(
        listener,
        app.into_make_service_with_connect_info::<SocketAddr>(),
    )
    .await
}
