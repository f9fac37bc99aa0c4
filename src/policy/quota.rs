//! So many in a period.

use std::{fmt, time::Duration};

/// A bound on a sliding window: no span of `period` ever holds more than `limit`.
///
/// A limit of 0 refuses everything that its rule matches. With the feature `config`, a quota also
/// parses from text such as `60/min`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    limit: u32,
    period: Duration,
}

impl Quota {
    /// `limit` in any `period`. Building accepts periods from a millisecond to ten years.
    pub const fn new(limit: u32, period: Duration) -> Self {
        Self { limit, period }
    }

    /// `limit` in any second.
    pub const fn per_second(limit: u32) -> Self {
        Self::new(limit, Duration::from_secs(1))
    }

    /// `limit` in any 60 seconds.
    pub const fn per_minute(limit: u32) -> Self {
        Self::new(limit, Duration::from_secs(60))
    }

    /// `limit` in any 60 minutes.
    pub const fn per_hour(limit: u32) -> Self {
        Self::new(limit, Duration::from_secs(3600))
    }

    /// `limit` in any 24 hours.
    pub const fn per_day(limit: u32) -> Self {
        Self::new(limit, Duration::from_secs(86_400))
    }

    /// The most that a period may hold.
    pub const fn limit(self) -> u32 {
        self.limit
    }

    /// The length of the window.
    pub const fn period(self) -> Duration {
        self.period
    }
}

/// As a config file would have it: `60/min`, `100/5min`.
impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SECOND: u128 = 1_000_000_000;
        const UNITS: [(u128, &str); 5] = [
            (86_400 * SECOND, "day"),
            (3600 * SECOND, "h"),
            (60 * SECOND, "min"),
            (SECOND, "s"),
            (SECOND / 1000, "ms"),
        ];
        let nanos = self.period.as_nanos();
        let (size, unit) = UNITS
            .into_iter()
            .find(|&(size, _)| nanos.is_multiple_of(size))
            .unwrap_or((1, "ns"));
        match nanos / size {
            1 => write!(f, "{}/{unit}", self.limit),
            count => write!(f, "{}/{count}{unit}", self.limit),
        }
    }
}
