//! Identities that the application vouches for.

use std::{borrow::Cow, net::IpAddr, sync::Arc};

use super::key::Identity;
use crate::client_info::ClientInfo;

/// A request extension that names the authenticated user, for [`Key::User`](crate::Key::User).
///
/// Your auth layer inserts it. Use the verified subject, not the token: one user has many tokens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UserId(Arc<str>);

impl UserId {
    /// The user with this id.
    pub fn new(id: impl Into<Arc<str>>) -> Self {
        Self(id.into())
    }

    /// The id.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A request extension that names the caller's tier, for [`Rule::tier`](crate::Rule::tier).
///
/// Names are compared without regard to ASCII case.
#[derive(Clone, Debug)]
pub struct Tier(Cow<'static, str>);

impl Tier {
    /// The tier with this name.
    pub fn new(name: impl Into<Cow<'static, str>>) -> Self {
        Self(name.into())
    }

    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn into_bytes(self) -> Cow<'static, [u8]> {
        match self.0 {
            Cow::Borrowed(name) => name.as_bytes().into(),
            Cow::Owned(name) => name.into_bytes().into(),
        }
    }
}

/// One caller, named to a [`Handle`](crate::Handle) that reads or resets its usage.
#[derive(Clone, Debug)]
pub struct Caller {
    pub(crate) identity: Identity,
    pub(crate) tier: Option<Tier>,
}

impl Caller {
    /// Whoever is counted under this address.
    pub fn ip(address: impl Into<IpAddr>) -> Self {
        Self::new(Identity::Address(address.into()))
    }

    /// A caller of [`Key::User`](crate::Key::User) rules.
    pub fn user(id: &str) -> Self {
        Self::new(Identity::user(id.as_bytes()))
    }

    /// A caller of [`Key::Client`](crate::Key::Client) rules.
    pub fn client(client: &ClientInfo) -> Self {
        Self::new(Identity::client(client))
    }

    /// A caller of [`Key::custom`](crate::Key::custom) rules, by what the closure returns for it.
    pub fn custom(key: impl AsRef<[u8]>) -> Self {
        Self::new(Identity::custom(key.as_ref()))
    }

    /// Everyone, as [`Key::Global`](crate::Key::Global) rules count them.
    pub fn global() -> Self {
        Self::new(Identity::Global)
    }

    /// Reports usage against this tier's quotas instead of the base ones.
    #[must_use]
    pub fn tier(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self {
            tier: Some(Tier::new(name)),
            ..self
        }
    }

    fn new(identity: Identity) -> Self {
        Self {
            identity,
            tier: None,
        }
    }
}
