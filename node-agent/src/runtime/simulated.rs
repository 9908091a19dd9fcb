//! A runtime in which nothing runs. Pods do what their annotations say, at the cost of a map entry each.

mod script;

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) use self::script::Script;
use super::*;

/// Each node has this many addresses, which is several times its capacity for pods.
const ADDRESSES_PER_NODE: u32 = 1 << 12;
const KILLED_CODE: i32 = 137;

pub(crate) struct Simulated {
    first_address: u32,
    next_id: AtomicU64,
    world: Mutex<World>,
    /// The figures of [`Runtime::usage`] are different now.
    pub usage_changed: Notify,
}

#[derive(Default)]
struct World {
    pods: HashMap<Name, Pod>,
    addresses: HashSet<IpAddr>,
    last_address: u32,
}

#[derive(Default)]
struct Pod {
    id: PodId,
    script: Script,
    scripted_at: Timestamp,
    state: Observed,
}

impl Pod {
    /// Ends the containers whose time has come. No timer runs: the worker looks again at `expires_at`.
    fn advance(&mut self, now: Timestamp) {
        self.state.expires_at = None;
        for container in &mut self.state.containers {
            let State::Running { started_at } = container.state else { continue };
            let Some((code, run_time)) = self.script.ending(&container.run.name) else { continue };
            let due = started_at.max(self.scripted_at).checked_add(run_time).unwrap_or(Timestamp::MAX);
            if due <= now {
                container.state = State::Exited(Exit::new(code, started_at, due));
            } else {
                self.state.expires_at = Some(self.state.expires_at.map_or(due, |other| other.min(due)));
            }
        }
    }
}

impl Simulated {
    pub fn new(node: &str) -> Self {
        // Nodes that differ only in a final number get different ranges; other names almost always do.
        let stem = node.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let number: u32 = node[stem.len()..].parse().unwrap_or_default();
        let hash = stem.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(131).wrapping_add(byte.into()));
        // 240.0.0.0/4 is reserved, so a simulated address is never that of a real host. Its last range is left out.
        let first_address =
            Ipv4Addr::new(240, 0, 0, 0).to_bits() + hash.wrapping_add(number) % 0xffff * ADDRESSES_PER_NODE;
        let next_id = AtomicU64::new(fastrand::u64(..));
        Self { first_address, next_id, world: Mutex::default(), usage_changed: Notify::new() }
    }

    pub fn node_address(&self) -> IpAddr {
        Ipv4Addr::from_bits(self.first_address + 1).into()
    }

    /// Keeps new pods off the addresses of those that are yet to be restored.
    pub fn reserve(&self, addresses: impl Iterator<Item = IpAddr>) {
        self.world.lock().addresses.extend(addresses);
    }

    /// Brings back what a pod's status says there was, as if it had outlived the previous agent.
    pub fn restore(&self, uid: &Name, ip: Option<IpAddr>, mut containers: Vec<Container>) {
        let id = self.new_id(uid);
        containers.iter_mut().for_each(|container| container.sandbox = id.clone());
        let mut world = self.world.lock();
        let sandboxes = vec![Sandbox { id, attempt: 0, state: SandboxState::Ready, ip }];
        world.pods.entry(uid.clone()).or_default().state = Observed { sandboxes, containers, expires_at: None };
    }

    pub fn direct(&self, id: PodId, script: Script) {
        let mut world = self.world.lock();
        let pod = world.pods.entry(id.uid.clone()).or_default();
        if pod.script.usage != script.usage {
            self.usage_changed.notify_one();
        }
        if pod.script.exit != script.exit {
            pod.scripted_at = Timestamp::now();
        }
        (pod.id, pod.script) = (id, script);
    }

    pub fn is_ready(&self, uid: &str) -> bool {
        self.world.lock().pods.get(uid).is_some_and(|pod| !pod.script.unready)
    }

    pub fn forget(&self, uid: &str) {
        self.world.lock().pods.remove(uid);
    }

    /// An id starts with its pod's UID, so that no second map is needed to find it.
    fn new_id(&self, uid: &str) -> Name {
        smol_str::format_smolstr!("{uid}.{:x}", self.next_id.fetch_add(1, Ordering::Relaxed))
    }

    fn with_pod<T>(&self, id: &str, change: impl FnOnce(&mut Pod) -> Option<T>) -> Option<T> {
        change(self.world.lock().pods.get_mut(id.rsplit_once('.')?.0)?)
    }

    fn set_state(&self, id: &str, next: impl FnOnce(&State) -> Option<State>) {
        self.with_pod(id, |pod| {
            let container = pod.state.containers.iter_mut().find(|container| container.id == id)?;
            container.state = next(&container.state)?;
            (pod.script.usage != (0, 0)).then(|| self.usage_changed.notify_one())
        });
    }

    fn free_address(&self, world: &mut World) -> Result<IpAddr> {
        for _ in 0..ADDRESSES_PER_NODE {
            world.last_address = (world.last_address + 1) % (ADDRESSES_PER_NODE - 2);
            let address = Ipv4Addr::from_bits(self.first_address + 2 + world.last_address).into();
            if world.addresses.insert(address) {
                return Ok(address);
            }
        }
        Err(RuntimeError("the simulated node has no address left".into()))
    }
}

fn no_process<T>() -> Result<T> {
    Err(RuntimeError("the pod is simulated, so it has no process".into()))
}

#[tonic::async_trait]
impl Runtime for Simulated {
    async fn version(&self) -> Result<String> {
        Ok(concat!("simulated://", env!("CARGO_PKG_VERSION")).into())
    }

    async fn pods(&self) -> Result<Vec<Name>> {
        let world = self.world.lock();
        Ok(world.pods.iter().filter(|(_, pod)| !pod.state.sandboxes.is_empty()).map(|(uid, _)| uid.clone()).collect())
    }

    async fn observe(&self, pod_uid: &str) -> Result<Observed> {
        let mut world = self.world.lock();
        let Some(pod) = world.pods.get_mut(pod_uid) else { return Ok(Observed::default()) };
        pod.advance(Timestamp::now());
        Ok(pod.state.clone())
    }

    async fn watch(&self, changed: &(dyn Fn(Change) + Sync)) -> RuntimeError {
        changed(Change::Any);
        std::future::pending().await
    }

    async fn run_sandbox(&self, spec: &SandboxSpec) -> Result<()> {
        let mut world = self.world.lock();
        let ip = if spec.host_network { None } else { Some(self.free_address(&mut world)?) };
        let sandbox = Sandbox { id: self.new_id(&spec.pod.uid), attempt: spec.attempt, state: SandboxState::Ready, ip };
        let sandboxes = &mut world.pods.entry(spec.pod.uid.clone()).or_default().state.sandboxes;
        sandboxes.reserve_exact(1);
        sandboxes.push(sandbox);
        Ok(())
    }

    async fn stop_sandbox(&self, id: &str) -> Result<()> {
        let freed = self.with_pod(id, |pod| {
            let sandbox = pod.state.sandboxes.iter_mut().find(|sandbox| sandbox.id == id)?;
            sandbox.state = SandboxState::Stopped;
            sandbox.ip.take()
        });
        if let Some(address) = freed {
            self.world.lock().addresses.remove(&address);
        }
        Ok(())
    }

    async fn remove_sandbox(&self, id: &str) -> Result<()> {
        self.stop_sandbox(id).await?;
        self.with_pod(id, |pod| pod.state.sandboxes.extract_if(.., |sandbox| sandbox.id == id).next());
        Ok(())
    }

    async fn image(&self, _name: &str) -> Result<Option<Image>> {
        Ok(Some(Image { id: "simulated".into(), user: String::new() }))
    }

    async fn pull(&self, _name: &str, _login: Option<&Login>) -> Result<()> {
        Ok(())
    }

    async fn import_local_image(&self) -> Result<()> {
        Ok(())
    }

    async fn create_container(&self, sandbox_id: &str, sandbox: &SandboxSpec, spec: &ContainerSpec) -> Result<Name> {
        let container = Container {
            id: self.new_id(&sandbox.pod.uid),
            sandbox: sandbox_id.into(),
            run: spec.run.clone(),
            image_id: spec.image_id.as_str().into(),
            state: State::Created,
        };
        let created = self.with_pod(sandbox_id, |pod| {
            pod.state.containers.reserve_exact(1);
            Some(pod.state.containers.push_mut(container).id.clone())
        });
        created.ok_or_else(|| RuntimeError(format!("there is no sandbox {sandbox_id}")))
    }

    async fn start_container(&self, id: &str) -> Result<()> {
        self.set_state(id, |state| (*state == State::Created).then(|| State::Running { started_at: Timestamp::now() }));
        Ok(())
    }

    async fn stop_container(&self, id: &str, grace: Duration) -> Result<()> {
        let code = if grace.is_zero() { KILLED_CODE } else { 0 };
        self.set_state(id, |state| match state {
            State::Running { started_at } => Some(State::Exited(Exit::new(code, *started_at, Timestamp::now()))),
            State::Created | State::Exited(_) => None,
        });
        Ok(())
    }

    async fn remove_container(&self, id: &str) -> Result<()> {
        self.with_pod(id, |pod| pod.state.containers.extract_if(.., |container| container.id == id).next());
        Ok(())
    }

    async fn exec(&self, _id: &str, _command: &[String], _timeout: Duration) -> Result<Output> {
        no_process()
    }

    async fn log_tail(&self, _id: &str, _lines: usize) -> Result<Vec<u8>> {
        no_process()
    }

    async fn usage(&self) -> Result<Vec<Usage>> {
        let mut usage = Vec::new();
        for pod in self.world.lock().pods.values() {
            // The first running container is charged with the whole pod's figures.
            let mut left = pod.script.usage;
            usage.extend(pod.state.running().map(|container| {
                let (cpu_nanocores, memory_bytes) = std::mem::take(&mut left);
                Usage { pod: pod.id.clone(), container: container.run.name.clone(), cpu_nanocores, memory_bytes }
            }));
        }
        Ok(usage)
    }
}
