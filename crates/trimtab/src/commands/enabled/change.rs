//! A change to a file of settings, which can be taken out again even after the user's own edits.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::syntax::Syntax;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::commands) struct Change {
    pub(in crate::commands) path: PathBuf,
    pub(in crate::commands) edits: Vec<Edit>,
    /// The file's text, or `None` if there was no file.
    before: Option<String>,
    after: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::commands) struct Edit {
    pub(in crate::commands) keys: Vec<String>,
    /// Null removes the setting.
    pub(in crate::commands) value: Value,
}

impl Edit {
    /// One edit for each of the innermost values of `settings`.
    pub(in crate::commands) fn all_in(settings: &Value) -> Vec<Self> {
        let Some(members) = settings.as_object() else { return Vec::new() };
        let mut edits = Vec::new();
        for (key, value) in members {
            let mut inner = Self::all_in(value);
            if inner.is_empty() {
                inner.push(Self { keys: Vec::new(), value: value.clone() });
            }
            inner.iter_mut().for_each(|edit| edit.keys.insert(0, key.clone()));
            edits.extend(inner);
        }
        edits
    }

    /// An empty object asks only that there be one.
    fn holds_in(&self, settings: &Value) -> bool {
        let found = at(settings, &self.keys);
        *found == self.value || self.value.is_object() && found.is_object()
    }
}

impl Change {
    /// The change that makes `edits` hold in the file at `path`, in place of an `earlier` one.
    /// Returns it with the text that the file should have.
    pub(in crate::commands) fn plan(
        path: &Path,
        mut edits: Vec<Edit>,
        earlier: Option<&Self>,
    ) -> Result<(Self, Option<String>)> {
        let (syntax, now) = (Syntax::of(path), read(path)?);
        let earlier = earlier.filter(|it| it.path == path);
        let before = earlier.map_or(Ok(now.clone()), |it| it.undo(now.as_deref()))?;
        let own = syntax.parse(before.as_deref())?;
        edits.retain(|edit| !edit.holds_in(&own));
        let present = syntax.parse(now.as_deref())?;
        let is_done =
            |it: &&Self| it.edits == edits && edits.iter().all(|it| it.holds_in(&present));
        if let Some(earlier) = earlier.filter(is_done) {
            return Ok((earlier.clone(), now));
        }
        let mut after = before.clone();
        for Edit { keys, value } in &edits {
            after = Some(syntax.set(after.as_deref().unwrap_or_default(), keys, value)?);
        }
        Ok((Self { path: path.into(), edits, before, after: after.clone() }, after))
    }

    /// The file's `text` without this change. A value that the user has changed since is theirs.
    pub(in crate::commands) fn undo(&self, text: Option<&str>) -> Result<Option<String>> {
        if text == self.after.as_deref() {
            return Ok(self.before.clone());
        }
        let Some(mut text) = text.map(str::to_owned) else { return Ok(None) };
        let syntax = Syntax::of(&self.path);
        let before = syntax.parse(self.before.as_deref())?;
        for Edit { keys, value } in self.edits.iter().rev() {
            if at(&syntax.parse(Some(&text))?, keys) != value {
                continue;
            }
            text = syntax.set(&text, keys, at(&before, keys))?;
            for parent in (1..keys.len()).rev().map(|length| &keys[..length]) {
                let now = syntax.parse(Some(&text))?;
                let is_empty = at(&now, parent).as_object().is_some_and(|it| it.is_empty());
                if is_empty && at(&before, parent).is_null() {
                    text = syntax.set(&text, parent, &Value::Null)?;
                }
            }
        }
        Ok(Some(text))
    }

    /// The file as it is now, without this change.
    pub(in crate::commands) fn undone(&self) -> Result<Option<String>> {
        self.undo(read(&self.path)?.as_deref())
    }

    /// The edits that the file still has.
    pub(in crate::commands) fn edits_in_force(&self) -> Result<Vec<Edit>> {
        let settings = Self::settings_in(&self.path)?;
        Ok(self.edits.iter().filter(|it| it.holds_in(&settings)).cloned().collect())
    }

    pub(in crate::commands) fn settings_in(path: &Path) -> Result<Value> {
        Syntax::of(path).parse(read(path)?.as_deref())
    }
}

fn at<'a>(settings: &'a Value, keys: &[String]) -> &'a Value {
    keys.iter().fold(settings, |parent, key| &parent[key])
}

/// A file's exact text, with any byte order mark, or `None` if there is no file.
pub(in crate::commands) fn read(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Replaces a file in one step, or removes it. A link stays a link, and a new file is private.
pub(in crate::commands) fn write(path: &Path, text: Option<&str>) -> Result<()> {
    if read(path)?.as_deref() == text {
        return Ok(());
    }
    let replace = || {
        let Some(text) = text else { return fs::remove_file(path) };
        let target = path.canonicalize().unwrap_or_else(|_| path.into());
        let folder = target.parent().ok_or(ErrorKind::NotFound)?;
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        if let Ok(old) = fs::metadata(&target) {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.as_file().sync_all()?;
        file.persist(&target).map(drop).map_err(io::Error::from)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_comes_out_and_the_users_later_edit_stays() {
        let settings = json!({"env": {"URL": "new"}, "top": "new"});
        for (name, text) in [
            ("a.json", "{\n  \"mine\": 1\n}\n"),
            ("a.json", "\u{feff}{\r\n\t// why\r\n\t\"mine\": 1,\r\n\t\"top\": \"old\" // so\r\n}"),
            ("a.jsonc", "{\n    \"env\": {\n        \"A\": \"b\",\n    },\n    \"mine\": 1,\n}\n"),
            ("a.toml", "mine = 1\n"),
            ("a.toml", "\u{feff}# why\r\nmine = 1\r\n\r\n[env]\r\n  URL   = \"old\" # so\r\n"),
            ("a.toml", "mine = 1\nenv = { URL = \"old\", A = 'b' }\n"),
            ("a.toml", "mine = 1\nenv.A = 'b'\n\n[other]\nb = 2\n"),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join(name);
            fs::write(&path, text).unwrap();
            let (change, after) = Change::plan(&path, Edit::all_in(&settings), None).unwrap();
            write(&path, after.as_deref()).unwrap();
            assert_eq!(change.edits_in_force().unwrap().len(), 2, "{after:?}");
            assert_eq!(change.undone().unwrap().unwrap(), text);
            let edited = after.unwrap().replace('1', "7");
            assert_eq!(change.undo(Some(&edited)).unwrap().unwrap(), text.replace('1', "7"));
            let taken_over = change.undo(Some(&edited.replace("new", "theirs"))).unwrap();
            assert_eq!(taken_over.unwrap(), edited.replace("new", "theirs"));
        }
    }
}
