//! The requests that are timed.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    pin::Pin,
    task::{Context, Poll},
};

use axum::{body::Body, extract::ConnectInfo};
use base64::Engine;
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, Uri};
use http_body::{Frame, SizeHint};
use serde_json::{Value, json};

/// A kind of request. Its bodies take turns.
#[derive(Clone)]
pub(crate) struct Input {
    pub(crate) path: &'static str,
    pub(crate) bodies: Vec<&'static [u8]>,
    pub(crate) frame_size: usize,
    pub(crate) callers: u32,
    /// Adds what an auth layer or a proxy would.
    pub(crate) dress: fn(&mut Request<Body>),
    /// What the server answers, where the case reads that.
    pub(crate) answer: Option<&'static Answer>,
}

pub(crate) struct Answer {
    pub(crate) content_type: &'static str,
    pub(crate) body: String,
    /// What the handler reports through `CallCost`.
    pub(crate) tokens: Option<u64>,
}

impl Answer {
    pub(crate) fn json(body: String) -> Self {
        Self {
            content_type: "application/json",
            body,
            tokens: None,
        }
    }

    pub(crate) fn events(body: String) -> Self {
        Self {
            content_type: "text/event-stream",
            ..Self::json(body)
        }
    }
}

/// A response with about `len` bytes of text, and with these further members in its result.
pub(crate) fn result(len: usize, members: &str) -> String {
    let text = json!("One line of a \"result\".\n".repeat(len / 28));
    let content = format!(r#""content":[{{"type":"text","text":{text}}}]"#);
    format!(r#"{{"jsonrpc":"2.0","id":17,"result":{{{content},{members}}}}}"#)
}

pub(crate) const REPORT: &str = r#""_meta":{"mcp-rate-limit/cost":{"tokens":7}}"#;

impl Input {
    pub(crate) fn new(bodies: impl IntoIterator<Item = String>) -> Self {
        let bodies = bodies
            .into_iter()
            .map(|body| body.leak().as_bytes())
            .collect();
        Self {
            path: "/mcp",
            bodies,
            frame_size: usize::MAX,
            callers: 1,
            dress: |_| {},
            answer: None,
        }
    }

    pub(crate) fn in_frames(self) -> Self {
        Self {
            frame_size: 16 << 10,
            ..self
        }
    }

    pub(crate) fn dressed(&self, dress: fn(&mut Request<Body>)) -> Self {
        Self {
            dress,
            ..self.clone()
        }
    }

    pub(crate) fn answered(&self, answer: Answer) -> Self {
        Self {
            answer: Some(Box::leak(Box::new(answer))),
            ..self.clone()
        }
    }

    pub(crate) fn body(&self, turn: u32) -> &'static [u8] {
        self.bodies[turn as usize % self.bodies.len()]
    }

    pub(crate) fn request(&self, turn: u32) -> Request<Body> {
        let mut request = Request::new(Body::new(Frames {
            rest: self.body(turn),
            size: self.frame_size,
        }));
        *request.method_mut() = http::Method::POST;
        *request.uri_mut() = Uri::from_static(self.path);
        for (name, value) in HEADERS {
            request.headers_mut().insert(
                HeaderName::from_static(name),
                HeaderValue::from_static(value),
            );
        }
        request
            .headers_mut()
            .insert(http::header::CONTENT_LENGTH, self.body(turn).len().into());
        request.extensions_mut().insert(peer(turn % self.callers));
        (self.dress)(&mut request);
        request
    }
}

pub(crate) const HEADERS: [(&str, &str); 4] = [
    ("host", "mcp.example.com"),
    ("content-type", "application/json"),
    ("accept", "application/json, text/event-stream"),
    ("mcp-protocol-version", "2025-11-25"),
];

pub(crate) fn peer(caller: u32) -> ConnectInfo<SocketAddr> {
    ConnectInfo((Ipv4Addr::from_bits(0x0b00_0000 + caller), 4000).into())
}

struct Frames {
    rest: &'static [u8],
    size: usize,
}

impl http_body::Body for Frames {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let (frame, rest) = self.rest.split_at(self.size.min(self.rest.len()));
        self.rest = rest;
        Poll::Ready((!frame.is_empty()).then(|| Ok(Frame::data(Bytes::from_static(frame)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.rest.len() as u64)
    }
}

pub(crate) fn call(arguments: &Value) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":17,"method":"tools/call","params":{{"name":"search","arguments":{arguments}}}}}"#
    )
}

/// In rmcp's order, with the name after the arguments.
pub(crate) fn call_name_last(arguments: &Value) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":17,"method":"tools/call","params":{{"arguments":{arguments},"name":"search"}}}}"#
    )
}

/// In the TypeScript clients' order, with the id after the arguments.
pub(crate) fn call_id_last(arguments: &Value) -> String {
    format!(
        r#"{{"method":"tools/call","params":{{"name":"search","arguments":{arguments}}},"jsonrpc":"2.0","id":17}}"#
    )
}

/// In an order that no official client uses, and the worst for this crate.
pub(crate) fn call_method_last(arguments: &Value) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":17,"params":{{"name":"search","arguments":{arguments}}},"method":"tools/call"}}"#
    )
}

/// Makes a call of 300 bytes.
pub(crate) fn small() -> Value {
    json!({
        "query": "how sliding windows differ from token buckets in rate limiters",
        "limit": 10,
        "safe": true,
        "filters": { "language": "en", "after": "2026-01-01", "sites": ["docs.example.com", "blog.example.org", "example.net"] },
    })
}

pub(crate) fn source_code() -> Value {
    let line = "fn greet(name: &str) -> String {\n    // Says hello.\n    let text = format!(\"Hello, {name}!\");\n    text.trim().to_owned()\n}\n\n";
    json!({ "path": "src/greet.rs", "content": line.repeat(64_000 / (line.len() + 8)) })
}

pub(crate) fn small_objects() -> Value {
    let row = |at: u32| json!({ "id": at, "name": format!("item {at}"), "price": f64::from(at) * 0.25, "tags": ["a", "b"] });
    json!({ "rows": (0..1040).map(row).collect::<Vec<Value>>() })
}

pub(crate) fn base64() -> Value {
    let bytes: Vec<u8> = (0..786_432_u32)
        .map(|at| (at.wrapping_mul(2_654_435_761) >> 24) as u8)
        .collect();
    json!({ "image": base64::engine::general_purpose::STANDARD.encode(bytes) })
}

/// Python's `json` escapes every character outside ASCII.
pub(crate) fn escaped_prose() -> String {
    call(&json!({ "text": "Le café d'à côté était fermé. ".repeat(1300) }))
        .replace('é', "\\u00e9")
        .replace('à', "\\u00e0")
}

/// The body that takes longest to read: 4 MiB of tiny values before the method.
pub(crate) fn crafted() -> String {
    call_method_last(&json!({ "rows": vec![json!({ "": [] }); 524_000] }))
}

pub(crate) fn batch(len: usize) -> String {
    format!("[{}]", vec![call(&small()); len].join(","))
}

/// Every body that the official clients were recorded sending.
pub(crate) fn recorded() -> Vec<String> {
    let body = |line: &str| {
        Some(
            serde_json::from_str::<Value>(line).ok()?["body"]
                .as_str()?
                .to_owned(),
        )
    };
    include_str!("../../tests/data/client-requests.jsonl")
        .lines()
        .filter_map(body)
        .filter(|body| !body.is_empty())
        .collect()
}
