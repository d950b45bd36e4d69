//! The local copy of the changelog: for each task, an ordered map on disk behind a small cache.
//!
//! Kafka is the source of truth, and no process reads another's file. So everything happens in one redb transaction
//! that is never committed, which avoids both fsync and copy-on-write.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    fs::File,
    ops::ControlFlow,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use redb::{Database, ReadableTable, StorageBackend, Table, TableDefinition, WriteTransaction, backends::FileBackend};

/// The number of a task, which owns a share of the keys and the partition of that number in each internal topic.
pub(crate) type Task = i32;

const CACHE_BYTES: usize = 4 << 20;
/// How long a task's table can still be caught up. After that, compaction may have removed a tombstone that it lacks.
pub(super) const MAX_STALENESS: Duration = Duration::from_secs(1800);
const INDEXED_AT_ONCE: usize = 1024;
const FAILED: &str = "the local store failed; its volume may be full";

type Bytes = &'static [u8];

/// The database file, with its one open transaction.
pub(super) struct ScratchDb {
    transaction: WriteTransaction,
    _database: Database,
}

impl ScratchDb {
    pub(super) fn create(directory: &Path) -> Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(true).open(directory.join("store"))?;
        Self::on(FileBackend::new(file))
    }

    pub(super) fn on(backend: impl StorageBackend) -> Result<Self> {
        let database = Database::builder().set_cache_size(CACHE_BYTES).create_with_backend(backend)?;
        Ok(Self { transaction: database.begin_write()?, _database: database })
    }

    /// Ends without the rollback and the sync of an orderly close.
    pub(super) fn abandon(self) {
        std::mem::forget(self);
    }
}

struct TaskTable<'a> {
    table: Table<'a, Bytes, Bytes>,
    /// It holds all of the changelog below this offset.
    offset: i64,
    /// When it was last known to be complete.
    confirmed: Instant,
}

pub(super) struct Store<'a> {
    scratch: &'a ScratchDb,
    tables: BTreeMap<Task, TaskTable<'a>>,
}

impl<'a> Store<'a> {
    pub(super) fn new(scratch: &'a ScratchDb) -> Self {
        Self { scratch, tables: BTreeMap::new() }
    }

    fn task_table(&mut self, task: Task) -> Result<&mut TaskTable<'a>> {
        Ok(match self.tables.entry(task) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let table = self.scratch.transaction.open_table(TableDefinition::new(&task.to_string()));
                new.insert(TaskTable { table: table.context(FAILED)?, offset: 0, confirmed: Instant::now() })
            }
        })
    }

    /// Keeps only the tables of `wanted` tasks that can still be caught up.
    pub(super) fn retain(&mut self, wanted: impl Fn(Task) -> bool) -> Result<()> {
        for (_, task_table) in self
            .tables
            .extract_if(.., |task, task_table| !wanted(*task) || task_table.confirmed.elapsed() > MAX_STALENESS)
        {
            self.scratch.transaction.delete_table(task_table.table).context(FAILED)?;
        }
        Ok(())
    }

    /// The changelog offset from which to restore `task`.
    pub(super) fn offset(&self, task: Task) -> i64 {
        self.tables.get(&task).map_or(0, |task_table| task_table.offset)
    }

    /// Records that the task's table is complete now, up to at least `offset`.
    pub(super) fn confirm(&mut self, task: Task, offset: i64) -> Result<()> {
        let task_table = self.task_table(task)?;
        (task_table.offset, task_table.confirmed) = (task_table.offset.max(offset), Instant::now());
        Ok(())
    }

    pub(super) fn get<T>(&self, task: Task, key: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        let Some(task_table) = self.tables.get(&task) else { return Ok(None) };
        Ok(task_table.table.get(key).context(FAILED)?.map(|value| read(value.value())))
    }

    /// The first entry at or after `from`, if its key begins with `prefix`.
    pub(super) fn first(&self, task: Task, prefix: &[u8], from: &[u8]) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let Some(task_table) = self.tables.get(&task) else { return Ok(None) };
        let found = task_table.table.range(from.max(prefix)..).context(FAILED)?.next().transpose().context(FAILED)?;
        let found = found.filter(|(key, _)| key.value().starts_with(prefix));
        Ok(found.map(|(key, value)| (key.value().to_vec(), value.value().to_vec())))
    }

    /// The last entry below `end`.
    pub(super) fn last(&self, task: Task, end: &[u8]) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let Some(task_table) = self.tables.get(&task) else { return Ok(None) };
        let found = task_table.table.range(..end).context(FAILED)?.next_back().transpose().context(FAILED)?;
        Ok(found.map(|(key, value)| (key.value().to_vec(), value.value().to_vec())))
    }

    /// Visits the entries at or after `from` whose keys begin with `prefix`.
    pub(super) fn scan(
        &self,
        task: Task,
        prefix: &[u8],
        from: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let Some(task_table) = self.tables.get(&task) else { return Ok(()) };
        for entry in task_table.table.range(from.max(prefix)..).context(FAILED)? {
            let (key, value) = entry.context(FAILED)?;
            if !key.value().starts_with(prefix) || visit(key.value(), value.value())?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Sets an entry, or removes it if `value` is `None`.
    pub(super) fn set(&mut self, task: Task, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.replace(task, key, value).map(drop)
    }

    /// Like [`Self::set`], and returns whether the entry existed.
    pub(super) fn replace(&mut self, task: Task, key: &[u8], value: Option<&[u8]>) -> Result<bool> {
        let table = &mut self.task_table(task)?.table;
        match value {
            Some(value) => table.insert(key, value).map(|old| old.is_some()),
            None => table.remove(key).map(|old| old.is_some()),
        }
        .context(FAILED)
    }

    /// Adds an empty entry, whose key `entry` makes, for each one under `prefix`. Returns their number.
    pub(super) fn index(
        &mut self,
        task: Task,
        prefix: &[u8],
        entry: impl Fn(&[u8], &[u8]) -> Result<Vec<u8>>,
    ) -> Result<u64> {
        let (mut from, mut count) = (Some(Vec::new()), 0);
        while let Some(start) = from.take() {
            let mut entries = Vec::new();
            self.scan(task, prefix, &start, |key, value| {
                if entries.len() == INDEXED_AT_ONCE {
                    from = Some(key.to_vec());
                    return Ok(ControlFlow::Break(()));
                }
                entries.push(entry(key, value)?);
                Ok(ControlFlow::Continue(()))
            })?;
            count += entries.len() as u64;
            entries.iter().try_for_each(|key| self.set(task, key, Some(&[])))?;
        }
        Ok(count)
    }

    pub(super) fn remove_below(&mut self, task: Task, end: &[u8]) -> Result<()> {
        self.task_table(task)?.table.retain_in(..end, |_, _| false).context(FAILED)
    }
}
