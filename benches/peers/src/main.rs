//! Times `lockset` beside its peers, then prints a table of ratios and draws a chart.

mod harness;
mod input;
mod peers;
mod report;
mod rows;
mod subject;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use harness::Bench;
use input::shapes::Shapes;

fn main() -> io::Result<()> {
    let shapes = Shapes::new(
        &path_from_env("LOCKSET_DATA", "../../../shared/data"),
        env::var_os("LOCKSET_EXTRA").is_some_and(|value| !value.is_empty() && value != "0"),
    );
    // Said again under the table, which is what people keep.
    for warning in &shapes.warnings {
        eprintln!("WARNING: {warning}");
    }

    let mut bench = Bench::from_args();
    rows::run_all(&mut bench, &shapes);
    let results = bench.finish();
    if results.is_empty() {
        eprintln!("Nothing was measured. Ids are row/shape/contender, as in process/zipf/lockset.");
        return Ok(());
    }

    println!("\n{}", report::table::render(&results));
    for warning in &shapes.warnings {
        println!("**WARNING: {warning}**\n");
    }
    if !cfg!(feature = "solana") && results.iter().any(|result| result.row.name == rows::TWO_KEYS) {
        println!("Solana's scheduler did not run: it needs `--features solana`.\n");
    }

    let path = path_from_env("LOCKSET_CHART", "target/ratios.svg");
    if let Some(svg) = report::chart::render(&report::summarise(&results)) {
        eprintln!("Writing the chart to {}", path.display());
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        fs::write(path, svg)?;
    }
    Ok(())
}

/// Cargo runs a benchmark in its package's directory, so relative paths start there.
fn path_from_env(variable: &str, default: &str) -> PathBuf {
    let path = env::var_os(variable).unwrap_or_else(|| default.into());
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
