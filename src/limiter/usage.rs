//! What is left of a caller's limits.

use std::{net::IpAddr, time::Duration};

use super::{
    Limiter,
    scope::{Scope, Subject},
};
use crate::{
    caller::{Caller, Identity, Key, Origin},
    store::{Bill, Charge, StoreError, UNLIMITED},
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

/// How a caller stands against one quota, or one cap on requests in flight.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The endpoint's path as registered, or `general`.
    pub endpoint: String,
    /// The rule's name.
    pub rule: String,
    /// The most that may be used.
    pub limit: u64,
    /// The quota's period, or `None` for a cap on requests in flight.
    pub period: Option<Duration>,
    /// The units used. After a limit was lowered, they can exceed it.
    pub used: u64,
    /// The units left.
    pub remaining: u64,
    /// How long until the oldest of the used units expires.
    pub reset: Option<Duration>,
}

impl Usage {
    pub(super) fn new(scope: &Scope, charge: &Charge) -> Self {
        let standing = scope.standing(charge);
        Self {
            endpoint: scope.name.clone(),
            rule: standing.rule.to_owned(),
            limit: standing.limit,
            period: standing.period,
            used: standing.used,
            remaining: standing.remaining(),
            reset: standing.wait,
        }
    }
}

impl Limiter {
    pub(crate) async fn usage(&self, caller: &Caller) -> Result<Vec<Usage>, StoreError> {
        let mut usage: Vec<Usage> = Vec::new();
        for (scope, mut bill) in self.enquiries(caller) {
            self.read(&mut bill).await?;
            // An address is of interest under another key only where it has stood in for it.
            let is_own = |charge: &Charge| {
                charge.table > 0 || *scope.rules[charge.index].rule.effective_key() == Key::Ip
            };
            let shown = bill.charges.iter().filter(|charge| {
                charge.limit != UNLIMITED && (is_own(charge) || charge.reading.used > 0)
            });
            usage.extend(shown.map(|charge| Usage::new(scope, charge)));
        }
        Ok(usage)
    }

    pub(crate) async fn reset(&self, caller: &Caller) -> Result<(), StoreError> {
        for (_, bill) in self.enquiries(caller) {
            #[cfg(feature = "redis")]
            if let Some(shared) = &self.shared {
                shared.reset(&bill).await?;
            }
            self.memory.reset(&bill);
        }
        Ok(())
    }

    async fn read(&self, bill: &mut Bill) -> Result<(), StoreError> {
        #[cfg(feature = "redis")]
        if let Some(shared) = &self.shared {
            return shared.read(bill, &self.memory).await;
        }
        self.memory.charge(bill);
        Ok(())
    }

    /// For each scope that counts the caller, a bill of no units on each of its counters.
    fn enquiries(&self, caller: &Caller) -> impl Iterator<Item = (&Scope, Bill)> {
        let tier = caller.tier.as_ref().map(|tier| tier.as_str().as_bytes());
        let origin = Origin::new(if let Identity::Address(address) = caller.identity {
            Some(address)
        } else {
            None
        });
        let by_address = origin
            .is_known()
            .then(|| Subject::Address(self.policy.callers.subject(origin)));
        let subject =
            move |key: &Key| by_address.or(caller.identity.under(key).map(Subject::Identity));
        self.scopes.iter().filter_map(move |scope| {
            let mut bill = Bill {
                scope: scope.id,
                network: origin.network(),
                ..Bill::default()
            };
            for entry in &scope.rules {
                if let Some(subject) = subject(entry.rule.effective_key()) {
                    entry.charge_windows(&mut bill, subject, tier, 0);
                    entry.charge_cap(&mut bill, subject, 0);
                }
            }
            (!bill.charges.is_empty()).then_some((scope, bill))
        })
    }
}
