//! Any text is refused or compiled, and its errors can be shown.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(program) = tensel::Program::from_bytes("fuzz.mlir", bytes.into()) else { return };
    if program.check().is_empty() {
        program.stats(None, &[]).ok();
    }
});
