//! Counters. This knows neither HTTP nor MCP.

mod bill;
mod memory;
#[cfg(feature = "redis")]
mod redis;
mod window;

#[cfg(feature = "redis")]
pub use self::redis::{ClusterTag, FailurePolicy, RedisStore};
#[cfg(feature = "redis")]
pub(crate) use self::redis::{RedisOptions, SharedCounters};
pub(crate) use self::{
    bill::{Bill, Charge, NEVER, Reading, Slots, UNLIMITED},
    memory::{Kind, Memory},
};

/// The store could not be reached, or refused. The text never holds a password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(String);
