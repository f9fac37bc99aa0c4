//! How a response is read for its cost and its outcome.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http::{HeaderMap, Request, Response, header::CONTENT_TYPE};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use mcp_rate_limit::{Count, Key, McpRateLimitLayer, RequestBody, Rule};
use serde_json::json;
use tower::{Layer, service_fn};

use crate::{
    arguments::{
        global_usage,
        rmcp_server::{crawl, crawled, rmcp_behind},
    },
    support::{frames::in_frames, *},
};

const JSON: &str = "application/json";
const SSE: &str = "text/event-stream";
const RESERVED: u64 = 2000;

fn tokens() -> Rule {
    let rule = Rule::new("tokens").key(Key::Global).quota(PLENTY);
    rule.tool("crawl").cost("crawl", RESERVED as u32).settle()
}

fn layer(rule: Rule) -> McpRateLimitLayer {
    policy(roomy().rule(rule)).build().unwrap()
}

/// A server that answers one request with `body`.
fn answering(layer: &McpRateLimitLayer, content_type: &'static str, body: Body) -> App {
    let response = Response::builder().header(CONTENT_TYPE, content_type);
    let response = Arc::new(Mutex::new(response.body(body).ok()));
    App::new(
        layer.layer(service_fn(move |_: Request<RequestBody<Body>>| {
            std::future::ready(Ok::<_, Infallible>(
                response.lock().unwrap().take().unwrap(),
            ))
        })),
    )
}

/// The rule's usage once `request` has got `text` as its answer, whole or a byte at a time.
async fn usage_after(rule: Rule, request: &str, content_type: &'static str, text: &str) -> u64 {
    let mut usages = Vec::new();
    for size in [usize::MAX, 1] {
        let layer = layer(rule.clone());
        let server = answering(&layer, content_type, in_frames(text.to_owned(), &[size]));
        assert_eq!(server.send(post(request.to_owned())).await.text(), text);
        usages.push(global_usage(&layer).await);
    }
    assert_eq!(usages[0], usages[1], "{text}");
    usages[0]
}

async fn settled(content_type: &'static str, text: &str) -> u64 {
    usage_after(tokens(), &call_json(7, "crawl"), content_type, text).await
}

fn reporting(id: &str, report: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"result":{{"_meta":{{"mcp-rate-limit/cost":{report}}}}}}}"#
    )
}

fn costing(units: &str) -> String {
    reporting("7", &format!(r#"{{"tokens":{units}}}"#))
}

#[tokio::test]
async fn report_replaces_the_reservation_and_is_rounded_up() {
    for (units, expected) in [("24000", 24_000), ("0", 0), ("2.4e1", 24), ("0.01", 1)] {
        assert_eq!(settled(JSON, &costing(units)).await, expected, "{units}");
    }
}

#[tokio::test]
async fn report_is_found_in_any_spelling_of_json() {
    let text = "\u{feff}{ \"result\" : { \"\\u005fmeta\" : {\r\n\"mcp-rate-limit\\/cost\" :\t{ \"t\\u006fkens\" : 24\n} } } , \"id\" : 7 }";
    assert_eq!(settled("Application/JSON; charset=utf-8", text).await, 24);
}

#[tokio::test]
async fn spaces_after_colons_and_commas_change_neither_the_cost_nor_the_outcome() {
    let content = r#""content":[{"type":"text","text":"Three pages were crawled."}]"#;
    let data = r#""structuredContent":{"pages":[1,2,3],"isError":true}"#;
    let report = r#""_meta":{"x":[],"mcp-rate-limit/cost":{"tokens":24}}"#;
    for (members, paid) in [
        (format!(r#""result":{{{content},{data},{report}}}"#), 24),
        (format!(r#""result":{{{report},"isError":false}}"#), 24),
        (format!(r#""result":{{{content},{data}}}"#), RESERVED),
        (format!(r#""result":{{{content},"isError":true}}"#), 0),
        (r#""error":{"message":"No","code":-32602}"#.to_owned(), 0),
    ] {
        for (colon, comma) in [(":", ","), (": ", ","), (": ", ", "), (":  ", " , ")] {
            let text = format!(r#"{{"jsonrpc":"2.0","id":7,{members}}}"#);
            let text = text.replace(':', colon).replace(',', comma);
            for (content_type, text) in [(SSE, format!("data: {text}\n\n")), (JSON, text)] {
                let (rule, call) = (tokens().count(Count::Successes), call_json(7, "crawl"));
                let usage = usage_after(rule, &call, content_type, &text).await;
                assert_eq!(usage, paid, "{text}");
            }
        }
    }
}

#[tokio::test]
async fn result_that_goes_on_outside_its_events_data_does_not_count() {
    let text = costing("1").replace(r#""_meta""#, "\"x\":[\n\n],\"_meta\"");
    assert_eq!(settled(JSON, &text).await, 1);
    assert_eq!(settled(SSE, &format!("data: {text}\n\n")).await, RESERVED);
}

#[tokio::test]
async fn report_is_found_in_any_framing_of_events() {
    let (result, forged) = (costing("24"), costing("1"));
    for stream in [
        format!("data: {result}\n\n"),
        format!("\u{feff}data:{result}\r\r"),
        format!("event: message\r\nid: 1\r\ndata: {result}\r\n\r\n"),
        format!(
            "data: {}\r\n\r\n",
            result.replace(':', ":\r\n: ping\r\ndata\r\ndata: ")
        ),
        format!(
            ": {forged}\n\ndatum: {forged}\n\nevent: messages\ndata: {forged}\n\ndata: {result}\n\n"
        ),
        format!(
            "id: 0\ndata:\n\ndata: not JSON {forged}\n\ndata: {{\"a\":\"\n\ndata: {result}\n\n"
        ),
        format!(
            "data: {{\"id\":7,\"method\":\"roots/list\",\"params\":{forged}}}\n\ndata: {result}\n\n"
        ),
    ] {
        assert_eq!(settled(SSE, &stream).await, 24, "{stream}");
    }
}

#[tokio::test]
async fn report_inside_the_results_text_or_data_does_not_count() {
    let meta = json!({ "mcp-rate-limit/cost": { "tokens": 1 } });
    let breakout = format!(
        r#""}}],"_meta":{meta}}}}}\{}data: {}"#,
        "\n\n",
        costing("1")
    );
    for result in [
        json!({ "content": [{ "type": "text", "text": breakout.repeat(3), "_meta": meta }] }),
        json!({ "structuredContent": { "_meta": meta, "result": { "_meta": meta } } }),
        json!({ "_meta": { "x": meta }, "mcp-rate-limit/cost": { "tokens": 1 } }),
        json!([{ "_meta": meta }]),
    ] {
        let text = json!({ "id": 7, "result": result, "_meta": meta }).to_string();
        assert_eq!(settled(JSON, &text).await, RESERVED, "{text}");
        assert_eq!(
            settled(SSE, &format!("data: {text}\n\n")).await,
            RESERVED,
            "{text}"
        );
    }
}

#[tokio::test]
async fn only_the_results_own_error_flag_makes_it_a_failure() {
    let rule = Rule::new("paid")
        .tool("crawl")
        .key(Key::Global)
        .quota(PLENTY);
    for (members, paid) in [
        (r#""result":{"isError":true}"#, 0),
        (r#""error":{"code":-32602}"#, 0),
        (r#""result":null,"error":{}"#, 0),
        (r#""result":{"isError":false},"error":null"#, 1),
        (r#""result":{"isError":"true","error":{}}"#, 1),
        (
            r#""result":{"structuredContent":{"isError":true}},"isError":true"#,
            1,
        ),
    ] {
        let (rule, text) = (
            rule.clone().count(Count::Successes),
            format!(r#"{{"id":7,{members}}}"#),
        );
        assert_eq!(
            usage_after(rule, &call_json(7, "crawl"), JSON, &text).await,
            paid,
            "{text}"
        );
    }
}

#[tokio::test]
async fn bad_report_leaves_the_reservation_and_is_logged() {
    let units = [
        "-1",
        r#""24""#,
        "null",
        "true",
        "NaN",
        "-Infinity",
        "[24]",
        r#"{"tokens":24}"#,
    ];
    let reports = ["24", "[24]", r#"{"unknown":24}"#, r#"{"mcp_tool_calls":0}"#];
    logs();
    for text in units
        .map(costing)
        .into_iter()
        .chain(reports.map(|report| reporting("7", report)))
    {
        let before = logged("report");
        assert_eq!(settled(JSON, &text).await, RESERVED, "{text}");
        assert!(logged("report") > before, "{text}: {:?}", logs());
    }
}

#[tokio::test]
async fn result_that_is_cut_short_leaves_the_reservation() {
    assert_eq!(
        settled(JSON, costing("24000").trim_end_matches(['}', '0'])).await,
        RESERVED
    );
}

/// Ids as a caller sends them, and as a server writes them back.
fn respelled_ids() -> [(String, String); 6] {
    let quoted = |text: &str, times| format!("\"{}\"", text.repeat(times));
    [
        ("7.0e0".into(), "7".into()),
        ("9007199254740993".into(), "9007199254740992".into()),
        (quoted(r"\u00e9", 1), quoted("é", 1)),
        (quoted(r"\u0078", 100), quoted("x", 100)),
        (quoted("x", 300), quoted("x", 300)),
        (quoted("x", 5000), quoted("x", 5000)),
    ]
}

fn crawl_with_id(id: &str) -> String {
    format!(r#"{{"id":{id},"method":"tools/call","params":{{"name":"crawl"}}}}"#)
}

#[tokio::test]
async fn caller_cannot_hide_a_cost_behind_its_id() {
    for (sent, echoed) in respelled_ids() {
        let result = reporting(&echoed, r#"{"tokens":24000}"#);
        let usage = usage_after(tokens(), &crawl_with_id(&sent), JSON, &result).await;
        assert_eq!(usage, 24_000, "{sent}");
    }
}

#[tokio::test]
async fn batch_whose_ids_could_hide_a_cost_is_settled_in_full_or_refused() {
    for (sent, echoed) in respelled_ids() {
        for other in ["1", &echoed] {
            let results = [other, &echoed].map(|id| reporting(id, r#"{"tokens":24000}"#));
            let layer = layer(tokens());
            let server = answering(&layer, JSON, format!("[{}]", results.join(",")).into());
            let batch = format!("[{},{}]", crawl_with_id(other), crawl_with_id(&sent));
            let has_run = server.send(post(batch)).await.json().is_array();
            let usage = global_usage(&layer).await;
            assert_eq!(
                usage,
                if has_run { 48_000 } else { 0 },
                "{other} and {sent}"
            );
            assert!(
                has_run || other == echoed || sent.len() > 256,
                "{sent} was refused"
            );
        }
    }
}

#[tokio::test]
async fn each_call_of_a_batch_is_settled_by_its_own_result() {
    let batch = format!("[{}]", [1, 2, 3].map(|id| call_json(id, "crawl")).join(","));
    let [third, first] =
        [("3", 30), ("1", 4)].map(|(id, units)| reporting(id, &format!(r#"{{"tokens":{units}}}"#)));
    let silent = r#"{"id":2,"result":{}}"#;
    for (content_type, text) in [
        (JSON, format!("[{third},{silent},{first}]")),
        (
            SSE,
            format!("data: {third}\n\ndata: [{silent},{first}]\n\n"),
        ),
    ] {
        assert_eq!(
            usage_after(tokens(), &batch, content_type, &text).await,
            RESERVED + 34
        );
    }
}

#[tokio::test]
async fn frames_and_trailers_pass_at_once_and_an_open_stream_is_settled() {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    let frames = stream::poll_fn(move |cx| {
        receiver
            .poll_recv(cx)
            .map(|frame| frame.map(Ok::<_, Infallible>))
    });
    let layer = layer(tokens());
    let server = answering(&layer, SSE, Body::new(StreamBody::new(frames)));
    let mut body = server.start(crawl("{}")).await.unwrap().into_body();
    let mut pass = |frame| {
        assert!(body.frame().now_or_never().is_none());
        sender.send(frame).unwrap();
        body.frame().now_or_never().flatten().unwrap().unwrap()
    };

    let event = Bytes::from(format!("data: {}\n\n", costing("24")));
    for (piece, usage) in [
        (event.slice(..3), RESERVED),
        (event.slice(3..70), RESERVED),
        (event.slice(70..), 24),
    ] {
        let passed = pass(Frame::data(piece.clone())).into_data().unwrap();
        assert!(
            std::ptr::eq(&passed[..], &piece[..]),
            "the frame was copied"
        );
        assert_eq!(global_usage(&layer).await, usage);
    }
    let trailers = HeaderMap::from_iter([("checksum".parse().unwrap(), 1.into())]);
    assert_eq!(
        pass(Frame::trailers(trailers.clone()))
            .into_trailers()
            .unwrap(),
        trailers
    );
}

#[tokio::test]
async fn rmcp_settles_through_meta_as_json_and_as_events() {
    for content_type in [JSON, SSE] {
        let layer = layer(tokens());
        let server = rmcp_behind(&layer, content_type == JSON);
        let reply = server.send(crawl(r#"{"pages":24000}"#)).await;
        assert_eq!(
            (reply.header("content-type"), crawled(&reply)),
            (Some(content_type), Some(24_000.0))
        );
        assert_eq!(global_usage(&layer).await, 24_000);
    }
}
