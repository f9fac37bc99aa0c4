//! What a valid policy says, but cannot mean.

use super::{Builder, BuiltIn, Count, GENERAL, Quota, Rule, quota::most_in};
use crate::jsonrpc::TOOLS_CALL;

impl Builder {
    /// Names each limit that can never be reached, and each key that nothing supplies.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let endpoints = self
            .endpoints
            .iter()
            .map(|endpoint| (endpoint.path.as_str(), endpoint.effective_rules()));
        let mut warnings: Vec<String> = Vec::new();
        for (scope, mut rules) in endpoints.chain([(GENERAL, self.effective_general_rules())]) {
            rules.retain(|rule| !rule.is_off());
            let hidden = rules.iter().flat_map(|rule| hidden_limits(rule, &rules));
            let found = hidden.chain(self.unsupplied(&rules));
            warnings.extend(found.map(|warning| format!("on `{scope}`, {warning}")));
        }
        warnings
    }

    fn unsupplied(&self, rules: &[Rule]) -> Vec<String> {
        let Some(supplied) = &self.supplied else {
            return Vec::new();
        };
        let (settings, callers) = (&self.settings, &self.settings.callers);
        let has_proxy = !callers.trusted_proxies.is_empty() || callers.trust_unix_peers;
        let is_supplied = |name: &str| {
            let by_settings = match name {
                "user" => has_proxy && callers.user_header.is_some(),
                "tier" => settings.tier.is_some() || (has_proxy && callers.tier_header.is_some()),
                _ => name.starts_with("claim:") && supplied.iter().any(|one| one == "claim:*"),
            };
            by_settings || supplied.iter().any(|one| one == name)
        };

        let mut missing: Vec<(String, &str)> = Vec::new();
        for rule in rules {
            let tier =
                (!rule.tiers.is_empty() && rule.follows.is_none()).then(|| "tier".to_owned());
            for name in rule.effective_key().supplied_parts().chain(tier) {
                if !is_supplied(&name) && missing.iter().all(|(known, _)| *known != name) {
                    missing.push((name, &rule.name));
                }
            }
        }
        let describe = |(name, rule): (String, &str)| {
            let effect = match &*name {
                "tier" => "every caller gets its base quota",
                _ => "it counts by address",
            };
            let fix = match &*name {
                "user" | "tier" => format!(", or by `{name}_header` from `trusted_proxies`"),
                _ => String::new(),
            };
            format!(
                "nothing supplies the `{name}` that rule `{rule}` needs, so {effect}; identify \
                 callers by token or API key{fix}"
            )
        };
        missing.into_iter().map(describe).collect()
    }
}

/// The quotas of `rule` that another quota always refuses before.
fn hidden_limits<'a>(rule: &Rule, rules: &'a [Rule]) -> Vec<String> {
    // Only where each request pays one unit do two rules count the same thing.
    let pays_one = |rule: &Rule| {
        rule.costs.is_empty()
            && rule.cost_argument.is_none()
            && !rule.settles
            && rule.count == Count::Attempts
    };
    if rule.follows.is_some() || !pays_one(rule) {
        return Vec::new();
    }
    let can_hide = |other: &&Rule| {
        other.name == rule.name
            || (covers_all_of(other, rule)
                && !other.shadow
                && other.conditions.is_empty()
                && pays_one(other)
                && other.effective_key().is_part_of(rule.effective_key()))
    };
    let others: Vec<&Rule> = rules.iter().filter(can_hide).collect();

    let mut warnings: Vec<String> = Vec::new();
    let tiers = rule.tiers.iter().map(|(tier, _)| Some(tier.as_str()));
    for tier in [None].into_iter().chain(tiers) {
        let limited = quotas_of(rule, tier)
            .iter()
            .filter(|quota| quota.window().is_some());
        for quota in limited {
            let most = |&other: &&'a Rule| {
                let most = most_in(quota.period(), quotas_of(other, tier))?;
                Some((most, &other.name))
            };
            if let Some((most, other)) = others.iter().filter_map(most).min()
                && most < quota.limit().into()
            {
                let tier = tier.map(|tier| format!(" for the tier `{tier}`"));
                warnings.push(format!(
                    "the limit {quota} of rule `{}`{} can never be reached, because `{other}` \
                     admits {most} in that time",
                    rule.name,
                    tier.unwrap_or_default()
                ));
            }
        }
    }
    warnings
}

fn quotas_of<'a>(rule: &'a Rule, tier: Option<&str>) -> &'a [Quota] {
    let at = tier.and_then(|tier| rule.tier_index(tier.as_bytes()));
    at.map_or(&rule.quotas, |at| &rule.tiers[at].1)
}

/// Whether `wide` covers every message that `narrow` does, as far as their patterns show it.
fn covers_all_of(wide: &Rule, narrow: &Rule) -> bool {
    let covers_call = |tool: Option<&[u8]>| {
        let method = Some(TOOLS_CALL.as_bytes());
        wide.price(BuiltIn::ToolCalls, method, tool).is_some()
    };
    let is_for_calls = !narrow.methods.is_empty() || !narrow.tools.is_empty();
    if narrow.has_other_methods() {
        false
    } else if !is_for_calls {
        // A rule without a matcher also covers sessions and polls, but is meant for requests.
        let has_no_matcher = wide.methods.is_empty() && wide.tools.is_empty();
        has_no_matcher
            && matches!(narrow.built_in, None | Some(BuiltIn::Requests))
            && matches!(wide.built_in, None | Some(BuiltIn::Requests))
    } else if narrow.tools.is_empty() {
        covers_call(None)
    } else {
        let mut tools = narrow.tools.iter();
        tools.all(|tool| covers_call(Some(&tool.example())))
    }
}
