//! `kelpie token`: makes and revokes the tokens with which machines join.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, ensure};
use http::Method;
use jiff::Timestamp;
use kelpie_api::{Key, kinds};
use kelpie_client::{Client, Error};
use kelpie_proto::identity;
use kelpie_proto::pki::Authority;
use kelpie_proto::token::{Role, Token};
use serde_json::json;

use crate::exit::Failure;
use crate::folder::Record;
use crate::output::{Format, OutputArgs};
use crate::services::parse_lifetime;
use crate::target::TargetArgs;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    create: CreateArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a new token. This is the default.
    Create(CreateArgs),
    /// Refuse a token from now on. Machines that have joined with it stay.
    Revoke {
        /// The token, or its id: the part after the role.
        #[arg(value_name = "TOKEN")]
        id: String,

        #[command(flatten)]
        target: TargetArgs,
    },
}

#[derive(clap::Args)]
struct CreateArgs {
    /// What may join with it: agent or server.
    #[arg(long, default_value = "agent")]
    role: Role,

    /// How long it works [default: 24h for agents, 1h for servers].
    #[arg(long, value_name = "DURATION", value_parser = parse_lifetime)]
    ttl: Option<Duration>,

    #[command(flatten)]
    target: TargetArgs,

    #[command(flatten)]
    output: OutputArgs,
}

/// A token, and the command that uses it.
pub struct Invitation {
    token: Token,
    pub expires: Timestamp,
    pub command: String,
}

impl Invitation {
    pub fn new(record: &Record, authority: &Authority, role: Role, lifetime: Option<Duration>) -> Result<Self> {
        let hours = if role == Role::Server { 1 } else { 24 };
        let token = Token::new(authority, role, lifetime.unwrap_or(Duration::from_secs(hours * 3600)))?;
        let mut command = format!("kelpie {role} --join {} --token {token}", record.apiservers().join(","));
        let settings = record.server.iter().filter(|_| role == Role::Server).flat_map(|server| &server.flags);
        command.extend(settings.map(|flag| format!(" {flag}")));
        Ok(Self { expires: Timestamp::from_second(token.expires_s.try_into()?)?, token, command })
    }
}

pub async fn run(args: Args) -> Result<()> {
    match args.command.unwrap_or(Command::Create(args.create)) {
        Command::Create(args) => create(&args),
        Command::Revoke { id, target } => revoke(&id, &target).await,
    }
}

fn create(args: &CreateArgs) -> Result<()> {
    let folder = args.target.folder()?;
    let (record, root) = (folder.record()?, folder.root().display());
    ensure!(
        record.members.is_some() || record.server.is_some(),
        Failure::Unavailable.because(format!("the cluster in {root} has not started yet"))
    );
    ensure!(
        args.role == Role::Agent || record.server.is_some(),
        Failure::BadInput.because("no server can join a cluster of `kelpie up`; start the first with `kelpie server`")
    );
    let Invitation { token, expires, command } = Invitation::new(&record, &folder.authority()?, args.role, args.ttl)?;
    if args.output.output == Format::Json {
        let role = args.role.to_string();
        let all =
            json!({"token": token.to_string(), "id": token.id, "role": role, "expires": expires, "command": command});
        println!("{all:#}");
        return Ok(());
    }
    println!("{token}");
    if std::io::stdout().is_terminal() {
        eprintln!("\nIt works until {expires}. On the machine that joins, run:\n  {command}");
    }
    Ok(())
}

async fn revoke(text: &str, target: &TargetArgs) -> Result<()> {
    let id = text.parse::<Token>().map_or_else(|_| text.to_owned(), |token| token.id);
    ensure!(Token::is_id(&id), Failure::BadInput.because("that is neither a join token nor the id of one"));
    let folder = target.folder()?;
    folder.ensure_running()?;
    let admin = folder.authority()?.issue(identity::ADMIN_USER, Some(identity::MASTERS_GROUP), &[])?;
    let (client, Key { namespace, name }) =
        (Client::new(&folder.record()?.apiservers(), &admin)?, kelpie_apiserver::revocation(&id));
    let (path, mark) = (kinds::CONFIG_MAP.path(&namespace, ""), json!({"metadata": {"name": name}}));
    match client.rest(Method::POST, &path, "application/json", &mark).await {
        Err(Error::Refused(status)) if status.code == 409 => println!("The token {id} was revoked already."),
        created => created.map(|_| println!("The token {id} is revoked."))?,
    }
    Ok(())
}
