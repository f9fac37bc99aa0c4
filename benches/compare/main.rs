//! The time that each limiter adds to a bare service.
//!
//! `cargo bench -- TEXT` runs the cases whose names hold `TEXT`. `CHART=FILE` also draws them.
//! The contenders take turns in short rounds, so that a noisy machine slows them all alike.

mod cases;
mod chart;
mod drive;
mod inputs;
mod rivals;
mod strain;

use std::time::{Duration, Instant};

use axum::middleware::from_fn_with_state;
use http::StatusCode;
use tower::{Layer, ServiceExt};

use self::{
    cases::Case,
    drive::{Bare, Run, Via, drive, runtime},
};

const TIME_PER_CASE: Duration = Duration::from_millis(1500);

fn main() {
    let filter = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with('-'))
        .unwrap_or_default();
    #[cfg(feature = "metrics")]
    metrics_exporter_prometheus::PrometheusBuilder::new()
        .install_recorder()
        .unwrap();
    // axum-governor spawns a task as it is built.
    let background = runtime();
    let _context = background.enter();

    println!(
        "| Case | mcp-rate-limit | Baseline | Ratio | tower_governor | axum-governor |\n|---|--:|--:|--:|--:|--:|"
    );
    let mut rows: Vec<(String, [f64; 4])> = Vec::new();
    for case in cases::all()
        .into_iter()
        .filter(|case| case.name.contains(&filter))
    {
        let nanos = measure(&case);
        let [ours, baseline, tower, axum] = nanos.map(show);
        println!(
            "| {} | {ours} | {baseline} | {:.1}x | {tower} | {axum} |",
            case.name,
            nanos[1] / nanos[0]
        );
        rows.push((case.name, nanos));
    }
    if let Some(file) = std::env::var_os("CHART") {
        std::fs::write(file, chart::svg(&rows)).unwrap();
    }
    if "flood reload".contains(&filter) {
        println!();
        strain::flood();
        strain::reload();
    }
}

/// Each contender's median, over the rounds, of nanoseconds more than the bare service in that
/// round.
fn measure(case: &Case) -> [f64; 4] {
    let Case { input, via, .. } = case;
    let ours = case.policy.clone().build().unwrap().layer(Bare);
    // This spends a quota of one, for the cases of refusal.
    _ = runtime().block_on(ours.clone().oneshot(input.request(0)));
    let calls = from_fn_with_state(rivals::call_limiter(), rivals::limit_calls).layer(Bare);
    let mut bare = drive(Bare, input.clone(), *via, StatusCode::OK);
    let mut contenders: [Run; 4] = [
        drive(ours, input.clone(), *via, case.status),
        drive(
            rivals::tower_governor().layer(calls),
            input.clone(),
            *via,
            StatusCode::OK,
        ),
        drive(
            rivals::tower_governor().layer(Bare),
            input.clone(),
            *via,
            StatusCode::OK,
        ),
        drive(
            rivals::axum_governor().layer(Bare),
            input.clone(),
            *via,
            StatusCode::OK,
        ),
    ];
    let count: u32 = match via {
        // Long enough for the threads to overlap.
        Via::TwoThreads => 4096,
        _ if input.body(0).len() > 10_000 => 32,
        _ => 128,
    };
    // With many callers, a round is several passes over them all, so that each has the caches to
    // itself.
    let batches = if input.callers > 1 {
        3 * input.callers / count
    } else {
        1
    };
    let time = |run: &mut Run| {
        // Untimed, so that nobody pays for the code that its neighbour pushed out of the cache.
        run(1);
        (0..batches)
            .map(|_| run(count))
            .sum::<Duration>()
            .as_secs_f64()
            * 1e9
            / f64::from(batches * count)
    };
    // Every caller is known before the timing starts.
    contenders.iter_mut().for_each(|run| _ = time(run));

    let mut samples: [Vec<f64>; 4] = Default::default();
    let start = Instant::now();
    while samples[0].len() < 5 || (batches == 1 && start.elapsed() < TIME_PER_CASE) {
        let floor = time(&mut bare);
        contenders
            .iter_mut()
            .zip(&mut samples)
            .for_each(|(run, samples)| samples.push(time(run) - floor));
    }
    samples.map(|mut samples| {
        samples.sort_unstable_by(f64::total_cmp);
        samples[samples.len() / 2]
    })
}

fn show(nanos: f64) -> String {
    if nanos < 10.0 {
        "in the noise".to_owned()
    } else if nanos < 2000.0 {
        format!("{nanos:.0} ns")
    } else {
        format!("{:.1} µs", nanos / 1000.0)
    }
}
