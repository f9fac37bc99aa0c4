//! Settles bills in Redis, with this process's memory beside it.

use std::sync::LazyLock;

use redis::{Cmd, ErrorKind, RedisError, Script, ServerErrorKind, Value};

use super::{
    FailurePolicy, RedisStore,
    codec::{self, Encoded},
    connection::Connection,
    refusals::Refusals,
};
use crate::store::{Bill, Charge, Memory, Slots, StoreError};

const SCRIPT: &str = include_str!("decide.lua");
static SCRIPT_HASH: LazyLock<String> = LazyLock::new(|| Script::new(SCRIPT).get_hash().to_owned());

/// One layer's use of a [`RedisStore`].
pub(crate) struct SharedCounters {
    store: RedisStore,
    refusals: Refusals,
}

impl SharedCounters {
    pub(crate) fn new(store: RedisStore) -> Self {
        Self {
            store,
            refusals: Refusals::new(),
        }
    }

    /// Settles a bill, by the failure policy if need be. Only failing closed gives an error.
    pub(crate) async fn charge(&self, bill: &mut Bill, memory: &Memory) -> Result<(), StoreError> {
        bill.time = memory.now();
        self.refusals.recall(bill);
        if bill.is_refused() {
            return Ok(());
        }
        // Slots go first, because they can be given back and a charge in Redis cannot.
        let mut caps = settle_caps(bill, memory);
        if !caps.is_refused() && !bill.charges.is_empty() {
            self.charge_windows(bill, memory).await?;
        }
        if !bill.is_refused() {
            bill.slots = std::mem::take(&mut caps.slots);
        }
        rejoin(bill, caps);
        Ok(())
    }

    /// Reads the counters of a bill of no units. No failure policy stands in for Redis here.
    pub(crate) async fn read(&self, bill: &mut Bill, memory: &Memory) -> Result<(), StoreError> {
        let caps = settle_caps(bill, memory);
        if !bill.charges.is_empty() {
            self.settle(bill).await?;
        }
        rejoin(bill, caps);
        Ok(())
    }

    async fn charge_windows(&self, bill: &mut Bill, memory: &Memory) -> Result<(), StoreError> {
        match (self.settle(bill).await, self.store.options.on_failure) {
            (Ok(()), _) if bill.is_refused() => {
                bill.time = memory.now();
                self.refusals.remember(bill);
            }
            // The copy in memory is what keeps a spent caller spent when Redis fails.
            (Ok(()), FailurePolicy::Local) => {
                memory.record(&mut select(bill, |charge| !charge.shadow))
            }
            (Err(_), FailurePolicy::Local) => memory.charge(bill),
            (Err(error), FailurePolicy::Closed)
                if bill.charges.iter().any(|charge| !charge.shadow) =>
            {
                return Err(error);
            }
            (Err(_), _) => bill.charges.clear(),
            (Ok(()), _) => {}
        }
        Ok(())
    }

    /// Settles a bill of windows in Redis alone.
    async fn settle(&self, bill: &mut Bill) -> Result<(), StoreError> {
        bill.charges.sort_by_key(|charge| charge.shadow);
        let encoded = codec::encode(bill, &self.store.options);
        let settle = async move |mut connection: Connection| {
            let reply = match connection
                .send(&invocation("EVALSHA", &SCRIPT_HASH, &encoded))
                .await
            {
                // It has not run. EVAL caches it on just the node that lacks it.
                Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                    connection
                        .send(&invocation("EVAL", SCRIPT, &encoded))
                        .await?
                }
                reply => reply?,
            };
            let decoded = match reply {
                Value::BulkString(reply) => codec::decode(&reply, &mut bill.charges),
                _ => None,
            };
            decoded.ok_or_else(|| {
                RedisError::from((
                    ErrorKind::UnexpectedReturnType,
                    "the script's reply is garbled",
                ))
            })
        };
        self.store
            .link
            .run(self.store.options.timeout, settle)
            .await
    }

    /// Deletes the accounts that the bill names.
    pub(crate) async fn reset(&self, bill: &Bill) -> Result<(), StoreError> {
        let mut command = redis::cmd("DEL");
        command.arg(codec::encode(bill, &self.store.options).keys);
        let delete = async move |mut connection: Connection| connection.send(&command).await;
        self.store
            .link
            .run(self.store.options.timeout, delete)
            .await?;
        self.refusals.clear();
        Ok(())
    }
}

/// Takes the caps on requests in flight out of a bill, and settles them in this process.
fn settle_caps(bill: &mut Bill, memory: &Memory) -> Bill {
    let mut caps = select(bill, Charge::is_cap);
    if !caps.charges.is_empty() {
        memory.charge(&mut caps);
        bill.charges.retain(|charge| !charge.is_cap());
    }
    caps
}

fn rejoin(bill: &mut Bill, caps: Bill) {
    bill.charges.extend(caps.charges);
    bill.charges.sort_by_key(|charge| charge.index);
}

fn select(bill: &Bill, wanted: impl Fn(&Charge) -> bool) -> Bill {
    Bill {
        charges: bill.charges.iter().copied().filter(wanted).collect(),
        slots: Slots::default(),
        ..*bill
    }
}

fn invocation(name: &str, script: &str, bill: &Encoded) -> Cmd {
    let mut command = Cmd::with_capacity(4 + bill.keys.len(), 256);
    command
        .arg(name)
        .arg(script)
        .arg(bill.keys.len())
        .arg(&bill.keys)
        .arg(bill.charges.as_slice());
    command
}
