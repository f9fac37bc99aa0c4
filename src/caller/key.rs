//! What a rule counts by.

use std::{net::IpAddr, sync::Arc};

use http::{HeaderName, HeaderValue, request::Parts};

use super::{Callers, Origin, UserId};
use crate::{
    client_info::ClientInfo,
    digest::digest,
    hook::{HeadHook, Hook},
};

/// What a rule counts by. A request that lacks its key is counted by address.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Key {
    /// The caller's address.
    #[default]
    Ip,
    /// The [`UserId`] extension.
    User,
    /// The [`ClientInfo`] extension: a portable client by its id, any other by issuer and id.
    ///
    /// All users of an application share its id, and anyone can register new dynamic clients. So
    /// put such a rule beside one by address or user, not in its place.
    Client,
    /// One counter for everybody.
    Global,
    /// A closure's answer: see [`Key::custom`].
    Custom(CustomKey),
}

/// The closure of [`Key::custom`].
#[derive(Clone, Debug, PartialEq)]
pub struct CustomKey(HeadHook<Option<Identity>>);

impl Key {
    /// Counts by what `key` returns for the request head.
    ///
    /// Return only what has been verified. A caller that can choose its key can choose a fresh
    /// quota.
    ///
    /// ```
    /// # use mcp_rate_limit::Key;
    /// #[derive(Clone)]
    /// struct Tenant(String);
    ///
    /// let key = Key::custom(|head| head.extensions.get::<Tenant>().map(|tenant| tenant.0.clone()));
    /// ```
    pub fn custom<K: AsRef<[u8]>>(
        key: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        let identify = move |head: &Parts| key(head).map(|key| Identity::custom(key.as_ref()));
        Self::Custom(CustomKey(Hook(Arc::new(identify))))
    }

    /// The request's subject under this key, or `None` where it is counted by address.
    #[inline]
    pub(crate) fn identify(&self, head: &Parts, origin: Origin, callers: &Callers) -> Option<u128> {
        let identity = match self {
            Self::Ip => return None,
            Self::User => match head.extensions.get::<UserId>() {
                Some(user) => Identity::user(user.as_str().as_bytes()),
                None => Identity::user(origin.vouched(head, callers.user_header.as_ref())?),
            },
            Self::Client => Identity::client(head.extensions.get()?),
            Self::Global => Identity::Global,
            Self::Custom(CustomKey(identify)) => identify(head)?,
        };
        identity.under(self)
    }
}

impl Origin {
    /// A header's value, if a trusted proxy sent it. The last line is the nearest proxy's own.
    pub(crate) fn vouched<'a>(
        self,
        head: &'a Parts,
        header: Option<&HeaderName>,
    ) -> Option<&'a [u8]> {
        let line = head
            .headers
            .get_all(header.filter(|_| self.proxied)?)
            .iter()
            .next_back();
        line.map(HeaderValue::as_bytes)
            .filter(|value| !value.is_empty())
    }
}

/// A caller under one kind of key, at a fixed size.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Identity {
    Address(IpAddr),
    User(u128),
    Client(u128),
    Custom(u128),
    Global,
}

impl Identity {
    pub(super) fn user(id: &[u8]) -> Self {
        Self::User(digest(&[b"user", id]))
    }

    pub(super) fn client(client: &ClientInfo) -> Self {
        let id = client.client_id().as_bytes();
        Self::Client(if client.is_portable() {
            digest(&[b"client", id])
        } else {
            digest(&[
                b"client",
                client.issuer().unwrap_or_default().as_bytes(),
                id,
            ])
        })
    }

    pub(super) fn custom(key: &[u8]) -> Self {
        Self::Custom(digest(&[b"custom", key]))
    }

    /// The subject, if this is the identity that `key` asks for and not an address.
    pub(crate) fn under(self, key: &Key) -> Option<u128> {
        match (self, key) {
            (Self::User(subject), Key::User)
            | (Self::Client(subject), Key::Client)
            | (Self::Custom(subject), Key::Custom(_)) => Some(subject),
            (Self::Global, Key::Global) => Some(0),
            _ => None,
        }
    }
}
