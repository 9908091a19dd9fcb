//! `kelpie member`: the store's membership, changed while it serves.

use anyhow::{Context, Result, ensure};

use super::set_aside;
use super::store::{Answer, Store, StoreArgs, members_table};
use crate::exit::Failure;
use crate::output::{Format, OutputArgs};
use crate::up::Role;
use crate::{chaos, files};

/// A member joins by being started with `kelpie server --join` or `kelpie store --join`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each member's role, health and lag.
    List {
        #[command(flatten)]
        store: StoreArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Make a learner that has caught up a voter.
    Promote(MemberArgs),
    /// Take a member out of the cluster, dead or alive, unless that would leave no quorum.
    Remove(MemberArgs),
    /// Under `kelpie up`: remove a member, set its folder aside, and have it join afresh.
    Replace(MemberArgs),
}

#[derive(clap::Args)]
pub struct MemberArgs {
    /// The member, such as 2 or store-2.
    #[arg(value_parser = |text: &str| text.trim_start_matches("store-").parse::<u64>())]
    id: u64,

    #[command(flatten)]
    store: StoreArgs,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::List { store, output } => {
            let survey = store.find()?.survey().await?;
            survey.best()?;
            match output.output {
                Format::Json => println!("{:#}", serde_json::to_value(survey.members())?),
                Format::Text => println!("{}", members_table(&survey.members())),
            }
        }
        Command::Promote(MemberArgs { id, store }) => {
            store.find()?.survey().await?.best()?.admin.promote(id).await?;
            println!("Member {id} is a voter.");
        }
        Command::Remove(MemberArgs { id, store }) => {
            let store = store.find()?;
            let absent = format!("there is no member {id}; see `kelpie member list`");
            ensure!(remove(&store, id).await?, Failure::NotFound.because(absent));
            println!("Member {id} is removed.");
            if store.local_cluster()?.is_some() {
                println!("`kelpie member replace {id}` has it join again with an empty folder.");
            }
        }
        Command::Replace(MemberArgs { id, store }) => replace(&store.find()?, id).await?,
    }
    Ok(())
}

/// Returns whether it was a member.
async fn remove(store: &Store, id: u64) -> Result<bool> {
    let survey = store.survey().await?;
    let Answer { status, admin } = survey.best()?;
    // Even if it is not listed: only a quorum can say so for certain.
    admin.remove(id).await?;
    Ok(status.members.iter().any(|seat| seat.id == id))
}

async fn replace(store: &Store, id: u64) -> Result<()> {
    let folder = store.local_cluster()?.with_context(|| {
        format!(
            "only `kelpie up` can restart a member; run `kelpie member remove {id}`, and start it with an empty folder"
        )
    })?;
    let members = folder.record()?.members.unwrap_or_default();
    let index = u16::try_from(id).ok().filter(|index| *index < members);
    let index = index.ok_or_else(|| {
        Failure::NotFound.because(format!("`kelpie up` runs no member {id}; see `kelpie member list`"))
    })?;
    // Were it alone in the list, it would found a new and empty cluster instead of joining.
    ensure!(members > 1, "member {id} is the only one that `kelpie up` runs; use `kelpie restore` instead");
    let (service, data_dir) = (Role::Store.name(index), folder.store_dir(index));

    remove(store, id).await?;
    chaos::hold_down(folder, &service).await?;
    // If its folder was empty already, it may have joined again since.
    let emptied =
        remove(store, id).await.and_then(|_| data_dir.exists().then(|| set_aside(folder, &[data_dir])).transpose());
    files::remove(&folder.hold_file(&service))?;
    if let Some(shelf) = emptied? {
        println!("The old folder is in {}.", shelf.display());
    }
    println!("Member {id} is joining afresh, and votes once it has caught up; see `kelpie member list`.");
    Ok(())
}
