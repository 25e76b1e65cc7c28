//! A container terminal's lock types: two sites work side by side, and pay an invoice only once.
//!
//! `cargo run --features sqlite --example container_terminal [STORE]`

use std::error::Error;
use std::time::Duration;

use lockset::store::types::{LockType, LockTypes, TypeError};
use lockset::store::{Store, StoreError, StoreGuard};

type Position = [(&'static str, &'static str); 3];

const ROTTERDAM_A: Position = [("company", "acme"), ("site", "rotterdam"), ("yard", "A")];
const ROTTERDAM_B: Position = [("company", "acme"), ("site", "rotterdam"), ("yard", "B")];
const ANTWERP_A: Position = [("company", "acme"), ("site", "antwerp"), ("yard", "A")];

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::tempdir()?;
    let throw_away = directory.path().join("locks.db").display().to_string();
    let types = Store::open(&std::env::args().nth(1).unwrap_or(throw_away)).await?.types();

    let built_in = [
        LockType::new("appointment-slot", "site")
            .description("Books a truck's slot at the gate")
            .wait_limit(Duration::from_millis(200)),
        LockType::new("yard-position", "yard")
            .description("Plans a container into a position")
            .wait_limit(Duration::ZERO),
        LockType::new("payment", "company")
            .description("Pays one invoice")
            .wait_limit(Duration::from_millis(500)),
    ];
    types.declare(&["company", "site", "yard"], &built_in).await?;

    let mut held = Vec::new();
    for (id, position, qualifier, is_free) in [
        ("appointment-slot", ROTTERDAM_A, "09:00", true),
        ("appointment-slot", ANTWERP_A, "09:00", true), // another site
        ("appointment-slot", ROTTERDAM_B, "09:00", false), // the same site
        ("yard-position", ROTTERDAM_A, "12-04-2", true),
        ("yard-position", ROTTERDAM_B, "12-04-2", true), // another yard
        ("payment", ROTTERDAM_A, "INV-1041", true),
        ("payment", ANTWERP_A, "INV-1041", false), // the same company
        ("payment", ANTWERP_A, "INV-1042", true),
    ] {
        let guard = attempt(&types, id, position, qualifier).await?;
        assert_eq!(guard.is_some(), is_free);
        held.extend(guard);
    }
    Ok(())
}

async fn attempt(
    types: &LockTypes,
    id: &str,
    position: Position,
    qualifier: &str,
) -> Result<Option<StoreGuard>, TypeError> {
    let guard = match types.lock(id, &position, Some(qualifier)).await {
        Err(TypeError::Store(StoreError::Busy)) => None,
        taken => Some(taken?),
    };
    let [_, (_, site), (_, yard)] = position;
    let outcome = if guard.is_some() { "granted" } else { "busy" };
    println!("{site:9} yard {yard}  {id:16}  {qualifier:8}  {outcome}");
    Ok(guard)
}
