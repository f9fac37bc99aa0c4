//! What is compared.

use http::{HeaderValue, StatusCode};
use mcp_rate_limit::{Builder, ClientInfo, ClientMetadata, Endpoint, Key, Quota, Rule, UserId};

use crate::{
    drive::Via,
    inputs::{self, Input, call, call_id_last, call_method_last, call_name_last},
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
    let plain = || with(|endpoint| endpoint);
    let spent = || with(|endpoint| endpoint.tool_calls(Quota::per_hour(1)));
    let one = |body: String| Input::new([body]);
    let small = one(call(&inputs::small()));
    let large = [
        ("64 KB code", inputs::source_code()),
        ("62 KB objects", inputs::small_objects()),
        ("1 MiB base64", inputs::base64()),
    ];
    let many = Input {
        callers: 100_000,
        ..small.clone()
    };

    let mut cases = Vec::new();
    for (rules, policy) in [("default rules", plain()), ("per-tool rule", tool_rules(1))] {
        cases.push(case(format!("{rules}, 300 B"), policy.clone(), &small));
        for (size, arguments) in &large {
            let input = one(call(arguments));
            cases.push(case(format!("{rules}, {size}"), policy.clone(), &input));
            cases.push(case(
                format!("{rules}, {size}, 16 KiB frames"),
                policy.clone(),
                &input.in_frames(),
            ));
        }
        cases.push(case(
            format!("{rules}, recorded clients"),
            policy,
            &Input::new(inputs::recorded()),
        ));
    }
    for (size, arguments) in &large {
        cases.push(case(
            format!("per-tool rule, {size}, name last"),
            tool_rules(1),
            &one(call_name_last(arguments)),
        ));
    }
    let refusal = |name: &str, input: &Input| Case {
        status: StatusCode::TOO_MANY_REQUESTS,
        ..case(name, spent(), input)
    };
    cases.extend([
        case(
            "per-tool rule, 50 KB escaped prose",
            tool_rules(1),
            &one(inputs::escaped_prose()),
        ),
        case(
            "default rules, 62 KB objects, method last",
            plain(),
            &one(call_method_last(&large[1].1)),
        ),
        refusal("refusal, 300 B", &small),
        refusal(
            "refusal, 300 B, id last",
            &one(call_id_last(&inputs::small())),
        ),
        refusal(
            "refusal, 64 KB code, id last",
            &one(call_id_last(&large[0].1)),
        ),
        case(
            "path outside every endpoint",
            plain(),
            &Input {
                path: "/api/v1/users/42",
                ..small.clone()
            },
        ),
        case(
            "path outside, percent-encoded",
            plain(),
            &Input {
                path: "/files/my%20notes.txt",
                ..small.clone()
            },
        ),
        case("100,000 callers", plain(), &many),
        // Under a limit of 64, each call adds an entry to its caller's log.
        case(
            "100,000 callers, 20 calls a minute",
            Builder::default().endpoint(Endpoint::new("/mcp")),
            &many,
        ),
        Case {
            via: Via::TwoThreads,
            ..case("two threads, one caller", plain(), &small)
        },
        Case {
            via: Via::TwoThreads,
            ..case("two threads, 100,000 callers", plain(), &many)
        },
        Case {
            via: Via::Axum,
            ..case("through axum, 300 B", plain(), &small)
        },
        Case {
            via: Via::Hyper,
            ..case("through hyper, 300 B", plain(), &small)
        },
        Case {
            via: Via::Hyper,
            ..case(
                "through hyper, 1 MiB base64",
                plain(),
                &one(call(&large[2].1)),
            )
        },
        case(
            "tools/list",
            plain(),
            &one(r#"{"method":"tools/list","jsonrpc":"2.0","id":1}"#.to_owned()),
        ),
        case("batch of 100", plain(), &one(inputs::batch(100))),
        case("batch of 1,000", plain(), &one(inputs::batch(1000))),
        case("50 tool rules", tool_rules(50), &small),
        case("500 tool rules", tool_rules(500), &small),
        case(
            "100 endpoints",
            (1..100).fold(plain(), |policy, at| {
                policy.endpoint(endpoint(&format!("/mcp{at}")))
            }),
            &small,
        ),
        case(
            "user key",
            with(|endpoint| endpoint.key(Key::User)),
            &Input {
                dress: authenticate,
                ..small.clone()
            },
        ),
        case(
            "client key",
            with(|endpoint| endpoint.key(Key::Client)),
            &Input {
                dress: authenticate,
                ..small.clone()
            },
        ),
        case(
            "trusted proxy",
            plain().trusted_proxies(["11.0.0.0/8"]),
            &Input {
                dress: forward,
                ..small.clone()
            },
        ),
        case(
            "in-flight cap",
            with(|endpoint| endpoint.rule(Rule::new("busy").max_in_flight(8))),
            &small,
        ),
        case("RateLimit fields", plain().rate_limit_headers(true), &small),
    ]);
    cases
}

fn authenticate(request: &mut axum::extract::Request) {
    request
        .extensions_mut()
        .insert(UserId::new("auth0|64f1c2a9e8b7d6c5f4a3b2c1"));
    request.extensions_mut().insert(
        ClientInfo::new("s6BhdRkqt3", ClientMetadata::default())
            .with_issuer("https://auth.example.com"),
    );
}

fn forward(request: &mut axum::extract::Request) {
    request.headers_mut().insert(
        "x-forwarded-for",
        HeaderValue::from_static("203.0.113.7, 11.0.0.9"),
    );
}
