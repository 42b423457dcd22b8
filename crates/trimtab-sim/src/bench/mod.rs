//! Measures what trimtab costs against nginx, which does not read the bodies. Linux only.

mod backend;
mod contender;
mod extras;
mod load;
mod offline;
mod tls;
mod whole;
mod workload;

use std::path::Path;

use anyhow::Result;
use clap::Args;

use self::contender::{Backend, Contender, Kind};
use self::load::{Case, Load, Measures, Shape};
use self::workload::Material;
use crate::corpus::{self, Conversation};
use crate::http::Client;
use crate::quantile;
use crate::upstream::Api;

/// A name, a size in bytes, and how many conversations are grown for how many rounds. From 100 KB on,
/// those are few enough to fall between two cuts.
const SIZES: [(&str, usize, usize, usize); 4] = [
    ("2 KB", 1_600, 1_024, 8),
    ("100 KB", 90_000, 256, 10),
    ("1 MB", 1_000_000, 16, 24),
    ("10 MB", 10_000_000, 16, 3),
];
const SHAPES: [(&str, Shape); 5] = [
    ("growing, fits", Shape::Growing),
    ("growing, trimmed", Shape::Trimmed),
    ("growing, recalls", Shape::Recalling),
    ("never seen, fits", Shape::Unseen),
    ("never seen, cut", Shape::Cut),
];

const SESSIONS: &str = "sessions.jsonl.gz";
/// A name, a file of the corpus, a window, and whether the upstream speaks TLS.
const WHOLE: [(&str, &str, u32, bool); 3] = [
    ("whole agent sessions at 32k", SESSIONS, 32_768, false),
    ("whole agent sessions at 32k, over TLS", SESSIONS, 32_768, true),
    ("whole chats at 8k", "questions.jsonl.gz", 8_192, false),
];
const USUAL: [Kind; 3] = [Kind::Nginx, Kind::Direct, Kind::Trimtab];

/// Each case runs this often, with new conversations.
const REPEATS: usize = 3;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    corpus: corpus::Options,
    #[arg(long, value_enum, default_value_t)]
    api: Api,
    #[arg(long, default_value = "16")]
    connections: std::num::NonZeroUsize,
    /// Run only the cases whose name holds one of these; `alone` for the measures of trimtab alone
    #[arg(long, default_value = "")]
    only: Vec<String>,
}

pub async fn run(options: &Options) -> Result<()> {
    let material = Material::new(&options.corpus.load()?, options.api)?;
    let (server, folder) = (backend::start()?, tempfile::tempdir()?);
    let (backend, ca_file) =
        (Backend { address: server.address, ca_file: None }, folder.path().join("ca.pem"));
    let secure = Backend {
        address: tls::in_front_of(server.address, &ca_file).await?,
        ca_file: Some(ca_file),
    };
    let connections = options.connections.get();
    let load = Load {
        material: &material,
        api: options.api,
        client: Client::default(),
        connections,
        recalling: 0.into(),
    };
    let is_wanted = |name: &str| options.only.iter().any(|part| name.contains(part));
    let field = Field { backend: &backend, folder: folder.path() };
    let has_peer = |kind: Kind| options.api == Api::Chat && kind.is_installed();

    println!(
        "| case | proxy | CPU a request | p50 | p99 | requests a second | peak memory |\n|---|---|--:|--:|--:|--:|--:|"
    );
    for (name, case) in cases().filter(|(name, _)| is_wanted(name)) {
        let window = &case.window();
        let mut entries = field.start(&USUAL, window).await?;
        for _ in 0..REPEATS {
            load.run(case, &mut entries).await?;
        }
        // It does the same work in every case, and takes minutes over the largest bodies.
        if has_peer(Kind::LiteLlm) && case.shape == Shape::Growing && case.size <= 1_000_000 {
            let mut peer = field.start(&[Kind::LiteLlm], window).await?;
            load.run(Case { conversations: 16, rounds: 6, ..case }, &mut peer).await?;
            entries.extend(peer);
        }
        print(&name, &entries)?;
    }
    for (name, file, window, is_secure) in WHOLE.into_iter().filter(|(name, ..)| is_wanted(name)) {
        let mut conversations: Vec<Conversation> = options.corpus.load_from(file)?;
        conversations
            .iter_mut()
            .for_each(|it| it.messages = corpus::restate::as_chat(&it.messages));
        let kinds = USUAL.into_iter().chain(has_peer(Kind::Cliff).then_some(Kind::Cliff));
        let kinds = if is_secure { vec![Kind::Nginx, Kind::Trimtab] } else { kinds.collect() };
        let field = Field { backend: if is_secure { &secure } else { &backend }, ..field };
        let mut entries = field.start(&kinds, &window.to_string()).await?;
        whole::play(&load, &conversations, window, &mut entries).await?;
        print(name, &entries)?;
    }
    if is_wanted("alone") {
        extras::run(&load, &backend).await?;
        offline::run(&options.corpus.load_from(SESSIONS)?)?;
    }
    Ok(())
}

fn cases() -> impl Iterator<Item = (String, Case)> {
    let sized = SHAPES.into_iter().flat_map(|(shape_name, shape)| {
        SIZES.map(|(size_name, size, conversations, rounds)| {
            (format!("{size_name}, {shape_name}"), Case { shape, size, conversations, rounds })
        })
    });
    let stream = Case { shape: Shape::Stream, size: 1_600, conversations: 16, rounds: 8 };
    // The smallest window has no room for excerpts.
    let sized = sized.filter(move |(_, it)| {
        it.size > stream.size || !matches!(it.shape, Shape::Recalling | Shape::Cut)
    });
    sized.chain([("stream of 500 events".into(), stream)])
}

struct Field<'a> {
    backend: &'a Backend,
    folder: &'a Path,
}

impl Field<'_> {
    async fn start(&self, kinds: &[Kind], window: &str) -> Result<Vec<(Contender, Measures)>> {
        let mut entries = Vec::new();
        for &kind in kinds {
            let contender = Contender::start(kind, self.backend, window, self.folder).await?;
            entries.push((contender, Measures::default()));
        }
        Ok(entries)
    }
}

/// The first entry is nginx, and the others are given as ratios to it.
fn print(name: &str, entries: &[(Contender, Measures)]) -> Result<()> {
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
    for entry in &entries[1..] {
        let ratio = |(ours, theirs): (f64, f64)| match ours / theirs {
            ratio if ratio.is_nan() => "-".to_owned(),
            ratio @ ..0.1 => format!("{ratio:.4}x"),
            ratio @ 20.0.. => format!("{ratio:.0}x"),
            ratio => format!("{ratio:.2}x"),
        };
        println!(
            "| | {} | {} |",
            entry.0.kind.name(),
            figures(entry)?.into_iter().zip(nginx).map(ratio).collect::<Vec<_>>().join(" | ")
        );
    }
    Ok(())
}
