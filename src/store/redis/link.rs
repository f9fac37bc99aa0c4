//! A connection behind a circuit breaker, which mends itself.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use redis::{ConnectionInfo, RedisError, RedisResult};
use tokio::time::Instant;

use super::connection::{Connection, parse_url, within};
use crate::{
    store::StoreError,
    telemetry::{Counter, Histogram},
};

/// Failures in a row that open the breaker. A lost connection opens it at once.
const TOLERANCE: u32 = 3;
const RECONNECT_DELAY: Duration = Duration::from_millis(500);

pub(super) struct Link {
    pub(super) url: String,
    pub(super) info: ConnectionInfo,
    state: Mutex<State>,
    latency: Histogram,
    failures: Counter,
}

struct State {
    connection: Connection,
    /// Counts connections, so that a late result from an old one is not held against the new.
    generation: u64,
    phase: Phase,
}

#[derive(Clone, Copy)]
enum Phase {
    Up {
        failures: u32,
    },
    /// Nothing is sent, and a task is reconnecting.
    Down,
    /// One request at a time finds out whether Redis works. A ping would not: a full or read-only
    /// server answers those.
    Trial {
        busy_until: Instant,
    },
}

impl Link {
    pub(super) async fn connect(url: &str) -> Result<Self, StoreError> {
        let info = parse_url(url)?;
        let connection = Connection::open(&info)
            .await
            .map_err(|error| describe(&info, &error))?;
        Ok(Self {
            url: url.to_owned(),
            info,
            state: Mutex::new(State {
                connection,
                generation: 0,
                phase: Phase::Up { failures: 0 },
            }),
            latency: Histogram::new("mcp_rate_limit_store_seconds", &[]),
            failures: Counter::new("mcp_rate_limit_store_failures_total", &[]),
        })
    }

    /// Runs `work` within `timeout`, or fails at once while the breaker is open.
    pub(super) async fn run<T, F>(
        self: &Arc<Self>,
        timeout: Duration,
        work: impl FnOnce(Connection) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = RedisResult<T>>,
    {
        let start = Instant::now();
        let Some((connection, generation)) = self.check_out(start, timeout) else {
            self.failures.increment(1);
            return Err(StoreError(format!(
                "Redis at {} is unavailable",
                self.info.addr()
            )));
        };
        let result = within(timeout, work(connection)).await;
        self.latency.record(start.elapsed());
        self.note(generation, result.as_ref().err());
        result.map_err(|error| {
            self.failures.increment(1);
            describe(&self.info, &error)
        })
    }

    fn check_out(&self, now: Instant, timeout: Duration) -> Option<(Connection, u64)> {
        let mut state = self.state();
        match &mut state.phase {
            Phase::Up { .. } => {}
            Phase::Trial { busy_until } if *busy_until <= now => *busy_until = now + timeout,
            Phase::Trial { .. } | Phase::Down => return None,
        }
        Some((state.connection.clone(), state.generation))
    }

    fn note(self: &Arc<Self>, generation: u64, error: Option<&RedisError>) {
        let mut state = self.state();
        if state.generation != generation {
            return;
        }
        state.phase = match (state.phase, error) {
            (Phase::Down, _) => Phase::Down,
            (Phase::Up { .. }, None) => Phase::Up { failures: 0 },
            (Phase::Trial { .. }, None) => {
                tracing::warn!(
                    "[MCP] Redis at {} has recovered, and limits are shared again",
                    self.info.addr()
                );
                Phase::Up { failures: 0 }
            }
            (Phase::Up { failures }, Some(error))
                if failures + 1 < TOLERANCE && !error.is_unrecoverable_error() =>
            {
                Phase::Up {
                    failures: failures + 1,
                }
            }
            (phase, Some(error)) => {
                if matches!(phase, Phase::Up { .. }) {
                    tracing::error!(
                        "[MCP] Redis is down, so the failure policy applies: {}",
                        describe(&self.info, error)
                    );
                }
                tokio::spawn(reconnect(Arc::downgrade(self)));
                Phase::Down
            }
        };
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn reconnect(link: Weak<Link>) {
    loop {
        tokio::time::sleep(RECONNECT_DELAY).await;
        let Some(link) = link.upgrade() else { return };
        let fresh = Connection::open(&link.info).await;
        let mut state = link.state();
        match (fresh, &state.connection) {
            (Ok(fresh), _) => state.connection = fresh,
            // The node in the URL may be the one that failed. The old connection knows the others.
            (Err(_), Connection::Cluster(_)) => {}
            (Err(_), Connection::Single(_)) => continue,
        }
        state.generation += 1;
        state.phase = Phase::Trial {
            busy_until: Instant::now(),
        };
        return;
    }
}

fn describe(info: &ConnectionInfo, error: &RedisError) -> StoreError {
    let mut cause = error.to_string();
    // A server that does not know a command quotes its arguments.
    if let Some(password) = info
        .redis_settings()
        .password()
        .filter(|password| !password.is_empty())
    {
        cause = cause.replace(password, "<password>");
    }
    StoreError(format!("Redis at {}: {cause}", info.addr()))
}
