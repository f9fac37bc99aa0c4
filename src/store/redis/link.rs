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

/// This many failures open the breaker, if each is within `MEMORY` of the last. They need not be in
/// a row, since a cluster's sound shards go on answering. A lost connection opens it at once.
const TOLERANCE: u32 = 3;
const MEMORY: Duration = Duration::from_secs(5);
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
    /// A cluster's other ways in, since the node in the URL may be the one that fails.
    nodes: Vec<ConnectionInfo>,
    /// Counts connections, so that a late result from an old one is not held against the new.
    generation: u64,
    phase: Phase,
}

#[derive(Clone, Copy)]
enum Phase {
    Up {
        failures: u32,
        last_failure: Option<Instant>,
    },
    /// Nothing is sent, and a task is reconnecting.
    Down,
    /// One request at a time finds out whether Redis works. A ping would not: a full or read-only
    /// server answers those.
    Trial { busy_until: Instant },
}

const SOUND: Phase = Phase::Up {
    failures: 0,
    last_failure: None,
};

impl Link {
    pub(super) async fn connect(url: &str) -> Result<Self, StoreError> {
        let info = parse_url(url)?;
        let (connection, nodes) = Connection::open(&info)
            .await
            .map_err(|error| describe(&info, &error))?;
        Ok(Self {
            url: url.to_owned(),
            info,
            state: Mutex::new(State {
                connection,
                nodes,
                generation: 0,
                phase: SOUND,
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
        let address = self.info.addr();
        state.phase = match (state.phase, error) {
            (Phase::Down, _) | (Phase::Up { .. }, None) => return,
            (Phase::Trial { .. }, None) => {
                tracing::warn!(
                    "[MCP] Redis at {address} has recovered, and limits are shared again"
                );
                SOUND
            }
            (Phase::Trial { .. }, Some(_)) => Phase::Down,
            (
                Phase::Up {
                    failures,
                    last_failure,
                },
                Some(error),
            ) => {
                let failures = last_failure
                    .filter(|time| time.elapsed() < MEMORY)
                    .map_or(1, |_| failures + 1);
                if failures < TOLERANCE && !error.is_unrecoverable_error() {
                    Phase::Up {
                        failures,
                        last_failure: Some(Instant::now()),
                    }
                } else {
                    let cause = describe(&self.info, error);
                    tracing::error!("[MCP] Redis is down, so the failure policy applies: {cause}");
                    Phase::Down
                }
            }
        };
        if matches!(state.phase, Phase::Down) {
            tokio::spawn(reconnect(Arc::downgrade(self)));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn reconnect(link: Weak<Link>) {
    for attempt in 0_usize.. {
        tokio::time::sleep(RECONNECT_DELAY).await;
        let Some(link) = link.upgrade() else { return };
        let nodes = link.state().nodes.clone();
        let way_in = nodes.get(attempt % (nodes.len() + 1)).unwrap_or(&link.info);
        if let Ok((connection, mut nodes)) = Connection::open(way_in).await {
            // Should the trial fail, start from the node that answered, not from one that hangs.
            nodes.insert(0, way_in.clone());
            let mut state = link.state();
            let phase = Phase::Trial {
                busy_until: Instant::now(),
            };
            *state = State {
                connection,
                nodes,
                generation: state.generation + 1,
                phase,
            };
            return;
        }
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
