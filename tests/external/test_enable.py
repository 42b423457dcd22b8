"""Real agents with `trimtab enable`, each in a throwaway home, with a stand-in for systemd and only loopback."""

import json
import shutil
import subprocess

import pytest
from conftest import BINARIES, ROOT
from test_agents import AGENTS, chapter, search_path

OWN = "http://127.0.0.1:18080"
STEPS = 6

# Each agent's file as someone might have saved it.
SETTINGS = {
    "claude": (
        ".claude/settings.json",
        f'\ufeff{{\r\n\t"env": {{\r\n\t\t"ANTHROPIC_BASE_URL": "{OWN}",\r\n\t\t"ANTHROPIC_AUTH_TOKEN": "own"\r\n\t}}\r\n}}',
    ),
    "codex": (
        ".codex/config.toml",
        (
            '\ufeff# Mine.\nmodel = "sim"\nmodel_provider = "team"\n\n[model_providers.team]\n'
            f'    name = "t"\n    base_url = "{OWN}/v1"  # ours\n    experimental_bearer_token = "own"\n'
        ),
    ),
    "opencode": (
        ".config/opencode/opencode.jsonc",
        (
            '{\n    // Mine.\n    "$schema": "https://opencode.ai/config.json",\n    "model": "team/sim",\n'
            '    "provider": {"team": {"npm": "@ai-sdk/openai-compatible", "models": {"sim": {}},\n'
            f'        "options": {{"baseURL": "{OWN}/v1", "apiKey": "own"}}}}}},\n}}\n'
        ),
    ),
}

INSIDE = """
set -e
ip link set lo up
serve() {
  "$BINARIES/trimtab-sim" serve --port 18080 --window 200000 --lenient --steps "$1" --call "$TOOL" \
    --arguments "$ARGUMENTS" --record "../$2" >"../$2.url" &
  server=$!
  until [ -s "../$2.url" ]; do sleep 0.1; done
}
trap 'kill $server $(cat ../pid 2>/dev/null)' EXIT
serve "$STEPS" enabled
"$BINARIES/trimtab" enable --max-prompt-tokens 12k "$1"
cp "$HOME/.config/systemd/user/trimtab.service" ..
"$@"
curl -sf http://127.0.0.1:8485/newest >../newest
kill -9 "$(cat ../pid)" $server
rm ../pid
wait $server || true
serve 0 direct
"$BINARIES/trimtab" run -- "$@" 2>../run
"$BINARIES/trimtab" disable
cp "$FILE" ../restored
"$@"
"""


@pytest.mark.parametrize("name", SETTINGS)
def test_the_bare_command_is_capped_and_goes_direct_once_a_dead_service_is_disabled(name, tmp_path):
    path, home, work = search_path(name), tmp_path / "my home", tmp_path / "work"
    file, saved = home / SETTINGS[name][0], SETTINGS[name][1].encode()
    for folder in (file.parent, work, tmp_path / "bin"):
        folder.mkdir(parents=True)
    file.write_bytes(saved)
    (tmp_path / "bin/systemctl").symlink_to(ROOT / "tests/e2e/systemctl.sh")
    for number in range(STEPS):
        (work / f"chapter_{number}.txt").write_text(chapter(number, 60))
    subprocess.run(["git", "init", "-q"], cwd=work, check=True)
    tool, arguments, own = AGENTS[name]
    variables = {"PATH": f"{tmp_path}/bin:{path}", "HOME": str(home), "BINARIES": str(BINARIES), "FILE": str(file)}
    variables |= {"STEPS": str(STEPS), "TOOL": tool, "ARGUMENTS": json.dumps(arguments)}
    command = ["unshare", "-rn", "sh", "-c", INSIDE, "sh", name, *own]
    result = subprocess.run(
        command, cwd=work, env=variables, input="", text=True, capture_output=True, timeout=300, check=False
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]

    def steps(record):
        requests = [json.loads(line) for line in (tmp_path / record).read_text().splitlines()]
        return [it for it in requests if tool in it["tools"]]

    last = steps("enabled")[STEPS]
    assert f"Entry {STEPS - 1}.20:" in last["body"] and last["tokens"] <= 12_000
    assert json.loads((tmp_path / "newest").read_text())["cuts"] > 0
    # With the service dead, `run` gets through only if it does not stack on it.
    assert (
        f"requests go to {OWN}" in (tmp_path / "run").read_text()
        and "the cap is 12000" in (tmp_path / "run").read_text()
    )
    assert len(steps("direct")) == 2
    restored = (tmp_path / "restored").read_bytes()
    # Codex notes in its own file that it trusts the project.
    assert (
        restored == saved
        or name == "codex"
        and restored.split(b"\n[projects.")[0] == saved.removeprefix(b"\xef\xbb\xbf")
    )

    if shutil.which("systemd-analyze"):
        check = ["systemd-analyze", "verify", tmp_path / "trimtab.service"]
        checked = subprocess.run(check, text=True, capture_output=True, check=False)
        assert checked.returncode == 0 and "trimtab.service" not in checked.stderr, checked.stderr
