//! Whether the service answers, and what `doctor` says of it.

use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::Empty;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

use super::AGENTS;
use crate::commands::enabled::Record;
use crate::commands::run;
use crate::commands::service::{self, local_address};
use crate::settings::Settings;

const ANSWER_LIMIT: Duration = Duration::from_secs(2);
/// For the service to start or to end.
const CHANGE_LIMIT: Duration = Duration::from_secs(15);
const ASK_EVERY: Duration = Duration::from_millis(50);

pub(super) fn answers(record: &Record) -> bool {
    let asking = async {
        let url = format!("http://{}/readyz", local_address(record.admin_listen)).parse()?;
        let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
        Ok(tokio::time::timeout(ANSWER_LIMIT, client.get(url)).await??.status().is_success())
    };
    is_open(record.listen) && service::block_on(Some(1), asking).unwrap_or(false)
}

fn is_open(address: SocketAddr) -> bool {
    TcpStream::connect_timeout(&local_address(address), ANSWER_LIMIT).is_ok()
}

pub(super) fn wait_for_answer(record: &Record) -> Result<()> {
    ensure!(
        eventually(|| answers(record)),
        "the service did not answer at {}; `journalctl --user -u trimtab` has its log under \
         systemd, and `trimtab` with the same flags shows it in a terminal",
        record.listen
    );
    Ok(())
}

/// Fails if another program has one of the service's ports. An earlier service `may_be_ending`.
pub(super) fn wait_for_ports(record: &Record, may_be_ending: bool) -> Result<()> {
    for (address, flag) in [(record.listen, "--listen"), (record.admin_listen, "--admin-listen")] {
        if may_be_ending {
            eventually(|| TcpListener::bind(address).is_ok());
        }
        TcpListener::bind(address).with_context(|| {
            format!("cannot listen on {address}; stop what does, or choose another with {flag}")
        })?;
    }
    Ok(())
}

pub(super) fn eventually(holds: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        if start.elapsed() > CHANGE_LIMIT {
            return false;
        }
        std::thread::sleep(ASK_EVERY);
    }
    true
}

/// Reports on the service and on the agents that point at trimtab. Returns whether all is well.
pub(in crate::commands) fn report(settings: &Settings, out: &mut impl Write) -> Result<bool> {
    let Some(record) = Record::load()? else {
        let listen = settings.listen;
        let is_stranded = |name: &&str| run::is_pointed_at(name, listen) && !is_open(listen);
        let stranded = Vec::from_iter(AGENTS.into_iter().filter(is_stranded));
        for name in &stranded {
            writeln!(
                out,
                "error: {name} points at {listen}, where no trimtab answers. `trimtab enable` \
                 starts one there.\n"
            )?;
        }
        return Ok(stranded.is_empty());
    };
    let is_alive = answers(&record);
    let state = if is_alive { "answers" } else { "does not answer" };
    writeln!(out, "The service at {} {state}.", record.listen)?;
    for (name, agent) in &record.agents {
        let (change, path) = (&agent.change, agent.change.path.display());
        if change.edits_in_force()?.len() < change.edits.len() {
            writeln!(out, "  warning: {path} has changed; `trimtab enable {name}` sets it again.")?;
        } else if !is_alive {
            writeln!(out, "  error: {name} points at it in {path}, so its requests fail.")?;
        } else {
            writeln!(out, "  {name} points at it.")?;
        }
    }
    let is_moved = super::named_upstreams(settings) != record.upstreams;
    if is_alive && is_moved && !record.agents.is_empty() && !record.upstreams.is_empty() {
        writeln!(out, "  Its agents were set up for another upstream than the one checked here.")?;
    }
    if !is_alive {
        writeln!(
            out,
            "  Run `trimtab enable` to start it, or `trimtab disable` to do without it."
        )?;
    }
    writeln!(out)?;
    Ok(is_alive)
}
