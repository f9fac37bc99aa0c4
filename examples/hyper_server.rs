//! An rmcp server on plain hyper, over HTTP/1.1 and HTTP/2.

mod common;

use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use mcp_rate_limit::{McpRateLimitLayer, WithPeerAddr};
use tokio::net::TcpListener;
use tower::Layer;

#[tokio::main]
async fn main() -> std::io::Result<()> {
    tracing_subscriber::fmt::init();
    // With no router in front, the server answers on every path, so every path is guarded.
    let service = McpRateLimitLayer::new("/").layer(common::mcp_server());

    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("Serving http://{}/mcp", listener.local_addr()?);
    loop {
        let (stream, peer) = listener.accept().await?;
        let service = WithPeerAddr::new(service.clone(), peer);
        tokio::spawn(async move {
            auto::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), service)
                .await
        });
    }
}
