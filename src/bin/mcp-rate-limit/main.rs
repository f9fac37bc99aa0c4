//! A thin reverse proxy that puts the layer in front of an MCP server in any language.

mod admin;
mod cli;
mod forward;
mod headers;
mod listen;
mod policy;
mod signals;

use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
};

use clap::Parser;
use http::uri::Authority;
use hyper_util::server::graceful::GracefulShutdown;
use mcp_rate_limit::{Builder, RedisStore};
use tokio::runtime::{self, Runtime};
use tower::{BoxError, Layer};
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use self::{
    cli::{Cli, Command, Options},
    forward::Forward,
    listen::Listener,
    policy::PolicySource,
    signals::Signals,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let Cli {
        command,
        upstream,
        options,
    } = Cli::parse();
    let filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .from_env_lossy();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();

    let outcome = match (command, upstream) {
        (Some(Command::Check { config }), _) => check(&config),
        (None, Some(upstream)) => runtime()
            .map_err(BoxError::from)
            .and_then(|runtime| runtime.block_on(serve(upstream, options))),
        (None, None) => Err("--upstream is required".into()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// On one core, the scheduler for many would only cost.
fn runtime() -> std::io::Result<Runtime> {
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut builder = if has_one_core {
        runtime::Builder::new_current_thread()
    } else {
        runtime::Builder::new_multi_thread()
    };
    builder.enable_all().build()
}

fn check(config: &std::path::Path) -> Result<(), BoxError> {
    Ok(std::io::stdout().write_all(Builder::from_file(config)?.describe()?.as_bytes())?)
}

async fn serve(upstream: Authority, options: Options) -> Result<(), BoxError> {
    let Signals { hangups, shutdown } = Signals::install()?;
    let store = match &options.redis {
        Some(url) => Some(RedisStore::connect(url).await?),
        None => None,
    };
    let source = PolicySource {
        file: options.config,
        store,
    };
    let loaded = source.contents().await;
    let layer = source.load()?.connect().await?.build()?;
    tokio::spawn(source.watch(loaded, layer.handle(), hangups));

    if let Some(address) = options.admin {
        admin::spawn(Listener::bind("Admin", address, options.header_timeout).await?)?;
    }
    let listener = Listener::bind("Proxy", options.listen, options.header_timeout).await?;
    let service = layer.layer(Forward::new(upstream, layer.handle()));
    let connections = GracefulShutdown::new();
    tokio::select! {
        () = listener.serve(service, &connections) => {}
        () = shutdown => tracing::info!("Draining for up to {:?}", options.drain_timeout),
    }
    if tokio::time::timeout(options.drain_timeout, connections.shutdown())
        .await
        .is_err()
    {
        tracing::warn!("Closing the connections that are still open");
    }
    Ok(())
}
