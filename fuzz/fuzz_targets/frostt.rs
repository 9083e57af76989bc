//! Any text is refused or read, and what is read can be shown.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    std::hint::black_box(tensel::files::parse("fuzz.tns", bytes).map(|value| value.to_string()).ok());
});
