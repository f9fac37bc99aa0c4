//! Every setting.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderName, Response, request::Parts};

use super::{Endpoint, GENERAL, Quota, Rule};
use crate::{
    caller::{Callers, Networks, Tier},
    hook::{HeadHook, Hook},
    refusal::{Refusal, RefusalStyle, Responder},
    telemetry::Decision,
};

type Observer = Hook<dyn Fn(&Decision<'_>) + Send + Sync>;

/// A policy, from which [`build`](Self::build) makes a layer. See the
/// [guide](crate::guide::policy).
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) endpoints: Vec<Endpoint>,
    general: Option<Rule>,
    pub(super) general_rules: Vec<Rule>,
    pub(crate) callers: Callers,
    pub(crate) tier: Option<HeadHook<Option<Tier>>>,
    pub(crate) exempt: Networks,
    pub(crate) exempt_if: Vec<HeadHook<bool>>,
    pub(crate) blocked: Networks,
    pub(crate) shadow: bool,
    pub(crate) responder: Responder,
    pub(crate) rate_limit_headers: bool,
    pub(crate) expose_usage: bool,
    pub(crate) observers: Vec<Observer>,
    pub(crate) max_callers: usize,
    pub(crate) bodies: BodyLimits,
    /// The first setting whose header name was invalid, and that name.
    pub(super) bad_header: Option<(&'static str, String)>,
    #[cfg(feature = "redis")]
    pub(crate) redis: super::store::RedisSettings,
}

#[derive(Clone, Debug)]
pub(crate) struct BodyLimits {
    pub(crate) max_size: usize,
    pub(crate) max_batch: usize,
    pub(crate) timeout: Duration,
    pub(crate) max_uploads_per_ip: usize,
    pub(crate) max_upload_bytes_per_ip: usize,
    pub(crate) max_upload_bytes: usize,
    pub(crate) small_upload_size: usize,
}

/// An empty policy, with every default.
impl Default for Builder {
    fn default() -> Self {
        Self {
            endpoints: Vec::new(),
            general: None,
            general_rules: Vec::new(),
            callers: Callers::default(),
            tier: None,
            exempt: Networks::default(),
            exempt_if: Vec::new(),
            blocked: Networks::default(),
            shadow: false,
            responder: Responder::default(),
            rate_limit_headers: false,
            expose_usage: false,
            observers: Vec::new(),
            max_callers: 200_000,
            bodies: BodyLimits {
                max_size: 4 << 20,
                max_batch: 1000,
                timeout: Duration::from_secs(30),
                max_uploads_per_ip: 128,
                max_upload_bytes_per_ip: 32 << 20,
                max_upload_bytes: 256 << 20,
                small_upload_size: 64 << 10,
            },
            bad_header: None,
            #[cfg(feature = "redis")]
            redis: super::store::RedisSettings::default(),
        }
    }
}

/// # What is limited
impl Builder {
    /// Adds an endpoint. A policy needs one at least.
    pub fn endpoint(mut self, endpoint: Endpoint) -> Self {
        self.endpoints.push(endpoint);
        self
    }

    /// Limits requests to paths outside every endpoint, by address, in a rule named `general`.
    pub fn general(self, quota: Quota) -> Self {
        Self {
            general: Some(Rule::new(GENERAL).quota(quota)),
            ..self
        }
    }

    /// Adds a rule for paths outside every endpoint. Their bodies are never read, so it can match
    /// only with [`Rule::when`].
    pub fn general_rule(mut self, rule: Rule) -> Self {
        self.general_rules.push(rule);
        self
    }

    /// Makes every rule a [shadow](Rule::shadow) rule. Bad input and blocked callers are still
    /// refused.
    pub fn shadow(self, shadow: bool) -> Self {
        Self { shadow, ..self }
    }

    pub(crate) fn effective_general_rules(&self) -> Vec<Rule> {
        self.general
            .iter()
            .chain(&self.general_rules)
            .cloned()
            .collect()
    }
}

/// # Who is calling
impl Builder {
    /// Believes the forwarded headers of peers in these networks (`10.0.0.0/8`) or at these
    /// addresses.
    pub fn trusted_proxies(mut self, networks: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.callers.trusted_proxies.extend(networks);
        self
    }

    /// Treats a peer with no address as a trusted proxy. Set it only on a Unix socket: on TCP
    /// without `ConnectInfo`, every caller would be believed.
    pub fn trust_unix_peers(mut self, trust: bool) -> Self {
        self.callers.trust_unix_peers = trust;
        self
    }

    /// The header in which trusted proxies list addresses, instead of `X-Forwarded-For`.
    pub fn forwarded_header(mut self, name: impl AsRef<str>) -> Self {
        if let Some(header) = self.header("forwarded_header", name.as_ref()) {
            self.callers.forwarded_header = header;
        }
        self
    }

    /// The header in which a trusted proxy names the user, where there is no
    /// [`UserId`](crate::UserId). That proxy must replace any value that its caller sent.
    pub fn user_header(mut self, name: impl AsRef<str>) -> Self {
        self.callers.user_header = self.header("user_header", name.as_ref());
        self
    }

    /// As [`user_header`](Self::user_header), for the [`Tier`].
    pub fn tier_header(mut self, name: impl AsRef<str>) -> Self {
        self.callers.tier_header = self.header("tier_header", name.as_ref());
        self
    }

    /// Works out a request's tier. Where it gives `None`, the [`Tier`] extension decides.
    pub fn tier(self, tier: impl Fn(&Parts) -> Option<Tier> + Send + Sync + 'static) -> Self {
        Self {
            tier: Some(Hook(Arc::new(tier))),
            ..self
        }
    }

    /// How many leading bits of an IPv6 address make one caller. The default is 56.
    pub fn ipv6_prefix(mut self, bits: u8) -> Self {
        self.callers.ipv6_prefix = bits;
        self
    }

    /// Lets callers in these networks through, uncounted and unread.
    pub fn exempt(mut self, networks: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.exempt.extend(networks);
        self
    }

    /// Lets a request through, uncounted and unread, if `condition` is true for its head.
    pub fn exempt_if(mut self, condition: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.exempt_if.push(Hook(Arc::new(condition)));
        self
    }

    /// Answers callers in these networks with a 403 wherever a rule could apply, even exempt ones.
    pub fn block(mut self, networks: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.blocked.extend(networks);
        self
    }

    fn header(&mut self, setting: &'static str, name: &str) -> Option<HeaderName> {
        let header = name.trim().parse().ok();
        if header.is_none() {
            self.bad_header
                .get_or_insert_with(|| (setting, name.to_owned()));
        }
        header
    }
}

/// # What callers and handlers are told
impl Builder {
    /// How refusals are put. The default is HTTP 429.
    pub fn refusal_style(mut self, style: RefusalStyle) -> Self {
        self.responder.style = style;
        self
    }

    /// One JSON-RPC code for every rule's refusals, whatever the style and protocol revision.
    pub fn error_code(mut self, code: i32) -> Self {
        self.responder.error_code = Some(code);
        self
    }

    /// Changes or replaces each response in which a rule refuses.
    pub fn on_refusal(
        mut self,
        hook: impl Fn(&Refusal<'_>, Response<Bytes>) -> Response<Bytes> + Send + Sync + 'static,
    ) -> Self {
        self.responder.hook = Some(Hook(Arc::new(hook)));
        self
    }

    /// Puts the `RateLimit` and `RateLimit-Policy` fields on admitted responses too.
    pub fn rate_limit_headers(self, rate_limit_headers: bool) -> Self {
        Self {
            rate_limit_headers,
            ..self
        }
    }

    /// Gives handlers a [`RateLimitInfo`](crate::RateLimitInfo) request extension.
    pub fn expose_usage(self, expose_usage: bool) -> Self {
        Self {
            expose_usage,
            ..self
        }
    }

    /// Calls `observer` once for each decision. It runs on the request's task, so keep it quick.
    pub fn observer(mut self, observer: impl Fn(&Decision<'_>) + Send + Sync + 'static) -> Self {
        self.observers.push(Hook(Arc::new(observer)));
        self
    }
}

/// # Bounds on memory and time
impl Builder {
    /// How many callers are tracked for each kind of key. The default is 200,000.
    pub fn max_callers(self, max_callers: usize) -> Self {
        Self {
            max_callers,
            ..self
        }
    }

    /// The largest body, in bytes, beyond which the answer is a 413. The default is 4 MiB.
    pub fn max_body_size(mut self, bytes: usize) -> Self {
        self.bodies.max_size = bytes;
        self
    }

    /// The longest batch, beyond which the answer is a 413. The default is 1,000.
    pub fn max_batch(mut self, messages: usize) -> Self {
        self.bodies.max_batch = messages;
        self
    }

    /// How long a body may take to arrive, beyond which the answer is a 408. The default is 30 s.
    pub fn body_timeout(mut self, timeout: Duration) -> Self {
        self.bodies.timeout = timeout;
        self
    }

    /// How many unfinished bodies one address may have. The next gets a 429. The default is 128.
    pub fn max_uploads_per_ip(mut self, bodies: usize) -> Self {
        self.bodies.max_uploads_per_ip = bodies;
        self
    }

    /// The bytes in one address's unfinished bodies at which another gets a 429. The default is 32
    /// MiB.
    pub fn max_upload_bytes_per_ip(mut self, bytes: usize) -> Self {
        self.bodies.max_upload_bytes_per_ip = bytes;
        self
    }

    /// The bytes in all unfinished bodies at which another gets a 503. The default is 256 MiB.
    pub fn max_upload_bytes(mut self, bytes: usize) -> Self {
        self.bodies.max_upload_bytes = bytes;
        self
    }

    /// The size up to which a body is spared that 503. The default is 64 KiB.
    pub fn small_upload_size(mut self, bytes: usize) -> Self {
        self.bodies.small_upload_size = bytes;
        self
    }
}
