//! Faults in a cluster under `kelpie up`: signals to the processes that its data folder names.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use kelpie_client::Kubeconfig;
use kelpie_lab::chaos::{Action, Cluster, Container, Entrance, Layout, Role, Service};
use kelpie_node_agent::{ListedContainer, RuntimeKind};
use kelpie_proto::identity;
use rustix::process::{Pid, Signal};

use super::control_plane::ControlPlane;
use crate::exit::Failure;
use crate::files::{self, Durability};
use crate::folder::{Folder, Record, node_name};
use crate::{down, process, up};

/// Longer than the supervisor waits before any restart.
const PROCESS_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Local {
    folder: Folder,
    record: Record,
    layout: Layout,
    pub control_plane: ControlPlane,
}

impl Local {
    pub fn open(folder: &Folder) -> Result<Self> {
        folder.ensure_running()?;
        let (record, root) = (folder.record()?, folder.root().display());
        if record.server.is_some() {
            let why = format!("{root} holds only one server of a cluster; faults need `kelpie up` or --compose");
            return Err(Failure::BadInput.because(why));
        }
        if !folder.kubeconfig().exists() {
            return Err(Failure::Unavailable.because(format!("the cluster in {root} is not ready yet")));
        }
        let (members, nodes) = (record.members.unwrap_or_default(), record.nodes.unwrap_or_default());
        let runtime = record.runtime().unwrap_or(RuntimeKind::Simulated);
        let of_role = |role| {
            (0..if role == Role::Node { nodes } else { members }).map(move |index| {
                let name = if role == Role::Node { node_name(index) } else { process_role(role).name(index) };
                Service { role, name, index }
            })
        };
        let layout = Layout {
            summary: format!("a local cluster (members: {members}, nodes: {nodes}, runtime: {runtime})"),
            services: Role::ALL.into_iter().flat_map(of_role).collect(),
            actions: vec![Action::Kill, Action::Pause],
            image: kelpie_node_agent::local_image().to_owned(),
            entrance: if runtime == RuntimeKind::Simulated { Entrance::None } else { Entrance::Pods },
        };
        let mut kubeconfig = Kubeconfig::load(&folder.kubeconfig())?;
        kubeconfig.addresses = record.apiservers();
        let peer = folder.authority()?.issue(identity::ADMIN_USER, Some(identity::SERVERS_GROUP), &[])?;
        let managers = of_role(Role::ControllerManager).map(|service| service.name).collect();
        let control_plane = ControlPlane::new(kubeconfig, &record.store_addresses, &peer, managers)?;
        Ok(Self { folder: folder.clone(), record, layout, control_plane })
    }

    async fn started(&self, process: &str) -> Result<Pid> {
        let started = process::poll(PROCESS_TIMEOUT, || pid(&self.folder, process)).await;
        started.with_context(|| format!("{process} does not start; see {}", self.folder.log_file(process).display()))
    }
}

impl Cluster for Local {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    async fn leader(&self, role: Role) -> Option<Service> {
        self.control_plane.leader(&self.layout, role).await
    }

    async fn strike(&self, action: Action, service: &Service) -> Result<()> {
        let process = process_name(service);
        match action {
            Action::Kill => hold_down(&self.folder, &process).await?,
            Action::Pause if self.folder.hold_file(&process).exists() => bail!("it is held down"),
            Action::Pause => rustix::process::kill_process(self.started(&process).await?, Signal::STOP)?,
            Action::Partition => bail!("its processes share one network"),
        }
        if (action, service.role) == (Action::Kill, Role::Node) {
            down::kill_nodes(&self.folder, &self.record, service.index..service.index + 1).await?;
        }
        Ok(())
    }

    async fn undo(&self, action: Action, service: &Service) -> Result<()> {
        let process = process_name(service);
        if action == Action::Kill {
            files::remove(&self.folder.hold_file(&process))?;
            self.folder.ensure_running()?;
            self.started(&process).await?;
        } else if let Some(pid) = pid(&self.folder, &process) {
            rustix::process::kill_process(pid, Signal::CONT)?;
        }
        Ok(())
    }

    async fn ailments(&self) -> Vec<String> {
        let processes = self.layout.services.iter().map(process_name);
        let down = processes.filter(|name| pid(&self.folder, name).is_none()).map(|name| format!("{name} is down"));
        down.chain(self.control_plane.ailments(&self.layout).await).collect()
    }

    async fn containers(&self, node: &Service) -> Result<Vec<Container>> {
        let (runtime, folder) =
            (self.record.runtime().unwrap_or(RuntimeKind::Simulated), self.folder.node_dir(node.index));
        let listed = kelpie_node_agent::list_containers(runtime, &self.record.id, &node.name, &folder).await?;
        Ok(listed.into_iter().map(container).collect())
    }
}

pub fn container(ListedContainer { id, namespace, pod, pod_uid, serving }: ListedContainer) -> Container {
    Container { id, namespace: namespace.into(), pod: pod.into(), pod_uid: pod_uid.into(), serving }
}

/// Kills a service. The supervisor leaves it down until its hold file is removed.
pub async fn hold_down(folder: &Folder, process: &str) -> Result<()> {
    files::write_private(&folder.hold_file(process), "", Durability::Disposable)?;
    let Some(pid) = pid(folder, process) else { return Ok(()) };
    let _ = rustix::process::kill_process(pid, Signal::KILL);
    let dead = process::poll(PROCESS_TIMEOUT, || (!process::works_in(pid, folder.root())).then_some(()));
    dead.await.with_context(|| format!("{process} does not die"))
}

fn pid(folder: &Folder, process: &str) -> Option<Pid> {
    process::read_pid(&folder.pid_file(process)).filter(|pid| process::works_in(*pid, folder.root()))
}

fn process_name(service: &Service) -> String {
    process_role(service.role).name(service.index)
}

fn process_role(role: Role) -> up::Role {
    match role {
        Role::Node => up::Role::Agent,
        Role::Store => up::Role::Store,
        Role::Apiserver => up::Role::Apiserver,
        Role::ControllerManager => up::Role::ControllerManager,
    }
}
