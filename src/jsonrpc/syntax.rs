//! Finds where a JSON value ends, and checks its syntax on the way.
//!
//! This accepts what `serde_json` accepts when it skips a value: any depth, any size of number, and
//! any bytes in a string except control characters. Each function gives the input that is left, or
//! `None` if the syntax is wrong or the input ends too soon.

use super::strings::skip_string;

#[inline(always)]
pub(super) fn skip_space(mut json: &[u8]) -> &[u8] {
    while let [b' ' | b'\t' | b'\r' | b'\n', rest @ ..] = json {
        json = rest;
    }
    json
}

/// Skips one or more digits.
#[inline(always)]
pub(super) fn skip_digits(json: &[u8]) -> Option<&[u8]> {
    let [b'0'..=b'9', rest @ ..] = json else {
        return None;
    };
    let mut rest = rest;
    while let [b'0'..=b'9', after @ ..] = rest {
        rest = after;
    }
    Some(rest)
}

/// A number at the very end of the input is not accepted, because it may go on in the next frame.
#[inline(always)]
pub(super) fn skip_number(json: &[u8]) -> Option<&[u8]> {
    let mut rest = match json.strip_prefix(b"-").unwrap_or(json) {
        [b'0', rest @ ..] => rest,
        digits => skip_digits(digits)?,
    };
    if let [b'.', fraction @ ..] = rest {
        rest = skip_digits(fraction)?;
    }
    if let [b'e' | b'E', exponent @ ..] = rest {
        let ([b'+' | b'-', digits @ ..] | digits) = exponent;
        rest = skip_digits(digits)?;
    }
    (!rest.is_empty()).then_some(rest)
}

/// Takes `byte`, which may follow white space.
#[inline(always)]
pub(super) fn skip_byte(json: &[u8], byte: u8) -> Option<&[u8]> {
    json.strip_prefix(&[byte])
        .or_else(|| skip_space(json).strip_prefix(&[byte]))
}

#[inline(always)]
fn skip_key(json: &[u8]) -> Option<&[u8]> {
    skip_byte(skip_string(skip_byte(json, b'"')?)?, b':')
}

/// Skips a value of any type and depth, without recursion.
#[inline(never)]
pub(super) fn skip_value(mut json: &[u8]) -> Option<&[u8]> {
    // Each open container is one bit, which is set for an object. The innermost is the lowest bit,
    // and a leading 1 marks where the bits begin. A full word moves to `outer`.
    let mut open = 1_u64;
    let mut outer = Vec::new();
    let push = |open: &mut u64, outer: &mut Vec<u64>, is_object: bool| {
        if open.leading_zeros() == 0 {
            outer.push(std::mem::replace(open, 1));
        }
        *open = *open << 1 | u64::from(is_object);
    };
    loop {
        let (&first, rest) = json.split_first()?;
        json = match first {
            b'"' => skip_string(rest)?,
            b'{' => match skip_space(rest) {
                [b'}', rest @ ..] => rest,
                members => {
                    push(&mut open, &mut outer, true);
                    json = skip_key(members)?;
                    continue;
                }
            },
            b'[' => match skip_space(rest) {
                [b']', rest @ ..] => rest,
                items => {
                    push(&mut open, &mut outer, false);
                    json = items;
                    continue;
                }
            },
            b't' => json.strip_prefix(b"true")?,
            b'f' => json.strip_prefix(b"false")?,
            b'n' => json.strip_prefix(b"null")?,
            b' ' | b'\t' | b'\r' | b'\n' => {
                json = skip_space(rest);
                continue;
            }
            _ => skip_number(json)?,
        };
        // A value has ended. Close containers until one of them has another item.
        loop {
            if open == 1 {
                match outer.pop() {
                    Some(word) => open = word,
                    None => return Some(json),
                }
            }
            let is_object = open & 1 == 1;
            let (&next, rest) = json.split_first()?;
            json = rest;
            if next == b',' {
                if is_object {
                    json = skip_key(json)?;
                }
                break;
            } else if next == if is_object { b'}' } else { b']' } {
                open >>= 1;
            } else if !matches!(next, b' ' | b'\t' | b'\r' | b'\n') {
                return None;
            }
        }
    }
}
