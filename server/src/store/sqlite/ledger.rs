//! The table of writes. Each holds its encoded [`Row`], and beside it only what is needed to find and
//! to expire it.

use std::collections::BTreeMap;

use prost::Message;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, Result};

use super::sizes::{Namespace, Part, Sizes};
use crate::model::{TurnId, UnixMillis};
use crate::store::{Filter, Page, Row};

/// About what the file holds for a row beside its bytes.
const OVERHEAD: i64 = 125;

/// One step of a search looks at so many rows, or finds so many. Either takes about a millisecond.
const SEARCHED_AT_ONCE: usize = 8192;
const FOUND_AT_ONCE: usize = 500;

const TRIMMED_AT_ONCE: usize = 500;

impl FromSql for Row {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        Self::decode(value.as_blob()?).map_err(FromSqlError::other)
    }
}

pub fn merge(
    connection: &Connection,
    sizes: &mut Sizes,
    namespace: Namespace,
    part: &Row,
) -> Result<()> {
    let (turn, call) = (part.id().turn.to_bytes(), part.id().call.0);
    let query = "SELECT number, row, length(row) FROM writes
                 WHERE namespace = ? AND turn = ? AND call = ?";
    let found: Option<(i64, Row, i64)> = connection
        .prepare_cached(query)?
        .query_row((namespace.0, turn, call), |found| found.try_into())
        .optional()?;
    let grown = match found {
        Some((number, mut row, old_size)) => {
            row.merge(part.clone());
            let bytes = row.encode_to_vec();
            let update =
                "UPDATE OR FAIL writes SET is_open = ?, changed_at = ?, row = ? WHERE number = ?";
            let values = (row.is_open(), row.changed_at() as i64, &bytes, number);
            connection.prepare_cached(update)?.execute(values)?;
            bytes.len() as i64 - old_size
        }
        None if part.facts.is_some() => {
            let (bytes, is_open) = (part.encode_to_vec(), part.is_open());
            let (started_at, changed_at) = (part.started_at() as i64, part.changed_at() as i64);
            let tags = part.facts.as_ref().map(|it| tags(&it.tool, &it.conversation, &it.context));
            connection
                .prepare_cached("INSERT OR FAIL INTO writes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)")?
                .execute((
                    namespace.0,
                    started_at,
                    tags,
                    is_open,
                    changed_at,
                    turn,
                    call,
                    &bytes,
                ))?;
            bytes.len() as i64 + OVERHEAD
        }
        // Its row has expired, or an earlier version made the claim.
        None => 0,
    };
    sizes.add(namespace, Part::Ledger, grown);
    Ok(())
}

pub fn of_turn(connection: &Connection, namespace: Namespace, turn: TurnId) -> Result<Vec<Row>> {
    connection
        .prepare_cached("SELECT row FROM writes WHERE namespace = ? AND turn = ?")?
        .query_map((namespace.0, turn.to_bytes()), |found| found.get(0))?
        .collect()
}

/// Searches the rows whose numbers are below this one, and returns the number at which it stopped.
///
/// An index for each filter would slow every write. So the search reads one narrow index, and only those
/// rows whose tags say that they may match.
pub fn search(
    connection: &Connection,
    namespace: Namespace,
    filter: &Filter,
    below: i64,
) -> Result<(Page, Option<i64>)> {
    let (index, open) =
        if filter.only_open { ("open_writes", "AND is_open") } else { ("searches", "") };
    let mut query = connection.prepare_cached(&format!(
        "SELECT number, started_at, CASE WHEN namespace = ?2 AND tags & ?3 = ?3 THEN row END
         FROM writes INDEXED BY {index} WHERE number < ?1 {open} ORDER BY number DESC"
    ))?;
    let tags = tags(&filter.tool, &filter.conversation, &filter.context);
    let (mut stored, mut rows) = (query.query([below, namespace.0, tags])?, Vec::new());
    let mut looked_at = 0;
    while let Some(found) = stored.next()? {
        if filter.is_past(found.get::<_, i64>(1)? as UnixMillis) {
            break;
        }
        rows.extend(found.get::<_, Option<Row>>(2)?.filter(|row| filter.admits(row)));
        looked_at += 1;
        if looked_at == SEARCHED_AT_ONCE || rows.len() == FOUND_AT_ONCE {
            let number = found.get(0)?;
            return Ok((Page { rows, searched: part_above(connection, number)? }, Some(number)));
        }
    }
    Ok((Page { rows, searched: 1.0 }, None))
}

/// A Bloom filter of what a search can ask for: each text sets six bits. It is stored, so it must not change.
fn tags(tool: &str, conversation: &str, context: &BTreeMap<String, String>) -> i64 {
    let texts = [tool, conversation].into_iter().chain(context.values().map(String::as_str));
    let hashes = texts.filter(|text| !text.is_empty()).map(|text| blake3::hash(text.as_bytes()));
    let bytes = hashes.flat_map(|hash| <[u8; 32]>::from(hash).into_iter().take(6));
    bytes.fold(0, |tags, byte| tags | 1 << (byte % 64))
}

fn part_above(connection: &Connection, number: i64) -> Result<f64> {
    let query = "SELECT (SELECT min(number) FROM writes), (SELECT max(number) FROM writes)";
    let (first, last): (i64, i64) =
        connection.prepare_cached(query)?.query_one([], |found| found.try_into())?;
    Ok((last - number) as f64 / (last - first + 1) as f64)
}

/// Deletes the oldest rows that are not open and have not changed since `before`, until `bytes` are
/// freed. True if there may be more to delete.
pub fn trim(
    connection: &Connection,
    sizes: &mut Sizes,
    namespace: Namespace,
    before: UnixMillis,
    mut bytes: usize,
) -> Result<bool> {
    let mut query = connection.prepare_cached(
        "SELECT number, length(row) + ? FROM writes
         WHERE namespace = ? AND turn < ? AND NOT is_open AND changed_at < ? ORDER BY turn",
    )?;
    let values = (OVERHEAD, namespace.0, TurnId::first_at(before).to_bytes(), before as i64);
    let found = query.query_map(values, |found| found.try_into())?;
    let oldest: Vec<(i64, i64)> = found.take(TRIMMED_AT_ONCE).collect::<Result<_>>()?;
    for &(number, size) in &oldest {
        if bytes == 0 {
            return Ok(false);
        }
        connection.prepare_cached("DELETE FROM writes WHERE number = ?")?.execute([number])?;
        sizes.add(namespace, Part::Ledger, -size);
        bytes = bytes.saturating_sub(size as usize);
    }
    Ok(oldest.len() == TRIMMED_AT_ONCE)
}
