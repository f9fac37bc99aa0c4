//! What is counted, by whom, against which limits.

use std::{fmt, sync::Arc};

use http::request::Parts;

use super::Quota;
use crate::{
    caller::Key,
    hook::{HeadHook, Hook},
    jsonrpc::{Message, TOOLS_CALL},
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
    /// Whether having no matcher means control traffic instead of all the rest.
    pub(super) control: bool,
    pub(super) methods: Vec<Pattern>,
    pub(super) tools: Vec<Pattern>,
    /// The most specific first.
    pub(super) costs: Vec<(Pattern, u32)>,
    pub(super) conditions: Vec<HeadHook<bool>>,
    pub(super) key: Option<Key>,
    pub(crate) quotas: Vec<Quota>,
    pub(crate) tiers: Vec<(String, Vec<Quota>)>,
    pub(crate) max_in_flight: Option<u32>,
    pub(crate) shadow: bool,
}

impl Rule {
    /// A rule with this name, which refusals, logs and metrics show. It needs a
    /// [`quota`](Self::quota) or a [`max_in_flight`](Self::max_in_flight).
    pub fn new(name: impl AsRef<str>) -> Self {
        Self {
            name: name.as_ref().trim().to_owned(),
            control: false,
            methods: Vec::new(),
            tools: Vec::new(),
            costs: Vec::new(),
            conditions: Vec::new(),
            key: None,
            quotas: Vec::new(),
            tiers: Vec::new(),
            max_in_flight: None,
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

    /// Caps the covered requests in flight for each key, in this process.
    ///
    /// A slot is held until the response body ends, fails or is dropped, so it covers SSE streams.
    pub fn max_in_flight(self, limit: u32) -> Self {
        Self {
            max_in_flight: Some(limit),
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

    /// What the message costs, if the rule covers it.
    #[inline]
    pub(crate) fn price(&self, message: &Message<'_>) -> Option<u32> {
        let tool = message.tool();
        if let Some(&(_, cost)) =
            tool.and_then(|tool| self.costs.iter().find(|(pattern, _)| pattern.matches(tool)))
        {
            return Some(cost);
        }
        let covered = match (self.methods.is_empty(), self.tools.is_empty()) {
            (true, true) => message.is_control() == self.control,
            (_, false) if message.is_call() => self
                .tools
                .iter()
                .any(|pattern| tool.is_some_and(|tool| pattern.matches(tool))),
            _ => message.method().is_some_and(|method| {
                self.methods
                    .iter()
                    .any(|pattern| pattern.matches_any_case(method))
            }),
        };
        covered.then_some(1)
    }

    #[inline]
    pub(crate) fn applies_to(&self, head: &Parts) -> bool {
        self.conditions.iter().all(|condition| condition(head))
    }

    /// Whether [`price`](Self::price) asks more of a message than if it is a call, or control
    /// traffic.
    pub(crate) fn needs_names(&self) -> bool {
        self.has_other_methods() || self.named_tools().next().is_some()
    }

    /// Whether only one of [`named_tools`](Self::named_tools) can make a call cost more.
    pub(crate) fn prices_only_named_tools(&self) -> bool {
        !self.has_other_methods() && self.costs.iter().all(|&(_, cost)| cost > 0)
    }

    pub(crate) fn named_tools(&self) -> impl Iterator<Item = &str> {
        self.tools
            .iter()
            .chain(self.costs.iter().map(|(tool, _)| tool))
            .map(|tool| tool.text.as_str())
    }

    fn has_other_methods(&self) -> bool {
        self.methods.iter().any(|method| method.text != TOOLS_CALL)
    }

    pub(super) fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.methods
            .iter()
            .chain(&self.tools)
            .chain(self.costs.iter().map(|(pattern, _)| pattern))
    }
}

/// A name, or a prefix of names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pattern {
    text: String,
    is_prefix: bool,
}

impl Pattern {
    fn new(pattern: &str) -> Self {
        let pattern = pattern.trim();
        let prefix = pattern.strip_suffix('*');
        Self {
            text: prefix.unwrap_or(pattern).to_owned(),
            is_prefix: prefix.is_some(),
        }
    }

    /// An inner `*` or a comma is an attempt at a syntax that would silently match nothing.
    pub(super) fn is_valid(&self) -> bool {
        !self.text.contains(['*', ',']) && (self.is_prefix || !self.text.is_empty())
    }

    #[inline]
    fn matches(&self, name: &[u8]) -> bool {
        self.part_of(name) == self.text.as_bytes()
    }

    #[inline]
    fn matches_any_case(&self, name: &[u8]) -> bool {
        let part = self.part_of(name);
        part == self.text.as_bytes() || part.eq_ignore_ascii_case(self.text.as_bytes())
    }

    #[inline]
    fn part_of<'a>(&self, name: &'a [u8]) -> &'a [u8] {
        name.get(..self.text.len())
            .filter(|_| self.is_prefix)
            .unwrap_or(name)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.text, if self.is_prefix { "*" } else { "" })
    }
}
