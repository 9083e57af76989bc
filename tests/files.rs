//! Tensor files, as other programs write them and as tensel does.

use tensel::files::{literal, read, read_as, write};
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
