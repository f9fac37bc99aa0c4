//! From a request's messages to its bill.

use std::borrow::Cow;

use http::request::Parts;
use smallvec::SmallVec;

use super::{Limiter, Visit, scope::Subject};
use crate::{
    caller::{Key, Origin, Tier},
    jsonrpc::{Depth, Message, Unreadable},
    store::Bill,
    telemetry::Notice,
};

type Identities<'a> = SmallVec<[(&'a Key, Option<u128>); 2]>;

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
        match read(Depth::Names(scope.watch.as_ref())) {
            // A shadow rule refuses nothing, not even by looking deeper than the others would.
            Err(_) if !scope.enforces_names => read(Depth::Call),
            outcome => outcome,
        }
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
        let (scope, origin) = (&self.scopes[visit.scope], visit.origin);
        bill.scope = scope.id;
        bill.network = origin.network();

        let address = Subject::Address(self.policy.callers.subject(origin));
        let tier = scope.has_tiers.then(|| self.tier(head, origin)).flatten();
        let mut identities = Identities::new();
        for entry in &scope.rules {
            let (mut requests, mut units) = (0, 0);
            for price in messages.iter().filter_map(|one| entry.rule.price(one)) {
                requests += 1;
                units += u64::from(price);
            }
            if requests == 0 || !entry.rule.applies_to(head) {
                continue;
            }
            let identity = match entry.rule.effective_key() {
                Key::Ip => None,
                key => self.identify(key, head, origin, &mut identities),
            };
            if identity.is_none() && !origin.is_known() {
                self.notices.log_if(Notice::NoAddress, || true);
            }
            let subject = identity.map_or(address, Subject::Identity);
            if units > 0 {
                entry.charge_windows(bill, subject, tier.as_deref(), units);
            }
            entry.charge_cap(bill, subject, requests);
        }
    }

    /// Asks each key once for a request, so that all its rules agree and none pays for a second
    /// digest.
    fn identify<'a>(
        &self,
        key: &'a Key,
        head: &Parts,
        origin: Origin,
        known: &mut Identities<'a>,
    ) -> Option<u128> {
        if let Some(&(_, identity)) = known.iter().find(|(asked, _)| *asked == key) {
            return identity;
        }
        let identity = key.identify(head, origin, &self.policy.callers);
        known.push((key, identity));
        identity
    }

    fn tier<'a>(&self, head: &'a Parts, origin: Origin) -> Option<Cow<'a, [u8]>> {
        if let Some(tier) = self.policy.tier.as_ref().and_then(|tier| tier(head)) {
            return Some(tier.into_bytes());
        }
        let given = head
            .extensions
            .get()
            .map(|tier: &Tier| tier.as_str().as_bytes());
        let header = self.policy.callers.tier_header.as_ref();
        given
            .or_else(|| origin.vouched(head, header))
            .map(Cow::Borrowed)
    }
}
