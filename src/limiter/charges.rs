//! From a request's messages to its bill.

use http::request::Parts;
use smallvec::SmallVec;

use super::{Limiter, Visit, scope::Subject};
use crate::{
    caller::{Key, Tier},
    jsonrpc::{Depth, Message, Unreadable},
    store::Bill,
    telemetry::Notice,
};

impl Limiter {
    /// Has `read` read a body as far as the rules need.
    #[inline]
    pub(crate) fn read_body(
        &self,
        visit: Visit,
        mut read: impl FnMut(Depth<'_>) -> Result<(), Unreadable>,
    ) -> Result<(), Unreadable> {
        let scope = &self.scopes[visit.scope];
        if !scope.needs_names {
            return read(Depth::Call);
        }
        // A shadow rule refuses nothing, not even by looking deeper than the others would.
        read(Depth::Names(scope.watch.as_ref())).or_else(|cause| {
            if scope.enforces_names {
                Err(cause)
            } else {
                read(Depth::Call)
            }
        })
    }

    /// Fills in an empty bill.
    #[inline]
    pub(crate) fn write_bill(
        &self,
        bill: &mut Bill,
        visit: Visit,
        head: &Parts,
        messages: &[Message<'_>],
    ) {
        let (scope, origin, callers) = (
            &self.scopes[visit.scope],
            visit.origin,
            &self.policy.callers,
        );
        bill.scope = scope.id;
        bill.network = origin.network();

        let computed = self
            .policy
            .tier
            .as_ref()
            .filter(|_| scope.has_tiers)
            .and_then(|tier| tier(head));
        let tier = scope.has_tiers.then(|| {
            let given: Option<&Tier> = computed.as_ref().or_else(|| head.extensions.get());
            given
                .map(|tier| tier.as_str().as_bytes())
                .or_else(|| origin.vouched(head, callers.tier_header.as_ref()))
        });

        let address = callers.subject(origin);
        let mut identities: SmallVec<[(&Key, Option<u128>); 2]> = SmallVec::new();
        for entry in &scope.rules {
            let prices = messages
                .iter()
                .filter_map(|message| entry.rule.price(message));
            let (requests, units) = prices.fold((0, 0), |(requests, units), price| {
                (requests + 1, units + u64::from(price))
            });
            if requests == 0 || !entry.rule.applies_to(head) {
                continue;
            }
            let identity = match entry.rule.effective_key() {
                Key::Ip => None,
                key => identities
                    .iter()
                    .find(|known| known.0 == key)
                    .map(|known| known.1)
                    .unwrap_or_else(|| {
                        let identity = key.identify(head, origin, callers);
                        identities.push((key, identity));
                        identity
                    }),
            };
            if identity.is_none() && !origin.is_known() {
                self.notices.log_if(Notice::NoAddress, || true);
            }
            let subject = identity.map_or(Subject::Address(address), Subject::Identity);
            if units > 0 {
                entry.charge_windows(bill, subject, tier.flatten(), units);
            }
            entry.charge_cap(bill, subject, requests);
        }
    }
}
