//! Both stores, given the same traffic at the same times, answer alike.

use std::{
    io::Write,
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use mcp_rate_limit::{FailurePolicy, Key, Quota, RedisStore, Rule, Tier};
use proptest::test_runner::TestRunner;

use crate::{
    support::{redis_server::Server, *},
    window::{paused, traffic},
};

/// A real time in microseconds, at which every period here starts one of its 64 parts.
const EPOCH: u64 = 1_800_000_000_000_000;

/// Relays one connection to the server, with `clock` written into the script in place of `TIME`.
fn with_clock(server: &Server, clock: Arc<AtomicU64>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let mut upstream = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
    std::thread::spawn(move || {
        let (client, _) = listener.accept().unwrap();
        let (mut from, mut to) = (upstream.try_clone().unwrap(), client.try_clone().unwrap());
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        let mut parser = redis::Parser::new();
        while let Ok(command) = parser.parse_value(&client) {
            let mut words: Vec<Vec<u8>> = redis::from_redis_value(command).unwrap();
            if words[0] == b"EVAL" {
                let (before, after) = str::from_utf8(&words[1])
                    .unwrap()
                    .split_once("call('TIME')")
                    .unwrap();
                let now = clock.load(SeqCst);
                words[1] = format!(
                    "{before}{{'{}', '{}'}}{after}",
                    now / 1_000_000,
                    now % 1_000_000
                )
                .into();
            }
            upstream
                .write_all(&redis::Cmd::new().arg(words).get_packed_command())
                .unwrap();
        }
    });
    url
}

#[test]
#[ignore = "starts its own redis-server, which must be installed"]
fn both_stores_make_the_same_decisions() {
    let (server, clock, real) = (
        Server::start(&[]),
        Arc::new(AtomicU64::new(0)),
        tokio::runtime::Runtime::new().unwrap(),
    );
    let store = real
        .block_on(RedisStore::connect(with_clock(&server, Arc::clone(&clock))))
        .unwrap();
    let store = store
        .timeout(Duration::from_secs(60))
        .on_failure(FailurePolicy::Closed);

    let verdict = TestRunner::new(seeded(25)).run(
        &(5..90_u32, 20..200_u32, traffic(200)),
        |(own, shared, steps)| {
            server.ask::<()>("FLUSHALL");
            let burst = Rule::new("burst")
                .quota(Quota::new(25, Duration::from_secs(10)))
                .tier("pro", Quota::per_hour(300));
            let endpoint = calls(own).requests(PLENTY).rule(burst).rule(
                Rule::new("all")
                    .key(Key::Global)
                    .quota(Quota::per_minute(shared)),
            );
            let policy =
                policy(endpoint.rule(Rule::new("trial").quota(Quota::per_minute(9)).shadow()))
                    .expose_usage(true)
                    .max_callers(9);
            let frozen = paused();
            let in_memory = frozen.block_on(async { App::with(policy.clone()) });
            clock.store(EPOCH, SeqCst);

            for (at, (pause, units)) in steps.into_iter().enumerate() {
                let pause = Duration::from_micros(pause * 1001);
                frozen.block_on(async { tokio::time::advance(pause).await });
                clock.fetch_add(pause.as_micros() as u64, SeqCst);
                let request = || {
                    batch(units)
                        .by_ip([1, 1, 1, (at % 3 / 2) as u8])
                        .with(Tier::new(if at % 5 == 0 { "pro" } else { "" }))
                };
                // A new replica each time, because one remembers refusals by the real clock.
                let on_redis = real.block_on(async {
                    App::with(policy.clone().store(store.clone()))
                        .send(request())
                        .await
                });
                let [on_redis, in_memory] = [on_redis, frozen.block_on(in_memory.send(request()))]
                    .map(|mut reply| {
                        (
                            reply
                                .extensions
                                .remove::<mcp_rate_limit::RateLimitInfo>()
                                .map(|info| info.usage),
                            reply.headers,
                            reply.body,
                        )
                    });
                assert_eq!(on_redis, in_memory, "step {at}");
            }
            Ok(())
        },
    );
    verdict.unwrap();
}
