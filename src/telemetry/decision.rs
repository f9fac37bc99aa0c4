//! What an observer is told.

use std::{net::IpAddr, time::Duration};

/// What became of one request, as [`Builder::observer`](crate::Builder::observer) sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Decision<'a> {
    /// The endpoint's path as registered, or `general` for a path outside every endpoint.
    pub endpoint: &'a str,
    /// What happened.
    pub outcome: Outcome,
    /// The rule that refused, or that would have. Of several, it is the one with the longest wait.
    pub rule: Option<&'a str>,
    /// That rule's wait, unless the request can never fit.
    pub retry_after: Option<Duration>,
    /// The caller's address, unmasked.
    pub address: Option<IpAddr>,
}

/// The ways that a request can go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// Charged and forwarded.
    Admitted,
    /// Forwarded, though a shadow rule would have refused it.
    Shadowed,
    /// Refused by a rule, in whichever style.
    Refused,
    /// Answered with an error for this cause, such as `malformed` or `body_too_large`.
    BadInput(&'static str),
    /// Forwarded uncounted.
    Exempt,
    /// Answered with a 403.
    Blocked,
    /// Answered with a 503, because the store failed and the policy is to fail closed.
    Unavailable,
}
