//! Decisions a second on a `redis-server` of its own, beside the usual fixed window; and the bytes
//! that a caller takes there.

#[path = "../tests/support/mod.rs"]
mod support;

use std::{
    net::Ipv4Addr,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Instant,
};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use redis::{IntoConnectionInfo, aio::MultiplexedConnection, io::tcp::TcpSettings};
use support::{redis_server::Server, *};

const ROUNDS: usize = 7;
/// Each makes this many calls in a round, well within the default limits.
const CALLS_EACH: u32 = 10;

fn request(body: &'static str, caller: u32) -> axum::extract::Request {
    post(body).by_ip(Ipv4Addr::from_bits(0x0b00_0000 + caller))
}

const CALL: &str =
    r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search","arguments":{}}}"#;

/// One pipelined INCR and EXPIRE for each of the two rules, with no HTTP around it.
async fn fixed_window(mut connection: MultiplexedConnection, caller: u32) {
    for (rule, limit) in [("requests", 60), ("calls", 20)] {
        let key = format!("{rule}:{caller}");
        let (count,): (u32,) = redis::pipe()
            .incr(&key, 1)
            .expire(&key, 60)
            .ignore()
            .query_async(&mut connection)
            .await
            .unwrap();
        assert!(count <= limit);
    }
}

async fn rate(in_flight: u32, callers: u32, decide: impl AsyncFn(u32)) -> f64 {
    let (next, start) = (AtomicU32::new(0), Instant::now());
    let worker = async |_| {
        while let Some(turn) =
            Some(next.fetch_add(1, Relaxed)).filter(|&turn| turn < callers * CALLS_EACH)
        {
            decide(turn % callers).await;
        }
    };
    (0..in_flight)
        .map(worker)
        .collect::<FuturesUnordered<_>>()
        .count()
        .await;
    f64::from(callers * CALLS_EACH) / start.elapsed().as_secs_f64()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let server = Server::start(&[]);
    let app = App::with(policy(mcp()).store(server.strict_store().await));
    let info = server
        .url()
        .into_connection_info()
        .unwrap()
        .set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let connection = redis::Client::open(info)
        .unwrap()
        .get_multiplexed_async_connection()
        .await
        .unwrap();
    let admit = async |body, caller| assert_eq!(app.status(request(body, caller)).await, 200);

    println!("| In flight | mcp-rate-limit | INCR and EXPIRE | Ratio |\n|--:|--:|--:|--:|");
    for (in_flight, callers) in [(1, 1000), (64, 10_000)] {
        let mut rounds: Vec<(f64, f64)> = Vec::new();
        for _ in 0..ROUNDS {
            server.ask::<()>("FLUSHALL");
            let ours = rate(in_flight, callers, async |caller| admit(CALL, caller).await).await;
            rounds.push((
                ours,
                rate(in_flight, callers, async |caller| {
                    fixed_window(connection.clone(), caller).await
                })
                .await,
            ));
        }
        rounds.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
        let (ours, usual) = rounds[ROUNDS / 2];
        println!(
            "| {in_flight} | {ours:.0}/s | {usual:.0}/s | {:.2}x |",
            ours / usual
        );
    }

    const CALLERS: u32 = 2000;
    println!("\n| A caller's last minute | Bytes |\n|---|--:|");
    for (calls, others) in [(1, 0), (5, 5), (20, 40)] {
        server.ask::<()>("FLUSHALL");
        let before = server.info("used_memory:");
        for body in std::iter::repeat_n(CALL, calls).chain(std::iter::repeat_n("{}", others)) {
            for callers in Vec::from_iter(0..CALLERS).chunks(50) {
                join_all(callers.iter().map(|&caller| admit(body, caller))).await;
            }
        }
        println!(
            "| {calls} calls and {others} other requests | {} |",
            (server.info("used_memory:") - before) / u64::from(CALLERS)
        );
    }
}
