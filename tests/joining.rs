//! `kelpie server`, `kelpie agent --join` and `kelpie token`, on loopback and with simulated nodes.

use std::fs;
use std::time::Instant;

use http::Method;
use kelpie_api::json::Json;
use kelpie_api::kinds::{CONFIG_MAP, DEPLOYMENT, NODE, POD};
use kelpie_proto::pki::{self, Authority};
use kelpie_proto::token::{Role, Token};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::harness::*;

const BAD_INPUT: i32 = 2;
const DENIED: i32 = 5;

#[track_caller]
fn node_is_ready(api: &Api, name: &str) {
    until(name, || api.get(&NODE, name).is_some_and(|node| is_ready(&node)));
}

/// The command that a server has printed, without `kelpie`.
fn printed_command(server: &Machine, role: &str) -> String {
    let (output, start) = (server.output(), format!("  kelpie {role} --join"));
    output.lines().find(|line| line.starts_with(&start)).unwrap().replacen("kelpie", "", 1)
}

#[test]
fn the_printed_commands_make_a_cluster_that_outlives_its_founder() {
    let [mut first, mut second, mut third, mut node] = [(); 4].map(|()| Machine::fresh());
    first.start("server --allow-privileged --pod-range 10.200.0.0/16 --eviction-delay 77s").api();
    let [server_command, agent_command] = ["server", "agent"].map(|role| printed_command(&first, role));
    node.start(&format!("{agent_command} --name worker"));
    second.start(&server_command);
    third.start(&server_command);
    let (api, _) = (second.api(), third.api());
    node_is_ready(&api, "worker");
    let simulations = node.data_dir().join("simulated/worker");
    let membership = fs::read_dir(simulations).unwrap().next().unwrap().unwrap().path().join("membership.json");
    until("the agent to know all servers", || {
        fs::read_to_string(&membership).is_ok_and(|known| known.contains(&second.ip) && known.contains(&third.ip))
    });

    // Neither needs an address or a token again.
    first.kill();
    node.start("agent --name worker").says("running the node worker");
    third.start("server --allow-privileged --pod-range 10.200.0.0/16 --eviction-delay 77s").api();
    let privileged =
        json!({"containers": [{"name": "main", "image": "app:1", "securityContext": {"privileged": true}}]});
    let created = wait_for("a write", || {
        api.request(Method::POST, &POD.path("default", ""), &pod("root", privileged.clone())).ok();
        api.get(&POD, "root")
    });
    assert_eq!(created["spec"]["tolerations"][0]["tolerationSeconds"], 77);
    api.settled(1);
    assert_eq!(api.get(&NODE, "worker").unwrap()["spec"]["podCIDR"], "10.200.0.0/24");

    // A new machine at the dead one's address must wait for that one's removal.
    let mut successor = Machine::fresh();
    successor.ip.clone_from(&first.ip);
    let join = format!("server --join {} --token {}", second.ip, third.token("--role server"));
    successor.is_refused(&join, DENIED, "kelpie member remove 0");
    succeeds(&mut second.kelpie("member remove 0"));
    successor.start(&join).says("as member");
    until("a healthy cluster", || {
        let status = successor.kelpie("status -o json").output().unwrap().stdout;
        serde_json::from_slice::<Value>(&status).is_ok_and(|status| {
            status["health"] == "healthy"
                && status["store"]["members"].items().len() == 3
                && status["nodes"]["ready"] == 1
        })
    });
}

#[test]
fn each_refusal_gives_its_reason_on_both_sides() {
    let [mut server, mut holder, mut newcomer] = [(); 3].map(|()| Machine::fresh());
    let api = server.start("server").api();
    let (ip, good, brief) = (server.ip.clone(), server.token(""), server.token("--ttl 1s"));
    let (revoked, for_servers) = (server.token("create"), server.token("--role server"));
    succeeds(&mut server.kelpie(&format!("token revoke {revoked}")));
    let hour = std::time::Duration::from_secs(3600);
    let foreign = |role| Token::new(&Authority::generate().unwrap(), role, hour).unwrap().to_string();
    holder.start(&format!("agent --name taken --join {ip} --token {good}"));
    node_is_ready(&api, "taken");
    until("a token to expire", || brief.parse::<Token>().unwrap().has_expired(std::time::SystemTime::now()));

    for (command, token, reason) in [
        ("agent --name a", &good[..good.len() - 1], "the token is not valid"),
        ("server", &good.replace("agent", "server"), "the token is not valid"),
        ("agent --name a", &brief, "expired at"),
        ("agent --name a", &revoked, "has been revoked"),
        ("agent --name a", &for_servers, "is for servers, not for agents"),
        ("server", &good, "is for agents, not for servers"),
        ("agent --name a", &foreign(Role::Agent), "another CA"),
        ("server", &foreign(Role::Server), "another CA"),
        ("agent --name taken", &good, "\"taken\" is already taken"),
    ] {
        newcomer.is_refused(&format!("{command} --join {ip} --token {token}"), DENIED, reason);
        server.says(reason);
    }
    newcomer.is_refused(&format!("agent --name a --join {ip} --token nonsense"), BAD_INPUT, "not a whole join token");
    newcomer.is_refused(&format!("server --join {ip}"), BAD_INPUT, "both --join and --token");
    newcomer.is_refused("agent --name a", BAD_INPUT, "has not joined");
    newcomer.is_refused("agent --runtime cri --count 2", BAD_INPUT, "only simulated nodes");

    let scratch = tempfile::tempdir().unwrap();
    let usual = std::mem::replace(&mut newcomer.binary, scratch.path().join("kelpie"));
    copy_binary(2, &newcomer.binary);
    for (command, token, who) in [("agent --name a", &good, "the node \"a\""), ("server", &for_servers, "the server")] {
        newcomer.is_refused(&format!("{command} --join {ip} --token {token}"), DENIED, "is incompatible with");
        until("the server's account", || {
            server.output().lines().any(|line| line.contains(who) && line.contains("is incompatible with"))
        });
    }
    assert_eq!(api.list(&NODE).iter().map(name).collect::<Vec<_>>(), ["taken"]);
    assert!(!server.output().contains(&good[good.len() - 32..good.len() - 1]), "a token is in the log");

    // Once its Node is deleted, a name is free, and its former holder is refused in turn.
    newcomer.binary = usual;
    holder.kill();
    api.delete(&NODE, "taken");
    newcomer.start(&format!("agent --name taken --join {ip} --token {good}"));
    node_is_ready(&api, "taken");
    holder.is_refused("agent --name taken", DENIED, "already taken");
}

#[test]
fn certificates_renew_and_an_expired_one_needs_a_token() {
    let [mut server, mut steady, mut absent] = [(); 3].map(|()| Machine::fresh());
    let api = server.start("server --certificate-lifetime 15s").api();
    let (ip, token) = (server.ip.clone(), server.token(""));
    steady.start(&format!("agent --name steady --join {ip} --token {token}")).says("running the node");
    absent.start(&format!("agent --name absent --join {ip} --token {token}")).says("running the node");
    absent.kill();
    succeeds(&mut server.kelpie(&format!("token revoke {token}")));
    let home = fs::read_dir(absent.data_dir().join("simulated/absent")).unwrap().next().unwrap().unwrap().path();
    let last_issued = fs::read_to_string(home.join("identity.pem")).unwrap();
    until("the first certificates to expire", || pki::has_expired(&last_issued));

    // Every connection in the cluster ends at the API server, so each must now be made anew.
    let pid = fs::read_to_string(server.data_dir().join("run/apiserver-0.pid")).unwrap();
    rustix::process::kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    server.says("apiserver-0 ended");
    api.list(&NODE);
    api.create(&DEPLOYMENT, &deployment("web", 1, "app:1"));
    assert_eq!(api.settled(1)[0]["spec"]["nodeName"], "steady");

    absent.is_refused("agent --name absent", DENIED, "certificate has expired");
    absent.start(&format!("agent --name absent --token {}", server.token("")));
    node_is_ready(&api, "absent");
}

#[test]
fn a_joined_server_s_backup_starts_the_cluster_elsewhere() {
    let [mut first, mut second, mut spare] = [(); 3].map(|()| Machine::fresh());
    first.start("server").api().create(&CONFIG_MAP, &named("kept"));
    second.start(&printed_command(&first, "server")).api();
    let file = second.data_dir().with_file_name("backup");
    succeeds(second.kelpie("backup").arg(&file));
    first.kill();
    second.is_refused("up --port 0", 1, "is a server's folder");
    succeeds(spare.kelpie("restore").arg(&file));
    assert!(spare.start("server").api().get(&CONFIG_MAP, "kept").is_some());
}

/// With `KELPIE_FULL_SCALE` set, it has 1,000 nodes, 10,000 pods and the default delays, for the figure in the docs.
#[test]
fn the_pods_of_dead_simulated_nodes_are_ready_elsewhere() {
    let (nodes, replicas, flags) = match std::env::var_os("KELPIE_FULL_SCALE") {
        Some(_) => (1000, 10_000, ["--nodes=0"].as_slice()),
        // There are far more nodes than the range has blocks.
        None => (50, 150, ["--nodes=0", "--eviction-delay=0", "--pod-range=10.244.0.0/24"].as_slice()),
    };
    let cluster = Cluster::start(flags);
    let invitation: Value = serde_json::from_str(&succeeds(&mut cluster.kelpie(&["token", "-o", "json"]))).unwrap();
    let join = invitation["command"].text().replacen("kelpie", "", 1);
    let [mut lasting, mut doomed] = [(); 2].map(|()| Machine::fresh());
    lasting.start(&format!("{join} --count {}", nodes - 3));
    doomed.start(&format!("{join} --count 3 --name doomed"));
    until("every node", || {
        cluster.list(&NODE).iter().filter(|it| is_ready(it) && it["spec"]["taints"].is_null()).count() == nodes
    });
    assert!(cluster.list(&NODE).iter().all(|node| node["spec"]["podCIDR"].is_null()));
    cluster.create(&DEPLOYMENT, &deployment("web", replicas, "app:1"));
    let ready = || cluster.get(&DEPLOYMENT, "web").unwrap()["status"]["readyReplicas"].int() as usize;
    until("every pod", || ready() == replicas);
    let is_doomed = |pod: &&Value| pod["spec"]["nodeName"].text().starts_with("doomed-");
    let lost = cluster.list(&POD).iter().filter(is_doomed).count();
    assert!(lost > 0);

    let killed = Instant::now();
    doomed.kill();
    let on_dead_nodes = format!("{}?fieldSelector=spec.nodeFleet%3Ddoomed", POD.path("default", ""));
    until("the evictions", || {
        let pods = cluster.read(&on_dead_nodes).unwrap();
        pods["items"].items().iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string()).count() == lost
    });
    until("the replacements", || ready() == replicas);
    println!("{lost} of {replicas} pods on {nodes} nodes were ready elsewhere after {:.2?}", killed.elapsed());
    until("the pods to agree", || {
        cluster.list(&POD).iter().filter(|pod| is_ready(pod) && !is_doomed(pod)).count() == replicas
    });

    doomed.start("agent --count 3 --name doomed");
    cluster.settled(replicas);
}
