//! Counters that replicas share, on Redis or Valkey.

mod codec;
mod connection;
mod counters;
mod link;
mod refusals;

use std::{fmt, sync::Arc, time::Duration};

pub(crate) use self::counters::SharedCounters;
use self::link::Link;
use super::StoreError;

/// Keeps counters in Redis or Valkey, so that all replicas enforce one limit.
///
/// Clones share a connection. See the [guide](crate::guide::redis) for failure and sizing.
///
/// ```no_run
/// use mcp_rate_limit::{Endpoint, McpRateLimitLayer, RedisStore};
///
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// let layer = McpRateLimitLayer::builder()
///     .endpoint(Endpoint::new("/mcp"))
///     .store(RedisStore::connect("redis://127.0.0.1").await?.namespace("notes"))
///     .build()?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct RedisStore {
    link: Arc<Link>,
    pub(crate) options: RedisOptions,
}

#[derive(Clone, Debug)]
pub(crate) struct RedisOptions {
    pub(crate) namespace: String,
    pub(crate) timeout: Duration,
    pub(crate) on_failure: FailurePolicy,
    pub(crate) cluster_tag: ClusterTag,
}

impl Default for RedisOptions {
    fn default() -> Self {
        Self {
            namespace: "mcp-rl".to_owned(),
            timeout: Duration::from_millis(100),
            on_failure: FailurePolicy::default(),
            cluster_tag: ClusterTag::default(),
        }
    }
}

/// What a replica does while Redis fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailurePolicy {
    /// Limit by itself, in memory, counting on from what it has admitted.
    #[default]
    Local,
    /// Admit everything. Caps on calls in flight still hold.
    Open,
    /// Answer with a JSON-RPC 503.
    Closed,
}

/// Which keys share a slot of a Redis Cluster. Those of one decision must.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClusterTag {
    /// Those of an endpoint. This is always right, but puts an endpoint on one shard.
    #[default]
    Endpoint,
    /// Those of a caller, which spreads the load. All of an endpoint's quotas must have one key.
    Caller,
}

impl RedisStore {
    /// Connects to `redis://[[user]:password@]host[:port][/db]`, or `rediss://` for TLS. If that
    /// server is a node of a cluster, the whole cluster is used.
    ///
    /// # Errors
    ///
    /// If the URL is invalid, the server does not answer in 5 seconds, or it rejects the password.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, StoreError> {
        Ok(Self {
            link: Arc::new(Link::connect(url.as_ref()).await?),
            options: RedisOptions::default(),
        })
    }

    /// The prefix of every key, `mcp-rl` by default. Layers with the same namespace, endpoint and
    /// rule name share a counter, so give each application its own.
    #[must_use]
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.options.namespace = namespace.into();
        self
    }

    /// How long a request waits for Redis, 100 ms by default.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = timeout;
        self
    }

    /// What to do while Redis fails.
    #[must_use]
    pub fn on_failure(mut self, policy: FailurePolicy) -> Self {
        self.options.on_failure = policy;
        self
    }

    /// How keys are spread over a cluster. It is part of their names, so a change starts afresh.
    #[must_use]
    pub fn cluster_tag(mut self, tag: ClusterTag) -> Self {
        self.options.cluster_tag = tag;
        self
    }

    #[cfg(feature = "config")]
    pub(crate) fn check_url(url: &str) -> Result<(), StoreError> {
        connection::parse_url(url).map(drop)
    }

    pub(crate) fn is_at(&self, url: &str) -> bool {
        self.link.url == url
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore")
            .field("address", self.link.info.addr())
            .field("options", &self.options)
            .finish()
    }
}
