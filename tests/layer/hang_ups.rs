//! A slot lasts as long as the work, whether or not the client stays.

use http_body_util::BodyExt;
use mcp_rate_limit::{Builder, Count, Quota, Rule};
use serde_json::json;

use crate::support::{rig::*, *};

fn capped(cap: u32) -> Builder {
    policy(roomy().rule(Rule::new("busy").method("tools/call").max_in_flight(cap)))
}

fn settling() -> Rig {
    Rig::of(
        roomy().rule(
            Rule::new("tokens")
                .method("tools/call")
                .quota(Quota::per_hour(1000))
                .settle(),
        ),
    )
}

fn result_event(id: u32, tokens: u32) -> String {
    format!(
        "id: 2\ndata: {}\n\n",
        Ending::Reporting(json!({ "tokens": tokens })).message(&id.into())
    )
}

async fn slots(rig: &Rig) -> u64 {
    run_other_tasks().await;
    rig.used(&caller(), "busy").await
}

#[tokio::test(start_paused = true)]
async fn caller_that_hangs_up_after_each_call_runs_no_more_than_the_cap() {
    let mut rig = Rig::with(capped(2));
    let mut running = Vec::new();
    for id in 0..40 {
        let reply = rig.spawn(numbered(id));
        running.extend(rig.arrived().await);
        reply.abort();
    }
    assert_eq!(running.len(), 2);
    running.pop().unwrap().end(&Ending::Success);
    assert_eq!(slots(&rig).await, 1);
}

#[tokio::test(start_paused = true)]
async fn stream_is_seen_out_after_its_client_has_left() {
    let mut rig = Rig::with(capped(1));
    let reply = rig.spawn(call("t"));
    let events = rig.next().await.stream();
    run_other_tasks().await;
    hang_up(reply).await;
    events.send(": still working\n\n".to_owned()).unwrap();
    assert_eq!(slots(&rig).await, 1);
    drop(events);
    assert_eq!(slots(&rig).await, 0);
}

#[tokio::test(start_paused = true)]
async fn slot_of_a_call_that_never_ends_is_freed_after_the_stated_time() {
    let mut rig = Rig::with(capped(1).hang_up_timeout(seconds(90)));
    let reply = rig.spawn(call("t"));
    let running = rig.next().await;
    tokio::time::advance(seconds(3600)).await;
    hang_up(reply).await;
    assert_eq!(slots(&rig).await, 1);
    tokio::time::advance(seconds(89)).await;
    assert_eq!(slots(&rig).await, 1);
    tokio::time::advance(seconds(2)).await;
    assert_eq!((slots(&rig).await, running.is_dropped()), (0, true));
}

#[tokio::test(start_paused = true)]
async fn slot_is_freed_only_by_a_cancellation_from_its_session_that_the_server_accepts() {
    for ending_request in [
        cancellation(1),
        bodiless("DELETE", "/mcp").with(Ending::Success),
    ] {
        let mut rig = Rig::with(capped(1));
        let reply = rig.spawn(numbered(1).in_session("s"));
        let _running = rig.next().await;
        hang_up(reply).await;
        rig.app
            .statuses([
                cancellation(1).in_session("other"),
                cancellation(2).in_session("s"),
                cancellation(1),
                cancellation(1).in_session("s").with(Ending::Http(406)),
                bodiless("DELETE", "/mcp")
                    .in_session("s")
                    .with(Ending::Http(405)),
            ])
            .await;
        tokio::time::sleep(seconds(5)).await;
        assert_eq!(slots(&rig).await, 1);
        rig.app.send(ending_request.in_session("s")).await;
        tokio::time::sleep(seconds(2)).await;
        assert_eq!(slots(&rig).await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn cancelled_calls_stream_is_ended_if_the_server_leaves_it_open() {
    let mut rig = Rig::with(capped(1));
    let reply = rig.spawn(numbered(1).in_session("s"));
    let events = rig.next().await.stream();
    rig.app.send(cancellation(1).in_session("s")).await;
    assert_eq!(reply.await.unwrap().status, 200);
    assert_eq!((slots(&rig).await, events.is_closed()), (0, true));
}

#[tokio::test(start_paused = true)]
async fn cancelled_calls_stream_is_ended_even_if_it_always_has_an_event_ready() {
    let mut rig = Rig::with(capped(1));
    let response = tokio::spawn(rig.app.start(numbered(1).in_session("s")));
    let events = rig.next().await.stream();
    let mut body = std::pin::pin!(response.await.unwrap().unwrap().into_body());
    rig.app.send(cancellation(1).in_session("s")).await;
    let mut frames = 0;
    while frames < 10 && events.send(": busy\n\n".to_owned()).is_ok() {
        body.frame().await.unwrap().unwrap();
        frames += 1;
        tokio::time::advance(seconds(1)).await;
    }
    assert_eq!((frames, slots(&rig).await), (2, 0));
    assert!(body.frame().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn since_2026_07_28_hanging_up_cancels_the_call() {
    let modern = || call("t").header("mcp-protocol-version", "2026-07-28");
    // A session shows that the header is not true.
    for (request, is_cancelled) in [(modern(), true), (modern().in_session("s"), false)] {
        let mut rig = Rig::with(capped(1));
        let reply = rig.spawn(request);
        let running = rig.next().await;
        hang_up(reply).await;
        assert_eq!(
            (slots(&rig).await == 0, running.is_dropped()),
            (is_cancelled, is_cancelled)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_cap_or_settling_nothing_is_seen_out() {
    let mut rig = Rig::of(mcp());
    let reply = rig.spawn(call("t"));
    let running = rig.next().await;
    hang_up(reply).await;
    assert!(running.is_dropped());
}

#[tokio::test(start_paused = true)]
async fn hanging_up_hides_no_cost() {
    let mut rig = settling();
    let reply = rig.spawn(numbered(1));
    let events = rig.next().await.stream();
    hang_up(reply).await;
    events.send(result_event(1, 700)).unwrap();
    run_other_tasks().await;
    assert_eq!(rig.used(&caller(), "tokens").await, 700);
}

#[tokio::test(start_paused = true)]
async fn resuming_a_stream_hides_no_cost() {
    for server_closes in [false, true] {
        let mut rig = settling();
        let reply = rig.spawn(numbered(1).in_session("s"));
        let mut first = Some(rig.next().await.stream());
        first
            .iter()
            .for_each(|events| events.send("id: 1\ndata: \n\n".to_owned()).unwrap());
        run_other_tasks().await;
        match server_closes {
            true => first = None,
            false => hang_up(reply).await,
        }
        run_other_tasks().await;
        let _resumed = rig.spawn(
            bodiless("GET", "/mcp")
                .header("last-event-id", "1")
                .in_session("s"),
        );
        let second = rig.next().await.stream();
        second.send(result_event(1, 700)).unwrap();
        run_other_tasks().await;
        assert_eq!(rig.used(&caller(), "tokens").await, 700);
        // A server resumes a stream only once the old one is gone.
        assert!(first.is_none_or(|events| events.is_closed()));
    }
}

#[tokio::test(start_paused = true)]
async fn cancellation_that_the_server_ignores_hides_no_cost() {
    let mut rig = settling();
    let reply = rig.spawn(numbered(1).in_session("s"));
    let events = rig.next().await.stream();
    rig.app.send(cancellation(1).in_session("s")).await;
    tokio::time::sleep(seconds(10)).await;
    hang_up(reply).await;
    events.send(result_event(1, 700)).unwrap();
    run_other_tasks().await;
    assert_eq!(rig.used(&caller(), "tokens").await, 700);
}

#[tokio::test(start_paused = true)]
async fn only_the_stream_that_a_client_resumes_is_let_go() {
    const ID: &str = "3f2b8c1e-9a47-4d05-b6e3-7c1d2e8f9a10_17";
    let event = format!("id: {ID}\r\ndata: \r\n\r\n");
    for cut in 0..event.len() {
        let mut rig = Rig::with(capped(1));
        let reply = rig.spawn(numbered(1).in_session("s"));
        let events = rig.next().await.stream();
        events.send(event[..cut].to_owned()).unwrap();
        events.send(event[cut..].to_owned()).unwrap();
        run_other_tasks().await;
        hang_up(reply).await;
        for (id, is_its_own) in [("another", false), (&ID[..20], false), (ID, true)] {
            let resumption = bodiless("GET", "/mcp").header("last-event-id", id);
            rig.succeed(resumption.in_session("s")).await;
            assert_eq!((slots(&rig).await, events.is_closed()), (1, is_its_own));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn server_that_dies_in_a_stream_frees_its_slot_at_once_and_is_not_paid() {
    let rule = Rule::new("busy")
        .max_in_flight(1)
        .quota(Quota::per_hour(9))
        .count(Count::Served);
    let mut rig = Rig::of(roomy().rule(rule));
    let response = tokio::spawn(rig.app.start(numbered(1).in_session("s")));
    let events = rig.next().await.stream();
    for event in ["id: 1\ndata: \n\n", BREAK_OFF] {
        events.send(event.to_owned()).unwrap();
    }
    let body = response.await.unwrap().unwrap().into_body();
    assert!(http_body_util::BodyExt::collect(body).await.is_err());
    assert_eq!(rig.succeed(call("t")).await.status, 200);
    // Until then, the client could still resume the stream and get its result.
    assert_eq!(rig.used(&caller(), "busy").await, 2);
    tokio::time::sleep(seconds(301)).await;
    assert_eq!(rig.used(&caller(), "busy").await, 1);
}
