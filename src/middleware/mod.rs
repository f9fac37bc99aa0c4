//! The layer, its service, future and bodies: the only place that knows tower.

mod exchange;
mod future;
mod handle;
mod intake;
mod layer;
mod peer;
mod received;
mod request_body;
mod response_body;
mod service;
mod uploads;

pub use self::{
    future::ResponseFuture, handle::Handle, layer::McpRateLimitLayer, peer::WithPeerAddr,
    request_body::RequestBody, response_body::ResponseBody, service::McpRateLimit,
};
