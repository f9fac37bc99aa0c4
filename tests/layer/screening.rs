//! Large bodies from callers who cannot pay, and bodies that wait.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
};

use axum::{body::Body, extract::Request};
use bytes::Bytes;
use futures_util::{StreamExt, poll, stream};
use mcp_rate_limit::{Caller, Key, RequestBody, Rule};
use tower::{Layer, Service, limit::ConcurrencyLimitLayer, service_fn};

use crate::support::{frames::in_frames, rig::*, *};

/// A call in the order of the TypeScript and Python clients, with its id last.
fn large_call(len: usize) -> String {
    let text = "x".repeat(len);
    format!(
        r#"{{"method":"tools/call","params":{{"name":"t","arguments":{{"text":"{text}"}}}},"jsonrpc":"2.0","id":41}}"#
    )
}

/// Bytes, and a way to tell whether anything still holds them.
fn watched(text: String) -> (Bytes, Weak<[u8]>) {
    let owner: Arc<[u8]> = text.into_bytes().into();
    let watch = Arc::downgrade(&owner);
    (Bytes::from_owner(owner), watch)
}

fn is_held(watch: &Weak<[u8]>) -> bool {
    watch.strong_count() > 0
}

#[tokio::test(start_paused = true)]
async fn spent_callers_stalled_uploads_are_not_held_and_harm_nobody() {
    let app = App::of(calls(1));
    let mut uploads = Vec::new();
    for peer in 0..9 {
        app.send(call("t").by_ip([1, 1, 1, peer])).await;
        for _ in 0..8 {
            let (start, watch) = watched(large_call(4 << 20)[..(4 << 20) - 1].to_owned());
            let mut upload = Box::pin(app.send(post(stalled(start)).by_ip([1, 1, 1, peer])));
            assert!(poll!(&mut upload).is_pending() && !is_held(&watch));
            uploads.push(upload);
        }
    }
    assert_eq!(
        app.status(post(in_frames(large_call(100_000), &[30_000, 0])))
            .await,
        200
    );
}

#[tokio::test(start_paused = true)]
async fn discarded_body_is_answered_under_its_id() {
    let reply = App::of(calls(0))
        .send(post(in_frames(large_call(1 << 20), &[30_000, 0])))
        .await;
    assert_eq!((reply.status, &reply.json()["id"]), (429, &41.into()));
}

#[tokio::test(start_paused = true)]
async fn spent_caller_is_refused_before_100_continue() {
    let untouchable = stream::poll_fn(|_| -> Poll<Option<Result<Bytes, Infallible>>> {
        panic!("the body was polled")
    });
    let request = post(Body::from_stream(untouchable)).header("content-length", "1000000");
    assert_eq!(
        App::of(calls(0))
            .status(request.header("expect", "100-continue"))
            .await,
        429
    );
}

#[tokio::test(start_paused = true)]
async fn spent_caller_can_send_a_large_answer_to_the_server() {
    let answer = format!(
        r#"{{"jsonrpc":"2.0","id":1,"result":{{"data":"{}"}}}}"#,
        "x".repeat(1 << 20)
    );
    let reply = App::of(calls(0))
        .send(post(in_frames(answer.clone(), &[30_000, 0])))
        .await;
    assert_eq!((reply.status, reply.text()), (200, &*answer));
}

#[tokio::test(start_paused = true)]
async fn spent_callers_crafted_body_is_not_parsed() {
    // A parser would find the fault at its end, and answer 400.
    let crafted = || post(format!(r#"{{"params":{}"#, "[".repeat(1 << 20)));
    assert_eq!(App::of(calls(1)).status(crafted()).await, 400);
    assert_eq!(App::of(calls(0)).status(crafted()).await, 429);
}

#[tokio::test(start_paused = true)]
async fn bodies_that_only_start_as_control_traffic_are_parsed_up_to_a_bound() {
    let app = App::with(policy(calls(0)).max_upload_bytes_per_ip(3 << 20));
    let lie = || {
        post(
            large_call(1 << 20)
                .replacen('{', r#"{"result":{},"#, 1)
                .replacen(r#""method":"tools/call","#, "", 1)
                .replace(r#""id":41"#, r#""id":41,"method":"tools/call""#),
        )
    };
    let mut parsed = 0;
    for _ in 0..9 {
        let reply = app.send(lie()).await;
        assert_eq!(reply.status, 429);
        parsed += u32::from(!reply.text().contains("large requests have been refused"));
    }
    assert!(parsed <= 3, "{parsed}");
    assert_eq!(app.status(cancellation(1)).await, 200);
}

#[tokio::test(start_paused = true)]
async fn bounds_on_uploads_follow_the_endpoints_key() {
    let app = App::of(mcp().key(Key::User));
    let late = |user: u32| {
        let body = stream::once(tokio::time::sleep(std::time::Duration::from_millis(50)));
        let body = body.map(|()| Ok::<_, Infallible>(call_json(1, "t")));
        app.send(post(Body::from_stream(body)).by_user(&user.to_string()))
    };
    assert_eq!(served_at_once((0..300).map(late)).await, 300);
}

/// Takes requests, and never reads or answers them.
async fn hung(
    _unread: http::Request<RequestBody<Body>>,
) -> Result<http::Response<Body>, Infallible> {
    std::future::pending().await
}

#[tokio::test(start_paused = true)]
async fn finished_bodies_count_until_the_inner_service_takes_them() {
    let app = App::new(policy(roomy()).build().unwrap().layer(service_fn(hung)));
    let (mut sent, mut watches) = (Vec::new(), Vec::new());
    for _ in 0..20 {
        let (body, watch) = watched(large_call(4_190_000));
        let mut reply = Box::pin(app.send(post(body)));
        match poll!(&mut reply) {
            Poll::Ready(reply) => assert_eq!(reply.status, 429),
            Poll::Pending => sent.push(reply),
        }
        watches.push(watch);
    }
    assert_eq!(watches.iter().filter(|watch| is_held(watch)).count(), 9);
    drop(sent);
    assert!(!watches.iter().any(is_held));
}

#[tokio::test(start_paused = true)]
async fn forwarded_body_that_is_evicted_costs_no_quota() {
    let layer = policy(roomy()).max_upload_bytes(1 << 20).build().unwrap();
    let app = App::new(layer.layer(service_fn(hung)));
    let largest = tokio::spawn(app.send(post(large_call(2 << 20))));
    tokio::spawn(app.send(post(large_call(1 << 20)).by("1.1.1.1")));
    let reply = largest.await.unwrap();
    assert_eq!((reply.status, &reply.json()["id"]), (503, &41.into()));
    let usage = layer.handle().usage(&caller()).await.unwrap();
    assert!(usage.iter().all(|usage| usage.used == 0), "{usage:?}");
}

#[tokio::test(start_paused = true)]
async fn evicted_body_of_a_known_caller_gets_back_only_its_own_charge() {
    for endpoint in [roomy(), roomy().rule(Rule::new("cap").max_in_flight(2))] {
        let layer = policy(endpoint).max_upload_bytes(1 << 20).build().unwrap();
        App::behind(&layer).send(call("t")).await;
        let app = App::new(layer.layer(service_fn(hung)));
        let largest = tokio::spawn(app.send(post(large_call(2 << 20))));
        tokio::spawn(app.send(post(large_call(1 << 20)).by("1.1.1.1")));
        assert_eq!(largest.await.unwrap().status, 503);
        let usage = layer.handle().usage(&caller()).await.unwrap();
        let used = usage.iter().filter(|usage| usage.used > 0);
        let used: Vec<_> = used.map(|usage| (&*usage.rule, usage.used)).collect();
        assert_eq!(used, [("mcp_requests", 1), ("mcp_tool_calls", 1)]);
    }
}

#[tokio::test(start_paused = true)]
async fn bodies_that_are_all_forwarded_before_any_is_polled_still_meet_the_bound() {
    let layer = policy(roomy())
        .max_upload_bytes_per_ip(1 << 20)
        .build()
        .unwrap();
    let mut service = layer.layer(service_fn(hung));
    let [mut first, second] = [(); 2].map(|()| begin(&mut service, post(large_call(1 << 20))));
    assert!(poll!(&mut first).is_pending());
    let reply = Reply::read(second.await.unwrap()).await;
    assert_eq!((reply.status, &reply.json()["id"]), (429, &41.into()));
}

#[tokio::test(start_paused = true)]
async fn body_that_the_service_keeps_after_answering_still_counts() {
    let (keep, kept) = std::sync::mpsc::channel();
    let hoarder = service_fn(move |request: http::Request<RequestBody<Body>>| {
        keep.send(request).unwrap();
        std::future::ready(Ok::<_, Infallible>(http::Response::new(Body::empty())))
    });
    let layer = policy(roomy())
        .max_upload_bytes_per_ip(1 << 20)
        .build()
        .unwrap();
    let app = App::new(layer.layer(hoarder));
    let large = || post(large_call(1 << 20));
    assert_eq!(app.statuses([large(), large()]).await, [200, 429]);
    assert_eq!(kept.try_iter().count(), 1);
    assert_eq!(app.status(large()).await, 200);
}

#[tokio::test(start_paused = true)]
async fn spent_callers_whole_body_evicts_nobody() {
    let layer = policy(calls(1)).max_upload_bytes(1 << 20).build().unwrap();
    App::behind(&layer).send(call("t")).await;
    let app = App::new(layer.layer(service_fn(hung)));
    let mut held = Box::pin(app.send(post(large_call(2 << 20)).by("1.1.1.1")));
    assert!(poll!(&mut held).is_pending());
    assert_eq!(app.status(post(large_call(1 << 20))).await, 429);
    assert!(poll!(&mut held).is_pending());
}

/// Calls the service at once, and leaves its future unpolled.
fn begin<S: Service<Request>>(service: &mut S, request: Request) -> Pin<Box<S::Future>> {
    let mut cx = Context::from_waker(std::task::Waker::noop());
    assert!(service.poll_ready(&mut cx).is_ready());
    Box::pin(service.call(request))
}

#[tokio::test(start_paused = true)]
async fn body_that_waits_for_the_inner_service_to_be_ready_still_counts() {
    let layer = policy(roomy()).max_upload_bytes(1 << 20).build().unwrap();
    let mut service = layer.layer(ConcurrencyLimitLayer::new(1).layer(service_fn(hung)));
    let slow = |len: usize, peer: &str| post(in_frames(large_call(len), &[0, usize::MAX])).by(peer);
    // The second caller is known, so its small call pays without a plan.
    App::behind(&layer).send(call("t").by("2.2.2.2")).await;
    let calls = [
        (9, "1.1.1.1"),
        (9, "2.2.2.2"),
        (2 << 20, "2.2.2.2"),
        (1 << 20, "3.3.3.3"),
    ];
    let mut calls = calls.map(|(len, peer)| begin(&mut service, slow(len, peer)));
    for call in &mut calls {
        assert!(poll!(call).is_pending());
    }
    let [_running, small, largest, mut newcomer] = calls;
    for evicted in [small, largest] {
        assert_eq!(evicted.await.unwrap().status(), 503);
    }
    assert!(poll!(&mut newcomer).is_pending());
    let usage = layer
        .handle()
        .usage(&Caller::ip([2, 2, 2, 2]))
        .await
        .unwrap();
    assert_eq!((usage[0].used, usage[1].used), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn spent_callers_large_call_in_a_session_is_not_read_for_a_second_id() {
    let rig = Rig::of(calls(1).rule(Rule::new("tokens").quota(PLENTY).settle()));
    let two_ids = large_call(100_000).replace(r#""id":41"#, r#""id":41,"id":42"#);
    let status = async || {
        let request = post(two_ids.clone()).in_session("s");
        rig.succeed(request).await.status
    };
    assert_eq!(status().await, 400);
    rig.succeed(call("t")).await;
    assert_eq!(status().await, 429);
}
