//! Requests that real servers ran as tool calls, and that the official clients sent.

use base64::Engine;
use http::Request;
use mcp_rate_limit::{RateLimitInfo, Rule};
use serde::Deserialize;
use std::collections::BTreeMap;

use crate::support::{frames::in_frames, *};

#[derive(Deserialize)]
struct ToolCall {
    name: String,
    method: String,
    target: String,
    headers: Vec<(String, String)>,
    body_base64: String,
    frame_size: Option<usize>,
    calls: u64,
    costly_calls: u64,
    ordinary: bool,
}

#[tokio::test]
async fn whatever_a_server_ran_is_charged_or_not_forwarded() {
    let cases: Vec<ToolCall> = include_str!("../data/tool-calls.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    // A target that `http::Uri` rejects never reaches a layer.
    let cases: Vec<ToolCall> = cases
        .into_iter()
        .filter(|case| case.target != "%2Fmcp")
        .collect();
    assert_eq!(cases.len(), 146);
    for case in &cases {
        let body = base64::engine::general_purpose::STANDARD
            .decode(&case.body_base64)
            .unwrap();
        let cuts = (1..body.len().min(130)).map(|first| vec![first, 0, usize::MAX]);
        for sizes in cuts.chain([
            vec![case.frame_size.unwrap_or(usize::MAX)],
            vec![1],
            vec![7, 2],
        ]) {
            for has_tool_rule in [false, true] {
                let endpoint = if has_tool_rule {
                    roomy().rule(Rule::new("costly").tool("costly").quota(PLENTY))
                } else {
                    roomy()
                };
                let request = Request::builder()
                    .method(&*case.method)
                    .uri(&case.target)
                    .body(in_frames(body.clone(), &sizes))
                    .unwrap();
                let request = case.headers.iter().fold(request, |request, (name, value)| {
                    request.header(name, value)
                });
                let reply = App::with(policy(endpoint).max_callers(1).expose_usage(true))
                    .send(request)
                    .await;
                if reply.status != 200 {
                    assert!(
                        !case.ordinary,
                        "{} got {} in frames of {sizes:?}",
                        case.name, reply.status
                    );
                    continue;
                }
                let info: &RateLimitInfo = reply.extensions.get().expect(&case.name);
                let used = |rule| {
                    info.usage
                        .iter()
                        .find(|usage| usage.rule == rule)
                        .map_or(0, |usage| usage.used)
                };
                assert_eq!(reply.body, body, "{}", case.name);
                assert!(
                    used("mcp_tool_calls") >= case.calls,
                    "{} in frames of {sizes:?}",
                    case.name
                );
                assert!(
                    !has_tool_rule || used("costly") >= case.costly_calls,
                    "{} in frames of {sizes:?}",
                    case.name
                );
            }
        }
    }
}

#[derive(Deserialize)]
struct ClientRequest {
    client: String,
    flow: String,
    method: String,
    headers: BTreeMap<String, String>,
    body: String,
}

#[tokio::test]
async fn every_clients_flows_pass_whole_under_the_default_limits() {
    for sizes in [&[usize::MAX][..], &[1], &[5, 0, 31]] {
        let mut flows = BTreeMap::new();
        for line in include_str!("../data/client-requests.jsonl").lines() {
            let sent: ClientRequest = serde_json::from_str(line).unwrap();
            let app = flows
                .entry((sent.client, sent.flow))
                .or_insert_with(|| App::of(mcp()));
            let request =
                bodiless(&sent.method, "/mcp").map(|_| in_frames(sent.body.clone(), sizes));
            let reply = app
                .send(sent.headers.iter().fold(request, |request, (name, value)| {
                    request.header(name, value)
                }))
                .await;
            assert_eq!((reply.status, reply.text()), (200, &*sent.body), "{line}");
        }
        assert!(flows.len() > 20);
    }
}
