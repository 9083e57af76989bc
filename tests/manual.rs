//! Runs each `tensel` command in the manual's `sh` blocks. Its Rust blocks are doctests.
#![cfg(all(feature = "cli", feature = "cpu", feature = "gpu"))]

mod common;

use std::path::PathBuf;
use std::process::Command;

#[test]
fn the_commands_of_the_manual_run() -> std::io::Result<()> {
    let files = |folder| {
        std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<PathBuf>>>()
    };
    let (folder, has_gpu) = (tempfile::tempdir()?, common::runtimes().iter().any(|runtime| runtime.is_gpu()));
    std::fs::create_dir(folder.path().join("examples"))?;
    for example in files("examples")?.iter().filter(|path| path.is_file()) {
        std::fs::copy(example, folder.path().join(example))?;
    }
    let mut count = 0;
    for page in files("docs")?.into_iter().chain(["README.md".into()]) {
        let text = std::fs::read_to_string(&page)?;
        let lines =
            text.split("```sh").skip(1).flat_map(|block| block.lines().take_while(|line| *line != "```"));
        let commands = lines
            .filter_map(|line| line.strip_prefix("tensel ").or(line.strip_prefix("cargo run --release -- ")));
        for command in
            commands.filter(|command| has_gpu || !(command.contains("gpu") || command.contains("wgsl")))
        {
            let words = command.split_whitespace().take_while(|word| *word != "#");
            let done =
                Command::new(env!("CARGO_BIN_EXE_tensel")).args(words).current_dir(&folder).output()?;
            assert!(
                done.status.success(),
                "{}: {command}\n{}",
                page.display(),
                String::from_utf8_lossy(&done.stderr)
            );
            count += 1;
        }
    }
    assert!(count >= 8, "only {count} commands were found");
    Ok(())
}
