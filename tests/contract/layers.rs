//! Imports point one way. A module may use those before it in its crate's list, and no others.

use std::path::{Path, PathBuf};

const CORE: &str = "base::simd base::hash base::cache base::unreadable base::escape base::text \
    base::rates base::json base::patch bill::prices bill::Bill bill::Traffic bill \
    types::policy types::budget types::target types::event types::warning types::position types::facts types::transcript types::request types::usage \
    types::addition types::folding types::plan \
    wire::vocabulary wire::media wire::builder wire::content wire read overflow reply history::source history::text history::conventions history::syntax history::path history::view history edit estimate excerpt \
    plan::depth plan::pins plan::planner plan::slide plan::entry plan::fold plan::classify plan::reduce plan::lean plan::reuse plan::cut plan::media plan::room plan \
    learn::sample learn::evidence learn::sent learn::observation learn::explanation learn::trust learn::knowledge learn \
    store report exchange::context exchange::attempt exchange::compaction exchange::receipt exchange fitter loss";

const SIMULATOR: &str = "quantile api http proxy corpus upstream::tokenizer upstream::prompt upstream::counter \
    upstream::blocks upstream demo soak priors replay::tape replay::sliding replay scoreboard chats \
    agents::agent agents::session agents::steps agents::stale agents::score agents::preamble agents bench \
    live::shell live::task live::sandbox live::judge live::agent live::report live::render live::answer \
    live::desk live::reply live::server live::gateway live::trial live";

const BINARY: &str = "text_file offload net settings upstream telemetry capture state discovery resolve app server \
    proxy::error proxy::agent_route proxy::coding proxy::named proxy::ranges proxy::headers proxy::policy proxy::guard proxy::intake \
    proxy::answer proxy::in_flight proxy::tap proxy::relay proxy::unfitted proxy::call proxy::confine \
    proxy::cap proxy::pass proxy::fit proxy::dispatch proxy \
    offline::is_reply offline::is_unprintable offline::saved \
    offline::replay::chains offline::replay::script offline::replay::prices offline::replay::hour offline::replay::sent offline::replay::play \
    offline::replay::advice offline::replay::text offline::replay offline admin commands";

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|it| it == "rs")).collect()
}

/// The paths that `tree` spells out, as in `a::{b, c::d}`, and the text that follows it.
fn expand(tree: &str) -> (Vec<String>, &str) {
    let end =
        tree.find(|it: char| !it.is_alphanumeric() && !"_:".contains(it)).unwrap_or(tree.len());
    let (stem, rest) = tree.split_at(end);
    let Some(mut rest) = rest.strip_prefix('{').filter(|_| stem.ends_with("::")) else {
        return (vec![stem.to_owned()], rest);
    };
    let mut paths = Vec::new();
    while !rest.trim_start().starts_with('}') {
        let (branches, after) = expand(rest.trim_start());
        paths.extend(branches.iter().map(|branch| format!("{stem}{branch}")));
        rest = after[after.find([',', '}']).unwrap()..].trim_start_matches(',');
    }
    (paths, &rest.trim_start()[1..])
}

/// What is wrong with the imports of the file that holds `module`.
fn faults(order: &str, module: &str, source: &str) -> Vec<String> {
    let rank = |path: &str| {
        order.split_whitespace().position(|it| format!("{path}::").starts_with(&format!("{it}::")))
    };
    let code: String = source.lines().map(|line| line.split("//").next().unwrap()).collect();
    // Inside a file's own tests, `super` is that file.
    let code = code.replace("use super::*;", "");
    let starts = code.match_indices("crate::").chain(code.match_indices("super::"));
    let paths = starts
        .filter(|&(at, _)| !code[..at].ends_with(':'))
        .flat_map(|(at, _)| expand(&code[at..]).0);
    let absolute = paths.map(|path| {
        let mut parts: Vec<&str> = module.split("::").collect();
        for part in path.split("::") {
            match part {
                "crate" => parts.clear(),
                "super" => drop(parts.pop()),
                _ => parts.push(part),
            }
        }
        parts.join("::")
    });
    // What is in no layer, such as a name that the crate's root passes on, could hide any import.
    let is_allowed = |path: &String| rank(path).is_some() && rank(path) <= rank(module);
    absolute.filter(|path| !is_allowed(path)).map(|path| format!("{module} uses {path}")).collect()
}

#[test]
fn no_module_imports_against_the_order() {
    for (name, order) in [("trimtab-core", CORE), ("trimtab", BINARY), ("trimtab-sim", SIMULATOR)] {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../crates/{name}/src"));
        let (files, mut found) = (sources(&root), Vec::new());
        assert!(files.len() > 30);
        for file in files {
            let path = file.strip_prefix(&root).unwrap().with_extension("");
            let parts = path.iter().map(|it| it.to_str().unwrap()).filter(|&it| it != "mod");
            let module = parts.collect::<Vec<_>>().join("::");
            // It prints source code for the core.
            if module == "priors" {
                continue;
            }
            found.extend(faults(order, &module, &std::fs::read_to_string(&file).unwrap()));
        }
        assert_eq!(found, [""; 0]);
    }
}

#[test]
fn an_import_against_the_order_is_found_however_it_is_written() {
    for source in [
        "use crate::read::Reader;",
        "use crate::{base::json, read::{self, Reader}};",
        "use super::super::read;",
        "fn f() { crate::read::g() }",
        "use crate::Fitter;",
    ] {
        assert!(!faults(CORE, "wire::chat", source).is_empty(), "{source}");
    }
    assert!(
        faults(CORE, "wire::chat", "use super::Wire; use crate::base::{json, text};").is_empty()
    );
}
