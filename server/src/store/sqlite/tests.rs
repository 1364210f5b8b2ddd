//! What only shows with a clock that can be set, or with many rows. `tests/store` has the rest.

use std::time::Duration;

use super::*;
use crate::admission::Quota;
use crate::config::Config;
use crate::model::{CallId, Key, LedgerId, UnixMillis};
use crate::settings::StoreLimits;
use crate::store::row::{End, Facts};
use crate::store::{Append, Output};

const SECOND: UnixMillis = 1000;

const LIMITS: StoreLimits = StoreLimits {
    key_retention: Duration::from_secs(100),
    ledger_retention: Duration::from_secs(1000),
    record_bytes: 1 << 30,
    output_bytes: 1 << 20,
    ledger_bytes: 1 << 30,
};

fn open(
    folder: Option<&std::path::Path>,
    limits: StoreLimits,
) -> (Database, [Namespace; 2], Quota) {
    let settings = Config::load(None, None).unwrap().settings;
    let (mut database, all) = (Database::open(folder, limits).unwrap(), Quota::new(&settings, 100));
    let namespaces = ["a", "b"].map(|name| {
        database.namespace(name, [Quota::new(&settings, 50).record, all.record.clone()]).unwrap()
    });
    (database, namespaces, all)
}

/// The entry of a turn that began at this second.
fn address(second: u64, index: u32) -> Address {
    Address {
        key: Key::new("", &second.to_string()),
        turn_id: TurnId::first_at(second * SECOND),
        index,
    }
}

fn append(at: Address, entry: &'static str, ends: u64) -> Change {
    let append = Append { at, entry: entry.into(), turn_ends: ends * SECOND };
    Change { append: Some(append), ..Change::default() }
}

fn row(second: u64, call: u32, in_doubt: bool) -> Row {
    let mut row = Row::of(LedgerId { turn: TurnId::first_at(second * SECOND), call: CallId(call) });
    row.facts = Some(Facts { started_at: second * SECOND, tool: "pay".into(), ..Facts::default() });
    row.end = Some(End { at: second * SECOND, in_doubt, ..End::default() });
    row
}

fn store(database: &mut Database, namespace: Namespace, change: Change) -> Stored {
    database.store(&[(namespace, Arc::new(change))]).remove(0)
}

fn tidy(database: &mut Database, second: u64) {
    while database.tidy(second * SECOND).unwrap() {}
}

/// The seconds of the rows that are found.
fn search(database: &mut Database, namespace: Namespace, filter: Filter) -> Vec<u64> {
    let (mut found, mut next) = (Vec::new(), Some(i64::MAX));
    while let Some(below) = next {
        let page;
        (page, next) = database.search(namespace, &filter, below).unwrap();
        found.extend(page.rows.iter().map(|row| row.started_at() / SECOND));
    }
    found
}

#[test]
fn an_entry_that_lost_its_place_stores_nothing_and_one_that_is_sent_twice_counts_once() {
    let (mut database, [a, _], quota) = open(None, LIMITS);
    let with_row =
        |entry, call| Change { rows: vec![row(1, call, false)], ..append(address(1, 0), entry, 1) };
    let changes = [with_row("first", 0), with_row("second", 1)].map(|it| (a, Arc::new(it)));
    assert_eq!(database.store(&changes), [Ok(None), Ok(Some("first".into()))]);
    let size = quota.record.used();
    assert_eq!(store(&mut database, a, with_row("first", 0)), Ok(None));
    assert_eq!(database.rows(a, address(1, 0).turn_id).unwrap(), [row(1, 0, false)]);
    assert_eq!(quota.record.used(), size);
}

#[test]
fn a_key_is_held_from_the_end_of_its_turn_and_its_expired_log_takes_no_more() {
    let (mut database, [a, _], quota) = open(None, LIMITS);
    for second in [1, 2] {
        store(&mut database, a, append(address(second, 0), "opens", 600)).unwrap();
    }
    store(&mut database, a, append(address(2, 1), "closes", 50)).unwrap();
    let mut held_at = |second| {
        tidy(&mut database, second);
        [1, 2].map(|turn| database.entry(a, address(turn, 0)).unwrap().is_some())
    };
    assert_eq!(
        [held_at(149), held_at(151), held_at(699)],
        [[true, true], [true, false], [true, false]]
    );
    assert_eq!(held_at(701), [false, false]);
    assert!(store(&mut database, a, append(address(1, 1), "claims", 800)).is_err());
    assert_eq!(quota.record.used(), 0);
}

#[test]
fn the_namespace_with_the_most_outputs_loses_its_oldest_and_sizes_outlast_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let mut recorded = 0;
    for second in 0..12 {
        let (mut database, [a, b], quota) = open(Some(folder.path()), LIMITS);
        assert_eq!(quota.record.used(), recorded);
        let (at, contents) = (address(second, 0), vec![0; 250_000].into());
        let output = Some(Output { turn_id: at.turn_id, name: 1, contents });
        let change = Change { output, ..append(at, "opens", second) };
        assert_eq!(store(&mut database, if second == 0 { b } else { a }, change), Ok(None));
        recorded = quota.record.used();
    }
    let (mut database, [a, b], _) = open(Some(folder.path()), LIMITS);
    let is_kept = |&second: &u64| {
        let namespace = if second == 0 { b } else { a };
        database.output(namespace, address(second, 0).turn_id, 1).unwrap().is_some()
    };
    assert_eq!(Vec::from_iter((0..12).filter(is_kept)), [0, 9, 10, 11]);
}

#[test]
fn the_ledger_drops_its_oldest_rows_by_age_and_by_size_but_none_in_doubt() {
    let (mut database, [a, b], _) = open(None, StoreLimits { ledger_bytes: 100_000, ..LIMITS });
    let rows = (1..=20_000).map(|second| row(second, 0, second % 7000 == 1)).collect();
    store(&mut database, a, Change { rows, ..Change::default() }).unwrap();
    store(&mut database, b, Change { rows: vec![row(20_000, 0, false)], ..Change::default() })
        .unwrap();
    assert!(search(&mut database, a, Filter::default()).into_iter().eq((1..=20_000).rev()));

    tidy(&mut database, 20_001);
    let (kept, doubts) = (search(&mut database, a, Filter::default()), [14_001, 7001, 1]);
    let (newest, old) = kept.split_at(kept.len() - 3);
    assert!((500..900).contains(&newest.len()), "{} rows are kept", newest.len());
    assert!(
        newest.iter().copied().eq((20_001 - newest.len() as u64..=20_000).rev()) && old == doubts
    );
    assert_eq!(search(&mut database, b, Filter::default()), [20_000]);

    tidy(&mut database, 30_000);
    assert_eq!(search(&mut database, a, Filter::default()), doubts);
    assert_eq!(search(&mut database, a, Filter { only_open: true, ..Filter::default() }), doubts);
}

#[test]
fn a_log_that_is_damaged_or_gone_is_noticed_and_one_that_lacks_only_unsynced_commits_is_not() {
    let running = tempfile::tempdir().unwrap();
    let (mut database, [a, _], _) = open(Some(running.path()), LIMITS);
    let log_size = || running.path().join("toolfan.sqlite-wal").metadata().unwrap().len();
    store(&mut database, a, append(address(1, 0), "opens", 9)).unwrap();
    let before_the_claim = log_size();
    store(&mut database, a, append(address(1, 1), "claims", 9)).unwrap();
    let synced = log_size();
    store(&mut database, a, append(address(2, 0), "opens", 9)).unwrap();

    let open_with_log_of = |size| {
        let killed = tempfile::tempdir().unwrap();
        for file in running.path().read_dir().unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), killed.path().join(file.file_name())).unwrap();
        }
        let log =
            std::fs::File::options().write(true).open(killed.path().join("toolfan.sqlite-wal"));
        log.unwrap().set_len(size).unwrap();
        Database::open(Some(killed.path()), LIMITS).err().map(|error| error.to_string())
    };
    assert_eq!([open_with_log_of(log_size()), open_with_log_of(synced)], [None, None]);
    for size in [before_the_claim, 0] {
        assert!(open_with_log_of(size).unwrap().contains("has lost its latest changes"));
    }

    let id = database.record_id(a);
    drop(database);
    assert_eq!(open(Some(running.path()), LIMITS).0.record_id(a), id);
    std::fs::remove_file(running.path().join(witness::FILE)).unwrap();
    assert_ne!(open(Some(running.path()), LIMITS).0.record_id(a), id);
}
