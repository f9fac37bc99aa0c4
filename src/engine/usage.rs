//! Reads and changes one caller's counters, for the handle.

use std::{net::IpAddr, time::Duration};

use super::{
    Engine,
    charges::{self, ChargeWriter, ban_charge, head_subject, message_subject},
    report::statuses,
};
use crate::{
    caller::{Caller, Key, Origin},
    policy::{BuiltIn, Scope, ScopeKey},
    refusal::LimitStatus,
    store::{Change, Charges, Meter, StoreError, Subject, TableId},
};

/// A request extension that tells handlers who is calling, and what is left of its limits.
///
/// [`Builder::expose_usage`](crate::Builder::expose_usage) turns it on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RateLimitInfo {
    /// The caller's address, as found behind trusted proxies.
    pub address: Option<IpAddr>,
    /// Each enforced limit that this request was charged to, with the request counted in.
    pub usage: Vec<Usage>,
}

/// How a caller stands against one quota, one cap on requests in flight, or a ban.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The endpoint's path as registered, or `general`.
    pub endpoint: String,
    /// The rule's name. A ban is `mcp_ban`, with 1 of 1 used.
    pub rule: String,
    /// The most that may be used.
    pub limit: u64,
    /// The quota's period, or `None` for a cap or a ban.
    pub period: Option<Duration>,
    /// The units used. They can exceed the limit, after it was lowered or a call was settled.
    pub used: u64,
    /// The units left.
    pub remaining: u64,
    /// How long until the oldest of the used units expires, or the ban ends.
    pub reset: Option<Duration>,
    /// Whether the rule is a shadow rule, which refuses nothing.
    pub shadow: bool,
}

impl Usage {
    pub(super) fn new(scope: &Scope, status: LimitStatus<'_>) -> Self {
        Self {
            endpoint: scope.name.clone(),
            rule: status.rule.name.clone(),
            limit: status.limit(),
            period: status.period(),
            used: status.reading.used,
            remaining: status.remaining(),
            reset: status.reading.reset.map(Duration::from_nanos),
            shadow: status.charge.shadow,
        }
    }
}

/// Why a [`Handle`](crate::Handle) could not change a caller's counters.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HandleError {
    /// The policy has no such counter. The text says what is missing.
    #[error("{0}")]
    NotCounted(String),
    /// The counters are in Redis, and it failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Which of a caller's counters are meant.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Counters {
    /// Its windows, with this many units on each.
    Windows(u64),
    Bans,
    /// Its windows, caps and bans.
    All,
}

impl Engine {
    pub(crate) async fn usage(&self, caller: &Caller) -> Result<Vec<Usage>, StoreError> {
        let mut usage: Vec<Usage> = Vec::new();
        for (scope, charges) in self.counters_of(caller, Counters::All) {
            let readings = self.store.peek(&charges).get().await?;
            let is_shown = |status: &LimitStatus<'_>| {
                let rule = &scope.rules[status.charge.rule_index as usize].rule;
                // An address is of interest under another key only where it has stood in for it.
                let stands_in = status.charge.subject.table == TableId::ADDRESSES
                    && *rule.effective_key() != Key::Ip;
                match rule.built_in {
                    Some(BuiltIn::Ban) => {
                        status.charge.meter == Meter::Ban && status.reading.used > 0
                    }
                    _ if stands_in || rule.built_in == Some(BuiltIn::Other) => {
                        status.is_limit() && status.reading.used > 0
                    }
                    _ => status.is_limit(),
                }
            };
            let shown = statuses(scope, &charges, &readings).filter(is_shown);
            usage.extend(shown.map(|status| Usage::new(scope, status)));
        }
        Ok(usage)
    }

    pub(crate) async fn reset(&self, caller: &Caller) -> Result<(), StoreError> {
        for (_, charges) in self.counters_of(caller, Counters::Windows(0)) {
            self.store.reset(&charges).get().await?;
        }
        self.shared.queue.wake_all();
        Ok(())
    }

    /// Adds or refunds units under the rule with this name.
    pub(crate) async fn change_usage(
        &self,
        caller: &Caller,
        rule: &str,
        units: u64,
        change: Change,
    ) -> Result<(), HandleError> {
        let counters = self.counters_of(&caller.clone().rule(rule), Counters::Windows(units));
        if counters.is_empty() {
            let mut rules = self.policy.scopes.iter().flat_map(|scope| &scope.rules);
            return Err(HandleError::NotCounted(
                match rules.find(|entry| entry.rule.name == rule) {
                    Some(entry) => format!(
                        "the rule {rule:?} has no quota for this caller; it counts by `{}`",
                        entry.rule.effective_key().name()
                    ),
                    None => format!("there is no rule named {rule:?}"),
                },
            ));
        }
        for (_, charges) in counters {
            self.adjust(&charges, change, self.now()).get().await?;
        }
        Ok(())
    }

    /// Bans the caller for this many nanoseconds, or with `None` lifts its ban.
    pub(crate) async fn set_ban(
        &self,
        caller: &Caller,
        length: Option<u64>,
    ) -> Result<(), HandleError> {
        let counters = self.counters_of(caller, Counters::Bans);
        if counters.is_empty() {
            let cause = "no endpoint or rule counts by this kind of caller, so no request could be told to be its";
            return Err(HandleError::NotCounted(cause.to_owned()));
        }
        for (_, charges) in counters {
            let answer = match length {
                Some(length) => self.store.adjust(&charges, Change::Ban(length), self.now()),
                None => self.store.reset(&charges),
            };
            answer.get().await?;
        }
        Ok(())
    }

    /// For each scope that counts the caller, a charge on each of its counters.
    fn counters_of(&self, caller: &Caller, which: Counters) -> Vec<(&Scope, Charges)> {
        let origin = Origin::new(caller.address);
        let address = origin
            .is_known()
            .then(|| self.policy.settings.callers.subject(origin));
        let in_scope = |scope| {
            let Scope {
                id,
                rules,
                keys,
                ban_keys,
                ..
            }: &Scope = scope;
            let mut charges = Charges {
                scope: *id,
                network: origin.network(),
                ..Charges::default()
            };
            let tier = caller.tier.as_ref().map(|tier| tier.as_str().as_bytes());
            let writer = ChargeWriter::new(self, scope, caller.overrides.as_ref());
            let named = rules.iter().filter(|entry| {
                caller
                    .rule
                    .as_ref()
                    .is_none_or(|name| *name == entry.rule.name)
            });
            for entry in named.clone() {
                let tier = entry.tier_place(tier);
                match (which, subject(caller, address, &keys[entry.key_index])) {
                    (Counters::Windows(units), Some(subject)) => {
                        writer.windows(&mut charges, entry, tier, subject, units)
                    }
                    (Counters::All, Some(subject)) => {
                        writer.windows(&mut charges, entry, tier, subject, 0);
                        entry
                            .cap
                            .iter()
                            .for_each(|cap| writer.add(&mut charges, cap, subject, 0));
                    }
                    _ => {}
                }
            }
            if matches!(which, Counters::Bans | Counters::All) {
                let is_named = |at: &&usize| named.clone().any(|entry| entry.key_index == **at);
                let mut subjects: Vec<Subject> = ban_keys
                    .iter()
                    .filter(is_named)
                    .filter_map(|&at| subject(caller, address, &keys[at]))
                    .collect();
                subjects.sort_unstable();
                subjects.dedup();
                charges.list.extend(
                    subjects
                        .into_iter()
                        .map(|subject| ban_charge(scope, subject, false)),
                );
            }
            charges::sort(&mut charges);
            (!charges.list.is_empty()).then_some((scope, charges))
        };
        self.policy.scopes.iter().filter_map(in_scope).collect()
    }
}

/// The caller's subject under a key, if it gives a value for each of the key's parts.
fn subject(caller: &Caller, address: Option<u128>, key: &ScopeKey) -> Option<Subject> {
    let head = head_subject(key, address, |part| caller.identity(part))?;
    let parts = key.key.parts().iter().filter(|part| part.is_per_message());
    message_subject(head, parts.map(|part| caller.identity(part).ok_or(()))).ok()
}
