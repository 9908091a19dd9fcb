//! Which cluster a command is about.

use std::path::PathBuf;

use anyhow::Result;
use kelpie_client::Kubeconfig;

use crate::exit::Failure;
use crate::folder::{Folder, FolderArgs};

#[derive(clap::Args)]
pub struct TargetArgs {
    /// The cluster's kubeconfig [default: as for kubectl, or else the one in the data folder].
    #[arg(long, env = "KELPIE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    #[command(flatten)]
    folder: FolderArgs,
}

impl TargetArgs {
    pub fn kubeconfig(&self) -> Result<Kubeconfig> {
        let path = self.kubeconfig_path()?;
        // A data folder has its kubeconfig only while the cluster is ready.
        if !path.exists() && path == self.folder.path()?.join("kubeconfig") {
            Folder::open(&self.folder.path()?)?.ensure_running()?;
        }
        Ok(Kubeconfig::load(&path)?)
    }

    /// Says which address was tried, and where it came from.
    pub fn unreachable(&self, kubeconfig: &Kubeconfig, cause: &str) -> anyhow::Error {
        let (addresses, path) = (kubeconfig.addresses.join(" or "), kubeconfig.path.display());
        Failure::Unavailable.because(format!(
            "cannot reach the cluster at {addresses}: {cause}\nThe address is from {path}, {}.",
            self.origin()
        ))
    }

    /// Why [`Self::kubeconfig_path`] is the one that it is.
    fn origin(&self) -> &'static str {
        let is_listed = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        match (&self.kubeconfig, &self.folder.data_dir, Kubeconfig::default_path()) {
            (Some(_), ..) => "named by --kubeconfig (or its variable)",
            (_, Some(_), _) => "in the folder named by --data-dir (or its variable)",
            (.., Some(_)) if is_listed => "named by KUBECONFIG",
            (.., Some(_)) => "kubectl's default; --kubeconfig or --data-dir names another cluster",
            (.., None) => "in the default data folder",
        }
    }

    /// By a flag of Kelpie's, and not merely by being the one that kubectl would use.
    pub fn is_named(&self) -> bool {
        self.kubeconfig.is_some() || self.folder.data_dir.is_some()
    }

    /// The data folder: the one named, or the one that holds the kubeconfig, or the default one.
    pub fn folder(&self) -> Result<Folder> {
        let kubeconfig = self.kubeconfig_path()?;
        let beside = std::path::absolute(&kubeconfig)?.parent().map(PathBuf::from).filter(|path| Folder::is_at(path));
        match beside {
            Some(path) => Folder::open(&path),
            // Falling back on the default folder would act on a cluster other than the one that was named.
            None if self.kubeconfig.is_some() && self.folder.data_dir.is_none() => {
                anyhow::bail!("{} is not in a cluster's data folder; name that with --data-dir", kubeconfig.display())
            }
            None => Folder::open(&self.folder.path()?),
        }
    }

    /// Flags come before the environment.
    fn kubeconfig_path(&self) -> Result<PathBuf> {
        let named = self.kubeconfig.clone().or_else(|| Some(self.folder.data_dir.as_ref()?.join("kubeconfig")));
        named.or_else(Kubeconfig::default_path).map_or_else(|| Ok(self.folder.path()?.join("kubeconfig")), Ok)
    }
}
