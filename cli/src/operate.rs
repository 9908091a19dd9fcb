//! The commands for operating a cluster: `status`, `member`, `backup` and `restore`.

pub mod backup;
pub mod member;
pub mod status;
mod store;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::files;
use crate::folder::Folder;

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = std::iter::once(header.map(str::to_owned)).chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0) + 3;
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| -> String {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect()
    };
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

fn size(bytes: u64) -> String {
    let units = [("GiB", 1_u64 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    match units.into_iter().find(|(_, unit)| bytes >= *unit) {
        Some((name, unit)) => format!("{:.1} {name}", bytes as f64 / unit as f64),
        None => format!("{bytes} B"),
    }
}

/// Moves store folders out of use without deleting them, and returns where they went.
fn set_aside(folder: &Folder, store_dirs: &[PathBuf]) -> Result<PathBuf> {
    let shelf = folder.replaced_dir().join(jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ").to_string());
    files::create_private_dir(&shelf)?;
    store_dirs.iter().try_for_each(|dir| rename(dir, &shelf.join(dir.file_name().unwrap_or_default())))?;
    Ok(shelf)
}

/// Survives a power cut.
fn rename(from: &Path, to: &Path) -> Result<()> {
    let sync_parent = |path: &Path| path.parent().map_or(Ok(()), |parent| std::fs::File::open(parent)?.sync_all());
    let renamed = std::fs::rename(from, to).and_then(|()| sync_parent(to)).and_then(|()| sync_parent(from));
    renamed.with_context(|| format!("cannot move {} to {}", from.display(), to.display()))
}
