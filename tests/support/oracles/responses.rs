//! What a response settles.

use std::convert::Infallible;

use axum::body::Body;
use http::{Request, Response, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use mcp_rate_limit::{Builder, Caller, Count, Key, RequestBody, Rule};
use tower::{Layer, ServiceExt, service_fn};

use super::{PLENTY, block_on, build, endpoint, in_frames, json::Json, used};

const RESERVED: u64 = 10;
const JSON: &str = "application/json";
const SSE: &str = "text/event-stream";

/// Events that come before a result. Those that look like a result must not be taken for one.
const OTHER_EVENTS: &str = r#": {"id":7,"result":{"isError":true}}
id: 0
retry: 3000
data:

event: other
data: {"id":7,"result":{"_meta":{"mcp-rate-limit/cost":{"tokens":777}}}}

data: {"method":"notifications/message","params":{"id":7,"error":{"code":-32603}}}

data: {"id":7,"method":"elicitation/create","params":{"result":{}}}

data: {"id":7,"result":{"cut short":[

"#;

/// Any response reaches the caller unchanged, and settles the same however it is cut into frames.
/// A well-formed one settles by its own report and outcome, as JSON and as an event.
pub(crate) fn response(bytes: &[u8], frame_sizes: &[usize]) {
    let lone_event = [b"event: message\r\ndata: ", bytes, b"\r\n\r\n"].concat();
    let later_event = [b"data: \nid: 0\n\nid: 1\ndata: ", bytes, b"\n\n"].concat();
    let streams = [bytes, &lone_event, &later_event].map(|stream| (SSE, stream));
    for (content_type, bytes) in [(JSON, bytes)].into_iter().chain(streams) {
        let whole = settled(content_type, bytes, &[]);
        assert_eq!(
            settled(content_type, bytes, frame_sizes),
            whole,
            "{content_type}"
        );
    }
    let Some(expected) = Json::parse(bytes).as_ref().and_then(expected_usage) else {
        return;
    };
    assert_eq!(settled(JSON, bytes, frame_sizes), expected);
    let lines = str::from_utf8(bytes).unwrap().split(['\r', '\n']);
    let data: String = lines
        .map(|line| format!("data: {line}\n: comment\n"))
        .collect();
    for line_end in ["\n", "\r\n", "\r"] {
        let stream = format!("{OTHER_EVENTS}event: message\n{data}\n").replace('\n', line_end);
        assert_eq!(
            settled(SSE, stream.as_bytes(), frame_sizes),
            expected,
            "{stream:?}"
        );
    }
}

/// The usage after one call of a rule that settles, and of rules that count `served` and `successes`.
fn settled(content_type: &'static str, bytes: &[u8], frame_sizes: &[usize]) -> [u64; 3] {
    let rule = |name| Rule::new(name).tool("t").key(Key::Global).quota(PLENTY);
    let endpoint = endpoint("/mcp")
        .rule(rule("tokens").cost("t", RESERVED as u32).settle())
        .rule(rule("served").count(Count::Served))
        .rule(rule("successes").count(Count::Successes));
    let layer = build(Builder::default().endpoint(endpoint));
    let (owned, sizes) = (bytes.to_vec(), frame_sizes.to_vec());
    let server = service_fn(move |_: Request<RequestBody<Body>>| {
        let response = Response::builder().header(CONTENT_TYPE, content_type);
        let response = response.body(in_frames(owned.clone(), &sizes)).unwrap();
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let call = r#"{"id":7,"method":"tools/call","params":{"name":"t"}}"#;
    let request = Request::post("/mcp").body(Body::from(call)).unwrap();
    block_on(async {
        let response = layer.layer(server).oneshot(request).await.unwrap();
        assert_eq!(response.collect().await.unwrap().to_bytes(), bytes);
        let usage = layer.handle().usage(&Caller::global()).await.unwrap();
        ["tokens", "served", "successes"].map(|rule| used(&usage, rule))
    })
}

/// `None` unless this is one response to the call, whose members leave no doubt.
fn expected_usage(message: &Json) -> Option<[u64; 3]> {
    let is_response = message.get("id")?.number()? == 7.0 && message.get("method").is_none();
    if !is_response || has_repeated_member(message) {
        return None;
    }
    match (message.get("result"), message.get("error")) {
        (Some(result), None) => {
            let report = result
                .get("_meta")
                .and_then(|meta| meta.get("mcp-rate-limit/cost"));
            let units = report.and_then(|report| report.get("tokens")?.number());
            let units = units.filter(|&units| units >= 0.0).map(f64::ceil);
            let is_error = result
                .get("isError")
                .is_some_and(|flag| flag.is_literal("true"));
            let tokens = units.map_or(RESERVED, |units| units as u64);
            let is_within_bounds = tokens <= u32::MAX.into()
                && report.is_none_or(|report| report.members().len() <= 256);
            is_within_bounds.then_some([tokens, 1, u64::from(!is_error)])
        }
        (None, Some(error @ Json::Object(_))) => {
            let is_internal = error.get("code").and_then(Json::number) == Some(-32603.0);
            Some([RESERVED, u64::from(!is_internal), 0])
        }
        _ => None,
    }
}

fn has_repeated_member(json: &Json) -> bool {
    let members = json.members();
    members.iter().enumerate().any(|(at, (key, value))| {
        members[..at].iter().any(|(earlier, _)| earlier == key) || has_repeated_member(value)
    })
}
