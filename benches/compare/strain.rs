//! Figures that are not a comparison: a flood of addresses, and a reload.

use std::time::{Duration, Instant};

use http::StatusCode;
use mcp_rate_limit::{Endpoint, McpRateLimitLayer, Rule};
use tower::Layer;

use crate::{
    cases::{PLENTY, with},
    drive::{Bare, Via, drive},
    inputs::{self, Input},
};

pub(crate) fn flood() {
    const ADDRESSES: u32 = 2_000_000;
    let input = Input {
        callers: ADDRESSES,
        ..Input::new([inputs::call(&inputs::small())])
    };
    let mut run = drive(
        McpRateLimitLayer::new("/mcp").layer(Bare),
        input,
        Via::Tower,
        StatusCode::OK,
    );
    let mut times: Vec<Duration> = (0..ADDRESSES).map(|_| run(1)).collect();
    times.sort_unstable();
    let mean = times.iter().sum::<Duration>() / ADDRESSES;
    let [tail, slowest] = [times.len() * 9999 / 10_000, times.len() - 1].map(|at| times[at]);
    println!(
        "A flood of {ADDRESSES} addresses: mean {mean:.0?}, 99.99th percentile {tail:.0?}, slowest {slowest:.0?}"
    );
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
