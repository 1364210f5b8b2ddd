//! The store of a lone server: one SQLite file for all namespaces, or a database in memory.
//!
//! One thread uses the database. It stores all the changes that are waiting in one transaction, so
//! they share a sync.

mod courier;
mod database;
mod disk;
mod ledger;
mod logs;
mod open;
mod outputs;
mod sizes;
#[cfg(test)]
mod tests;
mod witness;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::{mpsc, oneshot};

use self::courier::Courier;
pub use self::database::{Database, Stored};
pub use self::sizes::Namespace;
use super::{Address, Change, Filter, Page, Record, Row};
use crate::model::{RecordFault, TurnId, unix_millis};

/// Whoever finds the queue full waits for room in it.
const QUEUE: usize = 4096;
const MOST_IN_A_COMMIT: usize = 1024;

const TIDY_EVERY: Duration = Duration::from_secs(1);

type Question = Box<dyn FnOnce(&mut Database, &mut Courier) + Send>;

enum Job {
    Store(Namespace, Arc<Change>, oneshot::Sender<Stored>),
    Ask(Question),
    Close(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Sqlite(mpsc::Sender<Job>);

impl Sqlite {
    /// The store answers, and frees what has expired, while the future is polled. That ends only if the
    /// database's thread does.
    pub fn start(database: Database) -> std::io::Result<(Self, BoxFuture<'static, ()>)> {
        let ((jobs, queue), (courier, answering)) = (mpsc::channel(QUEUE), Courier::new()?);
        std::thread::Builder::new()
            .name("store".into())
            .spawn(|| work(database, queue, courier))?;
        let tidying = Self(jobs.clone()).keep_tidy();
        let serving = async {
            tokio::select! {
                () = answering => {}
                () = tidying => {}
            }
        };
        Ok((Self(jobs), Box::pin(serving)))
    }

    /// `id` is from [`Database::record_id`].
    pub fn record(&self, namespace: Namespace, id: Arc<str>) -> Arc<dyn Record> {
        Arc::new(SqliteRecord { sqlite: self.clone(), namespace, id })
    }

    async fn keep_tidy(self) {
        loop {
            if self.ask(|database| database.tidy(unix_millis())).await != Ok(true) {
                tokio::time::sleep(TIDY_EVERY).await;
            }
        }
    }

    /// Returns once all that was asked is done, and another process can open the file.
    pub async fn close(&self) {
        let _ = self.send(Job::Close).await;
    }

    async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Database) -> Result<T, RecordFault> + Send + 'static,
    ) -> Result<T, RecordFault> {
        let job = |answer: oneshot::Sender<_>| {
            Job::Ask(Box::new(|database, courier| {
                let found = question(database);
                courier.send(|| drop(answer.send(found)));
            }))
        };
        self.send(job).await?
    }

    async fn send<T>(&self, job: impl FnOnce(oneshot::Sender<T>) -> Job) -> Result<T, RecordFault> {
        let (answer, answered) = oneshot::channel();
        self.0.send(job(answer)).await.map_err(|_| RecordFault::Unreachable)?;
        answered.await.map_err(|_| RecordFault::Unreachable)
    }
}

fn work(mut database: Database, mut queue: mpsc::Receiver<Job>, mut courier: Courier) {
    let (mut jobs, mut closed) = (Vec::new(), None);
    while closed.is_none() && queue.blocking_recv_many(&mut jobs, MOST_IN_A_COMMIT) > 0 {
        let (mut changes, mut answers) = (Vec::new(), Vec::new());
        for job in jobs.drain(..) {
            match job {
                Job::Store(namespace, change, answer) => {
                    changes.push((namespace, change));
                    answers.push(answer);
                }
                Job::Ask(question) => question(&mut database, &mut courier),
                Job::Close(answer) => closed = Some(answer),
            }
        }
        if !changes.is_empty() {
            let stored = database.store(&changes);
            // Each is then freed by the thread that made it, which is cheaper.
            drop(changes);
            let answers = answers.into_iter().zip(stored);
            courier.send(|| answers.for_each(|(answer, stored)| drop(answer.send(stored))));
        }
    }
    drop(database);
    drop(closed);
}

struct SqliteRecord {
    sqlite: Sqlite,
    namespace: Namespace,
    id: Arc<str>,
}

#[tonic::async_trait]
impl Record for SqliteRecord {
    fn id(&self) -> Option<Arc<str>> {
        Some(self.id.clone())
    }

    async fn admit(&self) -> Result<(), RecordFault> {
        self.sqlite.ask(|database| database.admit()).await
    }

    async fn store(&self, change: Arc<Change>) -> Stored {
        self.sqlite.send(|answer| Job::Store(self.namespace, change, answer)).await?
    }

    async fn entry(&self, at: Address) -> Result<Option<Bytes>, RecordFault> {
        let namespace = self.namespace;
        self.sqlite.ask(move |database| database.entry(namespace, at)).await
    }

    async fn output(&self, turn_id: TurnId, name: u64) -> Result<Option<Bytes>, RecordFault> {
        let namespace = self.namespace;
        self.sqlite.ask(move |database| database.output(namespace, turn_id, name)).await
    }

    async fn rows(&self, turn_id: TurnId) -> Result<Vec<Row>, RecordFault> {
        let namespace = self.namespace;
        self.sqlite.ask(move |database| database.rows(namespace, turn_id)).await
    }

    /// In short steps, between which turns get their claims stored.
    fn search(self: Arc<Self>, filter: Filter) -> BoxStream<'static, Result<Page, RecordFault>> {
        let (namespace, filter) = (self.namespace, Arc::new(filter));
        let step = move |below: Option<i64>| {
            let (sqlite, filter) = (self.sqlite.clone(), filter.clone());
            async move {
                let Some(below) = below else { return Ok(None) };
                sqlite
                    .ask(move |database| database.search(namespace, &filter, below))
                    .await
                    .map(Some)
            }
        };
        stream::try_unfold(Some(i64::MAX), step).boxed()
    }
}
