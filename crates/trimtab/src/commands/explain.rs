//! `trimtab explain`: what would be cut from a saved request, without calling any model.

use std::io::{self, BufWriter, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::net::Vendor;
use crate::offline::explain::{Subject, text};
use crate::offline::{self, saved};
use crate::resolve::{Arrival, Route};
use crate::settings::{self, Sources};
use crate::state;

/// Show a request's budget and each message's cost and fate, calling no model
#[derive(Args)]
pub(super) struct Options {
    /// A request body or messages in any format, a session log or a chat export; - for standard input
    file: PathBuf,
    /// Compare these budgets instead, as in 8000,4000,2000
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = settings::tokens)]
    budgets: Vec<NonZeroU32>,
    /// The model to assume, in place of the one that the request names
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Print JSON, one line for each request
    #[arg(long)]
    json: bool,
    /// Print the trimmed body and nothing else
    #[arg(long, conflicts_with_all = ["json", "budgets"])]
    emit: bool,
}

pub(super) fn run(options: &Options, sources: &Sources) -> Result<ExitCode> {
    let settings = sources.load_without_keys()?;
    settings.warnings.iter().for_each(|warning| eprintln!("trimtab: {warning}"));
    let fitter = state::read_only(&settings.state)?;

    let (name, documents) = saved::read(&options.file)?;
    ensure!(!documents.is_empty(), "{name}: it holds no messages");

    let mut out = BufWriter::new(io::stdout().lock());
    let count = documents.len();
    for (number, document) in (1..).zip(documents) {
        let place = || format!("{name}: line {}", document.line);
        let caller = super::user(&fitter, Vendor::of_format(document.format));
        let request =
            fitter.read(document.format, caller, document.body.clone()).with_context(place)?;
        let route = Route::of(
            &settings,
            &request,
            options.model.as_deref().or(request.model()),
            "",
            Arrival::default(),
        );
        let (upstream, target, policy) = (&route.upstream.name, route.target(None), &route.policy);
        let subject = Subject { fitter: &fitter, request: &request, upstream, target, policy };
        let explanation = subject.explain(&options.budgets);
        if options.emit {
            out.write_all(&explanation.sent.concat())?;
            writeln!(out)?;
        } else if options.json {
            writeln!(out, "{}", offline::json_line(&explanation)?)?;
        } else {
            if count > 1 {
                writeln!(
                    out,
                    "{}Request {number} of {count}\n",
                    if number > 1 { "\n" } else { "" }
                )?;
            }
            text::write(&mut out, &explanation, &document.body)?;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
