//! The signals that reload and stop the proxy.

use std::{io, pin::Pin, sync::Arc};

use tokio::sync::Notify;

pub(crate) struct Signals {
    pub(crate) hangups: Arc<Notify>,
    pub(crate) shutdown: Pin<Box<dyn Future<Output = ()>>>,
}

impl Signals {
    /// From here on, none of them ends the process by itself.
    #[cfg(unix)]
    pub(crate) fn install() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};

        let (mut terminate, mut interrupt) = (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
        let mut hangup = signal(SignalKind::hangup())?;
        let hangups = Arc::new(Notify::new());
        let notify = Arc::clone(&hangups);
        tokio::spawn(async move {
            while hangup.recv().await.is_some() {
                notify.notify_one();
            }
        });
        let shutdown = async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        Ok(Self {
            hangups,
            shutdown: Box::pin(shutdown),
        })
    }

    #[cfg(not(unix))]
    pub(crate) fn install() -> io::Result<Self> {
        Ok(Self {
            hangups: Arc::default(),
            shutdown: Box::pin(async { _ = tokio::signal::ctrl_c().await }),
        })
    }
}
