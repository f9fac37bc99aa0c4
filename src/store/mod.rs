//! Counters, in memory or in Redis, behind one interface. This knows neither HTTP nor MCP.

mod charge;
mod clock;
mod memory;
#[cfg(feature = "redis")]
mod redis;
mod window;

use std::pin::Pin;

#[cfg(feature = "redis")]
pub use self::redis::{ClusterTag, FailurePolicy, RedisStore};
#[cfg(feature = "redis")]
pub(crate) use self::redis::{RedisOptions, SharedCounters};
pub(crate) use self::{
    charge::{
        Change, Charge, ChargeTime, Charges, Lease, Limit, Meter, Reading, Readings, Receipt, Room,
        SLOT_WAIT, Subject, TableId,
    },
    clock::{Clock, nanos},
    memory::{KeyKind, Memory, StateFile},
};

/// Where counters live. Slots are released by dropping the [`Lease`] in a receipt.
///
/// Operations on one store take effect in the order in which they were called or, for a lease,
/// dropped. `adjust` and `reset` take effect even if their answer is dropped unread.
pub(crate) trait Store: Send + Sync {
    /// Reads every counter, and pays the charges if all the enforced ones fit.
    ///
    /// It fails only if Redis did, under `FailurePolicy::Closed`, and then nothing stays charged.
    /// If the answer is dropped unread, no slot stays taken and nothing stays charged.
    fn acquire(&self, charges: &Charges) -> Answer<Receipt>;

    /// Reads every counter, and changes nothing. No failure policy stands in for Redis.
    fn peek(&self, charges: &Charges) -> Answer<Readings>;

    /// As `peek`, from what this process already knows. A charge that lacks room here lacks it in
    /// `acquire` too.
    fn peek_locally(&self, charges: &Charges) -> Readings;

    /// Changes counters, whatever their limits. `now` is the time on this process's clock.
    fn adjust(&self, charges: &Charges, change: Change, now: u64) -> Answer<()>;

    /// For each charge, empties all its subject's windows under its rule, or lifts its ban. Calls
    /// in flight stay counted.
    fn reset(&self, charges: &Charges) -> Answer<()>;

    /// Whether other processes change the counters too.
    fn is_shared(&self) -> bool;
}

/// A store's answer, which memory gives at once.
pub(crate) enum Answer<T> {
    Now(T),
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    Later(Pending<T>),
}

/// An answer that Redis has yet to give.
pub(crate) type Pending<T> = Pin<Box<dyn Future<Output = Result<T, StoreError>> + Send>>;

impl<T> Answer<T> {
    pub(crate) async fn get(self) -> Result<T, StoreError> {
        match self {
            Self::Now(answer) => Ok(answer),
            Self::Later(pending) => pending.await,
        }
    }
}

/// The store could not be reached, or refused. The text never holds a password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(String);
