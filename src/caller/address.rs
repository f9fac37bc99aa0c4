//! The caller's address: the socket's peer, or what trusted proxies say lies behind them.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use http::{Extensions, HeaderMap, HeaderName, request::Parts};

use super::Networks;
use crate::telemetry::{Notice, Notices};

/// A request extension with the socket's peer, for servers that lack axum's `ConnectInfo`.
///
/// [`WithPeerAddr`](crate::WithPeerAddr) inserts it for a connection. In tests, insert it yourself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerAddr(pub SocketAddr);

/// Where a request came from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub(crate) address: Option<IpAddr>,
    /// Whether the peer is a trusted proxy, whose headers are believed.
    pub(crate) proxied: bool,
}

impl Origin {
    /// The block that one party can easily hold all of: a /24 or a /32.
    pub(crate) fn network(self) -> u128 {
        masked(self.address, 24, 32)
    }
}

/// How callers are told apart.
#[derive(Clone, Debug)]
pub(crate) struct Callers {
    pub(crate) trusted_proxies: Networks,
    pub(crate) trust_unix_peers: bool,
    pub(crate) forwarded_header: HeaderName,
    pub(crate) user_header: Option<HeaderName>,
    pub(crate) tier_header: Option<HeaderName>,
    pub(crate) ipv6_prefix: u8,
}

impl Default for Callers {
    fn default() -> Self {
        Self {
            trusted_proxies: Networks::default(),
            trust_unix_peers: false,
            forwarded_header: HeaderName::from_static("x-forwarded-for"),
            user_header: None,
            tier_header: None,
            ipv6_prefix: 56,
        }
    }
}

impl Callers {
    #[inline]
    pub(crate) fn origin(&self, head: &Parts, notices: &Notices) -> Origin {
        let peer = peer(&head.extensions);
        if peer.map_or(self.trust_unix_peers, |peer| {
            self.trusted_proxies.contains(peer)
        }) {
            return Origin {
                address: self.walk(&head.headers).or(peer),
                proxied: true,
            };
        }
        if peer.is_some_and(is_private) {
            notices.log_if(Notice::UntrustedProxy, || {
                head.headers.contains_key(&self.forwarded_header)
            });
        }
        Origin {
            address: peer,
            proxied: false,
        }
    }

    /// What an address is counted as.
    #[inline]
    pub(crate) fn subject(&self, address: Option<IpAddr>) -> u128 {
        masked(address, 32, self.ipv6_prefix)
    }

    /// Each proxy appends its own peer, so all that is left of the first stranger is hearsay.
    fn walk(&self, headers: &HeaderMap) -> Option<IpAddr> {
        let lines = headers.get_all(&self.forwarded_header).iter().rev();
        let mut last = None;
        for hop in lines
            .flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','))
            .map_while(parse_hop)
        {
            last = Some(hop);
            if !self.trusted_proxies.contains(hop) {
                break;
            }
        }
        last
    }
}

#[inline]
fn peer(extensions: &Extensions) -> Option<IpAddr> {
    let socket = extensions.get::<PeerAddr>().map(|peer| &peer.0);
    #[cfg(feature = "axum")]
    let socket = {
        use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
        socket
            .or_else(|| {
                extensions
                    .get::<ConnectInfo<SocketAddr>>()
                    .map(|info| &info.0)
            })
            .or_else(|| {
                extensions
                    .get::<MockConnectInfo<SocketAddr>>()
                    .map(|info| &info.0)
            })
    };
    socket.map(|socket| socket.ip().to_canonical())
}

fn parse_hop(entry: &[u8]) -> Option<IpAddr> {
    let ([b'[', entry @ .., b']'] | entry) = entry.trim_ascii();
    let entry = str::from_utf8(entry).ok()?;
    let address: IpAddr = entry
        .parse()
        .or_else(|_| entry.parse().map(|socket: SocketAddr| socket.ip()))
        .ok()?;
    Some(address.to_canonical())
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => v4.is_private() || v4.is_loopback(),
        IpAddr::V6(v6) => v6.is_unique_local() || v6.is_loopback(),
    }
}

/// Both families in one space. No address at all is a multicast one, which no peer can have.
#[inline]
fn masked(address: Option<IpAddr>, v4_prefix: u8, v6_prefix: u8) -> u128 {
    let (address, prefix): (Ipv6Addr, u8) = match address {
        Some(IpAddr::V4(v4)) => (v4.to_ipv6_mapped(), 96 + v4_prefix),
        Some(IpAddr::V6(v6)) => (v6, v6_prefix),
        None => return u128::MAX,
    };
    address.to_bits() & !u128::MAX.unbounded_shr(prefix.into())
}
