//! The command line.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand};
use http::{Uri, uri::Authority};

/// A reverse proxy that rate-limits an MCP server.
#[derive(Parser)]
#[command(
    version,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    /// The MCP server, such as `http://127.0.0.1:3000`
    #[arg(long, env = "MCP_RATE_LIMIT_UPSTREAM", value_name = "URL", required = true, value_parser = upstream)]
    pub(crate) upstream: Option<Authority>,
    #[command(flatten)]
    pub(crate) options: Options,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print a config file's effective limits, or what is wrong with it
    Check {
        /// The config file
        config: PathBuf,
    },
}

#[derive(Args)]
pub(crate) struct Options {
    /// The address to listen on
    #[arg(
        long,
        env = "MCP_RATE_LIMIT_LISTEN",
        value_name = "ADDR",
        default_value = "127.0.0.1:8080"
    )]
    pub(crate) listen: SocketAddr,
    /// The limits, in TOML. Without it, every path has the default limits
    #[arg(long, env = "MCP_RATE_LIMIT_CONFIG", value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Share counters with other replicas, on this Redis or Valkey
    #[arg(
        long,
        env = "MCP_RATE_LIMIT_REDIS",
        value_name = "URL",
        hide_env_values = true
    )]
    pub(crate) redis: Option<String>,
    /// Serve /metrics and /healthz on this address
    #[arg(long, env = "MCP_RATE_LIMIT_ADMIN", value_name = "ADDR")]
    pub(crate) admin: Option<SocketAddr>,
    /// How long a connection may take to send a request's headers, or stay idle
    #[arg(long, env = "MCP_RATE_LIMIT_HEADER_TIMEOUT", value_name = "TIME", default_value = "10s", value_parser = timeout)]
    pub(crate) header_timeout: Duration,
    /// How long open requests get to finish after SIGTERM
    #[arg(long, env = "MCP_RATE_LIMIT_DRAIN_TIMEOUT", value_name = "TIME", default_value = "10s", value_parser = timeout)]
    pub(crate) drain_timeout: Duration,
}

fn upstream(url: &str) -> Result<Authority, &'static str> {
    const EXPECTED: &str = "expected a URL such as http://127.0.0.1:3000";
    let uri: Uri = url.trim().parse().map_err(|_| EXPECTED)?;
    let (Some(scheme), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
        return Err(EXPECTED);
    };
    match scheme {
        "https" => Err(
            "an https:// upstream is not supported: end TLS in front of this proxy, and give an http:// URL",
        ),
        "http" if uri.path() != "/" || uri.query().is_some() => {
            Err("give the server without a path, since each request keeps its own")
        }
        // Not a user name, nor a port that is out of range and would be read as 80.
        "http"
            if authority.port_u16().is_some() != (authority.as_str() == authority.host())
                && !authority.as_str().contains('@') =>
        {
            Ok(authority.clone())
        }
        _ => Err(EXPECTED),
    }
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text)
        .ok()
        .filter(|time| !time.is_zero() && time.as_secs() <= 86_400);
    time.ok_or("expected a time such as 10s, of a day at most")
}
