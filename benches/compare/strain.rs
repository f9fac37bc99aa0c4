//! Figures that are not a comparison: a flood, a reload, a long queue and a large state file.

use std::time::{Duration, Instant};

use http::StatusCode;
use mcp_rate_limit::{Endpoint, Key, McpRateLimitLayer, Rule};
use tower::{Layer, ServiceExt};

use crate::{
    cases::{PLENTY, with},
    drive::{Bare, Via, drive, runtime},
    inputs::{self, Answer, Input, REPORT, result},
};

pub(crate) fn flood() {
    const ADDRESSES: u32 = 2_000_000;
    let input = small_calls(ADDRESSES);
    let mut run = drive(
        McpRateLimitLayer::new("/mcp").layer(Bare(None)),
        input,
        Via::Tower,
        StatusCode::OK,
    );
    let times = (0..ADDRESSES).map(|_| run(1)).collect();
    println!("A flood of {ADDRESSES} addresses: {}", spread(times));
}

pub(crate) fn reload() {
    const ROUNDS: u32 = 200;
    let rule = |at: u32| {
        Rule::new(format!("r{at}"))
            .tool(format!("tool_{at}"))
            .quota(PLENTY)
    };
    let policy = with(|endpoint| (0..50).map(rule).fold(endpoint, Endpoint::rule));
    let handle = policy.clone().build().unwrap().handle();
    let start = Instant::now();
    (0..ROUNDS).for_each(|_| handle.reload(policy.clone()).unwrap());
    println!("A reload of 50 rules: {:.0?}", start.elapsed() / ROUNDS);
}

/// The time to hand a slot to the next waiter, which must not grow with the queue.
pub(crate) fn waiters() {
    for waiters in [100, 10_000] {
        let backend = Rule::new("backend")
            .key(Key::Global)
            .max_in_flight(1)
            .wait(Duration::from_secs(60));
        let input = small_calls(waiters).answered(Answer::json(result(100, REPORT)));
        let service = with(|endpoint| endpoint.rule(backend))
            .build()
            .unwrap()
            .layer(Bare(input.answer));
        let time = runtime().block_on(async {
            let send = |turn: u32| service.clone().oneshot(input.request(turn));
            let running = send(0).await;
            let wait = |turn: u32| {
                let response = send(turn);
                tokio::spawn(async { assert_eq!(response.await.unwrap().status(), StatusCode::OK) })
            };
            let queue: Vec<_> = (0..waiters).map(wait).collect();
            tokio::time::sleep(Duration::from_millis(200)).await;
            let start = Instant::now();
            drop(running);
            for waiter in queue {
                waiter.await.unwrap();
            }
            start.elapsed()
        });
        println!("Admitting one of {waiters} waiters: {:.1?}", time / waiters);
    }
}

/// How long requests take while another thread saves, beside how long they take while it only spins.
pub(crate) fn state_file() {
    const CALLERS: u32 = 200_000;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("usage.state");
    let layer = with(|endpoint| endpoint).state_file(&file).build().unwrap();
    let mut run = drive(
        layer.layer(Bare(None)),
        small_calls(CALLERS),
        Via::Tower,
        StatusCode::OK,
    );
    (0..CALLERS / 100).for_each(|_| _ = run(100));

    let mut beside = |work: &(dyn Fn() + Sync)| {
        std::thread::scope(|scope| {
            let worker = scope.spawn(work);
            spread(std::iter::from_fn(|| (!worker.is_finished()).then(|| run(1))).collect())
        })
    };
    let start = Instant::now();
    let saving = beside(&|| (0..5).for_each(|_| layer.handle().save().unwrap()));
    let (time, size) = (start.elapsed(), std::fs::metadata(file).unwrap().len());
    println!(
        "Saving {CALLERS} callers: {:.0?}, {} MB. Requests meanwhile: {saving}",
        time / 5,
        size / 1_000_000
    );
    let spinning = beside(&|| while start.elapsed() < 2 * time {});
    println!("Requests beside a thread that only spins: {spinning}");
}

fn small_calls(callers: u32) -> Input {
    Input {
        callers,
        ..Input::new([inputs::call(&inputs::small())])
    }
}

fn spread(mut times: Vec<Duration>) -> String {
    times.sort_unstable();
    let mean = times.iter().sum::<Duration>() / times.len() as u32;
    let [tail, slowest] = [times.len() * 9999 / 10_000, times.len() - 1].map(|at| times[at]);
    let stalled = times.len() - times.partition_point(|time| *time <= Duration::from_millis(1));
    format!(
        "mean {mean:.0?}, 99.99th percentile {tail:.0?}, slowest {slowest:.0?}, {stalled} of {} over 1 ms",
        times.len()
    )
}
