//! Tells the layer a connection's peer, on plain hyper.

use std::{
    net::SocketAddr,
    task::{Context, Poll},
};

use http::Request;
use tower::{Service, util::Oneshot};

use crate::caller::PeerAddr;

/// Wraps a service for one connection, and puts its [`PeerAddr`] on each request.
///
/// It is a hyper service as well as a tower one, so it goes straight into `serve_connection`. See
/// the [guide](crate::guide::placement) for an example.
#[derive(Clone, Debug)]
pub struct WithPeerAddr<S> {
    inner: S,
    peer: PeerAddr,
}

impl<S> WithPeerAddr<S> {
    /// Wraps `inner` for the connection from `peer`.
    pub fn new(inner: S, peer: SocketAddr) -> Self {
        Self {
            inner,
            peer: PeerAddr(peer),
        }
    }

    fn mark<B>(&self, mut request: Request<B>) -> Request<B> {
        request.extensions_mut().insert(self.peer);
        request
    }
}

impl<S: Service<Request<B>>, B> Service<Request<B>> for WithPeerAddr<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> S::Future {
        self.inner.call(self.mark(request))
    }
}

impl<S: Service<Request<B>> + Clone, B> hyper::service::Service<Request<B>> for WithPeerAddr<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = Oneshot<S, Request<B>>;

    fn call(&self, request: Request<B>) -> Self::Future {
        Oneshot::new(self.inner.clone(), self.mark(request))
    }
}
