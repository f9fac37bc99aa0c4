//! The way from requests to the task that talks to Redis.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use tokio::{
    runtime::Handle,
    sync::mpsc::{UnboundedSender, error::SendError},
};

use super::{
    connection::Opened,
    driver,
    leases::{Event, SharedSlots},
    operation::Operation,
    target::Target,
};
use crate::{
    store::StoreError,
    telemetry::{Counter, Histogram},
};

pub(super) enum Message {
    Run(Box<Operation>),
    Slots(Box<SharedSlots>, Event),
}

/// The task ends when this is dropped and all has been sent.
pub(super) struct Link {
    pub(super) target: Arc<Target>,
    pub(super) status: Arc<Status>,
    /// The task empties this at once, whether Redis answers or not.
    inbox: ArcSwap<UnboundedSender<Message>>,
}

/// The circuit breaker's state, and the store's metrics.
pub(super) struct Status {
    is_down: AtomicBool,
    waits: Histogram,
    failures: Counter,
    dropped: Counter,
}

impl Link {
    /// Starts the task, with a connection or with the reason why there is none yet.
    pub(super) fn new(target: Arc<Target>, opened: Result<Opened, StoreError>) -> Self {
        let status = Arc::new(Status {
            is_down: AtomicBool::new(false),
            waits: Histogram::new("mcp_rate_limit_store_seconds", &[]),
            failures: Counter::new("mcp_rate_limit_store_failures_total", &[]),
            dropped: Counter::new("mcp_rate_limit_store_dropped_total", &[]),
        });
        let inbox = driver::spawn(&target, &status, Some(opened));
        Self {
            target,
            status,
            inbox: ArcSwap::from_pointee(inbox),
        }
    }

    pub(super) fn run(&self, operation: Box<Operation>) {
        self.send(Message::Run(operation));
    }

    pub(super) fn send(&self, message: Message) {
        let inbox = self.inbox.load();
        // The runtime on which the store was connected may have ended before the one that serves.
        if let Err(SendError(message)) = inbox.send(message)
            && matches!(message, Message::Run(_))
            && Handle::try_current().is_ok()
        {
            let restarted = driver::spawn(&self.target, &self.status, None);
            self.inbox.compare_and_swap(&inbox, Arc::new(restarted));
            _ = self.inbox.load().send(message);
        }
    }

    pub(super) fn unavailable(&self) -> StoreError {
        StoreError(format!("Redis at {} is unavailable", self.target.address()))
    }
}

impl Status {
    #[inline]
    pub(super) fn is_down(&self) -> bool {
        self.is_down.load(Relaxed)
    }

    pub(super) fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Relaxed);
    }

    pub(super) fn note_wait(&self, nanos: u64) {
        self.waits.record(Duration::from_nanos(nanos));
    }

    /// Counts a decision that was made without Redis.
    pub(super) fn note_failure(&self) {
        self.failures.increment(1);
    }

    /// Counts a change that Redis will never learn of.
    pub(super) fn note_dropped(&self) {
        self.dropped.increment(1);
    }
}
