//! The fields of draft-ietf-httpapi-ratelimit-headers-10.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Standing, append, denial::seconds};

const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const LIMIT: HeaderName = HeaderName::from_static("ratelimit");

#[derive(Debug)]
pub(crate) struct Fields {
    policy: HeaderValue,
    limit: HeaderValue,
}

impl Fields {
    /// `None` for an empty list, which the draft forbids.
    pub(crate) fn new<'a>(standings: impl IntoIterator<Item = Standing<'a>>) -> Option<Self> {
        let (mut policy, mut limit) = (String::with_capacity(64), String::with_capacity(64));
        for standing in standings {
            let separator = if policy.is_empty() { "\"" } else { ", \"" };
            append!(
                &mut policy,
                separator,
                standing.rule,
                "\";q=",
                standing.limit
            );
            match standing.period {
                Some(period) => append!(&mut policy, ";w=", seconds(period)),
                None => append!(&mut policy, ";qu=\"concurrent-requests\""),
            }
            append!(
                &mut limit,
                separator,
                standing.rule,
                "\";r=",
                standing.remaining()
            );
            if let Some(wait) = standing.wait {
                append!(&mut limit, ";t=", seconds(wait));
            }
        }
        let value = |text: String| {
            HeaderValue::from_maybe_shared(Bytes::from(text))
                .ok()
                .filter(|value| !value.is_empty())
        };
        Some(Self {
            policy: value(policy)?,
            limit: value(limit)?,
        })
    }

    /// Appends, since each layer of a stack has its own to add.
    pub(crate) fn added_to(self, mut headers: HeaderMap) -> HeaderMap {
        headers.append(POLICY, self.policy);
        headers.append(LIMIT, self.limit);
        headers
    }
}
