//! The `tensel` command, as a shell sees it.
#![cfg(all(feature = "cli", feature = "cpu"))]

use std::process::Command;

const EXAMPLE: &str = "examples/thumbnail.mlir";

/// Its exit status, its output and its errors.
fn tensel(arguments: &[&str]) -> (Option<i32>, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tensel"));
    // No driver can be found, as on a machine with no GPU.
    let done = command
        .args(arguments)
        .env("VK_ICD_FILENAMES", "none")
        .env_remove("TENSEL_DEVICE")
        .output()
        .expect("the command starts");
    (
        done.status.code(),
        String::from_utf8_lossy(&done.stdout).into(),
        String::from_utf8_lossy(&done.stderr).into(),
    )
}

#[test]
fn the_readme_example_prints_its_result() {
    let (status, output, _) =
        tensel(&["run", EXAMPLE, "--input", "1x4x4x1xf32=0,0,4,4,0,0,4,4,8,8,12,12,8,8,12,12"]);
    assert_eq!((status, output.split_whitespace().collect::<String>()), (Some(0), "2x2x2x2xf32=[[[[0.0,1.0],[2.0,3.0]],[[3.0,4.0],[5.0,6.0]]],[[[6.0,7.0],[8.0,9.0]],[[9.0,10.0],[11.0,12.0]]]]".into()));
}

#[test]
fn a_refusal_names_its_cause_and_leaves_files_alone() {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("old.npy");
    std::fs::write(&output, "old").unwrap();
    let cases = [
        ([EXAMPLE, "1x3x4x1xf32=0"], "argument 0: expected 1x4x4x1xf32, found 1x3x4x1xf32"),
        ([EXAMPLE, "missing.npy"], "argument 0: missing.npy: "),
        (["missing.mlir", "f32=0"], "cannot read missing.mlir"),
        (["Cargo.toml", "f32=0"], "--> Cargo.toml:1:1"),
    ];
    for ([program, input], cause) in cases {
        let (status, _, errors) =
            tensel(&["run", program, "--input", input, "--output", output.to_str().unwrap()]);
        assert!(status == Some(1) && errors.contains(cause), "{status:?}: {errors}");
    }
    assert_eq!(
        (std::fs::read_dir(&folder).unwrap().count(), std::fs::read(output).unwrap()),
        (1, b"old".into())
    );
}

#[test]
fn results_past_the_named_outputs_are_printed() {
    let folder = tempfile::tempdir().unwrap();
    let [program, first] = ["pair.mlir", "first.npy"].map(|name| folder.path().join(name));
    let text = "func.func @main(%a: i32, %b: i32) -> (i32, i32) { return %a, %b : i32, i32 }";
    std::fs::write(&program, text).unwrap();
    let [program, first] = [&program, &first].map(|path| path.to_str().unwrap());
    let (status, output, _) =
        tensel(&["run", program, "--input", "i32=4", "--input", "i32=5", "--output", first]);
    assert_eq!((status, output.contains('4'), output.contains('5')), (Some(0), false, true));
    assert!(std::fs::read(first).unwrap().ends_with(&4_i32.to_le_bytes()));
}

#[test]
fn wrong_usage_is_status_two() {
    assert_eq!(tensel(&["run", EXAMPLE, "--device", "tpu"]).0, Some(2));
}

#[test]
fn stats_and_bench_print_json() {
    let json = |arguments: &[&str]| serde_json::from_str::<serde_json::Value>(&tensel(arguments).1).unwrap();
    assert_eq!(
        json(&["compile", EXAMPLE, "--emit", "stats"]),
        serde_json::json!({ "dispatches": 2, "copies": 0, "peak_bytes": 16 })
    );
    assert_eq!(
        json(&["bench", EXAMPLE, "--input", "1x4x4x1xf32=random", "--runs", "3", "--json"])["runs"],
        3
    );
}

#[test]
fn the_pagerank_example_ranks_its_pages() {
    let (_, output, _) =
        tensel(&["run", "examples/pagerank.mlir", "--input", "examples/links.mtx", "--input", "index=50"]);
    let ranks: Vec<f32> = output.split(['[', ',', ']']).filter_map(|rank| rank.trim().parse().ok()).collect();
    // From a dense power iteration in f64.
    let expected = [0.30429, 0.18672, 0.29046, 0.05739, 0.16114];
    assert!(
        ranks.len() == 5 && ranks.iter().zip(expected).all(|(rank, expected)| (rank - expected).abs() < 1e-5),
        "{output}"
    );
}

#[test]
#[cfg(feature = "gpu")]
fn a_pipeline_cache_is_kept_and_a_damaged_one_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let run = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tensel"));
        command.args(["run", EXAMPLE, "--input", "1x4x4x1xf32=1", "--device", "gpu:vulkan"]);
        command.env("TENSEL_PIPELINE_CACHE", folder.path()).output().unwrap()
    };
    let first = run();
    if !first.status.success() && std::env::var_os("TENSEL_REQUIRE_GPU").is_none() {
        return;
    }
    let file = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
    assert_eq!(run().stdout, first.stdout);
    std::fs::write(&file, "damaged").unwrap();
    assert_eq!(run().stdout, first.stdout);
    assert_ne!(std::fs::read(&file).unwrap(), b"damaged");
}
