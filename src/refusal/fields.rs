//! The fields of draft-ietf-httpapi-ratelimit-headers-10.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::{LimitStatus, append, seconds};

const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const LIMIT: HeaderName = HeaderName::from_static("ratelimit");

#[derive(Debug)]
pub(crate) struct Fields {
    policy: HeaderValue,
    limit: HeaderValue,
}

impl Fields {
    /// `None` for an empty list, which the draft forbids.
    #[inline(always)]
    pub(crate) fn new(statuses: &[LimitStatus<'_>]) -> Option<Self> {
        let limits = || statuses.iter().filter(|status| status.is_limit());
        let text = &mut String::with_capacity(128 * statuses.len());
        for (at, status) in limits().enumerate() {
            append!(text, name(at, status), ";q=", status.limit());
            match status.period() {
                Some(period) => append!(text, ";w=", seconds(period)),
                None => append!(text, ";qu=\"concurrent-requests\""),
            }
        }
        let policy = take_value(text)?;
        for (at, status) in limits().enumerate() {
            append!(text, name(at, status), ";r=", status.remaining());
            if let Some(wait) = status.wait() {
                append!(text, ";t=", seconds(wait));
            }
        }
        let limit = take_value(text)?;
        Some(Self { policy, limit })
    }

    /// Appends, since each layer of a stack has its own to add.
    pub(crate) fn add_to(self, headers: &mut HeaderMap) {
        headers.append(POLICY, self.policy);
        headers.append(LIMIT, self.limit);
    }
}

/// A copy of the exact size is cheaper to make and to drop than a share of the text's buffer.
#[inline(always)]
fn take_value(text: &mut String) -> Option<HeaderValue> {
    let value = HeaderValue::from_str(text)
        .ok()
        .filter(|_| !text.is_empty());
    text.clear();
    value
}

/// The rule's name as an item of a list, with a comma before it unless it is the first.
fn name<'a>(at: usize, status: &LimitStatus<'a>) -> &'a str {
    &status.rule.list_item[if at == 0 { ", ".len() } else { 0 }..]
}
