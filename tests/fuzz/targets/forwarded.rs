#![no_main]

mod support;

libfuzzer_sys::fuzz_target!(|header: &[u8]| support::oracles::forwarded(header));
