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
fn one_command_halves_a_photograph() {
    let folder = tempfile::tempdir().unwrap();
    let [photo, half] = ["é photo.png", "half.png"].map(|name| folder.path().join(name));
    let pixels: Vec<u8> = (0..15).flat_map(|pixel| [10 * pixel, 0, 255]).collect();
    tensel::files::write(&photo, &tensel::Tensor::new([3, 5, 3], &pixels).unwrap().into()).unwrap();
    let (status, _, errors) = tensel(&[
        "run",
        "examples/half.mlir",
        "--input",
        photo.to_str().unwrap(),
        "--output",
        half.to_str().unwrap(),
        "-v",
    ]);
    assert!(status == Some(0) && errors.contains("CPU") && errors.contains("too small"), "{errors}");
    assert_eq!(
        tensel::files::read(half).unwrap(),
        tensel::files::literal("1x1x2x3xui8=30,0,255,50,0,255", 0).unwrap().into()
    );
}

#[test]
fn a_named_gpu_that_is_missing_is_an_error() {
    let (status, _, errors) =
        tensel(&["run", EXAMPLE, "--input", "1x4x4x1xf32=0", "--device", "gpu:no such card"]);
    assert!(status == Some(1) && errors.contains("adapter"), "{errors}");
}

#[test]
fn the_option_overrules_the_environment() {
    for (option, device) in [(&[][..], "reference"), (&["--device", "auto"], "CPU")] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tensel"));
        command
            .args(["run", EXAMPLE, "--input", "1x4x4x1xf32=0", "-v"])
            .args(option)
            .env("TENSEL_DEVICE", "reference");
        assert!(String::from_utf8_lossy(&command.output().unwrap().stderr).contains(device));
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = Command::new(env!("CARGO_BIN_EXE_tensel"));
    let done = command.args(["run", EXAMPLE, "--input", "1x4x4x1xf32=0"]).stdout(writer).output().unwrap();
    assert_eq!((done.status.code(), done.stderr), (Some(0), Vec::new()));
}

#[cfg(target_os = "linux")]
#[test]
fn what_is_too_large_is_refused_under_a_cap_on_memory_and_time() {
    const BANNER: &str = "%%MatrixMarket matrix coordinate real general\n";
    let identity = |ty: &str| format!("func.func @main(%a: {ty}) -> {ty} {{ return %a : {ty} }}");
    let csr =
        identity("tensor<?x?xf32, #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>>");
    let splat = |ty: &str| {
        format!(
            "func.func @main(%a: tensor<?x?xf32>) -> {ty} {{ %b = arith.constant dense<1> : {ty} return %b : {ty} }}"
        )
    };
    let npy = |shape: &str| {
        let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({shape}), }}");
        [&b"\x93NUMPY\x01\x00\x80\x00"[..], format!("{header:127}\n").as_bytes()].concat()
    };
    let (dense, small) = (identity("tensor<?x?xf32>"), format!("{BANNER}1 1 0"));
    let cases: [(&str, &str, Vec<u8>, &str); 10] = [
        (&"module {".repeat(1_000_000), "a.mtx", small.clone().into(), "nest"),
        (&splat("tensor<100000x100000x100000xi8>"), "a.mtx", small.clone().into(), "2147483647"),
        (&splat("tensor<2000000000xi64>"), "a.mtx", small.clone().into(), "memory"),
        (&csr, "a.mtx", format!("{BANNER}9 9 1000000000000").into(), "limit"),
        (&csr, "a.mtx", format!("{BANNER}9 9 2000000000").into(), "promises"),
        (&csr, "a.mtx", format!("{BANNER}2000000000 9 0").into(), "memory"),
        (&dense, "a.mtx", format!("{BANNER}2000000000 2000000000 0").into(), "2147483647"),
        (&csr, "a.tns", "2 1000000000000\n9 9\n1 1 1".into(), "limit"),
        (&dense, "a.npy", npy("40000, 40000"), "ends before"),
        (&dense, "a.npy", npy("4294967296, 4294967296"), "a.npy"),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (program, name, input, cause) in cases {
        std::fs::write(folder.path().join("a.mlir"), program)
            .and_then(|()| std::fs::write(folder.path().join(name), input))
            .unwrap();
        let capped = "ulimit -v 2000000 -t 20; exec \"$0\" run a.mlir --device cpu --input \"$1\"";
        let mut command = Command::new("bash");
        command.args(["-c", capped, env!("CARGO_BIN_EXE_tensel"), name]).env("RAYON_NUM_THREADS", "2");
        let done = command.current_dir(&folder).output().unwrap();
        let errors = String::from_utf8_lossy(&done.stderr);
        assert!(
            done.status.code() == Some(1) && errors.contains(cause) && errors.len() < 2000,
            "{cause}: {errors:.300}"
        );
    }
}

#[cfg(feature = "gpu")]
#[test]
fn names_from_the_program_stay_harmless_text() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("a \"*/ b.mlir");
    let name = r#"../x\0A*/ fn main() {} \"\00"#;
    let text = format!(
        "func.func @\"{name}\"(%a: tensor<4xi32>) -> tensor<4xi32> {{
           %r = linalg.map ins(%a : tensor<4xi32>) outs(%a : tensor<4xi32>) (%x: i32, %y: i32) {{
             %big = arith.constant 9 : i32
             %fine = arith.cmpi slt, %x, %big : i32
             cf.assert %fine, \"{name}\"
             linalg.yield %x : i32
           }} loc(\"{name}\")
           return %r : tensor<4xi32>
         }}"
    );
    let runtime = tensel::Runtime::new(&tensel::Device::Gpu);
    let parsed = tensel::Program::parse(&program.to_string_lossy(), text).unwrap();
    let Ok(runtime) = runtime else { return assert!(std::env::var_os("TENSEL_REQUIRE_GPU").is_none()) };
    let shaders = runtime.shaders(&parsed, None, &[]).unwrap();
    assert!(!shaders.is_empty());
    for (file_name, source) in shaders {
        assert!(
            file_name.chars().all(|c| c.is_ascii_alphanumeric() || "_ ".contains(c))
                && !source.contains("../x")
        );
    }
    let inputs = [tensel::files::literal("4xi32=1", 0).unwrap().into()];
    assert_eq!(runtime.load(&parsed, None).unwrap().call(&inputs).unwrap(), inputs);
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
