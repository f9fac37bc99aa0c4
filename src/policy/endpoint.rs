//! A path where an MCP server is mounted, and its rules.

use std::borrow::Cow;

use super::{Quota, Rule};
use crate::{caller::Key, jsonrpc::TOOLS_CALL};

/// The path that [`McpRateLimitLayer::default`](crate::McpRateLimitLayer) guards.
pub const DEFAULT_HTTP_ENDPOINT: &str = "/_mcp";

/// What logs and metrics call the paths outside every endpoint.
pub(crate) const GENERAL: &str = "general";

/// An MCP server's path, with its limits.
///
/// It covers the path and, by whole segments, all that lies below it. The longest endpoint wins. A
/// `{name}` segment matches any one segment, and all its values share the counters.
#[derive(Clone, Debug)]
#[must_use]
pub struct Endpoint {
    pub(crate) path: String,
    pub(crate) exact: bool,
    key: Key,
    pub(super) built_in: [Rule; 3],
    pub(super) rules: Vec<Rule>,
}

/// The rules that every endpoint has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BuiltIn {
    /// `mcp_requests`: every request but control traffic, 60 a minute.
    Requests,
    /// `mcp_tool_calls`: every `tools/call`, 20 a minute.
    ToolCalls,
    /// `mcp_control`: notifications, a client's responses, DELETE and OPTIONS. Until it has a quota
    /// of its own, it has those of `mcp_requests`.
    Control,
}

impl Endpoint {
    /// An endpoint with the [`BuiltIn`] rules.
    pub fn new(path: impl AsRef<str>) -> Self {
        Self {
            path: path.as_ref().trim().to_owned(),
            exact: false,
            key: Key::Ip,
            built_in: [
                Rule::new("mcp_requests").quota(Quota::per_minute(60)),
                Rule::new("mcp_tool_calls")
                    .method(TOOLS_CALL)
                    .quota(Quota::per_minute(20)),
                Rule {
                    control: true,
                    ..Rule::new("mcp_control")
                },
            ],
            rules: Vec::new(),
        }
    }

    /// Covers the path alone, with or without a trailing slash.
    ///
    /// Do not use this with axum's `nest_service`, which runs tools on the paths below too.
    pub fn exact(self) -> Self {
        Self {
            exact: true,
            ..self
        }
    }

    /// Replaces the quota of [`BuiltIn::Requests`].
    pub fn requests(self, quota: Quota) -> Self {
        self.replace_quota(BuiltIn::Requests, quota)
    }

    /// Replaces the quota of [`BuiltIn::ToolCalls`].
    pub fn tool_calls(self, quota: Quota) -> Self {
        self.replace_quota(BuiltIn::ToolCalls, quota)
    }

    /// Replaces the quota of [`BuiltIn::Control`].
    pub fn control(self, quota: Quota) -> Self {
        self.replace_quota(BuiltIn::Control, quota)
    }

    /// What the built-in rules count by. Other rules have their own [`Rule::key`].
    pub fn key(self, key: Key) -> Self {
        Self { key, ..self }
    }

    /// Changes a built-in rule as any other: to give it tiers, costs or a cap on calls in flight.
    ///
    /// ```
    /// use mcp_rate_limit::{BuiltIn, Endpoint, Quota};
    ///
    /// let endpoint = Endpoint::new("/mcp")
    ///     .amend(BuiltIn::ToolCalls, |rule| rule.tier("pro", Quota::per_minute(50)).max_in_flight(4));
    /// ```
    pub fn amend(mut self, which: BuiltIn, change: impl FnOnce(Rule) -> Rule) -> Self {
        let rule = &mut self.built_in[which as usize];
        *rule = Rule {
            name: rule.name.clone(),
            control: rule.control,
            ..change(rule.clone())
        };
        self
    }

    /// Adds a rule.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.rules.push(rule);
        self
    }

    fn replace_quota(self, which: BuiltIn, quota: Quota) -> Self {
        self.amend(which, |rule| Rule {
            quotas: vec![quota],
            ..rule
        })
    }

    /// The built-in rules, with what they inherit filled in, and then the others.
    pub(crate) fn effective_rules(&self) -> Vec<Rule> {
        let [requests, tool_calls, mut control] = self.built_in.clone();
        if control.quotas.is_empty() {
            control.quotas.clone_from(&requests.quotas);
            if control.tiers.is_empty() {
                control.tiers.clone_from(&requests.tiers);
            }
        }
        let keyed = |rule: Rule| Rule {
            key: rule.key.or_else(|| Some(self.key.clone())),
            ..rule
        };
        [requests, tool_calls, control]
            .map(keyed)
            .into_iter()
            .chain(self.rules.iter().cloned())
            .collect()
    }
}

/// A request extension that names the request's endpoint, whatever its path.
///
/// An outer router that knows better than the path, such as a tenant dispatcher, inserts it.
#[derive(Clone, Debug)]
pub struct McpEndpoint(pub(crate) Cow<'static, str>);

impl McpEndpoint {
    /// Names the endpoint registered with this path.
    pub fn new(path: impl Into<Cow<'static, str>>) -> Self {
        Self(path.into())
    }
}
