//! Swapping the policy under traffic.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use mcp_rate_limit::{Endpoint, Quota, Rule};

use crate::support::*;

#[tokio::test]
async fn bad_policy_changes_nothing() {
    let layer = policy(calls(1)).build().unwrap();
    assert!(
        layer
            .handle()
            .reload(policy(Endpoint::new("/b")).trusted_proxies(["nonsense"]))
            .is_err()
    );
    assert_eq!(layer.registered_endpoints(), ["/mcp"]);
    assert_eq!(App::behind(&layer).served(3, |_| call("t")).await, 1);
}

#[tokio::test]
async fn slots_carry_over() {
    let busy = |cap| Rule::new("busy").max_in_flight(cap);
    let layer = policy(mcp().rule(busy(3))).build().unwrap();
    let app = App::behind(&layer);
    let running = app.start(call("t")).await.unwrap();
    layer
        .handle()
        .reload(policy(
            mcp().rule(Rule::new("new").quota(PLENTY)).rule(busy(1)),
        ))
        .unwrap();
    assert_eq!(app.status(call("t")).await, 429);
    drop(running);
    assert_eq!(app.status(call("t")).await, 200);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn reloads_under_load_lose_no_request_and_reset_no_counter() {
    let version = |at: u32| {
        policy(
            roomy()
                .rule(Rule::new(format!("v{at}")).quota(PLENTY))
                .rule(Rule::new("r").quota(Quota::per_hour(1500))),
        )
    };
    let layer = version(0).build().unwrap();
    let (app, done) = (App::behind(&layer), Arc::new(AtomicBool::new(false)));
    let reloader = std::thread::spawn({
        let done = Arc::clone(&done);
        move || {
            (1..)
                .take_while(|&at| at < 50 || !done.load(Ordering::Relaxed))
                .for_each(|at| layer.handle().reload(version(at % 7)).unwrap())
        }
    });
    assert_eq!(
        served_at_once((0..3000).map(|_| app.send(call("t")))).await,
        1500
    );
    done.store(true, Ordering::Relaxed);
    reloader.join().unwrap();
}
