//! Why a request is not forwarded, in terms that both forms of answer use.

use std::{borrow::Cow, time::Duration};

use http::StatusCode;

use super::{Fault, append};

/// How a caller stands against one limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standing<'a> {
    /// Validation keeps it free of anything that JSON or a header would have to escape.
    pub(crate) rule: &'a str,
    pub(crate) limit: u64,
    /// `None` for a cap on requests in flight.
    pub(crate) period: Option<Duration>,
    pub(crate) used: u64,
    /// Until the refused request fits, or for an admitted one until some usage expires.
    pub(crate) wait: Option<Duration>,
}

impl Standing<'_> {
    pub(crate) fn remaining(&self) -> u64 {
        self.limit.saturating_sub(self.used)
    }
}

pub(crate) enum Denial<'a> {
    Exceeded {
        standing: Standing<'a>,
        hint: Option<&'static str>,
    },
    BadInput(Fault),
    Blocked,
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    Unavailable,
}

impl Denial<'_> {
    pub(super) fn status(&self) -> StatusCode {
        match self {
            Self::Exceeded { .. } => StatusCode::TOO_MANY_REQUESTS,
            Self::BadInput(fault) => fault.status(),
            Self::Blocked => StatusCode::FORBIDDEN,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// In seconds.
    pub(super) fn retry_after(&self) -> Option<u64> {
        match self {
            Self::Exceeded { standing, .. } => standing.wait.map(seconds),
            Self::BadInput(Fault::TooManyUploads | Fault::Overloaded) | Self::Unavailable => {
                Some(1)
            }
            Self::BadInput(_) | Self::Blocked => None,
        }
    }

    /// The crate's own words alone, none of which JSON has to escape.
    pub(super) fn message(&self, with_wait: bool) -> Cow<'static, str> {
        match (self, self.retry_after()) {
            (Self::Exceeded { .. }, Some(wait)) if with_wait => {
                format!("Rate limit exceeded. Retry in {wait} second{}.", if wait == 1 { "" } else { "s" }).into()
            }
            (Self::Exceeded { .. }, Some(_)) => "Rate limit exceeded".into(),
            (Self::Exceeded { .. }, None) => {
                "Rate limit exceeded. This request is larger than the limit, so it can never be admitted.".into()
            }
            (Self::BadInput(fault), _) => fault.to_string().into(),
            (Self::Blocked, _) => "This address is blocked".into(),
            (Self::Unavailable, _) => "The rate limiter's store is unavailable".into(),
        }
    }

    /// JSON members, each after a comma.
    pub(super) fn details(&self) -> String {
        let mut out = String::with_capacity(96);
        if let Some(wait) = self.retry_after() {
            append!(&mut out, r#","retry_after":"#, wait);
        }
        if let Self::Exceeded { standing, hint } = self {
            append!(&mut out, r#","limit":"#, standing.limit);
            if let Some(period) = standing.period {
                append!(&mut out, r#","period":"#, seconds(period));
            }
            append!(&mut out, r#","rule":""#, standing.rule, "\"");
            if let Some(hint) = *hint {
                append!(&mut out, r#","hint":""#, hint, "\"");
            }
        }
        out
    }
}

/// Rounded up, so that a client which waits this long has waited enough.
pub(super) fn seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}
