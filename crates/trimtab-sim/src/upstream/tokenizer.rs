//! Real tokenizers.

use std::path::Path;
use std::str::FromStr;

use tiktoken_rs::CoreBPE;

#[derive(Clone)]
pub struct Tokenizer {
    pub name: String,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Tiktoken(fn() -> &'static CoreBPE),
    #[cfg(feature = "tokenizer-files")]
    File(std::sync::Arc<tokenizers::Tokenizer>),
}

impl Tokenizer {
    pub fn count(&self, text: &str) -> u32 {
        /// Merging takes more than linear time in a run without spaces, so longer texts go in parts.
        const PART: usize = 64 << 10;
        let (part, rest) = text.split_at(text.floor_char_boundary(PART));
        let count = match &self.kind {
            Kind::Tiktoken(encoding) => encoding().count_ordinary(part),
            #[cfg(feature = "tokenizer-files")]
            Kind::File(tokenizer) => {
                tokenizer.encode_fast(part, false).map_or(part.len(), |tokens| tokens.len())
            }
        };
        count as u32 + if rest.is_empty() { 0 } else { self.count(rest) }
    }
}

impl Default for Tokenizer {
    fn default() -> Self {
        Self { name: "o200k".into(), kind: Kind::Tiktoken(tiktoken_rs::o200k_base_singleton) }
    }
}

impl FromStr for Tokenizer {
    type Err = String;

    /// `o200k`, `cl100k`, `r50k`, or the path of a Hugging Face `tokenizer.json`.
    fn from_str(name: &str) -> Result<Self, String> {
        let kind = match name {
            "o200k" => return Ok(Self::default()),
            "cl100k" => Kind::Tiktoken(tiktoken_rs::cl100k_base_singleton),
            "r50k" => Kind::Tiktoken(tiktoken_rs::r50k_base_singleton),
            #[cfg(not(feature = "tokenizer-files"))]
            _ => return Err("expected o200k, cl100k or r50k".into()),
            #[cfg(feature = "tokenizer-files")]
            path => {
                let wrong =
                    |error| format!("expected o200k, cl100k, r50k or a tokenizer.json: {error}");
                Kind::File(tokenizers::Tokenizer::from_file(path).map_err(wrong)?.into())
            }
        };
        Ok(Self {
            name: Path::new(name).file_stem().unwrap_or_default().to_string_lossy().into(),
            kind,
        })
    }
}
