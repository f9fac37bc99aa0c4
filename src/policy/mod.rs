//! What the operator asks for: a [`Builder`], which is checked and then made into a [`Policy`].

mod builder;
mod built_in;
#[cfg(feature = "config")]
mod config;
mod describe;
mod endpoint;
mod index;
mod overrides;
mod pattern;
mod quota;
#[cfg(feature = "config")]
mod quota_text;
mod rule;
mod scope;
mod scope_rule;
mod settings;
mod store;
mod validate;
mod warnings;

pub use self::{
    builder::Builder,
    built_in::BuiltIn,
    endpoint::{DEFAULT_HTTP_ENDPOINT, Endpoint, McpEndpoint},
    overrides::QuotaOverrides,
    quota::Quota,
    rule::{Count, Rule},
    validate::BuildError,
};
#[cfg(feature = "config")]
pub use self::{config::ConfigError, quota_text::ParseQuotaError};
pub(crate) use self::{
    endpoint::GENERAL,
    index::{FixedCharges, FixedId, Price},
    scope::{Policy, Scope},
    scope_rule::{ScopeKey, ScopeRule, Sharing, TierPlace},
    settings::{BodyLimits, Settings},
    store::StoreSettings,
};
