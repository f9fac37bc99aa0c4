//! From rules and subjects to charges. Requests and the handle both go through here.

use std::cell::OnceCell;

use smallvec::SmallVec;

use super::{Engine, context::RequestContext};
use crate::{
    caller::Key,
    digest::digest,
    policy::{BuiltIn, FixedId, QuotaOverrides, Scope, ScopeKey, ScopeRule, TierPlace},
    store::{Charge, Charges, Limit, Meter, Subject, TableId},
};

/// Adds one caller's charges in one scope to a list.
pub(super) struct ChargeWriter<'a> {
    engine: &'a Engine,
    scope: &'a Scope,
    overrides: Option<&'a QuotaOverrides>,
    now: OnceCell<u64>,
}

impl<'a> ChargeWriter<'a> {
    #[inline]
    pub(super) fn new(
        engine: &'a Engine,
        scope: &'a Scope,
        overrides: Option<&'a QuotaOverrides>,
    ) -> Self {
        Self {
            engine,
            scope,
            overrides,
            now: OnceCell::new(),
        }
    }

    /// For a caller that has read the clock already.
    #[inline]
    pub(super) fn at(self, now: u64) -> Self {
        let now = now.into();
        Self { now, ..self }
    }

    /// The time of the charges. The clock is read at most once.
    #[inline]
    fn now(&self) -> u64 {
        *self.now.get_or_init(|| self.engine.now())
    }

    /// Adds what one message owes a rule. Only in a batch `may_repeat` a counter of an earlier one.
    #[inline(always)]
    pub(super) fn message(
        &self,
        charges: &mut Charges,
        entry: &ScopeRule,
        tier: TierPlace,
        subject: Subject,
        units: u64,
        may_repeat: bool,
    ) {
        let add_to_known = |charges: &mut Charges, is_cap: bool, units: u64| {
            let mut was_known = false;
            for charge in &mut charges.list {
                if (charge.rule_index, charge.subject) == (entry.index, subject)
                    && (charge.meter == Meter::InFlight) == is_cap
                {
                    charge.units = charge.units.saturating_add(units);
                    was_known = true;
                }
            }
            was_known
        };
        if units > 0 && !(may_repeat && add_to_known(charges, false, units)) {
            self.windows(charges, entry, tier, subject, units);
        }
        if let Some(cap) = &entry.cap
            && !(may_repeat && add_to_known(charges, true, 1))
        {
            self.add(charges, cap, subject, 1);
        }
    }

    /// Adds a charge for each of the rule's windows.
    #[inline(always)]
    pub(super) fn windows(
        &self,
        charges: &mut Charges,
        entry: &ScopeRule,
        tier: TierPlace,
        subject: Subject,
        units: u64,
    ) {
        if let Some(overrides) = self.overrides
            && let Some(own) = entry.overridden_windows(overrides, &self.scope.rules)
        {
            return own
                .iter()
                .for_each(|blank| self.add(charges, blank, subject, units));
        }
        for blank in entry.windows(tier) {
            self.add(charges, blank, subject, units);
        }
    }

    #[inline(always)]
    pub(super) fn add(&self, charges: &mut Charges, blank: &Charge, subject: Subject, units: u64) {
        // Filling it in where it stands is faster than building one and moving it.
        charges.list.push(*blank);
        if let Some(charge) = charges.list.last_mut() {
            (charge.subject, charge.units) = (subject, units);
            self.engine.update_calendar(charge, || self.now());
        }
    }
}

/// A charge that has no room while the subject is banned. A shadow ban is a counter of its own, so
/// that a ban by hand holds whatever the rule is.
pub(super) fn ban_charge(scope: &Scope, subject: Subject, shadow: bool) -> Charge {
    let id = scope.rules[BuiltIn::Ban as usize].id;
    Charge {
        subject,
        rule: if shadow { !id } else { id },
        meter: Meter::Ban,
        limit: Limit::AtMost(1),
        units: 1,
        takes: false,
        shadow,
        rule_index: BuiltIn::Ban as u32,
    }
}

/// Puts charges in the order that stores need.
#[inline]
pub(super) fn sort(charges: &mut Charges) {
    let order = |charge: &Charge| (charge.subject, charge.rule_index);
    if !charges.list.is_sorted_by_key(order) {
        charges.list.sort_by_key(order);
    }
}

impl Engine {
    /// Makes `charges` those that the policy holds under this id, on the request's caller.
    pub(super) fn write_fixed_charges(
        &self,
        context: &RequestContext,
        id: FixedId,
        charges: &mut Charges,
    ) {
        let scope = self.scope(context);
        (charges.scope, charges.network) = (scope.id, context.origin.network());
        charges.list.clear();
        for charge in scope.index.fixed(id).on(context.caller) {
            charges.list.push(charge);
        }
    }

    /// For charges that were written a while ago, when it may have been another day.
    pub(super) fn update_calendars(&self, charges: &mut Charges) {
        for charge in &mut charges.list {
            self.update_calendar(charge, || self.now());
        }
    }

    /// Moves a calendar's meter to the current day, week or month.
    #[inline(always)]
    fn update_calendar(&self, charge: &mut Charge, now: impl FnOnce() -> u64) {
        if let Meter::Calendar(window) = &mut charge.meter {
            let date = self.memory.clock().date_at(now());
            *window = self.policy.calendars.window(window.unit, date);
        }
    }
}

/// The subject under a key, but for the parts that depend on the message. The address stands in for
/// each identity that `identify` does not know.
pub(super) fn head_subject(
    key: &ScopeKey,
    address: Option<u128>,
    identify: impl Fn(&Key) -> Option<u128>,
) -> Option<Subject> {
    if let ([part], []) = (key.key.parts(), &*key.of_message) {
        let by_address = address.filter(|_| *part != Key::Global);
        let identity = identify(part).map(|id| Subject::new(key.table, id));
        return identity.or(by_address.map(|address| Subject::new(TableId::ADDRESSES, address)));
    }
    let mut values: SmallVec<[u128; 4]> = SmallVec::new();
    for part in key.key.parts().iter().filter(|part| !part.is_per_message()) {
        // The first number keeps an address apart from an identity with the same bits.
        values.extend(
            identify(part)
                .map(|id| [0, id])
                .or(address.map(|address| [1, address]))?,
        );
    }
    Some(Subject::new(key.table, combine(&values)))
}

/// The subject under a whole key, given the values of the parts that depend on the message.
pub(super) fn message_subject<E>(
    head: Subject,
    parts: impl Iterator<Item = Result<u128, E>>,
) -> Result<Subject, E> {
    let values: SmallVec<[u128; 4]> = [Ok(head.id())]
        .into_iter()
        .chain(parts)
        .collect::<Result<_, E>>()?;
    Ok(match values.len() {
        1 => head,
        _ => Subject::new(head.table, combine(&values)),
    })
}

fn combine(values: &[u128]) -> u128 {
    let bytes: SmallVec<[u8; 64]> = values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect();
    digest(&[b"and", &bytes])
}
