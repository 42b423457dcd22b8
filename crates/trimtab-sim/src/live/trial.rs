//! One trial, from fetching its task to writing its report.

use std::fs::{self, File};
use std::path::{Path, PathBuf, absolute};
use std::process::ExitStatus;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args, ValueEnum};
use tokio::sync::Mutex;

use super::agent::{Agent, Launch};
use super::desk::Desk;
use super::gateway::{Gateway, Model};
use super::judge::judge;
use super::report::{self, Report};
use super::sandbox::{Sandbox, dying_with_parent, finish};
use super::server::ModelServer;
use super::shell::copy_folder;
use super::task::Choice;
use crate::proxy::Proxy;

/// Opens the first turn's message.
const HOUSE_RULES: &str = "I have several rounds of changes for this project. For each change, read the code \
    first, then add tests and a line in the changelog. Run the test files that bear on it with \
    `python -m pytest -q`, and not the whole suite, which is slow. Do the work yourself, without \
    subagents, and do not commit.";

const LAST_QUESTION: &str = "Without using any tool: what did you change in this whole session, and in which \
    files? Which tests did you add, by name? What failed along the way? Say so where you do not know.";

#[derive(Args)]
#[command(group = ArgGroup::new("answers").required(true).args(["desk", "server"]))]
pub struct Options {
    /// A new folder for the project, the requests and the report
    folder: PathBuf,
    /// It is looked for in $AGENTS/node_modules/.bin, and then on the PATH
    #[arg(long, value_enum)]
    agent: Agent,
    #[command(flatten)]
    task: Choice,
    #[arg(long, value_enum)]
    arm: Arm,
    /// The model's window, in every arm but `direct`
    #[arg(long, default_value_t = 32_768)]
    window: u32,
    /// The binary for the arm `trimtab`
    #[arg(long, required_if_eq("arm", "trimtab"))]
    trimtab: Option<PathBuf>,
    /// What `report` sums this trial under [default: the arm or the binary's name, and the window]
    #[arg(long)]
    label: Option<String>,
    /// Readers answer, through this new folder
    #[arg(long)]
    desk: Option<PathBuf>,
    /// How many calls a reader makes in one answer
    #[arg(long, value_enum, default_value = "batch", conflicts_with = "server")]
    style: Style,
    /// The server at this base URL answers, such as http://127.0.0.1:8080/v1
    #[arg(long, requires = "model")]
    server: Option<String>,
    /// The model's name
    #[arg(long)]
    model: Option<String>,
    /// The variable with the server's key
    #[arg(long, requires = "server")]
    api_key_env: Option<String>,
    /// More flags for trimtab
    #[arg(last = true, requires = "trimtab")]
    flags: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Arm {
    /// The model has no limit
    Direct,
    /// The agent is told the window, and compacts by itself
    Compaction,
    /// Only trimtab is told the window
    Trimtab,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Style {
    /// As many as it can
    Batch,
    /// Three at most
    Three,
}

pub(super) async fn run(options: &Options) -> Result<()> {
    let folder = &options.folder;
    ensure!(
        options.arm == Arm::Trimtab || options.trimtab.is_none(),
        "--trimtab needs --arm trimtab"
    );
    ensure!(!folder.join("sandbox").exists(), "{} holds a trial already", folder.display());
    if let Some(desk) = &options.desk {
        let (desk, folder) = (absolute(desk)?, absolute(folder)?);
        let is_apart = !desk.starts_with(&folder) && !folder.starts_with(&desk);
        ensure!(
            is_apart,
            "the desk must lie apart from the trial's folder, which holds the project"
        );
    }
    let model = options.model()?;
    let task = options.task.fetch()?;
    let sandbox = Sandbox::create(&folder.join("sandbox"), &task)?;
    task.check_out(&sandbox.project())?;

    let window = Some(options.window).filter(|_| options.arm != Arm::Direct);
    let (server, gateway) = Gateway::start(model, window, folder.join("requests"))?;
    let proxy =
        options.trimtab.as_ref().map(|it| options.start_proxy(it, &server.url())).transpose()?;
    let url = proxy.as_ref().map_or(server.url(), |it| it.url.clone());
    sandbox.connect_to(url.trim_start_matches("http://").into())?;

    options.agent.check_installed(&sandbox)?;

    let session = Session { options, sandbox: &sandbox, gateway: &gateway };
    let mut agent_errors = 0;
    for (turn, number) in task.turns.iter().zip(1..) {
        let ask =
            if number == 1 { format!("{HOUSE_RULES}\n\n{}", turn.ask) } else { turn.ask.clone() };
        let max_calls = (options.style == Style::Three).then_some(3);
        agent_errors += u32::from(!session.take_turn(number, &ask, max_calls).await?.0.success());
    }
    let (requests, refusals) = {
        let gateway = gateway.lock().await;
        (gateway.records.clone(), gateway.refusals)
    };
    ensure!(
        !requests.is_empty(),
        "the model answered no request; see {}/turn-1.log",
        folder.display()
    );
    // The judge gets a copy, because only a reader can be kept from working on in the last turn.
    let finished = tempfile::tempdir()?;
    copy_folder(&sandbox.project(), finished.path())?;
    let (_, recollection) = session.take_turn(task.turns.len() + 1, LAST_QUESTION, Some(0)).await?;
    if let Some(proxy) = proxy {
        fs::write(folder.join("trimtab.log"), proxy.log())?;
    }
    server.stop().await;
    drop(gateway);

    let report = Report {
        arm: options.label(),
        agent: options.agent,
        model: options.model_name(),
        agent_errors,
        tests: judge(&task, finished.path(), &folder.join("hidden-tests.log")).await?,
        task: task.name,
        refusals,
        requests,
        recollection,
    };
    fs::write(folder.join(report::FILE), serde_json::to_vec_pretty(&report)?)?;
    report::print(std::slice::from_ref(folder), false)
}

impl Options {
    fn model(&self) -> Result<Model> {
        Ok(match (&self.desk, &self.server) {
            (Some(desk), _) => Model::Reader(Desk::open(desk)?),
            (_, url) => {
                let url = url.as_deref().unwrap_or_default();
                Model::Server(Box::new(ModelServer::new(url, self.api_key_env.as_deref())?))
            }
        })
    }

    fn model_name(&self) -> String {
        match (&self.desk, self.style) {
            (None, _) => self.model.clone().unwrap_or_default(),
            (Some(_), Style::Batch) => "readers who batch their calls".into(),
            (Some(_), Style::Three) => "readers who make three calls at most".into(),
        }
    }

    fn label(&self) -> String {
        let binary = self.trimtab.as_deref().and_then(Path::file_name);
        self.label.clone().unwrap_or_else(|| match binary {
            Some(name) => format!("{} at {} {}", name.display(), self.window, self.flags.join(" "))
                .trim_end()
                .into(),
            None if self.arm == Arm::Direct => "direct".into(),
            None => format!("compaction at {}", self.window),
        })
    }

    fn start_proxy(&self, binary: &Path, upstream: &str) -> Result<Proxy> {
        let mut command = dying_with_parent(binary);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        // The settings that the user has saved for their own work are no part of a trial.
        command.env("TRIMTAB_CONFIG", "/dev/null");
        command.args(["--window", &self.window.to_string(), "--first-byte-timeout", "24h"]);
        command.arg("--events").arg(self.folder.join("events.jsonl")).args(&self.flags);
        // Later flags win, so trimtab stays on loopback whatever the user adds.
        command.args(["--upstream", &format!("{upstream}/v1"), "--state", "off"]);
        Proxy::spawn(command.args(["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]))
    }
}

struct Session<'a> {
    options: &'a Options,
    sandbox: &'a Sandbox,
    gateway: &'a Mutex<Gateway>,
}

impl Session<'_> {
    /// Returns how the agent ended, and what it said.
    async fn take_turn(
        &self,
        number: usize,
        ask: &str,
        max_calls: Option<usize>,
    ) -> Result<(ExitStatus, String)> {
        let Options { folder, agent, arm, window, model, .. } = self.options;
        {
            let mut gateway = self.gateway.lock().await;
            (gateway.turn, gateway.max_calls) = (number, max_calls);
        }
        let path = |extension| folder.join(format!("turn-{number}.{extension}"));
        fs::write(path("ask"), ask.trim())?;
        let mut command = self.sandbox.command();
        let window = Some(*window).filter(|_| *arm == Arm::Compaction);
        agent
            .add_to(&mut command, &Launch { model: model.as_deref(), window, resumes: number > 1 });
        command.stdin(File::open(path("ask"))?);
        command.stdout(File::create(path("reply"))?).stderr(File::create(path("log"))?);
        let status = finish(&mut command).await?;
        if !status.success() {
            eprintln!("turn {number}: the agent reported an error; see {}", path("log").display());
        }
        Ok((status, String::from_utf8_lossy(&fs::read(path("reply"))?).trim().into()))
    }
}
