//! The table of outputs.

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, Result};

use super::sizes::{Namespace, Part, Sizes};
use crate::{model::TurnId, store::Output};

/// About what the file holds for an output beside its bytes.
const OVERHEAD: i64 = 80;

pub fn read(
    connection: &Connection,
    namespace: Namespace,
    turn: TurnId,
    name: u64,
) -> Result<Option<Bytes>> {
    connection
        .prepare_cached(
            "SELECT contents FROM outputs WHERE namespace = ? AND turn = ? AND name = ?",
        )?
        .query_row((namespace.0, turn.to_bytes(), name as i64), |row| row.get::<_, Vec<u8>>(0))
        .map(Bytes::from)
        .optional()
}

pub fn insert(
    connection: &Connection,
    sizes: &mut Sizes,
    namespace: Namespace,
    Output { turn_id, name, contents }: &Output,
) -> Result<()> {
    let size = contents.len() as i64 + OVERHEAD;
    let added = connection
        .prepare_cached("INSERT OR IGNORE INTO outputs VALUES (?, ?, ?, ?, ?)")?
        .execute((namespace.0, turn_id.to_bytes(), *name as i64, size, &contents[..]))?;
    sizes.add(namespace, Part::Outputs, size * added as i64);
    Ok(())
}

/// Drops the outputs of the namespace's oldest turn. False if it has none.
pub fn drop_oldest(
    connection: &Connection,
    sizes: &mut Sizes,
    namespace: Namespace,
) -> Result<bool> {
    let oldest: Option<[u8; 16]> = connection
        .prepare_cached("SELECT min(turn) FROM outputs WHERE namespace = ?")?
        .query_one([namespace.0], |row| row.get(0))?;
    oldest.map_or(Ok(false), |turn| drop_turn(connection, sizes, namespace, &turn).map(|()| true))
}

pub fn drop_turn(
    connection: &Connection,
    sizes: &mut Sizes,
    namespace: Namespace,
    turn: &[u8; 16],
) -> Result<()> {
    let delete = "DELETE FROM outputs WHERE namespace = ? AND turn = ? RETURNING size";
    let mut delete = connection.prepare_cached(delete)?;
    for size in delete.query_map((namespace.0, turn), |row| row.get::<_, i64>(0))? {
        sizes.add(namespace, Part::Outputs, -size?);
    }
    Ok(())
}
