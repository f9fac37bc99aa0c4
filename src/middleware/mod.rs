//! The layer, its service, future and bodies: the only place that knows tower.

mod followed;
mod future;
mod handle;
mod layer;
mod peer;
mod request_body;
mod response_body;
mod service;

pub use self::{
    future::ResponseFuture, handle::Handle, layer::McpRateLimitLayer, peer::WithPeerAddr,
    request_body::RequestBody, response_body::ResponseBody, service::McpRateLimit,
};
