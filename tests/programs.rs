//! Runs every file under `tests/programs` on every runtime. Adding a test is adding a file.
//!
//! A file has cases between `// -----` lines, and each says in comments what must hold:
//!
//! - `input: 2xf32=1,2` and `expect: ...`, once for each argument and result. Results must be equal, or
//!   as near as `within: 1e-6` says.
//! - `error: TEXT`: it fails with a message that has this text.
//! - `dispatches: N` and `copies: N`: its plan has exactly that many.

mod common;

use std::path::Path;

use tensel::{HostValue, Program, Result, Runtime, Tensor};

fn directives<'a>(case: &'a str, name: &str) -> impl Iterator<Item = &'a str> {
    case.lines().filter_map(move |line| line.strip_prefix("// ")?.strip_prefix(name)?.strip_prefix(": "))
}

fn tensors(case: &str, name: &str) -> Result<Vec<Tensor>> {
    directives(case, name).map(|text| tensel::files::literal(text, 0)).collect()
}

fn is_near(found: &Tensor, expected: &Tensor, bound: f64) -> bool {
    let mut pairs = found.scalars().zip(expected.scalars());
    (found.shape(), found.element()) == (expected.shape(), expected.element())
        && pairs.all(|(a, b)| {
            a == b
                || (a.ty().is_float()
                    && ((a.as_f64() - b.as_f64()).abs() <= bound
                        || (a.as_f64().is_nan() && b.as_f64().is_nan())))
        })
}

fn check(name: &str, case: &str, runtime: &Runtime) -> Result<()> {
    let inputs: Vec<HostValue> = tensors(case, "input")?.into_iter().map(HostValue::from).collect();
    let outcome = Program::parse(name, case)
        .and_then(|program| Ok((runtime.load(&program, None)?.call(&inputs)?, program)));
    if let Some(cause) = directives(case, "error").next() {
        assert!(
            outcome.as_ref().is_err_and(|error| error.message().contains(cause)),
            "{name} on {runtime}: {:?}",
            outcome.err()
        );
        return Ok(());
    }
    let ((results, program), expected) = (outcome?, tensors(case, "expect")?);
    assert_eq!(results.len(), expected.len(), "{name}");
    let bound = directives(case, "within").next().and_then(|bound| bound.parse().ok()).unwrap_or(0.0);
    for (found, expected) in results.iter().zip(&expected) {
        assert!(
            is_near(&*found.to_dense()?, expected, bound),
            "{name} on {runtime}:\nfound {found}\nexpected {expected}"
        );
    }
    let stats = program.stats(None, &inputs)?;
    for (what, count) in [("dispatches", stats.dispatches), ("copies", stats.copies)] {
        directives(case, what)
            .for_each(|expected| assert_eq!(count.to_string(), expected, "{what} of {name}"));
    }
    let printed = program.to_string();
    assert_eq!(
        Program::parse(name, &*printed)?.to_string().lines().count(),
        printed.lines().count(),
        "{name} reads back"
    );
    Ok(())
}

fn run_file(name: &str) -> Result<()> {
    let text =
        std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name));
    let text = text.expect("the folder lists the file");
    for (number, case) in text.split("// -----").enumerate() {
        common::runtimes()
            .iter()
            .try_for_each(|runtime| check(&format!("{name}, case {number}"), case, runtime))?;
    }
    Ok(())
}

#[test]
fn every_program_does_what_its_comments_say() -> Result<()> {
    let files: Vec<_> =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs")).unwrap().collect();
    assert!(!files.is_empty());
    files.into_iter().try_for_each(|file| run_file(&file.unwrap().file_name().to_string_lossy()))
}
