//! What a layer and all its services share.

use std::{
    fmt,
    net::IpAddr,
    sync::{Arc, Mutex, PoisonError},
};

use arc_swap::{ArcSwap, Guard};

use super::uploads::Uploads;
use crate::{
    caller::Caller,
    limiter::{Limiter, Usage},
    policy::{BuildError, Builder},
    store::StoreError,
};

/// Operates a running layer.
///
/// ```
/// use mcp_rate_limit::{Caller, Endpoint, McpRateLimitLayer, Quota};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let handle = McpRateLimitLayer::new("/mcp").handle();
/// handle.reload(McpRateLimitLayer::builder().endpoint(Endpoint::new("/mcp").requests(Quota::per_minute(5))))?;
///
/// let caller = Caller::ip([203, 0, 113, 7]);
/// assert_eq!(handle.usage(&caller).await?[0].remaining, 5);
/// handle.reset(&caller).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

struct Shared {
    limiter: ArcSwap<Limiter>,
    uploads: Arc<Uploads>,
    /// Two reloads at once would each make their own table for a new kind of key.
    reloading: Mutex<()>,
}

impl Handle {
    pub(super) fn new(limiter: Limiter) -> Self {
        Self(Arc::new(Shared {
            limiter: ArcSwap::from_pointee(limiter),
            uploads: Arc::default(),
            reloading: Mutex::new(()),
        }))
    }

    /// Swaps in a whole new policy, closures included. Each request sees the old one or the new.
    ///
    /// Usage and in-flight slots carry over for rules that keep their endpoint, name and key. A
    /// policy that names no store keeps the current one.
    ///
    /// # Errors
    ///
    /// As [`Builder::build`], and then nothing has changed.
    pub fn reload(&self, policy: Builder) -> Result<(), BuildError> {
        let _one_at_a_time = self
            .0
            .reloading
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        self.0
            .limiter
            .store(Arc::new(Limiter::build(policy, Some(&self.limiter()))?));
        Ok(())
    }

    /// How the caller stands against each limit that counts it, on every endpoint.
    ///
    /// # Errors
    ///
    /// If the counters are in Redis, and it fails.
    pub async fn usage(&self, caller: &Caller) -> Result<Vec<Usage>, StoreError> {
        self.0.limiter.load_full().usage(caller).await
    }

    /// Gives the caller all its quotas back, on every endpoint. Requests in flight keep their
    /// slots.
    ///
    /// # Errors
    ///
    /// If the counters are in Redis, and it fails.
    pub async fn reset(&self, caller: &Caller) -> Result<(), StoreError> {
        self.0.limiter.load_full().reset(caller).await
    }

    /// Whether the current policy believes this peer's forwarded headers.
    pub fn is_trusted_proxy(&self, peer: IpAddr) -> bool {
        self.limiter()
            .policy
            .callers
            .trusted_proxies
            .contains(peer.to_canonical())
    }

    #[inline]
    pub(super) fn limiter(&self) -> Guard<Arc<Limiter>> {
        self.0.limiter.load()
    }

    #[inline]
    pub(super) fn uploads(&self) -> &Arc<Uploads> {
        &self.0.uploads
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle")
            .field("policy", &self.limiter().policy)
            .finish_non_exhaustive()
    }
}
