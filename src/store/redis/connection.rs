//! One connection to a server or a cluster, which never sends a command twice.

use std::time::Duration;

use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, ErrorKind,
    IntoConnectionInfo, RedisError, RedisResult, Value, aio::MultiplexedConnection,
    cluster::ClusterClient, cluster_async::ClusterConnection,
    cluster_routing::SingleNodeRoutingInfo, from_redis_value_ref, io::tcp::TcpSettings,
};

use crate::store::StoreError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

pub(super) fn parse_url(url: &str) -> Result<ConnectionInfo, StoreError> {
    // A mistyped URL can put the password in any part, so no part of it is quoted.
    const INVALID: &str = "the Redis URL is invalid: expected redis://[[user]:password@]host[:port][/db], or \
                           rediss:// for TLS, with special characters in the password percent-encoded";
    let info = url
        .trim()
        .into_connection_info()
        .map_err(|_| StoreError(INVALID.to_owned()))?;
    // The crate leaves Nagle's algorithm on, which holds a small command back for 40 ms.
    Ok(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)))
}

impl Connection {
    /// Connects, and to the whole cluster if the server is part of one. Also gives that cluster's
    /// nodes.
    pub(super) async fn open(info: &ConnectionInfo) -> RedisResult<(Self, Vec<ConnectionInfo>)> {
        if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
            // The crate uses the process's provider, and panics without one. One already set stays.
            _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        }
        let connect = async {
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(None)
                .set_response_timeout(None);
            let mut single = Client::open(info.clone())?
                .get_multiplexed_async_connection_with_config(&config)
                .await?;
            redis::cmd("PING").exec_async(&mut single).await?;
            let ranges: Vec<Vec<Value>> = match redis::cmd("CLUSTER")
                .arg("SLOTS")
                .query_async(&mut single)
                .await
            {
                Err(error) if error.code().is_some() => {
                    return Ok((Self::Single(single), Vec::new()));
                }
                other => other?,
            };
            // A range is its first and last slot, then its primary, then replicas.
            let nodes = ranges
                .iter()
                .filter_map(|range| at_node(info, range.get(2)?))
                .collect();
            // Its retries include commands whose connection dropped, which may have run.
            let cluster = ClusterClient::builder([info.clone()])
                .retries(0)
                .tcp_settings(info.tcp_settings().clone());
            let mut cluster = cluster.build()?.get_async_connection().await?;
            // This goes to every primary, so that one sound shard does not pass for a sound
            // cluster.
            redis::cmd("PING").exec_async(&mut cluster).await?;
            Ok((Self::Cluster(cluster), nodes))
        };
        within(CONNECT_TIMEOUT, connect).await
    }

    pub(super) async fn send(&mut self, command: &Cmd) -> RedisResult<Value> {
        let cluster = match self {
            Self::Single(single) => return command.query_async(single).await,
            Self::Cluster(cluster) => cluster,
        };
        let result = command.query_async(cluster).await;
        // A command that is redirected has not run, so it is safe to send where the slot has gone.
        let Some(node) = result.as_ref().err().and_then(redirect) else {
            return result;
        };
        let mut pipeline = redis::pipe();
        pipeline.cmd("ASKING").add_command(command.clone());
        cluster
            .route_pipeline(pipeline, 1, 1, node)
            .await?
            .pop()
            .unwrap_or(Value::Nil)
            .extract_error()
    }
}

/// The same credentials and settings, at a node that `CLUSTER SLOTS` lists.
fn at_node(info: &ConnectionInfo, node: &Value) -> Option<ConnectionInfo> {
    let [its_host, its_port, ..] = node.as_sequence()? else {
        return None;
    };
    let mut address = info.addr().clone();
    if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
        &mut address
    {
        (*host, *port) = (
            from_redis_value_ref(its_host).ok()?,
            from_redis_value_ref(its_port).ok()?,
        );
    }
    Some(info.clone().set_addr(address))
}

fn redirect(error: &RedisError) -> Option<SingleNodeRoutingInfo> {
    let (host, port) = error.redirect_node()?.0.rsplit_once(':')?;
    Some(SingleNodeRoutingInfo::ByAddress {
        host: host.to_owned(),
        port: port.parse().ok()?,
    })
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = RedisResult<T>>,
) -> RedisResult<T> {
    let timed_out = |_| {
        Err((
            ErrorKind::Client,
            "no answer in time",
            format!("waited {limit:?}"),
        )
            .into())
    };
    tokio::time::timeout(limit, work)
        .await
        .unwrap_or_else(timed_out)
}
