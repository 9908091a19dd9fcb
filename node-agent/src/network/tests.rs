//! The rules and routes at work, on machines made of network namespaces that have no route out.
//!
//! ```text
//! pod-a ─ a ─┬─ router ── c ─ pod-c      The router forwards only between the machines' own
//! pod-b ─ b ─┘                           addresses, as a cloud's network would.
//! ```

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::process::Command;

use kelpie_client::testing::Model;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::json;

use super::*;

const MACHINES: [(&str, &str); 3] = [("a", "10.201.0.2"), ("b", "10.201.0.3"), ("c", "10.202.0.2")];
const SPACES: [&str; 7] = ["router", "a", "b", "c", "pod-a", "pod-b", "pod-c"];
/// Larger than one packet, so that a wrong MTU shows.
const PADDING_BYTES: usize = 100_000;

pub fn settings(node: &str) -> Settings {
    let service_range = "10.96.0.0/16".parse().unwrap();
    Settings {
        cluster: "test".into(),
        node: node.into(),
        service_range,
        routed: true,
        isolated: true,
        resolvers: vec![],
    }
}

struct World(String);

impl World {
    fn new() -> Self {
        let world = Self(format!("kelpie-{}-", std::process::id()));
        for space in SPACES {
            world.shell(&format!("ip netns add @{space}; ip -n @{space} link set lo up"));
            world.inside(space, || std::fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap());
        }
        for segment in ["201", "202"] {
            world.shell(&format!("ip -n @router link add s{segment} up type bridge; ip -n @router address add 10.{segment}.0.1/24 dev s{segment}"));
        }
        let bridge = interface("test", "0");
        for (index, (name, address)) in MACHINES.into_iter().enumerate() {
            let segment = &address[3..6];
            world.shell(&format!(
                "ip -n @router link add to-{name} master s{segment} up type veth peer name eth0 netns @{name}
                 ip -n @{name} address add {address}/24 dev eth0; ip -n @{name} link set eth0 up
                 ip -n @{name} route add default via 10.{segment}.0.1
                 ip -n @{name} link add {bridge} up type bridge; ip -n @{name} address add 10.244.{index}.1/24 dev {bridge}
                 ip -n @{name} link add pod master {bridge} mtu 1450 up type veth peer name eth0 mtu 1450 netns @pod-{name}
                 ip -n @{name} link set pod type bridge_slave hairpin on
                 ip -n @pod-{name} address add 10.244.{index}.2/24 dev eth0; ip -n @pod-{name} link set eth0 up
                 ip -n @pod-{name} route add default via 10.244.{index}.1"
            ));
            world.serve(&format!("pod-{name}"), "0.0.0.0:80");
        }
        world
    }

    fn shell(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", &script.replace('@', &self.0)]).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs on a thread in a namespace, which its sockets and child processes share.
    fn inside<T: Send>(&self, space: &str, work: impl FnOnce() -> T + Send) -> T {
        let handle = File::open(format!("/run/netns/{}{space}", self.0)).unwrap();
        let entered = || move_into_link_name_space(handle.as_fd(), Some(LinkNameSpaceType::Network)).map(|()| work());
        std::thread::scope(|scope| scope.spawn(entered).join().unwrap().unwrap())
    }

    fn block_on<T: Send>(&self, space: &str, work: impl Future<Output = io::Result<T>> + Send) -> T {
        self.inside(space, || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work))
            .unwrap()
    }

    /// Tells each client who answered, and who it seemed to be.
    fn serve(&self, space: &str, address: &str) {
        let (listener, space) = (self.inside(space, || TcpListener::bind(address).unwrap()), space.to_owned());
        std::thread::spawn(move || {
            while let Ok((mut stream, client)) = listener.accept() {
                let _ =
                    stream.write_all(format!("{space} saw {}{}", client.ip(), " ".repeat(PADDING_BYTES)).as_bytes());
            }
        });
    }

    fn call(&self, from: &str, to: &str) -> Result<String, ErrorKind> {
        let called = self.inside(from, || {
            let mut stream = TcpStream::connect_timeout(&to.parse().unwrap(), Duration::from_secs(20))?;
            let mut reply = String::new();
            stream.set_read_timeout(Some(Duration::from_secs(20)))?;
            stream.read_to_string(&mut reply).map(|_| reply.trim_end().to_owned())
        });
        called.map_err(|error| error.kind())
    }
}

impl Drop for World {
    fn drop(&mut self) {
        for space in SPACES {
            let _ = Command::new("ip").args(["netns", "delete", &format!("{}{space}", self.0)]).output();
        }
    }
}

fn add_service(model: &mut Model, name: &str, number: u16, backend: &str) {
    let spec = json!({"clusterIP": format!("10.96.0.{number}"), "ports": [{"port": 8000, "nodePort": 30000 + number}]});
    model.create(&kinds::SERVICE, json!({"metadata": {"name": name}, "spec": spec}));
    let metadata = json!({"name": name, "labels": {"kubernetes.io/service-name": name}});
    model.create(
        &kinds::ENDPOINT_SLICE,
        json!({"metadata": metadata, "ports": [{"port": 80}], "endpoints": [{"addresses": [backend]}]}),
    );
}

#[test]
#[ignore = "needs root, nftables and iproute2"]
fn pods_and_services_are_reached_across_a_segment_and_a_router() {
    let (world, mut model) = (World::new(), Model::default());
    for (index, (name, address)) in MACHINES.into_iter().enumerate() {
        let (spec, status) = (
            json!({"podCIDR": format!("10.244.{index}.0/24")}),
            json!({"addresses": [{"type": "InternalIP", "address": address}]}),
        );
        model.create(&kinds::NODE, json!({"metadata": {"name": name}, "spec": spec, "status": status}));
    }
    add_service(&mut model, "kubernetes", 1, "127.0.0.1");
    add_service(&mut model, "near", 2, "10.244.0.2");
    add_service(&mut model, "far", 3, "10.244.2.2");
    world.serve("a", "127.0.0.1:80");
    let settings = MACHINES.map(|(name, _)| settings(name));
    let mut machines = settings.each_ref().map(|settings| {
        world.block_on(&settings.node, async {
            prepare_bridge(&interface("test", "0")).await?;
            Machine::install(settings, dns::Ports { udp: 80, tcp: 80 }, model.view()).await
        })
    });

    for (from, to, want) in [
        ("pod-a", "10.244.1.2:80", Ok("pod-b saw 10.244.0.2")),
        ("pod-a", "10.244.2.2:80", Ok("pod-c saw 10.244.0.2")),
        ("c", "10.244.1.2:80", Ok("pod-b saw 10.244.2.0")),
        ("pod-b", "10.96.0.2:8000", Ok("pod-a saw 10.244.1.2")),
        ("pod-b", "10.96.0.3:8000", Ok("pod-c saw 10.244.1.2")),
        ("pod-a", "10.96.0.2:8000", Ok("pod-a saw 10.244.0.1")),
        ("a", "10.96.0.3:8000", Ok("pod-c saw 10.244.0.0")),
        ("router", "10.201.0.3:30003", Ok("pod-c saw 10.244.1.0")),
        ("a", "127.0.0.1:30002", Ok("pod-a saw 10.244.0.1")),
        ("pod-a", "10.96.0.1:8000", Ok("a saw 10.244.0.2")),
        ("pod-a", "10.96.0.10:53", Ok("a saw 10.244.0.2")),
        ("pod-a", "10.96.0.2:8001", Err(ErrorKind::ConnectionRefused)),
        ("a", "10.96.9.9:80", Err(ErrorKind::ConnectionRefused)),
        ("pod-a", "10.202.0.1:80", Err(ErrorKind::ConnectionRefused)),
    ] {
        assert_eq!(world.call(from, to), want.map(str::to_owned), "{from} to {to}");
    }
    let routes = world.shell("ip -n @a route");
    assert!(
        routes.contains("10.244.1.0/24 via 10.201.0.3 dev eth0") && routes.contains("via 10.244.2.0 dev kp"),
        "{routes}"
    );

    let seen = model.history().len();
    let [near, far] = ["near", "far"]
        .map(|name| model.view().object(&kinds::ENDPOINT_SLICE, &Key::new("default", name)).unwrap().clone());
    model.merge(&near, &json!({"endpoints": [{"addresses": ["10.244.1.2"]}]}));
    model.merge(&far, &json!({"endpoints": null}));
    let node_c = model.view().object(&kinds::NODE, &Key::cluster("c")).unwrap().clone();
    model.apply(&kelpie_client::Write::delete(&node_c));
    let changes: Vec<_> = model.history()[seen..].iter().flat_map(|update| update.changes.iter()).collect();
    world.block_on("a", machines[0].update(model.view(), changes.into_iter()));
    assert_eq!(world.call("pod-a", "10.96.0.2:8000").unwrap(), "pod-b saw 10.244.0.2");
    assert_eq!(world.call("pod-a", "10.96.0.3:8000"), Err(ErrorKind::ConnectionRefused));
    assert!(!world.shell("ip -n @a route").contains("10.244.2.0"));

    world.block_on("a", machines[0].check());
    world.block_on("a", remove("test"));
    assert_eq!(
        world
            .shell("ip netns exec @a nft list tables; ip -n @a route show protocol 107; ip -n @a link show type vxlan"),
        ""
    );
    assert!(world.block_on("a", async { Ok(machines[0].check().await.is_err()) }));
}
