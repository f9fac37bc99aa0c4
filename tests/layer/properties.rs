//! The fuzz targets' oracles, on seeded inputs.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select, subsequence},
};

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

/// JSON of up to three levels, from the given keys and scalars.
fn json(keys: &'static [&str], scalars: &'static [&str]) -> impl Strategy<Value = String> {
    one_of(scalars).prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            3 => object(member(keys, inner.clone())),
            1 => vec(inner.clone(), 0..3).prop_map(|items| format!("[{}]", items.join(","))),
            1 => inner.prop_map(|json| serde_json::to_string(&json).unwrap()),
        ]
    })
}

fn arguments() -> impl Strategy<Value = String> {
    // U+212A is the Kelvin sign, which folds to `k`.
    const KEYS: &[&str] = &[
        "k", "k", "k", "o", "o", "x", "y", r"\u006b", "K", "\u{212A}",
    ];
    const SCALARS: &[&str] = &[
        "50",
        "5e1",
        "49.1",
        "0",
        "-3",
        "1e999",
        "true",
        "null",
        r#"" 5_0 ""#,
        r#""0x32""#,
        r#""+.5e2""#,
        r#""Infinity""#,
        r#""é😀""#,
        r#""""#,
    ];
    object(member(KEYS, json(KEYS, SCALARS)))
}

/// A response as servers write it, which in one frame is read in one go. Some have lost a
/// byte, or gained one.
fn short_response() -> impl Strategy<Value = Vec<u8>> {
    let members = [
        one_of(&[
            r#""content":[]"#,
            r#""content":[{"type":"text","text":"a \"}]\" \\"}]"#,
            r#""content":[{"type":"text","text":"{\"isError\":true,\"rows\":[\"a\"]}"}]"#,
            r#""content":[{"text":"\\\"}]","type":"text"}]"#,
            r#""content":[{"text":"]","type":"text"},{"type":"image","data":""}]"#,
            r#""content":[{"type":"text","text":"","_meta":{"mcp-rate-limit/cost":{"tokens":1}}}]"#,
        ]),
        one_of(&[r#""structuredContent":{"isError":true,"rows":[{},[]]}"#]),
        one_of(&[
            r#""isError":true"#,
            r#""isError":false"#,
            r#""isErr\u006fr":true"#,
        ]),
        one_of(&[r#""resultType":"complete""#]),
        one_of(&[
            r#""_meta":{"mcp-rate-limit/cost":{"tokens":24000}}"#,
            r#""_meta":{"mcp-rate-limit/cost":{"tokens":0.5}}"#,
            r#""_meta":{"mcp-rate-limit/cost":{"other":3}}"#,
            r#""_meta":{"a":{"b":1},"mcp-rate-limit/cost":{"other":3,"tokens":4},"c":2}"#,
            r#""_meta":{"mcp-rate-limit/cost":{"a":1,"b":2,"tokens":3}}"#,
            r#""_meta": {"mcp-rate-limit/cost":{"tokens":5}}"#,
        ]),
    ];
    let result = members
        .prop_flat_map(|members| subsequence(members.to_vec(), 1..=5).prop_shuffle())
        .prop_map(|members| format!(r#""result":{{{}}}"#, members.join(",")));
    let error = one_of(&[
        r#""error":{"code":-32603,"message":"failed"}"#,
        r#""error":{"code":-32602,"message":"failed","data":{"code":-32603}}"#,
        r#""error":{"code":1,"message":"failed","code":-32603}"#,
    ]);
    let id = one_of(&[r#""id":7"#, r#""id":"a\"b""#]);
    let members = (prop_oneof![4 => result, 1 => error], id).prop_flat_map(|(outcome, id)| {
        Just([outcome, id, r#""jsonrpc":"2.0""#.to_owned()]).prop_shuffle()
    });
    let damage = prop::option::weighted(
        0.4,
        (any::<prop::sample::Index>(), one_of(&["", "\"", "}", "\n"])),
    );
    (members, damage).prop_map(|(members, damage)| {
        let mut message = format!("{{{}}}", members.join(",")).into_bytes();
        if let Some((place, added)) = damage {
            let at = place.index(message.len());
            message.splice(at..at + usize::from(added.is_empty()), added.bytes());
        }
        message
    })
}

fn response() -> impl Strategy<Value = String> {
    const KEYS: &[&str] = &[
        "_meta",
        "isError",
        "mcp-rate-limit/cost",
        "tokens",
        "code",
        "result",
        "id",
    ];
    const SCALARS: &[&str] = &["24", "true", "-32603", r#""\\""#, r#""\"}}""#, "\n0.5\r\n"];
    let data = || json(KEYS, SCALARS);
    let units = one_of(&[
        "24000", "0", "2.4e1", "0.1", "-1", r#""24""#, "null", "[24]",
    ]);
    let report = object(member(
        &["tokens", r"t\u006fkens", "other", "served"],
        units,
    ));
    let meta = (
        member(&["mcp-rate-limit/cost", r"mcp-rate-limit\/cost"], report),
        member(&["x"], data()),
    )
        .prop_map(|(report, other)| format!(r#""_meta":{{{other},{report}}}"#));
    let members = (
        meta,
        member(&["isError"], one_of(&["true", "false", "1"])),
        member(&["content"], data()),
        member(&["structuredContent"], data()),
    );
    let result = members
        .prop_flat_map(|members| {
            subsequence(<[String; 4]>::from(members).to_vec(), 0..=4).prop_shuffle()
        })
        .prop_map(|members| format!(r#""result":{{{}}}"#, members.join(" ,\n")));
    let error = (one_of(&["-32603", "-32602"]), data())
        .prop_map(|(code, data)| format!(r#""error":{{"code":{code},"data":{data}}}"#));
    prop_oneof![4 => result, 1 => error]
        .prop_flat_map(|outcome| {
            Just(vec![
                outcome,
                r#""id":7"#.into(),
                r#""jsonrpc":"2.0""#.into(),
            ])
            .prop_shuffle()
        })
        .prop_map(|members| format!("{{{}}}", members.join(",")))
}

/// A call that is long enough for its tool to be searched for, with its members in any order.
fn long_call() -> impl Strategy<Value = String> {
    const KEYS: &[&str] = &["name", "NAME", r"n\u0061me", "params", "x", "x", "x"];
    const NAMES: &[&str] = &[
        r#""costly""#,
        r#""cheap""#,
        r#""co\u0073tly""#,
        r#""B~tool""#,
        r#""other""#,
        r#""caf\u00e9""#,
    ];
    let padding = select(&[70, 4050, 4090][..]).prop_flat_map(|len| len..len + 40_usize);
    let params = (
        padding,
        json(KEYS, NAMES),
        one_of(NAMES),
        vec(member(KEYS, one_of(NAMES)), 0..2),
    )
        .prop_flat_map(|(padding, data, name, mut members)| {
            members.push(format!(
                r#""arguments":{{"a":"{}","b":{data}}}"#,
                "a".repeat(padding)
            ));
            members.push(format!(r#""name":{name}"#));
            Just(members).prop_shuffle()
        });
    (
        params,
        proptest::option::weighted(0.2, member(KEYS, json(KEYS, NAMES))),
    )
        .prop_map(|(params, last)| {
            let last = last.map(|member| format!(",{member}")).unwrap_or_default();
            format!(
                r#"{{"id":1,"method":"tools/call","params":{{{}}}{last}}}"#,
                params.join(",")
            )
        })
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn body_is_charged_exactly_if_plain_and_never_less(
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

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn long_call_is_charged_for_its_tool_wherever_the_name_stands(body in long_call()) {
        oracles::body(body.as_bytes(), &[]);
    }

    #[test]
    fn damaged_body_is_refused_exactly_where_serde_json_refuses_it(
        value in json(&["a", r"\n\u00e9"], &["0", "-1.5e+3", "true", "null", r#""a string that is longer than one block, \"with\" \\ escapes\t""#]),
        at: Index,
        damage in select(&b"\"\\{}[],:0-.eu \x01"[..]),
    ) {
        let mut value = value.into_bytes();
        *at.get_mut(&mut value) = damage;
        oracles::body(&[br#"{"method":"ping","x":"#, &value[..], b"}"].concat(), &[]);
    }

    #[test]
    fn argument_is_charged_as_any_server_reads_it_and_keyed_by_its_value(arguments in arguments()) {
        oracles::arguments(arguments.as_bytes());
    }

    #[test]
    fn response_settles_by_its_own_report_however_it_is_framed(response in response(), sizes in vec(0..40_usize, 1..4)) {
        oracles::response(response.as_bytes(), &sizes);
    }

    #[test]
    fn short_response_settles_the_same_whole_and_in_pieces(response in short_response(), size in 1..20_usize) {
        oracles::response(&response, &[size]);
    }
}
