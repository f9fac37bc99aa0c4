#![no_main]

mod support;

libfuzzer_sys::fuzz_target!(|target: &str| support::oracles::path(target));
