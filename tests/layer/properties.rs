//! The fuzz targets' oracles, on seeded inputs.

use proptest::{collection::vec, prelude::*, sample::select};

use crate::support::{oracles, seeded};

fn object(member: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    vec(member, 0..5).prop_map(|members| format!("{{{}}}", members.join(",")))
}

fn member(
    keys: &'static [&str],
    value: impl Strategy<Value = String>,
) -> impl Strategy<Value = String> {
    (select(keys), value).prop_map(|(key, value)| format!("\"{key}\":{value}"))
}

fn one_of(values: &'static [&str]) -> impl Strategy<Value = String> {
    select(values).prop_map(str::to_owned)
}

fn message() -> impl Strategy<Value = String> {
    let names = one_of(&[
        r#""costly""#,
        r#""cheap""#,
        r#""c\u006fstly""#,
        r#""other""#,
        "1",
        r#"{"name":"costly"}"#,
    ]);
    let methods = one_of(&[
        r#""tools/call""#,
        r#""tools/call""#,
        r#" "tools\/call""#,
        r#""resources/read""#,
        r#""notifications/x""#,
        "null",
    ]);
    object(prop_oneof![
        member(&["method", "method", r"m\u0065thod"], methods),
        member(
            &["params"],
            object(member(&["name", "name", r"n\u0061me", "arguments"], names))
        ),
        member(
            &["id", "result", "jsonrpc"],
            one_of(&["1", "-1.5e3", r#""2.0""#, "null", "[{}]"])
        ),
    ])
}

fn pieces(pieces: &'static [&str]) -> impl Strategy<Value = String> {
    vec(select(pieces), 0..8).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn body_is_never_undercharged_nor_wrongly_refused(
        body in prop_oneof![3 => message(), 1 => vec(message(), 0..4).prop_map(|batch| format!("[{}]", batch.join(" ,")))],
        sizes in vec(0..90_usize, 1..4),
    ) {
        oracles::body(body.as_bytes(), &sizes);
    }

    #[test]
    fn path_that_reaches_a_server_is_counted(path in pieces(&["/", "/mcp", "/t", "/one", "/..", "/.", "/%2e%2E", "\\", "%2F", "/c:", "x", ";"])) {
        oracles::path(&path);
    }

    #[test]
    fn forged_hops_never_change_the_address(header in pieces(&["1.2.3.4", "10.0.0.9", ",", " ", "[", "]", "::1", ":80", "\"", "é"])) {
        oracles::forwarded(header.as_bytes());
    }

    #[test]
    #[cfg(feature = "config")]
    fn quota_text_means_one_thing(text in "[0-9_]{1,11} ?(/|per) ?[0-9]{0,4} ?(ms|s|m|min|hours|d|week|y)") {
        oracles::quota(&text);
    }
}
