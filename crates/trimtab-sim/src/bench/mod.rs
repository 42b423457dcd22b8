//! Measures what trimtab costs against nginx, which does not read the bodies. Linux only.

mod backend;
mod contender;
mod extras;
mod load;
mod workload;

use anyhow::Result;
use clap::Args;

use self::backend::BYTES_PER_TOKEN;
use self::contender::{Contender, Kind, ROOMY};
use self::load::{Case, Load, Measures, Shape};
use self::workload::Material;
use crate::http::{Client, Server};
use crate::upstream::Api;
use crate::{corpus, quantile};

/// A name, a size in bytes, and how many conversations are grown for how many rounds.
const SIZES: [(&str, usize, usize, usize); 4] = [
    ("2 KB", 1_600, 1_024, 8),
    ("100 KB", 90_000, 128, 20),
    ("1 MB", 1_000_000, 16, 24),
    ("10 MB", 10_000_000, 16, 3),
];
const SHAPES: [(&str, Shape); 3] = [
    ("growing, fits", Shape::Growing),
    ("growing, trimmed", Shape::Trimmed),
    ("never seen", Shape::Unseen),
];

/// Each case runs this often, with new conversations.
const REPEATS: usize = 3;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    corpus: corpus::Options,
    #[arg(long, value_enum, default_value_t)]
    api: Api,
    /// Run only the cases whose name holds this; `alone` for the measures of trimtab alone
    #[arg(long, default_value = "")]
    only: String,
}

pub async fn run(options: &Options) -> Result<()> {
    let material = Material::new(&options.corpus.load()?, options.api)?;
    let backend = backend::start()?;
    let load = Load { material: &material, api: options.api, client: Client::default() };
    let mut cases = Vec::new();
    for (shape_name, shape) in SHAPES {
        for (size_name, size, conversations, rounds) in SIZES {
            cases.push((
                format!("{size_name}, {shape_name}"),
                Case { shape, size, conversations, rounds },
            ));
        }
    }
    cases.push((
        "stream of 500 events".into(),
        Case { shape: Shape::Stream, size: 1_600, conversations: 16, rounds: 8 },
    ));

    println!(
        "| case | proxy | CPU a request | p50 | p99 | requests a second | peak memory |\n|---|---|--:|--:|--:|--:|--:|"
    );
    for (name, case) in cases.iter().filter(|(name, _)| name.contains(&options.only)) {
        compare(name, *case, &load, &backend).await?;
    }
    if "alone".contains(&options.only) {
        extras::run(&load, &backend).await?;
    }
    Ok(())
}

async fn compare(name: &str, case: Case, load: &Load<'_>, backend: &Server) -> Result<()> {
    let folder = tempfile::tempdir()?;
    // A trimmed conversation is about twice its window.
    let window = if case.shape == Shape::Trimmed {
        (case.size / BYTES_PER_TOKEN / 2).to_string()
    } else {
        ROOMY.into()
    };
    let start = async |kind| {
        anyhow::Ok((
            Contender::start(kind, backend, &window, folder.path()).await?,
            Measures::default(),
        ))
    };
    let mut names = vec!["direct", "trimtab"];
    let mut entries =
        vec![start(Kind::Nginx).await?, start(Kind::Direct).await?, start(Kind::Trimtab).await?];
    for _ in 0..REPEATS {
        load.run(case, &mut entries).await?;
    }
    // It does the same work in every case, and takes minutes over the largest bodies.
    if contender::has_litellm()
        && load.api == Api::Chat
        && case.shape == Shape::Growing
        && case.size <= 1_000_000
    {
        let mut litellm = [start(Kind::LiteLlm).await?];
        load.run(Case { conversations: 16, rounds: 6, ..case }, &mut litellm).await?;
        names.push("LiteLLM");
        entries.extend(litellm);
    }

    let figures = |(contender, measures): &(Contender, Measures)| {
        let latency = |share| 1e3 * quantile(&measures.latencies, share);
        anyhow::Ok([
            1e6 * measures.cpu_per_request(),
            latency(0.5),
            latency(0.99),
            measures.requests_per_second(),
            contender.megabytes("VmHWM")?,
        ])
    };
    let nginx = figures(&entries[0])?;
    let [cpu, p50, p99, rate, memory] = nginx;
    println!(
        "| {name} | nginx | {cpu:.0} µs | {p50:.2} ms | {p99:.2} ms | {rate:.0} | {memory:.0} MB |"
    );
    for (proxy, entry) in names.iter().zip(&entries[1..]) {
        let ratio = |(ours, theirs): (f64, f64)| match ours / theirs {
            ratio if ratio.is_nan() => "-".to_owned(),
            ratio @ ..0.1 => format!("{ratio:.4}x"),
            ratio @ 20.0.. => format!("{ratio:.0}x"),
            ratio => format!("{ratio:.2}x"),
        };
        println!(
            "| | {proxy} | {} |",
            figures(entry)?.into_iter().zip(nginx).map(ratio).collect::<Vec<_>>().join(" | ")
        );
    }
    Ok(())
}
