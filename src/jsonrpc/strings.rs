//! Finds the end of a JSON string, many bytes at a time.
//!
//! A byte is special if it is a quote, a backslash or a control character. The loops over a whole
//! block have no branches, so the compiler turns them into SIMD instructions. It cannot do that for
//! a search that needs a byte's place, so those use [`lanes`](super::lanes).

use wide::u8x16;

use super::{
    lanes::{LANES, find_marks, is_byte, is_control},
    text::{hex_number, short_escape},
};

pub(super) const BLOCK: usize = 2 * LANES;
const EACH_BYTE: u64 = u64::MAX / 0xFF;

/// Flipping bit 1 moves the quote next to the control characters, which saves a comparison.
#[inline(always)]
fn is_special(byte: u8) -> bool {
    (byte ^ 2 <= b' ') | (byte == b'\\')
}

/// Subtracting sets the top bit of the first ASCII byte that is below the limit.
#[inline(always)]
fn mark_below(bytes: u64, limit: u64) -> u64 {
    bytes.wrapping_sub(EACH_BYTE * limit)
}

/// How many bytes come before the first special one, if there is one.
#[inline(always)]
fn plain_len(word: [u8; 8]) -> Option<usize> {
    let word = u64::from_le_bytes(word);
    let quotes_and_controls = mark_below(word ^ (EACH_BYTE * 2), 0x21);
    let backslashes = mark_below(word ^ (EACH_BYTE * u64::from(b'\\')), 1);
    let marks = (quotes_and_controls | backslashes) & !word & (EACH_BYTE * 0x80);
    (marks != 0).then(|| marks.trailing_zeros() as usize / 8)
}

/// Whether the byte after `text` is escaped.
#[inline(always)]
pub(super) fn ends_in_escape(text: &[u8]) -> bool {
    match text {
        [.., b'\\', b'\\'] => {
            let backslashes = text.iter().rev().take_while(|&&byte| byte == b'\\');
            backslashes.count() % 2 == 1
        }
        _ => text.ends_with(b"\\"),
    }
}

/// Marks each byte after the first two that is a quote, unless it follows exactly one backslash.
#[inline(always)]
fn mark_possible_ends(bytes: &[u8]) -> u8x16 {
    is_byte(bytes, 2, b'"') & (is_byte(bytes, 0, b'\\') | !is_byte(bytes, 1, b'\\'))
}

/// Whether each quote after the first two bytes follows exactly one backslash.
#[inline(always)]
pub(super) fn has_only_escaped_quotes(bytes: &[u8; BLOCK + 2]) -> bool {
    (mark_possible_ends(bytes) | mark_possible_ends(&bytes[LANES..])).none()
}

/// Skips a string without checking its escapes, which for a short one is the fastest way. `json` starts
/// at the colon before it, which one space may follow. `None` if it holds a control character, or if its
/// end is in doubt.
#[inline(always)]
pub(super) fn skip_short_string(json: &[u8]) -> Option<&[u8]> {
    let ([b':', b'"', ..] | [b':', b' ', b'"', ..]) = json else {
        return None;
    };
    let json = &json[usize::from(json[1] == b' ')..];
    let (start, marks) = find_marks(json, |bytes: &[u8; LANES + 2]| {
        (mark_possible_ends(bytes) | is_control(bytes, 2)).move_mask()
    })?;
    match &json[start + 1 + marks.trailing_zeros() as usize..] {
        [before, b'"', rest @ ..] if *before != b'\\' => Some(rest),
        _ => None,
    }
}

/// Skips text up to the next special byte.
#[inline(always)]
pub(super) fn skip_plain_text(mut text: &[u8]) -> &[u8] {
    // Most strings are short.
    for _ in 0..3 {
        let Some((word, rest)) = text.split_first_chunk() else {
            return skip_plain_bytes(text);
        };
        if let Some(len) = plain_len(*word) {
            return &text[len..];
        }
        text = rest;
    }
    skip_plain_blocks(text)
}

#[inline(never)]
fn skip_plain_blocks(mut text: &[u8]) -> &[u8] {
    while let Some((block, rest)) = text.split_first_chunk::<BLOCK>()
        && !any_in_block(|at| is_special(block[at]))
    {
        text = rest;
    }
    while let Some((word, rest)) = text.split_first_chunk() {
        if let Some(len) = plain_len(*word) {
            return &text[len..];
        }
        text = rest;
    }
    skip_plain_bytes(text)
}

#[inline(always)]
fn skip_plain_bytes(mut text: &[u8]) -> &[u8] {
    while let [byte, rest @ ..] = text
        && !is_special(*byte)
    {
        text = rest;
    }
    text
}

/// Skips the rest of a string whose opening quote has been taken. `None` if it is not valid.
#[inline(always)]
pub(super) fn skip_string(text: &[u8]) -> Option<&[u8]> {
    match skip_plain_text(text) {
        [b'"', rest @ ..] => Some(rest),
        rest => skip_escaped_string(rest),
    }
}

/// Does the work of [`skip_string`] from the first special byte on.
#[inline(always)]
pub(super) fn skip_escaped_string(text: &[u8]) -> Option<&[u8]> {
    match &text[escape_len(text)?..] {
        [b'"', rest @ ..] => Some(rest),
        rest => skip_escapes(rest),
    }
}

/// Takes turns: one escape at a time for a stretch, and then whole blocks for as long as they pass.
#[inline(never)]
fn skip_escapes(mut text: &[u8]) -> Option<&[u8]> {
    loop {
        let left_after_stretch = text.len().saturating_sub(2 * BLOCK);
        while text.len() >= left_after_stretch {
            text = match text {
                [b'"', rest @ ..] => return Some(rest),
                [b'\\', ..] => &text[escape_len(text)?..],
                [] | [..b' ', ..] => return None,
                _ => skip_plain_text(text),
            };
        }
        text = skip_blocks::<true>(skip_blocks::<false>(text));
    }
}

/// The length of the escape that `text` starts with, if it is valid.
#[inline(always)]
fn escape_len(text: &[u8]) -> Option<usize> {
    match text {
        [b'\\', b'u', rest @ ..] => hex_number(rest.first_chunk()?).and(Some(6)),
        [b'\\', letter, ..] => short_escape(*letter).and(Some(2)),
        _ => None,
    }
}

/// Skips blocks that hold only plain text and common escapes. `CODES` allows `\u`, which takes
/// longer to check.
///
/// An escaped backslash is not common. Without those, every backslash starts an escape.
#[inline(never)]
fn skip_blocks<const CODES: bool>(text: &[u8]) -> &[u8] {
    if text.starts_with(b"\"") {
        return text;
    }
    let mut skipped = 0;
    // The window has room for an escape that starts in the block's last byte.
    while let Some(window) = text[skipped..].first_chunk::<{ BLOCK + 5 }>()
        && !any_in_block(|at| {
            let is_hex = |offset: usize| {
                let byte = window[at + offset];
                (byte.wrapping_sub(b'0') < 10) | ((byte | 0x20).wrapping_sub(b'a') < 6)
            };
            let (byte, next) = (window[at], window[at + 1]);
            let is_code = CODES & (next == b'u') & is_hex(2) & is_hex(3) & is_hex(4) & is_hex(5);
            let is_short =
                (next == b'"') | (next == b'/') | (next == b'n') | (next == b'r') | (next == b't');
            let is_backslash = byte == b'\\';
            (byte < b' ')
                | (is_backslash & !(is_short | is_code))
                | (!is_backslash & (next == b'"'))
        })
    {
        skipped += BLOCK;
    }
    &text[skipped + usize::from(text[..skipped].ends_with(b"\\"))..]
}

/// Tests each place in a block, without a branch.
#[inline(always)]
fn any_in_block(test: impl Fn(usize) -> bool) -> bool {
    (0..BLOCK).fold(false, |any, at| any | test(at))
}

#[cfg(test)]
mod tests {
    use serde::de::IgnoredAny;

    use super::*;

    #[test]
    fn string_ends_where_serde_json_says() {
        let common = [
            "a",
            "u",
            "é",
            "plain text",
            r"\n",
            r#"\""#,
            r"\/",
            r"\u00e9",
        ];
        let rare = [
            "\"", "\\", "\n", r"\\", r"\b", r"\x", r"\u", r"\uAf0", r"\u0g00", r"\u:000",
        ];
        let mut random = fastrand::Rng::with_seed(7);
        let (mut valid, mut skipped_as_short) = (0, 0);
        for _ in 0..10_000 {
            let kinds = random.usize(common.len() - 1..=common.len());
            let mut json = "\"".to_owned();
            for _ in 0..random.usize(..150) {
                json += match random.u8(..60) {
                    0 => rare[random.usize(..rare.len())],
                    _ => common[random.usize(..kinds)],
                };
            }
            json += "\"";
            let mut values = serde_json::Deserializer::from_str(&json).into_iter::<IgnoredAny>();
            let end = values.next().unwrap().ok().map(|_| values.byte_offset());
            let rest = skip_string(&json.as_bytes()[1..]);
            assert_eq!(rest.map(|rest| json.len() - rest.len()), end, "{json}");
            let value = format!("{json}}}]}}}}");
            let member = format!("{}{value}", [":", ": "][random.usize(..2)]);
            if let Some(rest) = rest {
                let short = skip_short_string(member.as_bytes()).map(<[u8]>::len);
                let may_give_up = value.len() < LANES + 1 || json.contains(r#"\\""#);
                assert!(short.is_some() || may_give_up, "{json}");
                assert!(short.is_none_or(|len| len == rest.len() + 4), "{json}");
                skipped_as_short += usize::from(short.is_some());
            }
            valid += usize::from(end.is_some());
        }
        assert!((2_000..8_000).contains(&valid), "{valid}");
        assert!(skipped_as_short > valid / 2, "{skipped_as_short}");
    }
}
