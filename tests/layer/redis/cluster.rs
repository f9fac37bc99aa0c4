//! A real cluster of three nodes.

use mcp_rate_limit::{ClusterTag, Key, Quota, Rule, UserId};

use crate::support::{process::free_port, redis_server::Server, *};

fn node(bus: &str) -> Server {
    Server::start(&[
        "--cluster-enabled",
        "yes",
        "--cluster-port",
        bus,
        "--repl-diskless-sync-delay",
        "0",
    ])
}

async fn cluster() -> [Server; 3] {
    let buses = [(); 3].map(|()| free_port().to_string());
    let nodes = buses.each_ref().map(|bus| node(bus));
    for (at, slots) in ["0 5460", "5461 10922", "10923 16383"]
        .into_iter()
        .enumerate()
    {
        nodes[at].ask::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", at + 1));
        nodes[at].ask::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
        (0..at).for_each(|other| {
            nodes[at].ask(&format!(
                "CLUSTER MEET 127.0.0.1 {} {}",
                nodes[other].port, buses[other]
            ))
        });
    }
    eventually("the cluster is up", async || nodes.iter().all(is_up)).await;
    nodes
}

fn is_up(node: &Server) -> bool {
    node.ask::<String>("CLUSTER INFO")
        .contains("cluster_state:ok")
}

fn sizes(nodes: &[Server; 3]) -> [u32; 3] {
    nodes.each_ref().map(|node| node.ask("DBSIZE"))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "starts its own redis-server, which must be installed"]
async fn tagging_by_endpoint_settles_mixed_keys_on_one_shard() {
    let nodes = cluster().await;
    let endpoint = roomy().key(Key::User).rule(
        Rule::new("all")
            .key(Key::Global)
            .quota(Quota::per_minute(20)),
    );
    let replica =
        async |node: &Server| App::with(policy(endpoint.clone()).store(node.strict_store().await));
    let replicas = [replica(&nodes[0]).await, replica(&nodes[2]).await];
    assert_eq!(
        served_at_once(
            (0..200).map(|at| replicas[at % 2].send(call("t").with(UserId::new(at.to_string()))))
        )
        .await,
        20
    );
    assert_eq!(sizes(&nodes).into_iter().max(), Some(21));
}

#[tokio::test]
#[ignore = "starts its own redis-server, which must be installed"]
async fn tagging_by_caller_spreads_over_the_shards() {
    let nodes = cluster().await;
    let app = App::with(
        policy(calls(2)).store(
            nodes[0]
                .strict_store()
                .await
                .cluster_tag(ClusterTag::Caller),
        ),
    );
    assert_eq!(
        app.served(300, |at| call("t").by_ip([1, 1, 1, (at % 60) as u8]))
            .await,
        120
    );
    assert!(sizes(&nodes).iter().all(|&size| size > 5));
}

#[tokio::test]
#[ignore = "starts its own redis-server, which must be installed"]
async fn counters_follow_their_slot_to_another_node() {
    let nodes = cluster().await;
    let app = App::with(policy(calls(3)).store(nodes[0].strict_store().await));
    assert_eq!(app.status(call("t")).await, 200);

    let holder = sizes(&nodes).iter().position(|&size| size == 1).unwrap();
    let (from, to) = (&nodes[holder], &nodes[(holder + 1) % 3]);
    let [from_id, to_id] = [from, to].map(|node| node.ask::<String>("CLUSTER MYID"));
    let key: String = from.ask("RANDOMKEY");
    let slot: u32 = from.ask(&format!("CLUSTER KEYSLOT {key}"));
    to.ask::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"));
    from.ask::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"));
    from.ask::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", to.port));
    assert_eq!(app.status(call("t")).await, 200, "after ASK");
    for node in [to, from] {
        node.ask::<()>(&format!("CLUSTER SETSLOT {slot} NODE {to_id}"));
    }
    assert_eq!(
        app.statuses([call("t"), call("t")]).await,
        [200, 429],
        "after MOVED"
    );
}

#[tokio::test]
#[ignore = "starts its own redis-server, which must be installed"]
async fn dead_shard_is_an_outage_that_ends_unaided() {
    let mut nodes = cluster().await;
    let app = App::with(
        policy(roomy()).store(
            nodes[0]
                .strict_store()
                .await
                .timeout(std::time::Duration::from_secs(1)),
        ),
    );
    assert_eq!(app.status(call("t")).await, 200);
    let holder = sizes(&nodes).iter().position(|&size| size == 1).unwrap();
    nodes[holder].process.kill();
    assert_eq!(app.served(5, |_| call("t")).await, 0);
    nodes[holder].restart();
    eventually("the shard serves again", async || {
        app.status(call("t")).await == 200
    })
    .await;
}

#[tokio::test]
#[ignore = "starts its own redis-server, which must be installed"]
async fn failover_of_the_node_in_the_url_is_followed() {
    let (nodes, bus) = (cluster().await, free_port().to_string());
    let store = nodes[0]
        .strict_store()
        .await
        .cluster_tag(ClusterTag::Caller);
    let app =
        App::with(policy(roomy()).store(store.timeout(std::time::Duration::from_millis(500))));
    let all_served = async || {
        app.served(30, |at| call("t").by_ip([1, 1, 1, at as u8]))
            .await
            == 30
    };
    eventually("every shard serves", &all_served).await;

    let (replica, primary) = (node(&bus), nodes[0].ask::<String>("CLUSTER MYID"));
    nodes
        .iter()
        .for_each(|node| node.ask(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", replica.port)));
    eventually("the replica knows every slot", async || is_up(&replica)).await;
    replica.ask::<()>(&format!("CLUSTER REPLICATE {primary}"));
    eventually("the replica has the data", async || {
        replica.ask::<u32>("DBSIZE") > 0
    })
    .await;

    logs();
    nodes[0].process.signal("STOP");
    assert!(!all_served().await);
    replica.ask::<()>("CLUSTER FAILOVER TAKEOVER");
    eventually("every shard serves again", all_served).await;
    assert_eq!((logged("Redis is down"), logged("has recovered")), (1, 1));
}
