//! What the rest of the agent relies on, checked on every runtime.
//!
//! Real containers run the local image with the machine's static busybox mounted in, so no registry is needed.

use std::panic::AssertUnwindSafe;
use std::path::Path;

use futures_util::FutureExt;
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;

use super::*;
use crate::image::local_image;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

struct Subject {
    runtime: SharedRuntime,
    changes: tokio::sync::Mutex<mpsc::UnboundedReceiver<Change>>,
    folder: PathBuf,
}

/// A pod with a live sandbox.
struct TestPod<'a> {
    runtime: &'a dyn Runtime,
    spec: SandboxSpec,
    sandbox: Sandbox,
}

impl Subject {
    async fn pod(&self, name: &str) -> TestPod<'_> {
        let pod =
            PodId { namespace: "contract".into(), name: name.into(), uid: format!("{:x}", fastrand::u64(..)).into() };
        let spec =
            SandboxSpec { pod, hostname: name.into(), address_range: "10.253.77.0/24".into(), ..Default::default() };
        self.runtime.run_sandbox(&spec).await.unwrap();
        let sandbox = self.runtime.observe(&spec.pod.uid).await.unwrap().live_sandbox().unwrap().clone();
        TestPod { runtime: &*self.runtime, spec, sandbox }
    }
}

impl TestPod<'_> {
    async fn create(&self, name: &str, adjust: impl FnOnce(&mut ContainerSpec)) -> Name {
        let mut spec = ContainerSpec {
            run: Run { name: name.into(), image: local_image().into(), attempt: 3, crashes: 2 },
            image_id: self.runtime.image(local_image()).await.unwrap().unwrap().id,
            mounts: vec![Mount {
                source: "/bin/busybox".into(),
                target: "/busybox".into(),
                read_only: true,
                ..Default::default()
            }],
            ..Default::default()
        };
        adjust(&mut spec);
        self.runtime.create_container(&self.sandbox.id, &self.spec, &spec).await.unwrap()
    }

    async fn start(&self, name: &str, adjust: impl FnOnce(&mut ContainerSpec)) -> Name {
        let id = self.create(name, adjust).await;
        self.runtime.start_container(&id).await.unwrap();
        id
    }

    async fn look(&self, id: &str) -> Container {
        self.runtime
            .observe(&self.spec.pod.uid)
            .await
            .unwrap()
            .containers
            .into_iter()
            .find(|found| found.id == id)
            .unwrap()
    }

    async fn exit(&self, id: &str) -> Exit {
        eventually("an exit", async || self.look(id).await.exit().cloned()).await
    }

    async fn sh(&self, id: &str, script: &str) -> Output {
        self.runtime.exec(id, &shell(script), PATIENCE).await.unwrap()
    }
}

fn shell(script: &str) -> Vec<String> {
    ["/busybox", "sh", "-c", script].map(String::from).into()
}

async fn eventually<T>(what: &str, check: impl AsyncFn() -> Option<T>) -> T {
    let polling = async {
        loop {
            match check().await {
                Some(found) => break found,
                None => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, polling).await.expect(what)
}

async fn a_pod_goes_through_its_states_and_leaves_nothing(subject: &Subject) {
    let (runtime, pod, other) = (&subject.runtime, subject.pod("states").await, subject.pod("other").await);
    let uid = &pod.spec.pod.uid;
    assert!(pod.sandbox.ip.is_some() && pod.sandbox.ip != other.sandbox.ip);
    let id = pod.create("main", |_| {}).await;
    let created = pod.look(&id).await;
    assert_eq!(
        (created.state, created.sandbox, created.run.attempt, created.run.crashes),
        (State::Created, pod.sandbox.id.clone(), 3, 2)
    );
    runtime.start_container(&id).await.unwrap();
    assert!(pod.look(&id).await.is_running());
    assert_eq!(runtime.observe(&other.spec.pod.uid).await.unwrap().containers, []);

    runtime.stop_container(&id, Duration::ZERO).await.unwrap();
    assert!(pod.look(&id).await.exit().is_some(), "a stop returns only after the exit");
    runtime.stop_sandbox(&pod.sandbox.id).await.unwrap();
    assert!(runtime.observe(uid).await.unwrap().is_still());
    assert!(runtime.pods().await.unwrap().contains(uid));
    for _again in 0..2 {
        runtime.remove_container(&id).await.unwrap();
        runtime.remove_sandbox(&pod.sandbox.id).await.unwrap();
        runtime.stop_container(&id, Duration::ZERO).await.unwrap();
    }
    assert_eq!(runtime.observe(uid).await.unwrap(), Observed::default());
    assert!(!runtime.pods().await.unwrap().contains(uid));
}

async fn the_host_reaches_a_pod_and_its_containers_each_other(subject: &Subject) {
    let pod = subject.pod("web").await;
    let server = pod.start("server", |spec| spec.args = ["serve", "8080", "hello"].map(String::from).into()).await;
    let mut socket =
        eventually("a listener", async || tokio::net::TcpStream::connect((pod.sandbox.ip?, 8080)).await.ok()).await;
    let mut page = String::new();
    tokio::io::AsyncWriteExt::write_all(&mut socket, b"GET / HTTP/1.0\r\n\r\n").await.unwrap();
    socket.read_to_string(&mut page).await.unwrap();
    assert!(page.ends_with("\r\n\r\nweb hello\n"), "{page}");
    let client = pod.start("client", |_| {}).await;
    assert_eq!(
        pod.sh(&client, "/busybox wget -qO- 127.0.0.1:8080; exit 7").await,
        Output { code: 7, text: "web hello\n".into() }
    );

    assert_eq!(
        pod.runtime.exec(&client, &shell("/busybox sleep 600"), Duration::from_secs(1)).await.unwrap().code,
        124
    );
    assert_ne!(pod.runtime.exec(&client, &["/missing".into()], PATIENCE).await.unwrap().code, 0);
    let measured = async || pod.runtime.usage().await.unwrap().into_iter().find(|usage| usage.container == "server");
    assert!(eventually("usage", measured).await.memory_bytes > 0);
    pod.runtime.stop_container(&server, PATIENCE).await.unwrap();
    assert_eq!(pod.exit(&server).await.reason, "Completed", "it ends by itself on the stop signal");
}

async fn every_way_to_end_is_told_apart(subject: &Subject) {
    let pod = subject.pod("ends").await;
    let missing = pod.create("missing", |spec| spec.command = vec!["/missing".into()]).await;
    pod.runtime.start_container(&missing).await.unwrap_err();
    let exit = pod.exit(&missing).await;
    assert!(exit.reason == "StartError" && exit.code == 128 && exit.message.contains("/missing"), "{exit:?}");

    let greedy = |spec: &mut ContainerSpec| {
        // containerd can miss the kernel's notice of a kill that comes just after the start, or just before the
        // exit. So a child is killed, several times, and the first process outlives it.
        let script = "for _ in 1 2 3; do (x=x; while :; do x=$x$x; done); code=$?; /busybox sleep 1; done; exit $code";
        spec.command = shell(script);
        spec.limits.memory_bytes = 32 << 20;
    };
    let greedy = pod.start("greedy", greedy).await;
    eventually("OOMKilled", async || {
        Some(pod.exit(&greedy).await).filter(|exit| exit.reason == "OOMKilled" && exit.code == 137)
    })
    .await;

    let stubborn = pod.start("stubborn", |spec| spec.command = shell("while :; do /busybox sleep 600; done")).await;
    pod.runtime.stop_container(&stubborn, Duration::from_secs(1)).await.unwrap();
    assert_eq!(pod.exit(&stubborn).await.code, 137);
}

async fn an_exit_is_announced(subject: &Subject) {
    let (pod, flag) = (subject.pod("exits").await, subject.folder.join("flag"));
    std::fs::write(&flag, "").unwrap();
    let waiting = |spec: &mut ContainerSpec| {
        spec.command = shell("until [ -s /flag ]; do /busybox sleep 0.1; done; echo one; echo two; exit 3");
        spec.mounts.push(Mount { source: flag.clone(), target: "/flag".into(), ..Default::default() });
    };
    let id = pod.start("main", waiting).await;
    let mut changes = subject.changes.lock().await;
    std::fs::write(&flag, "go").unwrap();
    // As a worker does, this looks only when it is told to.
    let exit = loop {
        let change = tokio::time::timeout(PATIENCE, changes.recv()).await.unwrap().unwrap();
        if change == Change::Pod(pod.spec.pod.uid.clone())
            && let State::Exited(exit) = pod.look(&id).await.state
        {
            break exit;
        }
    };
    assert_eq!((exit.code, exit.reason.as_str()), (3, "Error"));
    assert_eq!(pod.runtime.log_tail(&id, 1).await.unwrap(), b"two\n");
}

async fn restrictions_hold(subject: &Subject) {
    let pod = subject.pod("confined").await;
    let confined = pod.start("confined", |spec| {
        spec.env = vec![("GREETING".into(), "a b=c".into())];
        spec.security = Security {
            user: "0".into(),
            group: Some(11),
            extra_groups: vec![12],
            read_only_root: true,
            no_new_privileges: true,
            drop_capabilities: vec!["ALL".into()],
            add_capabilities: vec!["CHOWN".into()],
            ..Default::default()
        };
    });
    let script = "echo $GREETING; /busybox cat /proc/self/status; echo >/file; echo >/proc/sys/kernel/hostname";
    let seen = pod.sh(&confined.await, script).await.text;
    let read_only = ["/file: Read-only", "hostname: Read-only"];
    for part in ["a b=c\n", "Gid:\t11", "12 \n", "CapBnd:\t0000000000000001", "NoNewPrivs:\t1", "Seccomp:\t2"]
        .into_iter()
        .chain(read_only)
    {
        assert!(seen.contains(part), "{part:?} is not in {seen}");
    }
    let privileged = SandboxSpec { privileged: true, attempt: 1, ..pod.spec.clone() };
    pod.runtime.run_sandbox(&privileged).await.unwrap();
    let sandbox = pod.runtime.observe(&privileged.pod.uid).await.unwrap().live_sandbox().unwrap().clone();
    let pod = TestPod { spec: privileged, sandbox, ..pod };
    let free = pod
        .start("free", |spec| spec.security = Security { user: "0".into(), privileged: true, ..Default::default() })
        .await;
    assert_eq!(pod.sh(&free, "/busybox mount -t tmpfs none /dev/shm").await, Output::default());
}

async fn check(kind: RuntimeKind) {
    let folder = tempfile::tempdir().unwrap();
    let (cluster, data_dir) = (format!("contract-{:x}", fastrand::u32(..)), folder.path().canonicalize().unwrap());
    let owner = Owner {
        cluster: cluster.clone(),
        node: "a".into(),
        data_dir: data_dir.clone(),
        isolated: true,
        service_range: None,
    };
    let runtime = connect(kind, owner.clone()).await.unwrap();
    let ((sender, changes), watched) = (mpsc::unbounded_channel(), runtime.clone());
    let watching = tokio::spawn(async move { watched.watch(&move |change| drop(sender.send(change))).await });
    let subject = Subject { runtime, changes: changes.into(), folder: data_dir.clone() };
    let cases = async {
        a_pod_goes_through_its_states_and_leaves_nothing(&subject).await;
        if kind == RuntimeKind::Simulated {
            return;
        }
        assert!(Path::new("/bin/busybox").exists(), "install busybox-static");
        tokio::join!(
            the_host_reaches_a_pod_and_its_containers_each_other(&subject),
            every_way_to_end_is_told_apart(&subject),
            an_exit_is_announced(&subject),
            restrictions_hold(&subject),
        );
        for stranger in
            [Owner { node: "b".into(), ..owner.clone() }, Owner { cluster: "other".into(), ..owner.clone() }]
        {
            assert_eq!(connect(kind, stranger).await.unwrap().pods().await.unwrap(), [] as [Name; 0]);
        }
        crate::kill_node(kind, &cluster, "a", &data_dir).await.unwrap();
        for uid in subject.runtime.pods().await.unwrap() {
            eventually("a power cut", async || subject.runtime.observe(&uid).await.unwrap().is_still().then_some(()))
                .await;
        }
    };
    let outcome = AssertUnwindSafe(cases).catch_unwind().await;
    watching.abort();
    crate::remove_cluster(kind, &cluster, &[data_dir]).await.unwrap();
    outcome.unwrap();
    let bridges = crate::volumes::names_in(Path::new("/sys/class/net"));
    assert!(!bridges.iter().any(|name| name.starts_with(&owner.interface(""))), "{bridges:?}");
}

#[tokio::test]
async fn the_simulated_runtime_keeps_the_contract() {
    check(RuntimeKind::Simulated).await;
}

#[tokio::test]
#[ignore = "needs Docker and busybox-static"]
async fn docker_keeps_the_contract() {
    check(RuntimeKind::Docker).await;
}

#[tokio::test]
#[ignore = "needs root, containerd, the CNI plugins and busybox-static"]
async fn containerd_keeps_the_contract() {
    check(RuntimeKind::Cri).await;
}
