//! Made-up conversations for the tests in this package.

use std::path::PathBuf;

use serde_json::{Value, json};

const WORDS: &str = "the a of to and in that it was for on with as at by from this but not they have were \
    which their there would about after before between because however morning station engineer \
    weather harbour question answer carefully remembered suggested travelled different important \
    government information particular river window letter garden market evening children history";

/// English-like text, the same for the same seed.
pub fn prose(seed: usize, words: usize) -> String {
    let vocabulary: Vec<&str> = WORDS.split_whitespace().collect();
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let mut word = |index: usize| {
        let ending = if index % 12 == 11 { "." } else { "" };
        format!("{}{ending}", vocabulary[random.usize(..vocabulary.len())])
    };
    (0..words).map(&mut word).collect::<Vec<_>>().join(" ")
}

/// A system prompt, this many exchanges of about 130 tokens, and a question. Each extends the last.
pub fn chat(seed: usize, exchanges: usize) -> Vec<Value> {
    let message = |index: usize| {
        let (role, words) =
            if index.is_multiple_of(2) { ("user", 20) } else { ("assistant", 60 + index * 7 % 60) };
        json!({"role": role, "content": prose(1_000 * seed + index, words)})
    };
    let system = json!({"role": "system", "content": "You are a helpful assistant."});
    [system].into_iter().chain((0..=2 * exchanges).map(message)).collect()
}

/// The folder of real data, for tests that are ignored without it.
pub fn corpus() -> PathBuf {
    std::env::var_os("TRIMTAB_CORPUS")
        .expect("TRIMTAB_CORPUS names the folder of the corpus")
        .into()
}

/// Text in Russian, Chinese and Korean, each of about this many tokens on a recent model. Older
/// models take two or three times as many, so a first estimate of it is only a guess.
pub fn foreign_texts(tokens: usize) -> [String; 3] {
    let languages = [
        (
            "который после работы сказал что новый договор будет подписан завтра утром в городе",
            " ",
            1.3,
        ),
        ("我们 公司 今天 已经 完成 这个 项目 工作 问题 需要 时间 研究 发展 。", "", 1.0),
        ("우리는 오늘 새로운 계약을 위해 회사에서 많은 문제를 함께 이야기 했습니다", " ", 1.6),
    ];
    languages.map(|(words, space, tokens_a_word)| {
        let (words, mut random) = (Vec::from_iter(words.split(' ')), fastrand::Rng::with_seed(1));
        let count = (tokens as f64 / tokens_a_word) as usize;
        Vec::from_iter((0..count).map(|_| words[random.usize(..words.len())])).join(space)
    })
}
