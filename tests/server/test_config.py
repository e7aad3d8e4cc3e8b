import pytest

from eyrie_trio.server.config import Config, read_config
from tests.support.daemon import Daemon, Refused
from tests.support.doc_examples import code_blocks
from tests.support.kit import refused

SETTINGS = """\
# Café
roots = ["/srv/é", "~/code"]
default_provider = "demo"
idle_seconds = 0.5
raw_bytes_max = 0
durability = "full"
"""


def test_a_home_without_the_file_has_the_defaults(tmp_path):
    assert read_config(tmp_path) == Config((), "claude-code", 1800, 16, 2**30, "normal")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, monkeypatch, encoding, newline):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, "/home/user")
    (tmp_path / "config.toml").write_text(SETTINGS, encoding=encoding, newline=newline)
    config = read_config(tmp_path)
    assert config == Config(("/srv/é", "/home/user/code"), "demo", 0.5, 16, 0, "full")
    assert config.survives_power_loss


def test_a_lone_default_model_is_for_the_default_provider(tmp_path):
    (tmp_path / "config.toml").write_text('default_model = "gpt-5"\ndefault_provider = "codex"')
    assert read_config(tmp_path).default_model == {"codex": "gpt-5"}


def test_the_example_in_the_docs_sets_every_key(tmp_path):
    [example] = code_blocks("docs/config.md", "toml")
    (tmp_path / "config.toml").write_text(example)
    assert all(value != default for value, default in zip(read_config(tmp_path), Config(), strict=True))


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"idle = 5", "'idle' is not a setting"),
        (b"[eyrie]\nroots = []", "'eyrie' is not a setting"),
        (b'roots = "/srv"', "roots must be a list"),
        (b'roots = ["code"]', "roots must be a list of paths that are absolute"),
        (b"prices.big = { input = 1 }", "prices must be a table for each model"),
        (b"prices.big = { input = 1, output = -1 }", "prices must be"),
        (b"prices.big = { input = nan, output = 1 }", "prices must be"),
        (b"[prices.gpt-5.5]\ninput = 1\noutput = 1", 'such as .prices."gpt-5.5"'),
        (b'default_provider = ""', "default_provider must be"),
        (b'default_mode = "yolo"', "default_mode must be one of ask, "),
        (b'default_model = ["opus"]', "default_model must be a model"),
        (b'idle_seconds = "30m"', "idle_seconds must be a number above 0, not '30m'"),
        (b"idle_seconds = true", "idle_seconds must be"),
        (b"idle_seconds = nan", "idle_seconds must be"),
        (b"running_max = 0", "running_max must be a whole number, 1 or more"),
        (b"raw_bytes_max = -1", "raw_bytes_max must be"),
        (b'durability = "FULL"', 'durability must be "normal" or "full"'),
        (b"\nroots = [/srv]", "not valid TOML.*line 2"),
        ("roots = []".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_mistake_is_named_with_the_file(tmp_path, content, problem):
    (tmp_path / "config.toml").write_bytes(content)
    with refused("validation.failed", problem) as caught:
        read_config(tmp_path)
    assert str(tmp_path / "config.toml") in caught.value.message


def test_a_file_that_cannot_be_read_is_not_taken_for_absent(tmp_path):
    (tmp_path / "config.toml").symlink_to(tmp_path / "unmounted")
    with refused("validation.failed", "cannot be read"):
        read_config(tmp_path)


def test_the_daemon_heeds_the_file(tmp_path):
    (tmp_path / ".eyrie").mkdir()
    (tmp_path / ".eyrie/config.toml").write_text(SETTINGS, encoding="utf-8")
    with Daemon.at(tmp_path) as daemon:
        assert daemon.call("initialize")["defaultProvider"] == "demo"
        with pytest.raises(Refused, match="outside the roots"):
            daemon.session("demo", cwd=tmp_path)


def test_the_daemon_starts_only_if_the_default_provider_exists(tmp_path):
    with Daemon.at(tmp_path) as daemon:
        daemon.call("provider.add", providerId="mine", kind="demo")
    (tmp_path / ".eyrie/config.toml").write_text('default_provider = "Mine"')
    with Daemon.at(tmp_path) as daemon:
        with pytest.raises(
            Refused, match=r"config\.toml: default_provider must be one of .*mine, not 'Mine'"
        ):
            daemon.call("initialize")
        assert daemon.stop() == 1
    (tmp_path / ".eyrie/config.toml").write_text('default_provider = "mine"')
    with Daemon.at(tmp_path) as daemon:
        assert daemon.call("initialize")["defaultProvider"] == "mine"
