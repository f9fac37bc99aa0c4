//! Which scope a request is in, and who is calling.

use std::{borrow::Cow, net::IpAddr, sync::atomic::Ordering::Relaxed};

use http::{
    Method, Request,
    header::{ACCEPT, HeaderName},
    request::Parts,
};

use super::{Engine, charges::head_subject};
use crate::{
    caller::{Key, Origin, Tier},
    headers::{PROTOCOL_VERSION, Transport},
    policy::{BuiltIn, McpEndpoint, Scope, ScopeKey},
    route::RouteMatch,
    store::{Subject, TableId},
    telemetry::Notice,
};

pub(super) const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

/// What a request's head says of it.
#[derive(Clone, Copy, Debug)]
pub(super) struct RequestContext {
    pub(super) route: RouteMatch,
    pub(super) origin: Origin,
    /// The caller, by its endpoint's key.
    pub(super) caller: Subject,
    /// It is filled in only where calls are followed.
    pub(super) transport: Transport,
}

pub(super) enum Access {
    Counted,
    Exempt,
    Blocked,
}

impl Engine {
    /// The request's scope, or `None` if the layer has nothing to do with it.
    #[inline]
    pub(crate) fn route<B>(&self, request: &Request<B>) -> Option<RouteMatch> {
        let (policy, notices) = (&self.policy, &self.shared.notices);
        let named = request.extensions().get::<McpEndpoint>().and_then(|name| {
            let found = policy.paths.find(&name.0);
            notices.log_if(Notice::UnknownEndpoint, || found.is_none());
            found
        });
        named.or_else(|| self.find_mounted(request)).or_else(|| {
            if request.method() == Method::POST {
                notices.log_if(Notice::Unguarded, || {
                    request
                        .headers()
                        .keys()
                        .any(|name| *name == PROTOCOL_VERSION)
                });
            }
            let index = policy.scopes.len() - 1;
            (!policy.scopes[index].is_endpoint).then_some(RouteMatch {
                index,
                ambiguous: false,
                is_below: false,
            })
        })
    }

    /// Tries the full path, then from each segment of the prefix that axum stripped, and last the
    /// path that the layer sees.
    #[inline]
    fn find_mounted<B>(&self, request: &Request<B>) -> Option<RouteMatch> {
        let (paths, seen) = (&self.policy.paths, request.uri().path());
        #[cfg(feature = "axum")]
        if let Some(original) = request.extensions().get::<axum::extract::OriginalUri>()
            && original.path() != seen
        {
            let full = original.path();
            // axum shows an empty remainder as `/`. A path that was rewritten has no known prefix.
            let prefix = full
                .strip_suffix(seen)
                .or((seen == "/").then_some(full))
                .unwrap_or("/");
            let mut starts = prefix.bytes().enumerate().filter(|&(_, byte)| byte == b'/');
            if let Some(found) = starts.find_map(|(at, _)| paths.find(full.get(at..)?)) {
                return Some(found);
            }
        }
        paths.find(seen)
    }

    /// Finds the caller's address. Its identity follows in [`identify`](Self::identify).
    #[inline]
    pub(super) fn locate(&self, route: RouteMatch, head: &Parts) -> RequestContext {
        let callers = &self.policy.settings.callers;
        let origin = callers.origin(head, &self.shared.notices);
        RequestContext {
            route,
            origin,
            caller: Subject::new(TableId::ADDRESSES, callers.subject(origin)),
            transport: Transport::default(),
        }
    }

    /// The caller's address, as found behind trusted proxies.
    pub(crate) fn address(&self, head: &Parts) -> Option<IpAddr> {
        self.policy
            .settings
            .callers
            .origin(head, &self.shared.notices)
            .address()
    }

    #[inline]
    pub(super) fn scope(&self, context: &RequestContext) -> &Scope {
        &self.policy.scopes[context.route.index]
    }

    #[inline]
    pub(super) fn access(&self, context: &RequestContext, head: &Parts) -> Access {
        let (settings, origin) = (&self.policy.settings, context.origin);
        if origin.is_in(&settings.blocked) {
            Access::Blocked
        } else if origin.is_in(&settings.exempt)
            || settings.exempt_if.iter().any(|exempt| exempt(head))
        {
            Access::Exempt
        } else {
            Access::Counted
        }
    }

    #[inline]
    pub(super) fn identify(&self, context: &mut RequestContext, head: &Parts) {
        let key = &self.scope(context).keys[0];
        if !matches!(key.key, Key::Ip) {
            context.caller = self.subject(key, context, head);
        }
    }

    /// The request's subject under a key, but for the parts that depend on the message.
    pub(super) fn subject(
        &self,
        key: &ScopeKey,
        context: &RequestContext,
        head: &Parts,
    ) -> Subject {
        let callers = &self.policy.settings.callers;
        let identify = |part: &Key| {
            let identity = part.identify(head, context.origin, callers);
            if !key.is_accounted_for.load(Relaxed) && !matches!(part, Key::Ip | Key::Global) {
                account_for(key, identity.is_some());
            }
            identity
        };
        head_subject(key, Some(callers.subject(context.origin)), identify)
            .expect("the address stands in for every missing part")
    }

    pub(super) fn tier<'a>(
        &self,
        context: &RequestContext,
        head: &'a Parts,
    ) -> Option<Cow<'a, [u8]>> {
        let settings = &self.policy.settings;
        if let Some(tier) = settings.tier.as_ref().and_then(|tier| tier(head)) {
            return Some(tier.into_bytes());
        }
        let given = head
            .extensions
            .get()
            .map(|tier: &Tier| tier.as_str().as_bytes());
        given
            .or_else(|| {
                context
                    .origin
                    .vouched(head, settings.callers.tier_header.as_ref())
            })
            .map(Cow::Borrowed)
    }

    /// The kind of traffic of a request that holds no JSON-RPC message.
    pub(super) fn traffic_of_head(&self, context: &RequestContext, head: &Parts) -> BuiltIn {
        let accepts_events = || {
            let mut lines = head.headers.get_all(ACCEPT).into_iter();
            lines.any(|line| {
                let mut words = line.as_bytes().windows(EVENT_STREAM.len());
                words.any(|word| word.eq_ignore_ascii_case(EVENT_STREAM))
            })
        };
        match head.method {
            _ if !self.scope(context).is_endpoint => BuiltIn::Requests,
            Method::DELETE | Method::OPTIONS => BuiltIn::Control,
            Method::GET if head.headers.contains_key(LAST_EVENT_ID) => BuiltIn::Polls,
            Method::GET if accepts_events() => BuiltIn::Sessions,
            _ if context.route.is_below => BuiltIn::Other,
            _ => BuiltIn::Requests,
        }
    }
}

pub(super) const EVENT_STREAM: &[u8] = b"text/event-stream";

/// Warns if the first request that needs a key lacks it.
#[cold]
fn account_for(key: &ScopeKey, is_present: bool) {
    if !key.is_accounted_for.swap(true, Relaxed) && !is_present {
        tracing::warn!(
            "[MCP] A rule counts by `{}`, but the first request had no such identity, so it is \
             counted by address. Unless that caller was anonymous, put the auth layer that inserts \
             the identity outside this layer, or set `user_header` and `trusted_proxies`.",
            key.key.name()
        );
    }
}
