//! What is compared.

use std::{sync::LazyLock, time::Duration};

use axum::extract::Request;
use http::{HeaderValue, StatusCode};
use mcp_rate_limit::{
    Builder, Calendar, ClientInfo, ClientMetadata, Count, Endpoint, Key, Quota, QuotaOverrides,
    Rule, UserId,
};

use crate::{
    drive::Via,
    inputs::{
        self, Answer, Input, REPORT, call, call_id_last, call_method_last, call_name_last, result,
    },
};

pub(crate) const PLENTY: Quota = Quota::per_minute(u32::MAX);

pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) policy: Builder,
    pub(crate) input: Input,
    pub(crate) via: Via,
    /// What this crate answers. The others always admit.
    pub(crate) status: StatusCode,
}

fn endpoint(path: &str) -> Endpoint {
    Endpoint::new(path).requests(PLENTY).tool_calls(PLENTY)
}

pub(crate) fn with(change: impl FnOnce(Endpoint) -> Endpoint) -> Builder {
    Builder::default().endpoint(change(endpoint("/mcp")))
}

fn case(name: impl Into<String>, policy: Builder, input: &Input) -> Case {
    Case {
        name: name.into(),
        policy,
        input: input.clone(),
        via: Via::Tower,
        status: StatusCode::OK,
    }
}

fn tool_rules(count: u32) -> Builder {
    let other = |at: u32| {
        Rule::new(format!("r{at}"))
            .tool(format!("tool_{at}"))
            .quota(PLENTY)
    };
    with(|endpoint| {
        (1..count)
            .map(other)
            .fold(endpoint, Endpoint::rule)
            .rule(Rule::new("search").tool("search").quota(PLENTY))
    })
}

pub(crate) fn all() -> Vec<Case> {
    let small = one(call(&inputs::small()));
    let groups = [callers, bodies, refusals, paths, options, budgets, settling];
    groups.iter().flat_map(|group| group(&small)).collect()
}

fn one(body: String) -> Input {
    Input::new([body])
}

/// The built-in rules with limits above 64, under which a window merges its entries.
fn high_limits() -> Builder {
    with(|endpoint| endpoint)
}

fn with_rule(rule: Rule) -> Builder {
    with(|endpoint| endpoint.rule(rule))
}

fn callers(small: &Input) -> Vec<Case> {
    let from = |callers: u32| Input {
        callers,
        ..small.clone()
    };
    let via = |via: Via, name: &str, input: &Input| Case {
        via,
        ..case(name, high_limits(), input)
    };
    // The default limits, with a period so short that each call adds an entry to its caller's log
    // and forgets another.
    let brief = |limit: u32| Quota::new(limit, Duration::from_millis(1));
    let exact = with(|endpoint| endpoint.requests(brief(60)).tool_calls(brief(20)));
    let defaults = Builder::default().endpoint(Endpoint::new("/mcp"));
    vec![
        case("exact log, 300 B", exact, &from(128)),
        case("high limits, 300 B", high_limits(), small),
        case("default rules, 100,000 callers", defaults, &from(100_000)),
        case(
            "high limits, 100,000 callers",
            high_limits(),
            &from(100_000),
        ),
        via(Via::TwoThreads, "two threads, one caller", small),
        via(
            Via::TwoThreads,
            "two threads, 100,000 callers",
            &from(100_000),
        ),
        via(Via::Axum, "through axum, 300 B", small),
        via(Via::Hyper, "through hyper, 300 B", small),
        via(
            Via::Hyper,
            "through hyper, 1 MiB base64",
            &one(call(&inputs::base64())),
        ),
    ]
}

fn bodies(small: &Input) -> Vec<Case> {
    let large = [
        ("64 KB code", inputs::source_code()),
        ("62 KB objects", inputs::small_objects()),
        ("1 MiB base64", inputs::base64()),
    ];
    let mut cases = vec![case("tool rule, 300 B", tool_rules(1), small)];
    for (rules, policy) in [
        ("no tool rule", high_limits()),
        ("tool rule", tool_rules(1)),
    ] {
        let mut add = |body: &str, input: &Input| {
            cases.push(case(format!("{rules}, {body}"), policy.clone(), input))
        };
        add("recorded clients", &Input::new(inputs::recorded()));
        for (size, arguments) in &large {
            let input = one(call(arguments));
            add(size, &input);
            add(&format!("{size}, 16 KiB frames"), &input.in_frames());
        }
    }
    for (size, arguments) in [("300 B", inputs::small())].iter().chain(&large) {
        cases.push(case(
            format!("tool rule, {size}, name last"),
            tool_rules(1),
            &one(call_name_last(arguments)),
        ));
    }
    let objects = &large[1].1;
    cases.extend([
        case(
            "tool rule, 50 KB escaped prose",
            tool_rules(1),
            &one(inputs::escaped_prose()),
        ),
        case("50 tool rules", tool_rules(50), small),
        case("500 tool rules", tool_rules(500), small),
        case(
            "500 tool rules, 62 KB objects",
            tool_rules(500),
            &one(call(objects)),
        ),
        case(
            "62 KB objects, method last",
            high_limits(),
            &one(call_method_last(objects)),
        ),
        case("crafted 4 MiB", high_limits(), &one(inputs::crafted())),
        case(
            "tools/list",
            high_limits(),
            &one(r#"{"method":"tools/list","jsonrpc":"2.0","id":1}"#.to_owned()),
        ),
        case("batch of 100", high_limits(), &one(inputs::batch(100))),
        case("batch of 1,000", high_limits(), &one(inputs::batch(1000))),
    ]);
    cases
}

fn refusals(small: &Input) -> Vec<Case> {
    let spent = with(|endpoint| endpoint.tool_calls(Quota::per_hour(1)));
    let refusal = |name: &str, input: &Input| Case {
        status: StatusCode::TOO_MANY_REQUESTS,
        ..case(format!("refusal, {name}"), spent.clone(), input)
    };
    vec![
        refusal("300 B", small),
        refusal("300 B, id last", &one(call_id_last(&inputs::small()))),
        refusal(
            "64 KB code, id last",
            &one(call_id_last(&inputs::source_code())),
        ),
        refusal("crafted 4 MiB", &one(inputs::crafted())),
    ]
}

fn paths(small: &Input) -> Vec<Case> {
    let at = |path: &'static str| Input {
        path,
        ..small.clone()
    };
    let many = (1..100).fold(high_limits(), |policy, at| {
        policy.endpoint(endpoint(&format!("/mcp{at}")))
    });
    vec![
        case("another path", high_limits(), &at("/api/v1/users/42")),
        case(
            "another path, a browser's headers",
            high_limits(),
            &at("/api/v1/users/42").dressed(browse),
        ),
        case(
            "another path, percent-encoded",
            high_limits(),
            &at("/files/my%20notes.txt"),
        ),
        case("100 endpoints", many, small),
    ]
}

fn options(small: &Input) -> Vec<Case> {
    let by = |key: Key| with(|endpoint| endpoint.key(key));
    let known = small.dressed(authenticate);
    vec![
        case("a browser's headers", high_limits(), &small.dressed(browse)),
        case("user key", by(Key::User), &known),
        case("client key", by(Key::Client), &known),
        case(
            "trusted proxy",
            high_limits().trusted_proxies(["11.0.0.0/8"]),
            &small.dressed(forward),
        ),
        case(
            "RateLimit fields",
            high_limits().rate_limit_headers(true),
            small,
        ),
        case(
            "one customer's quota",
            high_limits(),
            &small.dressed(own_quota),
        ),
        case(
            "heaviest callers tracked",
            high_limits().track_top(true),
            small,
        ),
    ]
}

fn budgets(small: &Input) -> Vec<Case> {
    let busy = || Rule::new("busy").max_in_flight(8);
    let monthly = Rule::new("monthly").quota(Quota::calendar(u32::MAX, Calendar::Month));
    let no_loops = || with(|endpoint| endpoint.stop_loops(5));
    let json = || Answer::json(result(100, REPORT));
    let (short, objects) = (small.answered(json()), one(call(&inputs::small_objects())));
    vec![
        case("in-flight cap", with_rule(busy()), small),
        case(
            "in-flight cap with a wait",
            with_rule(busy().wait(Duration::from_secs(10))),
            small,
        ),
        case("calendar quota", with_rule(monthly), small),
        case(
            "cost from an argument",
            with_rule(tokens().cost_argument("/limit", 1)),
            small,
        ),
        case(
            "key from an argument",
            with_rule(tokens().key(Key::argument("/filters/language"))),
            small,
        ),
        case("stop_loops", no_loops(), &short),
        case(
            "stop_loops, 62 KB objects",
            no_loops(),
            &objects.answered(json()),
        ),
    ]
}

fn settling(small: &Input) -> Vec<Case> {
    let settling = || with_rule(tokens().settle());
    // It reserves more than the call reports, so settling is a refund.
    let paid_plan = || {
        Rule::new("tokens")
            .key(Key::User)
            .cost("search", 20)
            .quota(Quota::calendar(u32::MAX, Calendar::Month))
    };
    let json = |body: String| small.answered(Answer::json(body));
    let event = |len: usize| {
        let event = format!("event: message\ndata: {}\n\n", result(len, REPORT));
        small.answered(Answer::events(event))
    };
    let short = json(result(100, REPORT));
    let from_handler = small.answered(Answer {
        tokens: Some(7),
        ..Answer::json(result(100, r#""isError":false"#))
    });
    let structured = format!(r#""structuredContent":{{"lines":3,"kind":"text"}},{REPORT}"#);
    // This is how Python's `json.dumps` writes.
    let spaced = result(100, REPORT)
        .replace("\":", "\": ")
        .replace(",\"", ", \"");
    // This is how rmcp answers in a session.
    let resumable = small.answered(Answer::events(format!(
        "data: \nid: 0/0\nretry: 3000\n\ndata: {}\nid: 1/0\n\n",
        result(100, REPORT)
    )));
    vec![
        case("budget that does not settle", with_rule(tokens()), &short),
        case("settling, 200 B of JSON", settling(), &short),
        case("settling, 200 B event", settling(), &event(100)),
        case("settling through CallCost", settling(), &from_handler),
        case(
            "settling, with structured content",
            settling(),
            &json(result(100, &structured)),
        ),
        case("settling, JSON with spaces", settling(), &json(spaced)),
        case(
            "settling in a session, 200 B of JSON",
            settling(),
            &short.dressed(join_session),
        ),
        case(
            "settling in a session, events with ids",
            settling(),
            &resumable.dressed(join_session),
        ),
        case("settling, 1 MB event", settling(), &event(1_000_000)),
        case(
            "paid plan that does not settle",
            with_rule(paid_plan()),
            &short.dressed(authenticate),
        ),
        case(
            "paid plan, settling 200 B of JSON",
            with_rule(paid_plan().settle().count(Count::Served)),
            &short.dressed(authenticate),
        ),
    ]
}

fn tokens() -> Rule {
    Rule::new("tokens").method("tools/call").quota(PLENTY)
}

fn own_quota(request: &mut Request) {
    static OWN: LazyLock<QuotaOverrides> =
        LazyLock::new(|| QuotaOverrides::new().set("mcp_tool_calls", PLENTY));
    request.extensions_mut().insert(OWN.clone());
}

fn join_session(request: &mut Request) {
    let id = HeaderValue::from_static("1868a90c-7c5e-4f0b-9d2a-6e3b8f41c7d5");
    request.headers_mut().insert("mcp-session-id", id);
}

fn browse(request: &mut Request) {
    request.headers_mut().remove("mcp-protocol-version");
    for (name, value) in [
        (
            "user-agent",
            "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
        ),
        ("accept-encoding", "gzip, deflate, br, zstd"),
        ("accept-language", "en-GB,en;q=0.5"),
        ("origin", "https://app.example.com"),
        ("cookie", "session=4f9c2a7e1b"),
        ("sec-fetch-mode", "cors"),
        ("sec-fetch-site", "same-site"),
    ] {
        request
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
}

/// The user comes from each request's token, and the client from a registry.
fn authenticate(request: &mut Request) {
    static CLIENT: LazyLock<ClientInfo> = LazyLock::new(|| {
        ClientInfo::new("s6BhdRkqt3", ClientMetadata::default())
            .with_issuer("https://auth.example.com")
    });
    let user = UserId::new("auth0|64f1c2a9e8b7d6c5f4a3b2c1");
    request.extensions_mut().insert(user);
    request.extensions_mut().insert(CLIENT.clone());
}

fn forward(request: &mut Request) {
    request.headers_mut().insert(
        "x-forwarded-for",
        HeaderValue::from_static("203.0.113.7, 11.0.0.9"),
    );
}
