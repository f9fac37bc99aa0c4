//! What is counted, by whom, against which limits.

use std::{sync::Arc, time::Duration};

use http::request::Parts;

use super::{BuiltIn, Quota, pattern::Pattern};
use crate::{
    caller::Key,
    hook::{HeadHook, Hook},
    jsonrpc::TOOLS_CALL,
};

/// A limit on some of an endpoint's traffic.
///
/// A rule with no [`method`](Self::method) or [`tool`](Self::tool) covers everything but control
/// traffic. A request is admitted only if every rule that covers it has room.
///
/// ```
/// use mcp_rate_limit::{Key, Quota, Rule};
///
/// let search = Rule::new("search")
///     .tool("web_search")
///     .key(Key::User)
///     .quota(Quota::per_second(2))
///     .quota(Quota::per_minute(30));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Rule {
    pub(crate) name: String,
    pub(crate) built_in: Option<BuiltIn>,
    /// Whether a built-in rule's default quota stands beside those that were added.
    pub(super) keeps_default_quota: bool,
    /// The built-in rule from whose quotas this one's were worked out.
    pub(super) follows: Option<BuiltIn>,
    pub(super) methods: Vec<Pattern>,
    pub(super) tools: Vec<Pattern>,
    /// The most specific first.
    pub(super) costs: Vec<(Pattern, u32)>,
    pub(super) conditions: Vec<HeadHook<bool>>,
    pub(super) key: Option<Key>,
    pub(crate) quotas: Vec<Quota>,
    pub(crate) tiers: Vec<(String, Vec<Quota>)>,
    pub(crate) max_in_flight: Option<u32>,
    /// The pointer as it was given, and the number to use if the argument is missing.
    pub(super) cost_argument: Option<(String, u32)>,
    pub(crate) settles: bool,
    pub(crate) count: Count,
    pub(crate) wait: Option<Duration>,
    pub(super) message: Option<String>,
    pub(crate) shadow: bool,
}

/// Which calls a rule's quotas pay for. Hanging up or cancelling never earns a refund.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Count {
    /// All that are admitted.
    #[default]
    Attempts,
    /// All but those that the server failed: with HTTP 5xx, with no response or with error -32603.
    Served,
    /// All but those that end in any error: an HTTP error, a JSON-RPC error or `isError`.
    Successes,
    /// Only those that end in an error. A call needs room to be admitted, but takes none.
    Failures,
}

impl Rule {
    /// A rule with this name, which refusals, logs and metrics show. It needs a
    /// [`quota`](Self::quota) or a [`max_in_flight`](Self::max_in_flight).
    pub fn new(name: impl AsRef<str>) -> Self {
        Self {
            name: name.as_ref().trim().to_owned(),
            built_in: None,
            keeps_default_quota: false,
            follows: None,
            methods: Vec::new(),
            tools: Vec::new(),
            costs: Vec::new(),
            conditions: Vec::new(),
            key: None,
            quotas: Vec::new(),
            tiers: Vec::new(),
            max_in_flight: None,
            cost_argument: None,
            settles: false,
            count: Count::Attempts,
            wait: None,
            message: None,
            shadow: false,
        }
    }

    /// Covers this JSON-RPC method too. A final `*` makes it a prefix, as in `resources/*`.
    pub fn method(mut self, method: impl AsRef<str>) -> Self {
        self.methods.push(Pattern::new(method.as_ref()));
        self
    }

    /// Covers calls of this tool too. A final `*` makes it a prefix, as in `github_*`.
    ///
    /// Case matters in tool names. Once a rule names tools, it covers no call of any other.
    pub fn tool(mut self, tool: impl AsRef<str>) -> Self {
        self.tools.push(Pattern::new(tool.as_ref()));
        self
    }

    /// Covers calls of this tool, or prefix, at `cost` units each. All else that is covered costs
    /// 1.
    ///
    /// A whole name wins over a prefix, and a longer prefix over a shorter.
    pub fn cost(mut self, tool: impl AsRef<str>, cost: u32) -> Self {
        self.costs.push((Pattern::new(tool.as_ref()), cost));
        self.costs
            .sort_by_key(|(pattern, _)| (pattern.is_prefix, usize::MAX - pattern.text.len()));
        self
    }

    /// Applies only to requests for whose head `condition` is true. With several, all must be.
    pub fn when(mut self, condition: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.conditions.push(Hook(Arc::new(condition)));
        self
    }

    /// What to count by. The default is [`Key::Ip`].
    pub fn key(self, key: Key) -> Self {
        Self {
            key: Some(key),
            ..self
        }
    }

    /// Adds a quota. All of a rule's quotas hold at once, so a short one shapes bursts.
    pub fn quota(mut self, quota: Quota) -> Self {
        self.quotas.push(quota);
        self
    }

    /// Adds a quota for callers in this [`Tier`](crate::Tier), whose quotas replace the base ones.
    ///
    /// A caller in no tier, or an unknown one, gets the base quotas. A change of tier keeps the
    /// usage.
    pub fn tier(mut self, tier: impl AsRef<str>, quota: Quota) -> Self {
        let name = tier.as_ref().trim();
        match self.tier_index(name.as_bytes()) {
            Some(at) => self.tiers[at].1.push(quota),
            None => self.tiers.push((name.to_owned(), vec![quota])),
        }
        self
    }

    /// Caps the covered requests in flight for each key.
    ///
    /// A slot is held until the response body ends, so it covers SSE streams. If the client hangs
    /// up and the call runs on, so does the slot: see
    /// [`hang_up_timeout`](crate::Builder::hang_up_timeout).
    pub fn max_in_flight(self, limit: u32) -> Self {
        Self {
            max_in_flight: Some(limit),
            ..self
        }
    }

    /// Holds a request for up to this long until it fits, instead of refusing it.
    ///
    /// Callers take turns. A request that cannot fit in time is refused at once.
    pub fn wait(self, longest: Duration) -> Self {
        Self {
            wait: Some(longest).filter(|longest| !longest.is_zero()),
            ..self
        }
    }

    /// Multiplies a call's cost by the number at `pointer` in its arguments, or by the length of a
    /// list there. Where there is neither, it is multiplied by `default`.
    ///
    /// The pointer is a JSON Pointer (RFC 6901), such as `/pages`.
    pub fn cost_argument(self, pointer: impl AsRef<str>, default: u32) -> Self {
        Self {
            cost_argument: Some((pointer.as_ref().trim().to_owned(), default)),
            ..self
        }
    }

    /// Reserves a call's cost when it is admitted, and replaces it by what the call reports: through
    /// [`CallCost`](crate::CallCost), or in its result's `_meta`.
    pub fn settle(self) -> Self {
        Self {
            settles: true,
            ..self
        }
    }

    /// Which calls are paid for. The default is all that are admitted.
    pub fn count(self, count: Count) -> Self {
        Self { count, ..self }
    }

    /// Adds your own words to the text of this rule's refusals.
    pub fn message(self, text: impl AsRef<str>) -> Self {
        Self {
            message: Some(text.as_ref().trim().to_owned()),
            ..self
        }
    }

    /// Makes the rule count and report what it would refuse, and refuse nothing.
    pub fn shadow(self) -> Self {
        Self {
            shadow: true,
            ..self
        }
    }

    #[inline]
    pub(crate) fn effective_key(&self) -> &Key {
        self.key.as_ref().unwrap_or(&Key::Ip)
    }

    pub(crate) fn tier_index(&self, tier: &[u8]) -> Option<usize> {
        self.tiers
            .iter()
            .position(|(name, _)| name.as_bytes().eq_ignore_ascii_case(tier))
    }

    pub(crate) fn all_quotas(&self) -> impl Iterator<Item = &Quota> {
        self.quotas
            .iter()
            .chain(self.tiers.iter().flat_map(|(_, quotas)| quotas))
    }

    /// What a message costs, if the rule covers it.
    pub(super) fn price(
        &self,
        traffic: BuiltIn,
        method: Option<&[u8]>,
        tool: Option<&[u8]>,
    ) -> Option<u32> {
        let matches_tool = |pattern: &Pattern| tool.is_some_and(|tool| pattern.matches(tool));
        if let Some(&(_, cost)) = self.costs.iter().find(|(pattern, _)| matches_tool(pattern)) {
            return Some(cost);
        }
        let covered = match (self.methods.is_empty(), self.tools.is_empty()) {
            (true, true) => self
                .built_in
                .map_or(traffic != BuiltIn::Control, |rule| rule.counts(traffic)),
            (_, false) if traffic == BuiltIn::ToolCalls => self.tools.iter().any(matches_tool),
            _ => method.is_some_and(|method| {
                self.methods
                    .iter()
                    .any(|pattern| pattern.matches_any_case(method))
            }),
        };
        covered.then_some(1)
    }

    /// Whether this is `mcp_loops` or `mcp_ban`, and has not been turned on.
    pub(super) fn is_off(&self) -> bool {
        self.built_in.is_some() && self.quotas.is_empty()
    }

    pub(super) fn tool_patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.tools
            .iter()
            .chain(self.costs.iter().map(|(pattern, _)| pattern))
    }

    #[inline]
    pub(crate) fn applies_to(&self, head: &Parts) -> bool {
        self.conditions.iter().all(|condition| condition(head))
    }

    /// Whether [`price`](Self::price) or the key asks more of a message than its kind of traffic.
    pub(crate) fn needs_names(&self) -> bool {
        self.has_other_methods()
            || self.named_tools().next().is_some()
            || self.effective_key().is_per_message()
            || self.cost_argument.is_some()
    }

    /// Whether only one of [`named_tools`](Self::named_tools) can make a call cost more.
    pub(crate) fn prices_only_named_tools(&self) -> bool {
        !self.has_other_methods()
            && !self.effective_key().is_per_message()
            && self.cost_argument.is_none()
            && self.costs.iter().all(|&(_, cost)| cost > 0)
    }

    pub(crate) fn named_tools(&self) -> impl Iterator<Item = &str> {
        self.tool_patterns().map(|tool| tool.text.as_str())
    }

    /// Whether admission takes a call's units, rather than only needing room for them.
    #[inline]
    pub(crate) fn takes_room(&self) -> bool {
        self.count != Count::Failures
    }

    /// Whether what a call pays depends on how it ends.
    #[inline]
    pub(crate) fn reads_responses(&self) -> bool {
        self.settles || self.count != Count::Attempts
    }

    pub(super) fn has_other_methods(&self) -> bool {
        self.methods.iter().any(|method| method.text != TOOLS_CALL)
    }

    pub(super) fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.methods.iter().chain(self.tool_patterns())
    }
}
