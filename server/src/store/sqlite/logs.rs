//! The table of entries. Turn ids begin with their time, so the oldest logs come first in it.

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, Result, Row};

use super::outputs;
use super::sizes::{Namespace, Part, Sizes};
use crate::model::{TurnId, UnixMillis};
use crate::store::{Address, Append};

/// About what the file holds for an entry beside its bytes, with its share of the index of keys.
const OVERHEAD: i64 = 70;

const EXPIRED_AT_ONCE: usize = 200;

pub fn entry(connection: &Connection, namespace: Namespace, at: Address) -> Result<Option<Bytes>> {
    let bytes = |row: &Row| row.get::<_, Vec<u8>>(0).map(Bytes::from);
    // A key is a hash of its namespace too.
    if at.index == 0 {
        let mut query = connection.prepare_cached("SELECT entry FROM entries WHERE key = ?")?;
        return query.query_row([at.key.to_bytes()], bytes).optional();
    }
    connection
        .prepare_cached("SELECT entry FROM entries WHERE namespace = ? AND turn = ? AND place = ?")?
        .query_row((namespace.0, at.turn_id.to_bytes(), at.index), bytes)
        .optional()
}

pub fn exists(connection: &Connection, namespace: Namespace, turn: TurnId) -> Result<bool> {
    connection
        .prepare_cached("SELECT 1 FROM entries WHERE namespace = ? AND turn = ? AND place = 0")?
        .exists((namespace.0, turn.to_bytes()))
}

pub fn append(
    connection: &Connection,
    sizes: &mut Sizes,
    namespace: Namespace,
    Append { at, entry, turn_ends }: &Append,
) -> Result<()> {
    let key = (at.index == 0).then(|| at.key.to_bytes());
    let values = (namespace.0, at.turn_id.to_bytes(), at.index, key, *turn_ends as i64, &entry[..]);
    // With `OR FAIL`, SQLite need not keep a copy of each page to undo this one statement.
    let insert = "INSERT OR FAIL INTO entries VALUES (?, ?, ?, ?, ?, ?)";
    connection.prepare_cached(insert)?.execute(values)?;
    sizes.add(namespace, Part::Record, entry.len() as i64 + OVERHEAD);
    Ok(())
}

/// Deletes logs whose turns ended before this time, with their outputs. True if there may be more.
pub fn expire(
    connection: &Connection,
    sizes: &mut Sizes,
    namespace: Namespace,
    before: UnixMillis,
) -> Result<bool> {
    // Beside `max`, SQLite takes a plain column from the row that has the maximum.
    let mut query = connection.prepare_cached(
        "SELECT turn, sum(length(entry) + ?), max(place) FROM entries
         WHERE namespace = ? AND turn < ? GROUP BY turn HAVING turn_ends < ?",
    )?;
    let values = (OVERHEAD, namespace.0, TurnId::first_at(before).to_bytes(), before as i64);
    let found = query.query_map(values, |row| Ok((row.get(0)?, row.get(1)?)))?;
    let expired: Vec<([u8; 16], i64)> = found.take(EXPIRED_AT_ONCE).collect::<Result<_>>()?;
    for (turn, size) in &expired {
        let delete = "DELETE FROM entries WHERE namespace = ? AND turn = ?";
        connection.prepare_cached(delete)?.execute((namespace.0, turn))?;
        sizes.add(namespace, Part::Record, -size);
        outputs::drop_turn(connection, sizes, namespace, turn)?;
    }
    Ok(expired.len() == EXPIRED_AT_ONCE)
}
