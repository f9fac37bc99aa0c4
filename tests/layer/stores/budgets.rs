//! Calendar quotas, settling, `count`, overrides, and charges by hand.

use mcp_rate_limit::{
    Calendar, Caller, Count, HandleError, Key, Quota, QuotaOverrides, Rule, Tier,
};
use serde_json::json;

use super::Store;
use crate::support::{rig::*, *};

fn rig(store: Store<'_>, rule: Rule) -> Rig {
    Rig::with(store(policy(roomy().rule(rule))))
}

fn tokens(quota: Quota) -> Rule {
    Rule::new("tokens")
        .method("tools/call")
        .cost("ask", 200)
        .quota(quota)
        .settle()
}

fn costing(units: u64) -> Ending {
    Ending::Reporting(json!({ "tokens": units }))
}

const SLIDING_AND_CALENDAR: [Quota; 2] = [
    Quota::per_hour(1000),
    Quota::calendar(1000, Calendar::Month),
];

suite! {
    async fn calendar_quota_waits_until_midnight(store) {
        let rig = rig(store, Rule::new("daily").quota(Quota::calendar(2, Calendar::Day)));
        let to_midnight = || 86_400 - std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() % 86_400;
        eventually("midnight is not near", async || to_midnight() > 20).await;
        let latest = to_midnight();
        for _ in 0..2 {
            assert_eq!(rig.succeed(call("t")).await.status, 200);
        }
        let reply = rig.succeed(call("t")).await;
        assert_eq!(reply.status, 429);
        assert!((to_midnight() - 1..=latest + 1).contains(&reply.wait()), "{}", reply.wait());
    }

    async fn report_replaces_the_reservation(store) {
        for (quota, user) in SLIDING_AND_CALENDAR.into_iter().zip(["a", "b"]) {
            let mut rig = rig(store, tokens(quota).key(Key::User));
            let (ask, user) = (|| call("ask").by_user(user), Caller::user(user));
            let reply = rig.spawn(ask());
            let running = rig.next().await;
            assert_eq!(rig.used(&user, "tokens").await, 200);
            running.cost().report("tokens", 30);
            running.end(&Ending::Success);
            reply.await.unwrap();
            assert_eq!(rig.used(&user, "tokens").await, 30);
            for (ending, used) in [(costing(450), 480), (costing(0), 480), (Ending::Success, 680)] {
                rig.end(ask(), ending).await;
                assert_eq!(rig.used(&user, "tokens").await, used, "{quota}");
            }
        }
    }

    async fn cost_above_what_is_left_is_recorded_in_full_and_the_caller_then_waits(store) {
        let rig = rig(store, tokens(Quota::per_hour(1000)));
        assert_eq!(rig.end(call("ask"), costing(24_000)).await.unwrap().status, 200);
        assert_eq!(rig.used(&caller(), "tokens").await, 24_000);
        assert!(rig.succeed(call("cheap")).await.wait() > 3500);
    }

    async fn reservations_hold_a_burst_within_the_quota(store) {
        let mut rig = rig(store, tokens(Quota::per_hour(1000)));
        let mut running = Vec::new();
        for id in 0..5 {
            let reply = rig.spawn(call_with(id, "ask", "{}"));
            running.push((rig.next().await, reply));
        }
        assert_eq!(rig.succeed(call("ask")).await.status, 429);
        for (call, reply) in running {
            call.end(&costing(10));
            reply.await.unwrap();
        }
        assert_eq!(rig.succeed(call("ask")).await.status, 200);
    }

    async fn count_decides_which_endings_are_paid_for(store) {
        use Ending::{Http, NoResponse, RpcError, Success, ToolError};
        let endings = [Success, ToolError, RpcError(-32602), Http(404), RpcError(-32603), Http(502), NoResponse];
        let paid = [
            (Count::Attempts, [1, 1, 1, 1, 1, 1, 1]),
            (Count::Served, [1, 1, 1, 1, 0, 0, 0]),
            (Count::Successes, [1, 0, 0, 0, 0, 0, 0]),
            (Count::Failures, [0, 1, 1, 1, 1, 1, 1]),
        ];
        for (count, paid) in paid {
            let rig = rig(store, Rule::new("credits").key(Key::User).quota(Quota::per_hour(9)).count(count));
            for (ending, paid) in endings.iter().zip(paid) {
                let user = format!("{count:?} {ending:?}");
                rig.end(call("t").by_user(&user), ending.clone()).await;
                assert_eq!(rig.used(&Caller::user(&user), "credits").await, paid, "{user}");
            }
        }
    }

    async fn cost_argument_multiplies_the_tools_cost(store) {
        let rig = rig(store, Rule::new("pages").tool("crawl").cost("crawl", 2).cost_argument("/pages", 10).quota(Quota::per_hour(100)));
        for (arguments, status, used) in [(r#"{"pages":3}"#, 200, 6), ("{}", 200, 26), (r#"{"pages":38}"#, 429, 26), (r#"{"pages":37}"#, 200, 100)] {
            assert_eq!(rig.succeed(call_with(1, "crawl", arguments)).await.status, status);
            assert_eq!(rig.used(&caller(), "pages").await, used);
        }
    }

    async fn unlimited_tier_is_still_counted(store) {
        let rig = rig(store, Rule::new("r").quota(Quota::per_hour(2)).tier("enterprise", Quota::unlimited()));
        let enterprise = |_| call("t").with(Tier::new("enterprise")).with(Ending::Success);
        assert_eq!(rig.app.served(30, enterprise).await, 30);
        assert_eq!(rig.used(&caller(), "r").await, 30);
        assert_eq!(rig.succeed(call("t")).await.status, 429);
    }

    async fn override_wins_over_the_tier_and_keeps_the_usage(store) {
        let rig = rig(store, Rule::new("r").quota(Quota::per_minute(2)).tier("pro", Quota::per_minute(4)));
        let pro = || call("t").with(Tier::new("pro")).with(Ending::Success);
        let own = |quota| QuotaOverrides::new().set("r", quota);
        assert_eq!(rig.app.served(9, |_| pro().with(own(Quota::per_minute(1)))).await, 1);
        assert_eq!(rig.app.served(9, |_| pro()).await, 3);
        assert_eq!(rig.app.served(9, |_| pro().with(own(Quota::per_hour(7)))).await, 3);
        assert_eq!(rig.app.served(9, |_| pro().with(own(Quota::unlimited()))).await, 9);
        let usage = rig.handle.usage(&caller().rule("r").overrides(own(Quota::per_minute(50)))).await.unwrap();
        assert_eq!((usage[0].used, usage[0].remaining), (16, 34));
    }

    async fn cost_is_settled_in_the_windows_of_a_tier_or_an_override(store) {
        let unlimited = || tokens(Quota::unlimited()).key(Key::User);
        let own = QuotaOverrides::new().set("tokens", Quota::per_hour(1000));
        for (rule, user) in [(unlimited().tier("pro", Quota::per_hour(1000)), "a"), (unlimited(), "b")] {
            let rig = rig(store, rule);
            let ask = || match user {
                "a" => call("ask").by_user(user).with(Tier::new("pro")),
                _ => call("ask").by_user(user).with(own.clone()),
            };
            for (units, status) in [(5, 200), (795, 200), (201, 200), (1, 429)] {
                assert_eq!(rig.end(ask(), costing(units)).await.unwrap().status, status, "{user} {units}");
            }
        }
    }

    async fn handle_charges_beyond_the_limit_and_refunds_down_to_zero(store) {
        for (quota, user) in SLIDING_AND_CALENDAR.into_iter().zip(["a", "b"]) {
            let rig = rig(store, tokens(quota).key(Key::User));
            let (ask, user) = (|| call("ask").by_user(user), Caller::user(user));
            rig.handle.charge(&user, "tokens", 1500).await.unwrap();
            assert_eq!(rig.succeed(ask()).await.status, 429);
            rig.handle.refund(&user, "tokens", 700).await.unwrap();
            assert_eq!(rig.succeed(ask()).await.status, 200);
            assert_eq!(rig.used(&user, "tokens").await, 1000);
            rig.handle.refund(&user, "tokens", u64::MAX).await.unwrap();
            rig.succeed(ask()).await;
            assert_eq!(rig.used(&user, "tokens").await, 200, "{quota}");
        }
    }

    async fn charge_that_no_counter_takes_is_an_error(store) {
        let rig = rig(store, tokens(Quota::per_hour(9)).key(Key::claim("org")));
        for (rule, cause) in [("token", r#"no rule named "token""#), ("tokens", "counts by `claim:org`")] {
            let error = rig.handle.charge(&Caller::user("a"), rule, 1).await.unwrap_err();
            assert!(matches!(&error, HandleError::NotCounted(text) if text.contains(cause)), "{error}");
        }
    }
}
