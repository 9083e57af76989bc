//! Tensor files, as other programs write them and as tensel does.

use tensel::files::{literal, read, read_arguments, read_as, write, write_results};
use tensel::{HostValue, Program, Result, Tensor};

fn read_bytes(name: &str, bytes: impl AsRef<[u8]>) -> Result<Tensor> {
    let folder = tempfile::tempdir().expect("a temporary folder");
    std::fs::write(folder.path().join(name), bytes).expect("room for a small file");
    Ok(read(folder.path().join(name))?.to_dense()?.into_owned())
}

#[test]
fn every_format_reads_back_what_was_written() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let matrix = HostValue::from(literal("2x3xf32=0.1,0,-3e38,0,0,1e-40", 0)?);
    let program = Program::parse("type.mlir", "func.func @main(%a: tensor<2x3xf32>) { return }")?;
    for name in ["é a.npy", "a.npz", "a.mtx", "a.TNS"] {
        write(folder.path().join(name), &matrix)?;
        assert_eq!(
            read_as(folder.path().join(name), &program.signature(None)?[0][0])?.to_dense()?,
            matrix.to_dense()?,
            "{name}"
        );
    }
    Ok(())
}

#[test]
fn matrix_market_symmetries_and_untidy_text() -> Result<()> {
    let skew = "\u{feff}%%matrixmarket MATRIX Coordinate INTEGER skew-symmetric\r\n% note\r\n\r\n2\t2 2\r\n 2 1 3\r\n2 1 +4";
    assert_eq!(read_bytes("a.mtx", skew)?, literal("2x2xi64=0,-7,7,0", 0)?);
    let array = "%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n3\n";
    assert_eq!(read_bytes("a.mtx", array)?, literal("2x2xf64=1,2,2,3", 0)?);
    assert_eq!(read_bytes("a.tns", "1 2 5\n2 1 6\n")?, literal("2x2xf64=0,5,6,0", 0)?);
    Ok(())
}

#[test]
fn a_broken_line_is_named() {
    let cause = |text: &str| {
        read_bytes("a.mtx", format!("%%MatrixMarket matrix coordinate real general\n{text}"))
            .unwrap_err()
            .to_string()
    };
    assert!(cause("2 2 2\n1 1 1\n3 1 1\n").ends_with("a.mtx: line 4: `3` is not a coordinate from 1 to 2"));
    assert!(cause("2 2 1\n1 1 1,5\n").ends_with("line 3: `1,5` is not a number"));
    assert!(cause("2 2 2\n1 1 1\n").ends_with("its header promises 2 entries, but it has 1"));
    assert!(cause("2 2 1000000000000\n").contains("past the limit"));
}

#[test]
fn npy_in_fortran_order_and_big_endian() -> Result<()> {
    let header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }\n";
    let data: Vec<u8> = [1_i16, 4, 2, 5, 3, 6].iter().flat_map(|value| value.to_be_bytes()).collect();
    let file =
        [b"\x93NUMPY\x02\x00", &(header.len() as u32).to_le_bytes()[..], header.as_bytes(), &data].concat();
    assert_eq!(read_bytes("a.npy", &file)?, literal("2x3xi16=1,2,3,4,5,6", 0)?);
    assert!(
        read_bytes("a.npy", &file[..file.len() - 1])
            .unwrap_err()
            .message()
            .contains("ends before the 12 bytes")
    );
    Ok(())
}

#[test]
fn an_integer_that_does_not_fit_is_refused_with_its_place() -> Result<()> {
    let narrowed = literal("3xi64=1,300,2", 0)?.converted(tensel::Element::int(8));
    assert_eq!(narrowed.unwrap_err().message(), "element 1, which is 300, does not fit i8");
    Ok(())
}

fn types(arguments: &str) -> Result<Vec<tensel::Type>> {
    let program = Program::parse("types.mlir", format!("func.func @main({arguments}) {{ return }}"))?;
    Ok(program.signature(None)?[0].clone())
}

#[test]
fn text_in_other_encodings_and_gzip_reads_the_same() -> Result<()> {
    let text = "%%MatrixMarket matrix coordinate real general\r% é\r1 2 1\r1 2 0.5\r";
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1: Vec<u8> = text.chars().map(|c| c as u8).collect();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut gzip, text.as_bytes()).unwrap();
    for (name, bytes) in [("a.mtx", utf16), ("a.mtx", latin1), ("a.b.MTX.gz", gzip.finish().unwrap())] {
        assert_eq!(read_bytes(name, bytes)?, literal("1x2xf64=0,0.5", 0)?);
    }
    let program = "\u{feff}// é\r\nfunc.func @main() {\r\n\treturn\r\n}";
    assert!(
        Program::from_bytes("a.mlir", program.encode_utf16().flat_map(u16::to_le_bytes).collect())?
            .check()
            .is_empty()
    );
    Ok(())
}

#[test]
fn fortran_order_at_any_rank() -> Result<()> {
    let header = "{'descr': '|i1', 'fortran_order': True, 'shape': (2, 3, 2), }\n";
    let data = [0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11];
    let file =
        [b"\x93NUMPY\x03\x00", &(header.len() as u32).to_le_bytes()[..], header.as_bytes(), &data].concat();
    assert_eq!(read_bytes("a.npy", file)?, Tensor::new([2, 3, 2], &Vec::from_iter(0..12_i8))?);
    Ok(())
}

#[test]
fn an_archive_takes_all_results_and_fills_arguments_in_order() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("all.npz");
    // Past ten, the order of the names is not that of the arrays.
    let results: Vec<HostValue> =
        (0..12_i64).map(|n| Tensor::new([1], &[n * 25]).map(Into::into)).collect::<Result<_>>()?;
    assert!(write_results(&[&path], &results)?.is_empty());
    let narrowed = read_arguments(&path, &types(&["tensor<1xi16>"; 13].join(","))?)?;
    assert_eq!(
        narrowed,
        results
            .iter()
            .map(|value| value.clone().converted(tensel::Element::int(16)))
            .collect::<Result<Vec<_>>>()?
    );

    let refusal = |arguments: &[&str]| {
        read_arguments(&path, &types(&arguments.join(",")).unwrap()).unwrap_err().to_string()
    };
    assert!(
        refusal(&["tensor<1xi8>"; 12])
            .ends_with("all.npz, array 11: element 0, which is 275, does not fit i8")
    );
    assert!(refusal(&["f32"]).ends_with("has 12 arrays, but only 1 arguments are left to fill"));

    let mut bytes = std::fs::read(&path).unwrap();
    let place = bytes.windows(8).position(|word| word == 275_i64.to_le_bytes()).unwrap();
    bytes[place] ^= 1;
    assert!(read_bytes("all.npz", bytes).unwrap_err().message().contains("checksum"));
    Ok(())
}

#[cfg(feature = "images")]
#[test]
fn an_image_gets_the_channels_and_range_of_its_argument() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let [png, jpeg] = ["a.PNG", "a.jpeg"].map(|name| folder.path().join(name));
    write(&png, &literal("1x1x2x3xf32=-1,0.2,1,7,1,1", 0)?.into())?;
    for (ty, expected) in [
        ("1x?x?x3xf32", "1x1x2x3xf32=0,0.2,1,1,1,1"),
        ("1x2x4xui8", "1x2x4xui8=0,51,255,255,255,255,255,255"),
        ("1x1x2x?xi8", "1x1x2x3xi8=-128,-77,127,127,127,127"),
        ("1x1x2x3xi32", "1x1x2x3xi32=0,51,255,255,255,255"),
        ("1x1x2x3xui16", "1x1x2x3xui16=0,13107,65535,65535,65535,65535"),
    ] {
        let (ty, again) = (&types(&format!("tensor<{ty}>"))?[0], folder.path().join("again.png"));
        assert_eq!(read_as(&png, ty)?, literal(expected, 0)?.into());
        write(&again, &read_as(&png, ty)?)?;
        assert_eq!(read_as(&again, ty)?, literal(expected, 0)?.into());
    }
    assert!(
        write(&png, &literal("1x1xi32=256", 0)?.into()).unwrap_err().message().contains("256, does not fit")
    );
    assert!(
        write(&png, &literal("1x3x8x8xf32=0", 0)?.into()).unwrap_err().message().contains("1 to 4 channels")
    );

    // A phone stores a portrait on its side, and says so in EXIF.
    write(&jpeg, &literal("1x8x16x1xui8=100", 0)?.into())?;
    let exif = b"\xff\xe1\x00\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let mut bytes = std::fs::read(&jpeg).unwrap();
    bytes.splice(2..2, *exif);
    assert_eq!(read_bytes("a.jpg", bytes)?, literal("1x16x8x1xui8=100", 0)?);
    Ok(())
}

#[cfg(unix)]
#[test]
fn an_overwritten_file_keeps_its_links_and_permissions() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let (folder, value) = (tempfile::tempdir().unwrap(), HostValue::from(literal("i32=1", 0)?));
    let [file, link] = ["file.npy", "link.npy"].map(|name| folder.path().join(name));
    std::fs::write(&file, "old").and_then(|()| symlink(&file, &link)).unwrap();
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o600)).unwrap();
    let twice = write_results(&[&file, &link], &[value.clone(), value.clone()]).unwrap_err();
    assert!(twice.message().ends_with("it is named for two results"));
    write(&link, &value)?;
    assert_eq!(
        (read(&file)?, link.is_symlink(), file.metadata().unwrap().permissions().mode() & 0o777),
        (value, true, 0o600)
    );
    Ok(())
}
