//! Logs, metrics and the observer. Nothing that a caller wrote reaches a log line or a label.

mod decision;
mod log;
mod metrics;
mod report;

pub use self::decision::{Decision, Outcome};
#[cfg(feature = "redis")]
pub(crate) use self::metrics::Histogram;
pub(crate) use self::{
    log::{Notice, Notices, Throttle},
    metrics::{Counter, Gauge},
    report::{RuleReport, ScopeReport},
};
