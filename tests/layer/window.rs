//! The sliding window, against an exact log.

use std::time::Duration;

use mcp_rate_limit::Quota;
use proptest::{collection::vec, prelude::*};
use tokio::time::{Instant, advance};

use crate::support::*;

const MINUTE: Duration = Duration::from_secs(60);

pub(crate) fn paused() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
}

/// Steps of a pause in milliseconds, and then a batch's length.
pub(crate) fn traffic(steps: usize) -> impl Strategy<Value = Vec<(u64, u32)>> {
    vec(
        (
            prop_oneof![4 => Just(0_u64), 12 => 0..900_u64, 4 => 0..5000_u64, 1 => 55_000..65_000_u64],
            prop_oneof![3 => Just(1_u32), 1 => 1..12_u32],
        ),
        1..steps,
    )
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn window_never_exceeds_its_limit_and_its_wait_is_enough(
        limit in prop_oneof![11..=64_u32, 65..150_u32],
        steps in traffic(250),
        retries_every in 5..40_usize,
    ) {
        paused().block_on(async {
            let app = App::of(roomy().tool_calls(Quota::per_minute(limit)));
            let mut log: Vec<(Instant, u32)> = Vec::new();
            let used = |log: &[(Instant, u32)]| log.iter().filter(|(time, _)| time.elapsed() < MINUTE).map(|(_, units)| units).sum::<u32>();
            for (at, (pause, units)) in steps.into_iter().enumerate() {
                advance(Duration::from_millis(pause)).await;
                let reply = app.send(batch(units)).await;
                if reply.status != 200 {
                    assert!(limit > 64 || used(&log) + units > limit, "refused with room to spare");
                    if at % retries_every != 0 {
                        continue;
                    }
                    advance(Duration::from_secs(reply.wait())).await;
                    assert_eq!(app.status(batch(units)).await, 200, "the wait was too short");
                }
                log.push((Instant::now(), units));
                assert!(used(&log) <= limit);
            }
        });
    }
}

#[tokio::test(start_paused = true)]
async fn even_pace_at_97_percent_is_never_refused() {
    for limit in [65, 66, 67, 70, 100, 129, 1000, 5000] {
        let app = App::of(roomy().tool_calls(Quota::per_minute(limit)));
        for _ in 0..3 * limit {
            assert_eq!(app.status(call("t")).await, 200, "limit {limit}");
            advance(MINUTE.div_f64(0.97 * f64::from(limit))).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_burst_fits_across_the_edge_of_a_minute() {
    let app = App::of(mcp());
    advance(Duration::from_secs(59)).await;
    assert_eq!(app.served(20, |_| call("t")).await, 20);
    advance(MINUTE - Duration::from_nanos(1)).await;
    assert_eq!(app.status(call("t")).await, 429);
    advance(Duration::from_nanos(1)).await;
    assert_eq!(app.served(21, |_| call("t")).await, 20);
}

#[tokio::test(start_paused = true)]
async fn wait_rounds_up() {
    for (elapsed, wait) in [(59_800, 1), (58_800, 2), (59_000, 1), (0, 60)] {
        let app = App::of(calls(1));
        app.send(call("t")).await;
        advance(Duration::from_millis(elapsed)).await;
        assert_eq!(app.send(call("t")).await.wait(), wait);
    }
}
