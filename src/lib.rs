#![doc = include_str!("../README.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

// Each module imports only from those below it.
mod middleware;

mod limiter;

mod policy;

mod caller;
mod refusal;
mod store;

mod client_info;
mod digest;
mod hook;
mod jsonrpc;
mod telemetry;

#[cfg(feature = "config")]
pub use policy::{ConfigError, ParseQuotaError};
#[cfg(feature = "redis")]
pub use store::{ClusterTag, FailurePolicy, RedisStore};

pub use self::{
    caller::{Caller, CustomKey, Key, PeerAddr, Tier, UserId},
    client_info::{ClientInfo, ClientMetadata, RegistrationType},
    limiter::{RateLimitInfo, Usage},
    middleware::{
        Handle, McpRateLimit, McpRateLimitLayer, RequestBody, ResponseBody, ResponseFuture,
        WithPeerAddr,
    },
    policy::{
        BuildError, Builder, BuiltIn, DEFAULT_HTTP_ENDPOINT, Endpoint, McpEndpoint, Quota, Rule,
    },
    refusal::{Refusal, RefusalStyle},
    store::StoreError,
    telemetry::{Decision, Outcome},
};
