//! Builds a layer's first engine, and the next one at each reload.

use std::{io, path::PathBuf, sync::Arc};

use super::Engine;
use crate::{
    policy::{BuildError, Builder, Policy, StoreSettings},
    store::{Memory, StateFile},
};

/// What a layer has opened: its store, and its state file with the path that was given for it.
#[derive(Default)]
pub(crate) struct Setup {
    store_settings: Option<StoreSettings>,
    state_file: Option<(PathBuf, StateFile)>,
}

impl Setup {
    /// After an error, nothing that requests see has changed.
    pub(crate) fn build(
        &mut self,
        mut builder: Builder,
        previous: Option<&Engine>,
    ) -> Result<Arc<Engine>, BuildError> {
        builder.validate()?;
        let capacity = builder.settings.max_callers;
        let fresh: Memory;
        let memory = match previous {
            Some(previous) => &*previous.memory,
            None => {
                fresh = Memory::new(builder.start_time, capacity);
                &fresh
            }
        };
        self.open_state_file(&builder, memory, previous.is_some())?;
        let policy = Policy::new(&builder, memory)?;
        let memory = Arc::new(memory.with_new_tables());
        let store = builder
            .store_settings
            .open(&memory, self.store_settings.as_ref())?;
        if store.is_shared() {
            // A policy that names no store has only now learnt of the one that it keeps.
            builder.validate()?;
        }
        if store.is_shared() && self.state_file.is_some() {
            return Err(BuildError::setting(
                "state_file",
                "counters in Redis need none; leave it out",
            ));
        }

        memory.set_capacity(capacity);
        for warning in builder.warnings() {
            tracing::warn!("[MCP] Check the policy: {warning}");
        }
        self.store_settings = Some(builder.store_settings);
        Ok(Engine::new(policy, memory, store, previous))
    }

    /// A reload that names no file keeps the current one.
    fn open_state_file(
        &mut self,
        builder: &Builder,
        memory: &Memory,
        is_reload: bool,
    ) -> Result<(), BuildError> {
        let Some(path) = &builder.state_file else {
            return Ok(());
        };
        let fail =
            |cause: &str| BuildError::setting("state_file", format!("{}: {cause}", path.display()));
        match &self.state_file {
            Some((current, _)) if current == path => Ok(()),
            _ if is_reload => Err(fail(
                "a reload cannot open another file; restart to change it",
            )),
            _ => {
                let file = StateFile::open(path, memory, builder.settings.max_callers);
                self.state_file = Some((path.clone(), file.map_err(|cause| fail(&cause))?));
                Ok(())
            }
        }
    }

    pub(crate) fn save(&self) -> io::Result<()> {
        self.state_file
            .as_ref()
            .map_or(Ok(()), |(_, file)| file.save())
    }
}
