//! A request that is decided without a plan is counted and answered exactly as a planned one is.

use mcp_rate_limit::{Builder, Count, Key, Quota, Rule, Tier};
use proptest::prelude::*;
use serde_json::json;

use crate::support::{rig::*, *};

fn limits() -> Builder {
    let endpoint = calls(6)
        .key(Key::User)
        .requests(Quota::new(9, seconds(20)))
        .rule(
            Rule::new("burst")
                .key(Key::User)
                .tool("a")
                .quota(Quota::new(2, seconds(5)))
                .quota(Quota::per_minute(4)),
        )
        .rule(
            Rule::new("budget")
                .key(Key::User)
                .tool("b*")
                .cost("big", 70)
                .quota(Quota::per_minute(150)),
        )
        .rule(
            Rule::new("trial")
                .key(Key::User)
                .tool("b")
                .quota(Quota::per_minute(1))
                .shadow(),
        )
        .rule(
            Rule::new("tiered")
                .key(Key::User)
                .tool("c")
                .quota(Quota::per_minute(1))
                .tier("pro", PLENTY),
        );
    policy(endpoint)
}

fn request(kind: usize) -> axum::extract::Request {
    let request = match kind {
        0 => rpc("ping"),
        1 => rpc("initialize"),
        2 => batch(2),
        3 => call("c").with(Tier::new("pro")),
        _ => call(["a", "b", "big", "c", "other"][kind - 4]),
    };
    request.by_user("user")
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn planned_and_unplanned_requests_get_the_same_answers(steps in prop::collection::vec((0..9_usize, 0..6_u64), 1..80)) {
        paused_runtime().block_on(async {
            // Handlers that are told their usage need a plan for every request.
            let layers = [limits(), limits().expose_usage(true)].map(|policy| policy.build().unwrap());
            for (kind, pause) in steps {
                tokio::time::advance(seconds(pause)).await;
                let mut outcomes = Vec::new();
                for layer in &layers {
                    let reply = App::behind(layer).send(request(kind)).await;
                    let usage = layer.handle().usage(&mcp_rate_limit::Caller::user("user")).await.unwrap();
                    outcomes.push((reply.status, reply.body, usage));
                }
                assert_eq!(outcomes[0], outcomes[1]);
            }
        });
    }

    #[test]
    fn planned_and_unplanned_calls_hold_the_same_slots_and_settle_the_same(steps in prop::collection::vec((0..10_usize, 0..4_u64), 1..60)) {
        let endpoint = roomy()
            .rule(Rule::new("cap").max_in_flight(2))
            .rule(Rule::new("tokens").cost("t", 10).quota(Quota::new(60, seconds(10))).quota(Quota::per_minute(200)).settle())
            .rule(Rule::new("credits").quota(Quota::new(5, seconds(10))).count(Count::Served));
        let endings = [
            Ending::Success,
            Ending::Reporting(json!({ "tokens": 2 })),
            Ending::Reporting(json!({ "tokens": 35 })),
            Ending::Http(500),
        ];
        paused_runtime().block_on(async {
            let mut sides = [false, true].map(|plans| (Rig::with(policy(endpoint.clone()).expose_usage(plans)), Vec::new()));
            for (step, pause) in steps {
                tokio::time::advance(seconds(pause)).await;
                let mut outcomes = Vec::new();
                for (rig, running) in &mut sides {
                    match step {
                        0..4 => running.pop().into_iter().for_each(|call: Running| call.end(&endings[step])),
                        4..6 => _ = rig.spawn(call("t")),
                        6..9 => _ = rig.spawn(numbered(step % 2).in_session("s")),
                        _ => _ = rig.spawn(cancellation(0).in_session("s")),
                    }
                    running.extend(rig.arrived().await);
                    outcomes.push((running.len(), rig.handle.usage(&caller()).await.unwrap()));
                }
                assert_eq!(outcomes[0], outcomes[1]);
            }
        });
    }
}
