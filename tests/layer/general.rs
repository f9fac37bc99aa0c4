//! The quota for paths outside every endpoint.

use mcp_rate_limit::{Quota, Rule};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn general_quota_is_apart_from_endpoints_and_reads_no_body() {
    let app = App::with(policy(calls(1)).general(Quota::per_minute(2)));
    assert_eq!(
        app.start(
            post(stalled("{"))
                .at("/upload")
                .header("content-encoding", "gzip")
        )
        .await
        .unwrap()
        .status(),
        200
    );
    assert_eq!(
        app.statuses([bodiless("DELETE", "/a"), bodiless("GET", "/b"), call("t")])
            .await,
        [200, 429, 200]
    );
}

#[tokio::test]
async fn general_rules_match_on_the_head() {
    let login = Rule::new("login")
        .when(|head| head.uri.path() == "/token")
        .quota(Quota::per_minute(1));
    let app = App::with(policy(mcp()).general_rule(login).block(["1.1.1.1"]));
    let requests = ["/token", "/token", "/health"].map(|path| bodiless("POST", path));
    assert_eq!(app.statuses(requests).await, [200, 429, 200]);
    assert_eq!(
        app.status(bodiless("GET", "/health").by("1.1.1.1")).await,
        403
    );
}

#[tokio::test(start_paused = true)]
async fn general_refusal_is_json_only_where_accept_asks_for_it() {
    let app = App::with(policy(mcp()).general(Quota::per_minute(1)));
    app.send(bodiless("GET", "/")).await;
    let message = "Rate limit exceeded. Retry in 60 seconds.";
    for accept in [
        "application/json",
        "text/html, Application/Problem+JSON;q=0.5",
    ] {
        assert_eq!(
            app.send(bodiless("GET", "/").header("accept", accept))
                .await
                .json(),
            json!({ "error": "rate_limit_exceeded", "message": message, "retry_after": 60, "limit": 1, "period": 60, "rule": "general" })
        );
    }
    for accept in ["*/*", "text/html", "application/json; q=0"] {
        let reply = app
            .send(bodiless("GET", "/").header("accept", accept))
            .await;
        assert_eq!(
            (reply.status, reply.wait(), reply.text()),
            (429, 60, &*format!("{message}\n"))
        );
        assert_eq!(
            reply.header("content-type"),
            Some("text/plain; charset=utf-8")
        );
    }
}
