//! Gives a lone server's namespaces their store.

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::Service;
use crate::background::Background;
use crate::store::sqlite::{Database, Sqlite};

impl Service {
    /// Returns the store, and its folder unless it is in memory.
    pub fn open_store(
        &self,
        background: &mut Background,
    ) -> anyhow::Result<(Sqlite, Option<PathBuf>)> {
        let folder = self.settings.data_folder()?;
        let name = folder.as_deref().unwrap_or(Path::new(crate::settings::IN_MEMORY)).display();
        let store = self
            .open_in(folder.as_deref(), background)
            .with_context(|| format!("cannot use data_dir {name}"))?;
        Ok((store, folder))
    }

    fn open_in(
        &self,
        folder: Option<&Path>,
        background: &mut Background,
    ) -> anyhow::Result<Sqlite> {
        let mut database = Database::open(folder, self.settings.store_limits(100))?;
        let mut records = Vec::new();
        for namespace in self.namespaces.values() {
            let gauges = namespace.quotas.0.each_ref().map(|quota| quota.record.clone());
            let number = database.namespace(&namespace.name, gauges)?;
            records.push((&namespace.engine, number, database.record_id(number)));
        }
        let (store, serving) = Sqlite::start(database)?;
        background.keep("looks after the store", serving);
        for (engine, number, id) in records {
            engine.record.get_or_init(|| store.record(number, id));
        }
        Ok(store)
    }
}
