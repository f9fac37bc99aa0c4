//! Caps on calls in flight.

use axum::body::Body;
use futures_util::{future::join_all, stream};
use http_body_util::BodyExt;
use mcp_rate_limit::Rule;

use crate::support::*;

fn capped(cap: u32) -> App {
    App::of(roomy().rule(Rule::new("busy").max_in_flight(cap)))
}

/// The layer does not read a GET's body, so the echo makes it the response's stream.
fn streaming(body: Body) -> axum::extract::Request {
    bodiless("GET", "/mcp").map(|_| body)
}

#[tokio::test]
async fn of_ten_at_once_two_run() {
    let app = capped(2);
    let responses = join_all((0..10).map(|_| app.start(rpc("subscriptions/listen")))).await;
    assert_eq!(
        responses
            .iter()
            .filter(|response| response.as_ref().unwrap().status() == 200)
            .count(),
        2
    );
    let reply = app.send(call("t")).await;
    assert_eq!((reply.wait(), reply.rule()), (1, "busy".to_owned()));
    assert_eq!(
        app.statuses([call("t").by("1.1.1.1"), bodiless("DELETE", "/mcp")])
            .await,
        [200, 200]
    );
}

#[tokio::test]
async fn slot_is_freed_once_when_a_stream_ends_fails_or_is_dropped() {
    let app = capped(1);
    for last in [None, Some(Err(std::io::Error::other("cut")))] {
        let frames = stream::iter([Ok("data: 1\n\n")].into_iter().chain(last));
        let mut body = app
            .start(streaming(Body::from_stream(frames)))
            .await
            .unwrap()
            .into_body();
        body.frame().await.unwrap().unwrap();
        assert_eq!(app.status(call("t")).await, 429);
        body.frame().await;

        let next = app.start(streaming(stalled("x"))).await.unwrap();
        assert_eq!(next.status(), 200);
        drop(body);
        assert_eq!(app.status(call("t")).await, 429);
        drop(next);
        assert_eq!(app.status(call("t")).await, 200);
    }
}

#[tokio::test]
async fn each_call_of_a_batch_takes_a_slot() {
    let app = capped(3);
    let _running = app.start(batch(2)).await.unwrap();
    assert_eq!(app.statuses([batch(2), batch(1)]).await, [429, 200]);
    assert_eq!(app.send(batch(4)).await.header("retry-after"), None);
}
