//! Sends requests through a service, in each way that users do.

use std::{
    convert::Infallible,
    hint::black_box,
    io::Write,
    pin::{Pin, pin},
    sync::Barrier,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use axum::{BoxError, Router, body::Body};
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use mcp_rate_limit::CallCost;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    runtime::Runtime,
};
use tower::{Service, ServiceExt};

use crate::inputs::{Answer, HEADERS, Input, peer};

/// Times this many requests.
pub(crate) type Run = Box<dyn FnMut(u32) -> Duration>;

#[derive(Clone, Copy)]
pub(crate) enum Via {
    /// A clone of the service for each request, as axum makes.
    Tower,
    /// The same, on two threads at once.
    TwoThreads,
    /// An axum router with the service nested in it.
    Axum,
    /// HTTP/1.1 on an in-memory connection.
    Hyper,
}

/// Takes the body's frames, and answers: with nothing, or with this.
#[derive(Clone)]
pub(crate) struct Bare(pub(crate) Option<&'static Answer>);

pub(crate) struct Drain<B>(B, Bare);

impl<B: http_body::Body + Unpin> Service<Request<B>> for Bare {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Drain<B>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Drain<B> {
        if let Some(tokens) = self.0.and_then(|answer| answer.tokens)
            && let Some(cost) = request.extensions().get::<CallCost>()
        {
            cost.report("tokens", tokens);
        }
        Drain(request.into_body(), self.clone())
    }
}

impl<B: http_body::Body + Unpin> Future for Drain<B> {
    type Output = Result<Response<Body>, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        while black_box(ready!(Pin::new(&mut self.0).poll_frame(cx))).is_some() {}
        let Bare(Some(answer)) = self.1 else {
            return Poll::Ready(Ok(Response::new(Body::empty())));
        };
        let mut response = Response::new(Body::from(answer.body.as_str()));
        let content_type = HeaderValue::from_static(answer.content_type);
        response.headers_mut().insert(CONTENT_TYPE, content_type);
        Poll::Ready(Ok(response))
    }
}

pub(crate) trait Server:
    Service<Request<Body>, Response = Response<Self::Body>, Error = Infallible, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static
{
    type Body: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;
}

impl<S, B> Server for S
where
    S: Service<Request<Body>, Response = Response<B>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Body = B;
}

pub(crate) fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
}

/// Every response must have `status`.
pub(crate) fn drive(service: impl Server, input: Input, via: Via, status: StatusCode) -> Run {
    match via {
        Via::Tower => on_threads(service, input, status, 1),
        Via::TwoThreads => on_threads(service, input, status, 2),
        Via::Axum => on_threads(
            Router::new().nest_service("/mcp", service),
            input,
            status,
            1,
        ),
        Via::Hyper => over_hyper(service, &input, status),
    }
}

fn on_threads(service: impl Server, input: Input, status: StatusCode, threads: u32) -> Run {
    let runtimes = [runtime(), runtime()];
    let mut turn: u32 = 0;
    Box::new(move |count| {
        let start_line = Barrier::new(threads as usize);
        let work = |thread: u32| {
            // Building the requests is not timed. The threads start far apart among the callers.
            let first = turn + thread * (input.callers / 2);
            let requests: Vec<Request<Body>> = (first..first + count)
                .map(|turn| input.request(turn))
                .collect();
            start_line.wait();
            runtimes[thread as usize].block_on(async {
                let start = Instant::now();
                for request in requests {
                    let Ok(response) = service.clone().oneshot(request).await;
                    assert_eq!(response.status(), status);
                    if input.answer.is_some() {
                        let mut body = pin!(response.into_body());
                        while black_box(body.frame().await).is_some() {}
                    }
                }
                start.elapsed()
            })
        };
        let time = std::thread::scope(|scope| {
            let other = (threads > 1).then(|| scope.spawn(|| work(1)));
            work(0) + other.map_or(Duration::ZERO, |other| other.join().unwrap())
        });
        turn += count;
        time / threads
    })
}

fn over_hyper(service: impl Server, input: &Input, status: StatusCode) -> Run {
    let mut wire: Vec<u8> = format!("POST {} HTTP/1.1\r\n", input.path).into();
    HEADERS
        .iter()
        .for_each(|(name, value)| write!(wire, "{name}: {value}\r\n").unwrap());
    write!(wire, "content-length: {}\r\n\r\n", input.body(0).len()).unwrap();
    wire.extend(input.body(0));

    let service = service.map_request(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer(0));
        request.map(Body::new)
    });
    let runtime = runtime();
    let (mut client, server) = tokio::io::duplex(64 << 10);
    runtime.spawn(async move {
        _ = http1::Builder::new()
            .serve_connection(TokioIo::new(server), TowerToHyperService::new(service))
            .await
    });
    Box::new(move |count| {
        runtime.block_on(async {
            let mut reply = [0; 1024];
            let start = Instant::now();
            for _ in 0..count {
                client.write_all(&wire).await.unwrap();
                let len = client.read(&mut reply).await.unwrap();
                assert_eq!(&reply[..len][9..12], status.as_str().as_bytes());
            }
            start.elapsed()
        })
    })
}
