//! Locks, signals, timers and tasks.

use std::{
    pin::{Pin, pin},
    sync::{Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Waker},
    time::Duration,
};

use tokio::{runtime::Handle, task::unconstrained, time::Sleep};

/// Locks even after another thread's panic, so that one request cannot fail all later ones.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Notes the task to wake, with no new clone if it is noted already.
pub(crate) fn remember_task(task: &mut Option<Waker>, cx: &Context<'_>) {
    match task {
        Some(task) => task.clone_from(cx.waker()),
        None => *task = Some(cx.waker().clone()),
    }
}

/// A flag that one task waits on, and that any thread can raise.
#[derive(Debug, Default)]
pub(crate) struct Signal(Mutex<(bool, Option<Waker>)>);

impl Signal {
    pub(crate) fn raise(&self) {
        let waker = std::mem::replace(&mut *lock(&self.0), (true, None)).1;
        waker.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn lower(&self) {
        lock(&self.0).0 = false;
    }

    /// Is ready while the flag is raised.
    pub(crate) fn poll(&self, cx: &Context<'_>) -> Poll<()> {
        match &mut *lock(&self.0) {
            (true, _) => return Poll::Ready(()),
            (false, task) => remember_task(task, cx),
        }
        Poll::Pending
    }
}

/// A tokio timer. Outside a tokio runtime it never goes off.
#[derive(Debug)]
pub(crate) struct Timer {
    sleep: Option<Pin<Box<Sleep>>>,
    /// The task that it will wake.
    task: Option<Waker>,
}

impl Timer {
    pub(crate) fn after(time: Duration) -> Self {
        Self {
            sleep: has_runtime().then(|| Box::pin(tokio::time::sleep(time))),
            task: None,
        }
    }

    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(sleep) = &mut self.sleep else {
            return Poll::Pending;
        };
        // An upload asks at every frame, and each poll of a `Sleep` takes several atomic writes.
        let task = self.task.as_ref();
        if task.is_some_and(|task| task.will_wake(cx.waker())) && !sleep.is_elapsed() {
            return Poll::Pending;
        }
        remember_task(&mut self.task, cx);
        // In a task that has used up its turn, a plain poll would not start the timer.
        pin!(unconstrained(sleep)).poll(cx)
    }
}

pub(crate) fn has_runtime() -> bool {
    Handle::try_current().is_ok()
}

/// Runs `work` on a task of its own. Outside a tokio runtime it is dropped.
pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(work);
    }
}
