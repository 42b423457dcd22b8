//! Runs the fuzz targets' invariants on seeded mutations of their seeds.

pub mod invariants;

use std::path::Path;

const SPLICED_IN: [&[u8]; 12] = [
    b"\"",
    b"\\",
    b"{}",
    b"null",
    b",",
    b"\n",
    b"\r",
    b"\n\n",
    b"\\ud83d",
    b"\xFF",
    b"4294967295",
    b"0",
];

fn check(target: &str, rounds: usize, invariant: fn(&[u8])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/seeds").join(target);
    let seeds: Vec<_> = std::fs::read_dir(folder)
        .unwrap()
        .map(|file| std::fs::read(file.unwrap().path()).unwrap())
        .collect();
    assert!(!seeds.is_empty());
    for seed in seeds {
        invariant(&seed);
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..rounds {
            let mut data = seed.clone();
            for _ in 0..random.u8(1..=2) {
                let at = random.usize(..data.len());
                let end = data.len().min(at + random.usize(..60));
                match random.u8(..5) {
                    0 => data[at % 2] = random.u8(..),
                    1 => data[at] = random.u8(..),
                    2 => drop(data.splice(at..at, data[at..end].to_vec())),
                    3 if end - at + 2 < data.len() => drop(data.drain(at..end)),
                    _ => drop(data.splice(at..at, random.choice(SPLICED_IN).unwrap().to_vec())),
                }
            }
            invariant(&data);
        }
    }
}

#[test]
fn reader() {
    check("reader", 1_500, invariants::reader);
}

#[test]
fn splice() {
    check("splice", 1_500, invariants::splice);
}

#[test]
fn stream() {
    check("stream", 3_000, invariants::stream);
}

#[test]
fn error() {
    check("error", 200, invariants::error);
}

#[test]
fn image() {
    check("image", 1_000, invariants::image);
}
