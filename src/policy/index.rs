//! Finds the rules that cover a message, in a time that does not grow with their number.

use std::{borrow::Cow, collections::HashMap};

use ahash::RandomState;

use super::{BuiltIn, Rule, ScopeRule};
use crate::{
    jsonrpc::{Message, TOOLS_CALL},
    store::{Charge, Subject},
};

/// What a message costs under one rule.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Price {
    pub(crate) rule_index: u32,
    pub(crate) units: u32,
}

#[derive(Debug)]
struct Prices {
    list: Vec<Price>,
    fixed: Option<FixedId>,
}

/// A place among a scope's [`FixedCharges`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct FixedId(u32);

/// What a message owes, where that is the same for every request that holds it.
#[derive(Debug)]
pub(crate) struct FixedCharges {
    /// They have no subject yet.
    pub(crate) charges: Vec<Charge>,
    /// The prices that the message's ending can change.
    pub(crate) reserved: Vec<Price>,
}

impl FixedCharges {
    fn new(entries: &[ScopeRule], prices: &[Price]) -> Option<Self> {
        let (mut charges, mut reserved) = (Vec::with_capacity(prices.len()), Vec::new());
        for &price in prices {
            let entry = &entries[price.rule_index as usize];
            charges.extend(entry.fixed_charges(price.units)?);
            reserved.extend(entry.rule.reads_responses().then_some(price));
        }
        Some(Self { charges, reserved })
    }

    #[inline(always)]
    pub(crate) fn on(&self, subject: Subject) -> impl Iterator<Item = Charge> {
        let blanks = self.charges.iter();
        blanks.map(move |&blank| Charge { subject, ..blank })
    }
}

type PricesByName = HashMap<Box<[u8]>, Prices, RandomState>;

/// Every list here is worked out by [`Rule::price`] when the policy is built.
#[derive(Debug)]
pub(crate) struct RuleIndex {
    /// For a message whose method and tool no rule names, by its kind of traffic.
    by_traffic: [Prices; BuiltIn::ALL.len()],
    by_tool: PricesByName,
    /// For other tools, by the longest prefix that they have. It implies all the shorter ones.
    by_prefix: PricesByName,
    /// Longest first.
    prefix_lengths: Vec<usize>,
    /// The rules that name a method other than `tools/call`. They are few, so each is asked.
    method_rules: Vec<(u32, Rule)>,
    fixed: Vec<FixedCharges>,
}

impl RuleIndex {
    pub(super) fn new(entries: &[ScopeRule]) -> Self {
        let rules = || entries.iter().map(|entry| &entry.rule);
        let numbered = || (0..).zip(rules()).filter(|(_, rule)| !rule.is_off());
        let mut fixed: Vec<FixedCharges> = Vec::new();
        let mut prices = |traffic: BuiltIn, tool: Option<&[u8]>| {
            let method = (traffic == BuiltIn::ToolCalls).then_some(TOOLS_CALL.as_bytes());
            let price = |(rule_index, rule): (u32, &Rule)| {
                let units = rule.price(traffic, method, tool)?;
                Some(Price { rule_index, units })
            };
            let list: Vec<Price> = numbered().filter_map(price).collect();
            Prices {
                fixed: FixedCharges::new(entries, &list).map(|charges| {
                    fixed.push(charges);
                    FixedId(fixed.len() as u32 - 1)
                }),
                list,
            }
        };
        let (mut by_tool, mut by_prefix) = (PricesByName::default(), PricesByName::default());
        for pattern in rules().flat_map(Rule::tool_patterns) {
            let known = match pattern.is_prefix {
                true => &mut by_prefix,
                false => &mut by_tool,
            };
            known
                .entry(pattern.text.as_bytes().into())
                .or_insert_with(|| prices(BuiltIn::ToolCalls, Some(&pattern.example())));
        }
        let mut prefix_lengths: Vec<usize> = by_prefix.keys().map(|prefix| prefix.len()).collect();
        prefix_lengths.sort_unstable_by(|a, b| b.cmp(a));
        prefix_lengths.dedup();
        Self {
            by_traffic: BuiltIn::ALL.map(|traffic| prices(traffic, None)),
            by_tool,
            by_prefix,
            prefix_lengths,
            method_rules: numbered()
                .filter(|(_, rule)| rule.has_other_methods())
                .map(|(at, rule)| (at, rule.clone()))
                .collect(),
            fixed,
        }
    }

    /// The message's price under each rule that covers it.
    #[inline]
    pub(crate) fn prices(&self, traffic: BuiltIn, message: &Message<'_>) -> Cow<'_, [Price]> {
        let mut prices = Cow::from(&self.find(traffic, message).list);
        if traffic != BuiltIn::ToolCalls {
            for &(rule_index, ref rule) in &self.method_rules {
                if let Some(units) = rule.price(traffic, message.method(), None) {
                    prices.to_mut().push(Price { rule_index, units });
                }
            }
        }
        prices
    }

    /// Finds the message's charges, if they are the same for every request that holds it.
    #[inline(always)]
    pub(crate) fn find_fixed(&self, traffic: BuiltIn, message: &Message<'_>) -> Option<FixedId> {
        let id = self.find(traffic, message).fixed;
        id.filter(|_| traffic == BuiltIn::ToolCalls || self.method_rules.is_empty())
    }

    #[inline(always)]
    pub(crate) fn fixed(&self, id: FixedId) -> &FixedCharges {
        &self.fixed[id.0 as usize]
    }

    #[inline(always)]
    fn find(&self, traffic: BuiltIn, message: &Message<'_>) -> &Prices {
        let named = message.tool().and_then(|tool| self.prices_of_tool(tool));
        named.unwrap_or(&self.by_traffic[traffic as usize])
    }

    fn prices_of_tool(&self, tool: &[u8]) -> Option<&Prices> {
        self.by_tool.get(tool).or_else(|| {
            let mut prefixes = self
                .prefix_lengths
                .iter()
                .filter_map(|&len| tool.get(..len));
            prefixes.find_map(|prefix| self.by_prefix.get(prefix))
        })
    }
}
