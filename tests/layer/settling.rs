//! What settling does at the edges. Each store's part is in `stores::budgets`.

use mcp_rate_limit::{Calendar, CallCost, Count, Endpoint, Quota, Rule};
use serde_json::json;

use crate::support::{rig::*, *};

fn tokens(quota: Quota) -> Rule {
    Rule::new("tokens")
        .method("tools/call")
        .cost("t", 20)
        .quota(quota)
        .settle()
}

fn rig() -> Rig {
    Rig::of(roomy().rule(tokens(Quota::per_hour(1000))))
}

#[tokio::test(start_paused = true)]
async fn only_the_first_report_counts_even_after_the_call_has_ended() {
    let mut rig = rig();
    let reply = rig.spawn(call("t"));
    let running = rig.next().await;
    let cost = running.cost();
    running.end(&Ending::Success);
    reply.await.unwrap();
    cost.report("tokens", 7);
    cost.report("tokens", 900);
    assert_eq!(rig.used(&caller(), "tokens").await, 7);
}

#[tokio::test(start_paused = true)]
async fn report_that_cannot_be_used_is_ignored_and_logged() {
    logs();
    let rig = rig();
    let reports = [
        json!({ "tokens": -5 }),
        json!({ "tokens": "5" }),
        json!({ "other": 5 }),
        json!({ "mcp_tool_calls": 5 }),
    ];
    for (calls, report) in (1..).zip(reports) {
        rig.end(call("t"), Ending::Reporting(report)).await;
        assert_eq!(rig.used(&caller(), "tokens").await, 20 * calls);
        tokio::time::advance(seconds(1)).await;
    }
    assert_eq!(
        (
            logged("negative or not a number"),
            logged("names no rule that settles")
        ),
        (2, 2)
    );
    assert_eq!(rig.used(&caller(), "mcp_tool_calls").await, 4);
}

#[tokio::test(start_paused = true)]
async fn report_for_a_call_that_reserved_nothing_is_logged_under_its_own_endpoint() {
    logs();
    let settling = roomy().rule(tokens(Quota::per_hour(1000)));
    let rig = Rig::with(policy(Endpoint::new("/first")).endpoint(settling));
    let report = Ending::Reporting(json!({ "tokens": 5 }));
    rig.end(rpc("tools/list").in_session("s"), report).await;
    assert_eq!(logged("On /mcp: Ignoring a reported cost"), 1);
}

#[tokio::test(start_paused = true)]
async fn refund_goes_to_the_window_that_was_charged() {
    for quota in [
        Quota::per_minute(1000),
        Quota::calendar(1000, Calendar::Day),
    ] {
        let before_midnight = std::time::UNIX_EPOCH + seconds(86_370);
        let mut rig = Rig::with(
            policy(roomy().rule(tokens(quota).count(Count::Served))).start_time(before_midnight),
        );
        let reply = rig.spawn(call("t"));
        let running = rig.next().await;
        tokio::time::advance(seconds(61)).await;
        rig.succeed(call("t")).await;
        running.end(&Ending::Http(500));
        reply.await.unwrap();
        assert_eq!(rig.used(&caller(), "tokens").await, 20, "{quota}");
    }
}

#[tokio::test(start_paused = true)]
async fn hanging_up_or_cancelling_earns_no_refund() {
    for (hangs_up, ending) in [(true, Ending::Http(500)), (false, Ending::RpcError(-32603))] {
        let mut rig = Rig::of(roomy().rule(tokens(Quota::per_hour(1000)).count(Count::Successes)));
        let reply = rig.spawn(numbered(1).in_session("s"));
        let running = rig.next().await;
        match hangs_up {
            true => hang_up(reply).await,
            false => _ = rig.app.send(cancellation(1).in_session("s")).await,
        }
        running.end(&ending);
        run_other_tasks().await;
        assert_eq!(rig.used(&caller(), "tokens").await, 20);
    }
}

#[tokio::test(start_paused = true)]
async fn each_call_of_a_batch_is_settled_by_its_own_answer() {
    let mut rig = Rig::of(roomy().rule(tokens(Quota::per_hour(1000)).count(Count::Successes)));
    let reply = rig.spawn(batch(3));
    let events = rig.next().await.stream();
    let endings = [
        (2, Ending::Reporting(json!({ "tokens": 300 }))),
        (0, Ending::ToolError),
        (1, Ending::Success),
    ];
    for ((id, ending), used) in endings.into_iter().zip([340, 320, 320]) {
        events
            .send(format!("data: {}\n\n", ending.message(&id.into())))
            .unwrap();
        run_other_tasks().await;
        assert_eq!(rig.used(&caller(), "tokens").await, used);
    }
    drop(events);
    reply.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn id_that_could_take_another_calls_report_is_refused() {
    let mut rig = rig();
    assert_eq!(
        rig.succeed(post(format!("[{0},{0}]", call_json(1, "t"))))
            .await
            .status,
        400
    );
    let _reply = rig.spawn(numbered(1).in_session("s"));
    let _running = rig.next().await;
    let same_id = |session| post(r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#).in_session(session);
    assert_eq!(
        (
            rig.succeed(same_id("s")).await.status,
            rig.succeed(same_id("other")).await.status
        ),
        (400, 200)
    );
    assert_eq!(
        rig.succeed(numbered("x".repeat(300)).in_session("s"))
            .await
            .status,
        400
    );
}

#[tokio::test(start_paused = true)]
async fn only_calls_that_settle_are_touched() {
    let mut rig = rig();
    let _replies = [call("t"), rpc("tools/list")]
        .map(|request| rig.spawn(request.header("accept-encoding", "gzip")));
    let seen = rig.arrived().await.into_iter().map(|Running { head, .. }| {
        (
            head.headers["accept-encoding"].to_str().unwrap().to_owned(),
            head.extensions.get::<CallCost>().is_some(),
        )
    });
    assert_eq!(
        seen.collect::<Vec<_>>(),
        [("identity".to_owned(), true), ("gzip".to_owned(), false)]
    );
}

#[tokio::test(start_paused = true)]
async fn id_is_in_use_while_any_request_waits_or_runs_under_it_even_after_a_hang_up() {
    let paced = Rule::new("paced")
        .tool("t")
        .quota(Quota::per_minute(1))
        .wait(seconds(100));
    let mut rig = Rig::of(roomy().rule(paced.count(Count::Successes)));
    rig.succeed(call("t")).await;
    let _waiter = rig.spawn(numbered(1).in_session("s"));
    let free = rig.spawn(call_with(2, "free", "{}").in_session("s"));
    let running = rig.next().await;
    hang_up(free).await;
    let status = async |id: u32| {
        rig.succeed(call_with(id, "other", "{}").in_session("s"))
            .await
            .status
    };
    assert_eq!(
        [status(1).await, status(2).await, status(3).await],
        [400, 400, 200]
    );
    running.end(&Ending::Success);
    run_other_tasks().await;
    assert_eq!(status(2).await, 200);
}

#[tokio::test(start_paused = true)]
async fn second_id_does_not_hide_one_that_is_in_use() {
    let mut rig = rig();
    let _reply = rig.spawn(numbered(1).in_session("s"));
    let _running = rig.next().await;
    let filler = "x".repeat(10_000);
    let bodies = [
        r#"{"id":9,"method":"ping","id":1}"#.to_owned(),
        r#"{"id":1,"ID":9,"method":"ping"}"#.to_owned(),
        format!(r#"{{"id":9,"method":"ping","a":"{filler}","id":1,"b":"{filler}"}}"#),
        r#"[{"id":1,"method":"ping","ID":9},{"id":8,"method":"ping"}]"#.to_owned(),
    ];
    let requests = bodies.map(|body| post(body).in_session("s").with(Ending::Success));
    assert_eq!(rig.app.statuses(requests).await, [400; 4]);
}

/// A call whose `middle` stands among its members, with its id first and with its id last.
fn calls_around(middle: &str, id: u32) -> [String; 2] {
    let call = r#""method":"tools/call","params":{"name":"t"}"#;
    [
        format!(r#"{{"jsonrpc":"2.0","id":{id},{call},{middle}}}"#),
        format!(r#"{{{middle},{call},"jsonrpc":"2.0","id":{id}}}"#),
    ]
}

#[tokio::test(start_paused = true)]
async fn second_id_is_found_in_any_spelling_and_at_any_place() {
    let rig = rig();
    for key in ["id", "ID", "iD", r"\u0069d", r"I\u0044"] {
        for len in 0..20 {
            let (filler, second) = (
                format!(r#""a":"{}""#, "x".repeat(len)),
                format!(r#""{key}":1"#),
            );
            for middle in [format!("{filler},{second}"), format!("{second},{filler}")] {
                for body in calls_around(&middle, 9) {
                    let reply = rig.succeed(post(body.clone()).in_session("s")).await;
                    assert_eq!(reply.status, 400, "{body}");
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn id_is_read_the_same_whatever_else_the_call_holds() {
    let mut rig = rig();
    let _reply = rig.spawn(numbered(17).in_session("s"));
    let _running = rig.next().await;
    for middle in [r#""a":1"#, r#""a":{"id":17}"#, r#""a":"\u00e9","b":"id""#] {
        for (id, status) in [(17, 400), (7, 200), (117, 200)] {
            for body in calls_around(middle, id) {
                let reply = rig.succeed(post(body.clone()).in_session("s")).await;
                assert_eq!(reply.status, status, "{body}");
            }
        }
    }
}
