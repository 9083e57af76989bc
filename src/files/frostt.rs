//! FROSTT's `.tns`, with or without MLIR's header: a line `rank entries`, then a line of extents.

use std::io::Write;

use tensel_core::backend::MAX_ELEMENTS;
use tensel_core::host::Entries;
use tensel_core::{Result, ensure, join};

use super::text::{Field, Lines, words, write_entries};
use super::{check_rank, io_error};

pub(super) fn read(file: &[u8]) -> Result<Entries> {
    let mut lines = Lines::new(file);
    let widths: Vec<usize> = lines.clone().take(3).map(|line| words(line).count()).collect();
    // A file with no header has lines of one width, so two numbers and then another count mean a header.
    let has_header = widths.first() == Some(&2)
        && (widths.iter().any(|&width| width != 2)
            || matches!(lines.clone().sizes(2).as_deref(), Ok([2, 0])));
    if !has_header {
        ensure!(
            widths.first().is_some_and(|&width| width >= 2),
            Input,
            "it must start with an entry, or with its rank and number of entries"
        );
        check_rank(widths[0] - 1)?;
        let table = lines.table(&vec![MAX_ELEMENTS; widths[0] - 1], Field::Real)?;
        let shape = table
            .coordinates
            .iter()
            .map(|list| list.iter().max().map_or(0, |&last| last as usize + 1))
            .collect();
        return table.into_entries(shape);
    }
    let header = lines.sizes(2)?;
    let shape = check_rank(header[0]).and_then(|()| lines.sizes(header[0]))?;
    let table = lines.table(&shape, Field::Real)?;
    ensure!(
        table.len() == header[1],
        Input,
        "its header promises {} entries, but it has {}",
        header[1],
        table.len()
    );
    table.into_entries(shape)
}

pub(super) fn write(out: &mut impl Write, entries: &Entries) -> Result<()> {
    ensure!(
        entries.values.element().parts() == 1 && !entries.shape.is_empty(),
        Input,
        "FROSTT holds real tensors of rank 1 or more"
    );
    let (rank, count) = (entries.shape.len(), entries.values.len());
    writeln!(out, "# extended FROSTT format\n{rank} {count}\n{}", join(&entries.shape, " "))
        .map_err(io_error)?;
    write_entries(out, entries)
}
