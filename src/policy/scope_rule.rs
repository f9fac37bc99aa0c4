//! A rule, with all that can be worked out before a request comes.

use std::{borrow::Cow, sync::atomic::AtomicBool};

use smallvec::SmallVec;

use super::{
    BuiltIn, Quota, QuotaOverrides, Rule,
    quota::{Period, limit_on},
};
use crate::{
    calendar::CalendarWindow,
    caller::{Key, MessageKey},
    digest::digest,
    jsonrpc::Pointer,
    refusal::{Reach, RuleLabel},
    store::{Charge, Limit, Meter, Subject, TableId, nanos},
    telemetry::RuleReport,
};

type Windows = SmallVec<[Charge; 2]>;

#[derive(Debug)]
pub(crate) struct ScopeRule {
    pub(crate) rule: Rule,
    /// Names the rule's counters in a store.
    pub(crate) id: u64,
    /// Its place among the scope's rules.
    pub(crate) index: u32,
    /// Its place among the scope's keys.
    pub(crate) key_index: usize,
    pub(crate) cost_argument: Option<(Pointer, u32)>,
    /// Whether the key or the cost comes from the arguments.
    pub(crate) reads_arguments: bool,
    /// Whether a call can owe less, or on another counter, than one of an unknown tool would.
    pub(crate) depends_on_call: bool,
    /// Whether each message that it covers owes its price, by the endpoint's key.
    pub(crate) is_plain: bool,
    pub(crate) sharing: Sharing,
    pub(crate) label: RuleLabel,
    pub(crate) report: RuleReport,
    /// A blank charge for each window of the base quotas, and then of each tier. Each list has every
    /// period that any of them has, so that a caller who changes tier has been counted in its windows.
    windows: Vec<Vec<Charge>>,
    /// A blank charge for the cap on requests in flight.
    pub(crate) cap: Option<Charge>,
}

/// A tier's place among one rule's. The default stands for the rule's base quotas.
#[derive(Clone, Copy, Default)]
pub(crate) struct TierPlace(u32);

/// Whom a caller shares a rule's limits with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Sharing {
    /// A refusal is then its own fault.
    Nobody,
    /// Such as those at its address, or in its organisation.
    SomeCallers,
    AllCallers,
}

/// A key that some of a scope's rules count by.
#[derive(Debug)]
pub(crate) struct ScopeKey {
    pub(crate) key: Key,
    pub(crate) table: TableId,
    /// The parts of the key that depend on the message.
    pub(crate) of_message: Vec<MessageKey>,
    /// Whether a request has had this key, or the log has said that one lacked it.
    pub(crate) is_accounted_for: AtomicBool,
}

impl ScopeRule {
    pub(super) fn new(scope: &str, rule: Rule, index: u32, key_index: usize, caller: &Key) -> Self {
        let key = rule.effective_key();
        let reach = if rule.built_in == Some(BuiltIn::Loops) {
            Reach::FailingCall
        } else if Key::Call.is_part_of(key) || key.pointers().next().is_some() {
            Reach::SomeArguments
        } else if !rule.tools.is_empty() || Key::Tool.is_part_of(key) {
            Reach::SomeTools
        } else {
            Reach::AllTools
        };
        let reads_arguments = reach <= Reach::SomeArguments || rule.cost_argument.is_some();
        let counts_units = !rule.costs.is_empty() || rule.cost_argument.is_some() || rule.settles;
        let depends_on_call = reads_arguments
            || key.is_per_message()
            || rule.costs.iter().any(|&(_, cost)| cost == 0);
        let names_callers = |part: &Key| !part.is_per_message() && *part != Key::Global;
        let sharing = if caller.is_part_of(key) || Key::User.is_part_of(key) {
            Sharing::Nobody
        } else if key.parts().iter().any(names_callers) {
            Sharing::SomeCallers
        } else {
            Sharing::AllCallers
        };
        let mut entry = Self {
            index,
            id: digest(&[b"rule", rule.name.as_bytes()]) as u64,
            key_index,
            cost_argument: rule
                .cost_argument
                .as_ref()
                .and_then(|(pointer, default)| Some((Pointer::parse(pointer)?, *default))),
            reads_arguments,
            depends_on_call,
            is_plain: key_index == 0 && rule.conditions.is_empty() && !depends_on_call,
            sharing,
            label: RuleLabel::new(&rule.name, rule.message.as_deref(), reach, counts_units),
            report: RuleReport::new(scope, &rule.name),
            windows: Vec::new(),
            cap: None,
            rule,
        };
        let rule = &entry.rule;
        let periods = periods(rule.all_quotas());
        let tiers = rule.tiers.iter().map(|(_, quotas)| quotas);
        let all = [&rule.quotas].into_iter().chain(tiers);
        entry.windows = all
            .map(|quotas| entry.blank_windows(&periods, quotas).into_vec())
            .collect();
        entry.cap = rule
            .max_in_flight
            .map(|cap| entry.blank_charge(Meter::InFlight, Limit::AtMost(cap)));
        entry
    }

    /// A request fills in the subject, the units and a calendar's current window.
    fn blank_charge(&self, meter: Meter, limit: Limit) -> Charge {
        Charge {
            subject: Subject::new(TableId::ADDRESSES, 0),
            rule: self.id,
            meter,
            limit,
            units: 0,
            takes: meter == Meter::InFlight || self.rule.takes_room(),
            shadow: self.rule.shadow,
            rule_index: self.index,
        }
    }

    fn blank_windows(&self, periods: &[Period], quotas: &[Quota]) -> Windows {
        let window = |&period: &Period| {
            let meter = match period {
                Period::Sliding(length) => Meter::Sliding {
                    period: nanos(length),
                },
                Period::Calendar(unit) => Meter::Calendar(CalendarWindow {
                    unit,
                    start: 0,
                    end: 0,
                }),
            };
            self.blank_charge(meter, limit_on(period, quotas))
        };
        periods.iter().map(window).collect()
    }

    /// What a message at this price owes, if that is the same for every request.
    pub(super) fn fixed_charges(&self, units: u32) -> Option<impl Iterator<Item = Charge>> {
        let windows = self.windows(TierPlace::default());
        let is_fixed = |blank: &Charge| blank.takes && matches!(blank.meter, Meter::Sliding { .. });
        let priced = |units: u32| {
            move |&blank: &Charge| Charge {
                units: units.into(),
                ..blank
            }
        };
        let charges = windows.iter().map(priced(units));
        (self.is_plain && self.rule.tiers.is_empty() && windows.iter().all(is_fixed))
            .then(|| charges.chain(self.cap.iter().map(priced(1))))
    }

    #[inline]
    pub(crate) fn tier_place(&self, tier: Option<&[u8]>) -> TierPlace {
        let at = tier.and_then(|tier| self.rule.tier_index(tier));
        TierPlace(at.map_or(0, |at| at as u32 + 1))
    }

    /// The windows for a caller in this tier.
    #[inline]
    pub(crate) fn windows(&self, tier: TierPlace) -> &[Charge] {
        &self.windows[tier.0 as usize]
    }

    /// The windows for a caller with quotas of its own, if those bear on this rule. `rules` are the
    /// scope's.
    pub(crate) fn overridden_windows(
        &self,
        overrides: &QuotaOverrides,
        rules: &[Self],
    ) -> Option<Windows> {
        let quotas = self.overridden_quotas(overrides, rules)?;
        let periods = periods(self.rule.all_quotas().chain(quotas.iter()));
        Some(self.blank_windows(&periods, &quotas))
    }

    fn overridden_quotas<'a>(
        &self,
        overrides: &'a QuotaOverrides,
        rules: &[Self],
    ) -> Option<Cow<'a, [Quota]>> {
        if let Some(quotas) = overrides.get(&self.rule.name) {
            return Some(quotas.into());
        }
        let followed = rules[self.rule.follows? as usize].overridden_quotas(overrides, rules)?;
        Some(self.rule.built_in?.default_quotas(&followed).into())
    }
}

fn periods<'a>(quotas: impl Iterator<Item = &'a Quota>) -> SmallVec<[Period; 4]> {
    let mut periods: SmallVec<[Period; 4]> = quotas.filter_map(|quota| quota.window()).collect();
    periods.sort_unstable();
    periods.dedup();
    periods
}
