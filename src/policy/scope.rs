//! A policy as requests use it: immutable, and indexed.

use std::{sync::atomic::AtomicBool, time::Duration};

use super::{
    BuildError, Builder, Count, Endpoint, GENERAL, Rule, ScopeKey, ScopeRule, Settings,
    index::RuleIndex,
};
use crate::{
    calendar::Calendars,
    caller::Key,
    digest::digest,
    jsonrpc::ToolNamePrefilter,
    route::{Paths, canonical},
    store::{KeyKind, Memory},
    telemetry::ScopeReport,
};

#[derive(Debug)]
pub(crate) struct Policy {
    pub(crate) settings: Settings,
    pub(crate) paths: Paths,
    pub(crate) calendars: Calendars,
    /// The endpoints in their order, and then the other paths if they have any rule.
    pub(crate) scopes: Vec<Scope>,
}

/// An endpoint, or the paths outside all of them.
#[derive(Debug)]
pub(crate) struct Scope {
    pub(crate) name: String,
    /// Names the scope's counters in a store.
    pub(crate) id: u64,
    pub(crate) is_endpoint: bool,
    /// On an endpoint, the built-in rules come first, in the order of [`BuiltIn`](super::BuiltIn).
    pub(crate) rules: Vec<ScopeRule>,
    /// The first says who the caller is.
    pub(crate) keys: Vec<ScopeKey>,
    /// The keys under which a caller can be banned, as places in `keys`.
    pub(crate) ban_keys: Vec<usize>,
    pub(crate) ban_duration: Option<Duration>,
    pub(crate) needs: Needs,
    pub(crate) prefilter: Option<ToolNamePrefilter>,
    pub(crate) report: ScopeReport,
    pub(crate) index: RuleIndex,
}

/// What a scope's rules need, so that a request pays for nothing else.
#[derive(Debug)]
pub(crate) struct Needs {
    /// Methods' and tools' names, for a rule or an observer.
    pub(crate) names: bool,
    /// Names for an enforced rule, so that a body whose names cannot be read is refused.
    pub(crate) names_strictly: bool,
    pub(crate) tiers: bool,
    pub(crate) waiting: bool,
    /// Whether a call's result can change what it pays to an enforced rule.
    pub(crate) results: bool,
    /// Whether calls are followed after admission or wait for it, so that cancelling one matters.
    pub(crate) sessions: bool,
    /// The store's readings even for an admitted request: for its headers, its handler or observers.
    pub(crate) readings: bool,
}

impl Policy {
    /// Adds the tables that the policy needs to `memory`. The builder must be valid.
    pub(crate) fn new(builder: &Builder, memory: &Memory) -> Result<Self, BuildError> {
        let endpoints = builder.endpoints.iter();
        let general = Some(builder.effective_general_rules()).filter(|rules| !rules.is_empty());
        let scopes = endpoints
            .clone()
            .map(|endpoint| Scope::new(Some(endpoint), endpoint.effective_rules(), builder, memory))
            .chain(general.map(|rules| Scope::new(None, rules, builder, memory)));
        Ok(Self {
            settings: builder.settings.clone(),
            paths: Paths::new(endpoints.map(|endpoint| (endpoint.path.as_str(), endpoint.exact))),
            calendars: builder.calendars()?,
            scopes: scopes.collect(),
        })
    }
}

impl Scope {
    fn new(
        endpoint: Option<&Endpoint>,
        mut rules: Vec<Rule>,
        builder: &Builder,
        memory: &Memory,
    ) -> Self {
        rules
            .iter_mut()
            .for_each(|rule| rule.shadow |= builder.shadow);
        let name = endpoint.map_or(GENERAL, |endpoint| &endpoint.path);
        let spelling = endpoint.map_or(GENERAL.into(), |endpoint| canonical(&endpoint.path));
        let caller = endpoint.map_or(Key::Ip, |endpoint| endpoint.key.caller_part());

        let mut keys = Keys {
            list: Vec::new(),
            caller: &caller,
            memory,
            builder,
        };
        keys.find_or_add(&caller, "");
        let key_indexes: Vec<usize> = rules
            .iter()
            .map(|rule| match rule.is_off() {
                true => 0,
                false => keys.find_or_add(rule.effective_key(), &rule.name),
            })
            .collect();
        let keys = keys.list;
        let can_ban = |&at: &usize| {
            let ScopeKey { key, .. } = &keys[at];
            endpoint.is_some() && *key != Key::Global && !key.is_per_message()
        };

        let entries: Vec<ScopeRule> = (0..)
            .zip(rules)
            .zip(key_indexes)
            .map(|((index, rule), key_index)| ScopeRule::new(name, rule, index, key_index, &caller))
            .collect();
        let active = || {
            entries
                .iter()
                .map(|entry| &entry.rule)
                .filter(|rule| !rule.is_off())
        };
        let needs_names = active().any(Rule::needs_names) || builder.settings.is_observed();
        let can_prefilter = needs_names
            && !builder.settings.is_observed()
            && active().all(Rule::prices_only_named_tools);
        let waiting = active().any(|rule| rule.wait.is_some() && !rule.shadow);
        let sessions =
            waiting || active().any(|rule| rule.max_in_flight.is_some() || rule.reads_responses());
        Self {
            name: name.to_owned(),
            id: digest(&[b"scope", &spelling]) as u64,
            is_endpoint: endpoint.is_some(),
            ban_keys: (0..keys.len()).filter(can_ban).collect(),
            keys,
            ban_duration: endpoint.and_then(|endpoint| endpoint.ban_duration),
            needs: Needs {
                names: needs_names,
                names_strictly: active().any(|rule| rule.needs_names() && !rule.shadow),
                tiers: active().any(|rule| !rule.tiers.is_empty()),
                waiting,
                results: active().any(|rule| {
                    !rule.shadow
                        && (rule.settles || matches!(rule.count, Count::Served | Count::Successes))
                }),
                sessions,
                readings: builder.settings.rate_limit_headers
                    || builder.settings.expose_usage
                    || builder.settings.is_observed(),
            },
            prefilter: can_prefilter
                .then(|| ToolNamePrefilter::new(active().flat_map(Rule::named_tools)))
                .flatten(),
            report: ScopeReport::new(name),
            index: RuleIndex::new(&entries),
            rules: entries,
        }
    }
}

/// Collects a scope's distinct keys.
struct Keys<'a> {
    list: Vec<ScopeKey>,
    caller: &'a Key,
    memory: &'a Memory,
    builder: &'a Builder,
}

impl Keys<'_> {
    fn find_or_add(&mut self, key: &Key, rule: &str) -> usize {
        // A closure has no name that would outlast a reload, so its table takes its rule's. Two
        // closures can name two subjects in one request, so they cannot share one.
        let name = match key.has_closure() && key != self.caller {
            true => format!("custom:{rule}"),
            false => key.name(),
        };
        let kind = KeyKind {
            name,
            is_per_message: key.is_per_message(),
        };
        let table = self.memory.table(&kind, self.builder.settings.max_callers);
        let known = self.list.iter().position(|known| known.table == table);
        known.unwrap_or_else(|| {
            self.list.push(ScopeKey {
                key: key.clone(),
                table,
                of_message: key.message_parts(),
                is_accounted_for: AtomicBool::new(self.builder.supplied.is_some()),
            });
            self.list.len() - 1
        })
    }
}
