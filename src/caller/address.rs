//! The caller's address: the socket's peer, or what trusted proxies say lies behind them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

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
    /// Both families in one space, IPv4 mapped.
    bits: u128,
    /// Whether the peer is a trusted proxy, whose headers are believed.
    pub(super) proxied: bool,
}

impl Origin {
    /// A multicast address, which no peer can have.
    const UNKNOWN: u128 = u128::MAX;

    #[inline]
    pub(crate) fn new(address: Option<IpAddr>) -> Self {
        let bits = match address {
            Some(IpAddr::V4(v4)) => 0xffff << 32 | u128::from(v4.to_bits()),
            Some(IpAddr::V6(v6)) => v6.to_bits(),
            None => Self::UNKNOWN,
        };
        Self {
            bits,
            proxied: false,
        }
    }

    #[inline]
    pub(crate) fn is_known(self) -> bool {
        self.bits != Self::UNKNOWN
    }

    pub(crate) fn address(self) -> Option<IpAddr> {
        self.is_known()
            .then(|| Ipv6Addr::from_bits(self.bits).to_canonical())
    }

    #[inline]
    pub(crate) fn is_in(self, networks: &Networks) -> bool {
        !networks.is_empty()
            && self
                .address()
                .is_some_and(|address| networks.contains(address))
    }

    /// The block that one party can easily hold all of: a /24 or a /32.
    #[inline]
    pub(crate) fn network(self) -> u64 {
        (self.bits >> if self.is_v4() { 8 } else { 96 }) as u64
    }

    #[inline]
    fn is_v4(self) -> bool {
        self.bits >> 32 == 0xffff
    }

    #[inline]
    fn is_private(self) -> bool {
        let (v4, v6) = (
            Ipv4Addr::from_bits(self.bits as u32),
            Ipv6Addr::from_bits(self.bits),
        );
        if self.is_v4() {
            v4.is_private() || v4.is_loopback()
        } else {
            v6.is_unique_local() || v6.is_loopback()
        }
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
        if peer.is_in(&self.trusted_proxies) || (self.trust_unix_peers && !peer.is_known()) {
            return Origin {
                proxied: true,
                ..self
                    .walk(&head.headers)
                    .map_or(peer, |hop| Origin::new(Some(hop)))
            };
        }
        notices.log_if(Notice::UntrustedProxy, || {
            peer.is_private() && head.headers.contains_key(&self.forwarded_header)
        });
        peer
    }

    /// What an origin is counted as.
    #[inline]
    pub(crate) fn subject(&self, origin: Origin) -> u128 {
        if origin.is_v4() {
            origin.bits
        } else {
            origin.bits & !u128::MAX.unbounded_shr(self.ipv6_prefix.into())
        }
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
fn peer(extensions: &Extensions) -> Origin {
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
    Origin::new(socket.map(SocketAddr::ip))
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
