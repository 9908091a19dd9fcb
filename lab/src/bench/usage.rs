//! CPU, memory and disk of processes on this machine, read from `/proc`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::results::Service;

const BENCH: &str = "bench";
/// Kelpie's simulated nodes.
const AGENT: &str = "agent";
const TMPFS_MAGIC: u64 = 0x0102_1994;

/// Some processes and their descendants, and this one, each with the name of its service.
#[derive(Clone)]
pub struct Processes(Vec<(u32, String)>);

impl Processes {
    pub fn find(roots: &[u32]) -> Result<Self> {
        let all = fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
        let parents: Vec<(u32, u32)> = all.filter_map(|pid| Some((pid, Stat::read(pid)?.parent))).collect();
        let (mut family, mut searched) = (roots.to_vec(), 0);
        while let Some(&elder) = family.get(searched) {
            family.extend(parents.iter().filter(|(_, parent)| *parent == elder).map(|(pid, _)| *pid));
            searched += 1;
        }
        family.sort_unstable();
        family.dedup();
        let mut named = vec![(std::process::id(), BENCH.to_owned())];
        for pid in family.into_iter().filter(|pid| *pid != std::process::id()) {
            let arguments = fs::read(format!("/proc/{pid}/cmdline"));
            let arguments = arguments.with_context(|| format!("there is no process {pid} on this machine"))?;
            named.push((pid, service_name(&String::from_utf8_lossy(&arguments))));
        }
        Ok(Self(named))
    }

    pub fn has_control_plane(&self) -> bool {
        self.0.iter().any(|(_, name)| is_control_plane(name))
    }

    /// Of the control plane, since its processes started.
    pub fn cpu_seconds(&self) -> f64 {
        let ours = self.0.iter().filter(|(_, name)| is_control_plane(name));
        ours.filter_map(|(pid, _)| Stat::read(*pid)).map(|stat| stat.cpu_seconds).sum()
    }

    /// Reading memory walks each process's page tables, so this is not for the middle of a short scenario.
    pub fn read(&self) -> Result<Vec<Service>> {
        let mut services = BTreeMap::<&str, Service>::new();
        for (pid, name) in &self.0 {
            let stat = Stat::read(*pid).with_context(|| format!("{name} (process {pid}) has ended"))?;
            let memory = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"));
            let memory = memory.with_context(|| format!("cannot read the memory of {name} (process {pid})"))?;
            let service = services.entry(name).or_insert_with(|| Service {
                name: name.clone(),
                control_plane: is_control_plane(name),
                cpu_seconds: 0.0,
                memory_mib: 0.0,
            });
            service.cpu_seconds += stat.cpu_seconds;
            service.memory_mib += kibibytes(&memory, "Pss:").unwrap_or_default() / 1024.0;
        }
        Ok(services.into_values().collect())
    }

    /// As [`Self::read`], with only the CPU time used since `before` was read.
    pub fn since(&self, before: &[Service]) -> Result<Vec<Service>> {
        let mut services = self.read()?;
        services.iter_mut().zip(before).for_each(|(service, before)| service.cpu_seconds -= before.cpu_seconds);
        Ok(services)
    }
}

/// Sums a figure over the control plane.
pub fn total(services: &[Service], figure: impl Fn(&Service) -> f64) -> f64 {
    services.iter().filter(|service| service.control_plane).map(figure).sum()
}

pub fn is_running(pid: u32) -> bool {
    Stat::read(pid).is_some()
}

fn is_control_plane(service: &str) -> bool {
    ![BENCH, AGENT].contains(&service)
}

/// The program's name, or for Kelpie its subcommand.
fn service_name(command_line: &str) -> String {
    let mut arguments = command_line.split('\0');
    let program = arguments.next().unwrap_or_default().rsplit('/').next().unwrap_or_default();
    match arguments.next().filter(|_| program.starts_with("kelpie")) {
        Some("up" | "server") => "supervisor",
        subcommand => subcommand.unwrap_or(program),
    }
    .to_owned()
}

struct Stat {
    parent: u32,
    cpu_seconds: f64,
}

impl Stat {
    fn read(pid: u32) -> Option<Self> {
        Self::parse(&fs::read_to_string(format!("/proc/{pid}/stat")).ok()?)
    }

    /// The program's name comes first, and may hold anything.
    fn parse(line: &str) -> Option<Self> {
        let fields: Vec<&str> = line.rsplit_once(')')?.1.split_whitespace().collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        let cpu_seconds = (number(11)? + number(12)?) as f64 / rustix::param::clock_ticks_per_second() as f64;
        (fields[0] != "Z").then_some(Self { parent: number(1)?.try_into().ok()?, cpu_seconds })
    }
}

fn kibibytes(table: &str, label: &str) -> Option<f64> {
    table.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

/// The blocks that the files under a folder take.
pub fn disk_bytes(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => disk_bytes(&entry.path()),
        metadata => metadata.map_or(0, |metadata| metadata.blocks() * 512),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}

pub fn is_in_memory(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|system| system.f_type as u64 == TMPFS_MAGIC)
}

pub fn describe_machine() -> String {
    let [cpus, memory] = ["/proc/cpuinfo", "/proc/meminfo"].map(|file| fs::read_to_string(file).unwrap_or_default());
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    format!(
        "{} × {}, {:.0} GiB",
        std::thread::available_parallelism().map_or(1, usize::from),
        model.map_or(std::env::consts::ARCH, |(_, model)| model.trim()),
        kibibytes(&memory, "MemTotal:").unwrap_or_default() / f64::from(1 << 20),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_are_named_for_their_service() {
        for (command_line, name) in [
            ("kelpie\0store\0--id=0\0", "store"),
            ("/usr/bin/kelpie\0up\0", "supervisor"),
            ("/opt/bin/kube-apiserver\0--secure-port=1\0", "kube-apiserver"),
            ("etcd", "etcd"),
        ] {
            assert_eq!(service_name(command_line), name);
        }
    }

    #[test]
    fn cpu_time_is_user_and_system_time_whatever_the_programs_name() {
        let stat = Stat::parse("7 (a) b (c) S 5 7 7 0 -1 0 0 0 0 0 150 50 900 900 20 0").unwrap();
        let ticks = stat.cpu_seconds * rustix::param::clock_ticks_per_second() as f64;
        assert_eq!((stat.parent, ticks), (5, 200.0));
        assert!(Stat::parse("7 (dead) Z 5 7 7 0 -1 0 0 0 0 0 150 50 0 0").is_none());
    }
}
