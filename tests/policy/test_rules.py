"""What a policy's rules say of commands, edits and tools."""

import subprocess
import sys

import pytest

from eyrie_trio.policy.rules import Call, Verdict, judge
from eyrie_trio.providers.codex.permissions import hooked_call

NO_PUSH = {"deny": [{"command": "git push *"}]}


def allowing(*commands):
    return {"allow": [{"command": command} for command in commands]}


def kind(policy, command, cwd=".", **more):
    return judge(policy, Call("Bash", command, **more), cwd).kind


@pytest.mark.parametrize(
    "command",
    [
        *("git push", "make && git push", "a | git push -f &", "X=1 git push", "(git push)", "! git push"),
        *("'git' pu\"sh\"", "\\git p\\ush", "a\n\\git push", "/usr/bin/git push", "git \\\n push $remote"),
        *("echo $(git push)", 'echo "`git push`"', "cat <(git push)", "x=$(git push)", "f() { git push; }"),
        *("sh -c 'git push'", "/bin/bash -lc \"sh -ec 'git push'\"", "bash -o pipefail -c 'git push'"),
        *(
            "env -u A B=1 git push",
            "echo | xargs -n 1 git push",
            "timeout -s KILL 5 git push",
            "time git push",
        ),
        *("sudo -u me nice -n 5 git push", "eval git push", "eval 'a; git push'", "trap 'git push' EXIT"),
        *("git -C dir push", "git -c a=b --no-pager push", "git --git-dir x push", "git push >log 2>&1"),
        *(r"find . -exec git push \;", "[ a || git push ]", "if a; then git push; fi", "$a; git push"),
        *(
            "cat <<E\n$(git push)\nE",
            "cat <<E | git push\nx\nE",
            "flock f -c 'git push'",
            "sh -c 'X=1 git push'",
            "command git push",
        ),
    ],
)
def test_deny_sees_a_command_however_it_is_written(command):
    assert judge(NO_PUSH, Call("Bash", command), ".") == Verdict("deny", {"command": "git push *"})


@pytest.mark.parametrize(
    "command",
    [
        *(
            "$git push",
            "git $verb",
            'echo "$\\\n(git push)"',
            "git >log push",
            "git >&- push",
            "git <<E push\nE",
            "git p*",
            "git {push,x}",
            "g\\\nit push",
            "git $'push'",
            "echo 'open",
        ),
        *("echo push | xargs git", "xargs -I X git X", "echo git push | sh", 'sh -c "$x"', 'eval "$x"'),
        *("cat <<E\n`git push`\nE", "echo ${x:-`git push`}", "echo `a \\`git push\\``", "env -S'git push'"),
        *(
            "pwsh -c 'git push'",
            "source <(a)",
            "a\0b",
            "a|" * 50_000,
            "env " * 2000 + "a",
            "cat <<E\n E\necho '\nE\ngit push\n'",
        ),
    ],
    ids=lambda command: ascii(command[:40]),
)
def test_a_command_that_may_hide_a_denied_one_is_unclear_and_never_allowed(command):
    assert kind(NO_PUSH | allowing("*"), command) == "unclear"


@pytest.mark.parametrize(
    "command",
    [
        *("git status", "git pushy", "echo git push", "git stash push", "git --no-pager stash push", ""),
        *(
            'git commit -m "git push $x"',
            "git log # git push",
            "command -v git push",
            "xargs -0 echo git push",
        ),
        *("cat > a <<'E'\ngit push `x`\nE", "git commit -m \"$(cat <<'E'\nIt's done\nE\n)\"", "echo é {𱡀"),
        *("[ -f a ] && [[ $b == c* ]]", "for f in *.py; do echo ${f%.py} $((1 + 2)); done", "bash build.sh"),
        *("export A=$B:c; cd x &&\n  make \\\n  all", "case $a in b) c;; *) d;; esac", 'echo "${a:-b c}"'),
    ],
)
def test_deny_leaves_other_commands_alone(command):
    assert kind(NO_PUSH, command) == "unmatched"


@pytest.mark.parametrize(
    "command",
    [
        *("touch", "touch a 'b; rm c'", "touch a && touch b | touch c", "touch $(touch a) *.py $x ${y}"),
        *("touch a 2>&1 >/dev/null", "/bin/bash -lc 'touch a'", "/bin/zsh -lc 'touch a'", "touch <a"),
        *("touch - <<'E'\nrm a\nE", "touch - 2>/dev/null"),
        *("CI=1 npm test", "timeout 5 make", "npm run test:unit", "ls src/*.py"),
    ],
)
def test_allow_answers_what_it_covers(command):
    rules = allowing("touch *", "CI=* npm test", "timeout * make", "npm run test:*", "ls src/*")
    assert kind(rules, command) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *("touch x; rm a", "touch $(rm a)", "touch x > a", "touch x | sh", "touch x\nrm a", "touch x >& a"),
        *(
            "./touch x",
            "touchy",
            "'touch x'",
            "X=1 touch x",
            "PATH=.; touch x",
            "sudo touch x",
            "touch 'x",
            "",
        ),
        *("./bash -c 'touch x'", "bash -lc 'touch x' > a", "ENV=a sh -c 'touch x'", "bash -ic 'touch x'"),
        *("touch ${x:=a}", "touch ${x@P}", "touch $((x))", "touch() { touch; }", "touch </dev/tcp/a/1"),
        *(
            "for PATH in .; do touch x; done",
            "CI=1 X=1 npm test",
            "CI=1 rm npm test",
            "CI=1 npm test >/dev/null x",
        ),
        *("env rm a", r"find . -exec rm {} \;", "> a"),
    ],
)
def test_allow_does_not_answer_what_it_covers_in_part(command):
    assert kind(allowing("touch *", "CI=* npm test", "env *", "find *"), command) == "unmatched"


@pytest.mark.parametrize(
    ("rule", "denied", "other"),
    [
        ("*DROP TABLE*", "psql -c 'DROP TABLE a'", "psql -c 'drop'"),
        ("*/secrets/*", "cat a/secrets/b", "secrets"),
        ("git push *--force*", "git push origin --force-with-lease", "git push origin"),
        ("LD_PRELOAD=* *", "env LD_PRELOAD=a ls", "ls"),
        ("./deploy.sh", "deploy.sh", "./deploy.sh --dry-run"),
        ("rm -rf ~", "rm -rf ~", "rm -rf ~/a"),
        ("rm -rf ~", "rm -fr ~", "rm -fr ~/a"),
        ("git push:*", "git push origin", "git pull"),
        ("npm run deploy:*", "npm run deploy:site", "npm run build:site"),
        ("rm -rf *", "rm -v -f a -r", "rm -f a"),
        ("git push --force *", "git -C a push -u origin main --force", "git fetch --force"),
        ("git commit -n *", "git commit -anm text", "git commit -m 'Drop -n'"),
        ("find * -delete *", "find . -delete -print", "find . -type l -maxdepth 1"),
        ("pip install *", "uv run --with a python3 -m pip install b", "python3 a.py pip install"),
        ("pip install *", "uv pip install a", "uv pip list"),
        ("prisma migrate *", "npx -y prisma migrate reset", "npx -y eslint *.js"),
    ],
)
def test_a_deny_rule_may_name_any_part_of_a_command(rule, denied, other):
    policy = {"deny": [{"command": rule}]}
    assert [kind(policy, denied), kind(policy, other)] == ["deny", "unmatched"]


def test_allow_does_not_let_a_builtin_set_a_variable():
    assert kind(allowing("printf *"), "printf -v PATH .") == "unmatched"


def test_powershell_is_never_read_as_bash():
    assert kind(allowing("touch *"), "touch a", shell="other") == "unmatched"
    assert kind(NO_PUSH, "touch a", shell="other") == "unclear"


def test_tool_rules_match_names_and_deny_outranks_allow():
    policy = {"allow": [{"tool": "mcp__github__*"}, {"tool": "Bash"}], "deny": [{"tool": "*delete*"}]}
    names = ["mcp__github__list", "mcp__github__delete_repo", "mcp__other__list", None]
    assert [judge(policy, Call(name), ".").kind for name in names] == ["allow", "deny", *["unmatched"] * 2]
    assert [kind(policy | NO_PUSH, command) for command in ("ls", "git push")] == ["allow", "deny"]


EDITS = {"allow": [{"edit": "src/**"}, {"edit": "*.md"}], "deny": [{"edit": "**/*.pem"}, {"edit": "keys"}]}


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["src/a/b.py", "README.md"], "allow"),
        (["src/a.py", "docs/a.md"], "unmatched"),
        (["src/../a.py"], "unmatched"),
        (["../a.md"], "unmatched"),
        (["srcs/a"], "unmatched"),
        ([], "unmatched"),
        (["src/a.py", "src/b/KEY.PEM"], "deny"),
        (["src/../keys/a\0"], "deny"),
    ],
)
def test_edit_rules_are_relative_to_cwd(tmp_path, paths, expected):
    assert judge(EDITS, Call("Edit", edited_paths=paths), tmp_path).kind == expected
    assert (
        judge(EDITS, Call("Edit", edited_paths=[str(tmp_path / p) for p in paths]), tmp_path).kind == expected
    )


def test_edit_rules_follow_links(tmp_path):
    (tmp_path / "real/src").mkdir(parents=True)
    for link, target in {"cwd": "real", "real/src/out": ".", "real/keys": "real/src/vault"}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    paths = ["src/a", "src/out/a", "src/out/../a", "src/vault/a"]
    kinds = [judge(EDITS, Call("Edit", edited_paths=[path]), tmp_path / "cwd").kind for path in paths]
    assert kinds == ["allow", "unmatched", "unmatched", "deny"]


def test_edit_rules_judge_redirections(tmp_path):
    policy = EDITS | {"allow": [*EDITS["allow"], {"command": "echo *"}, {"command": "cd *"}]}
    commands = ["echo > src/a", "echo > a", "cd x; echo > src/a", "echo > src/$a", "echo >> a.pem"]
    kinds = [kind(policy, command, tmp_path, workdir=str(tmp_path)) for command in commands]
    assert kinds == ["allow", "unmatched", "unmatched", "unmatched", "deny"]
    assert kind(policy, "echo > src/a", tmp_path) == "unmatched"  # The shell may be in any folder.


@pytest.mark.parametrize(
    "command",
    [
        *("cd a/b && echo > c", "cd a; cd b; echo > c", "(cd x); cd a; echo > b/c", "cd ~ && echo > .rc"),
        *("echo >> ~/.rc", 'echo >> "$HOME/.rc"', "echo >> ${HOME}/.rc"),
    ],
)
def test_deny_follows_a_redirection_to_another_folder(tmp_path, command):
    policy = {"deny": [{"edit": "a/b/**"}, {"edit": "~/.rc"}]}
    assert kind(policy, command, tmp_path) == "deny"
    assert kind(policy, command.replace("b", "d").replace(".rc", ".d"), tmp_path) == "unmatched"


def test_deny_follows_a_patch_that_codex_applies_after_a_cd(tmp_path):
    command = "cd keys && apply_patch <<'E'\n*** Begin Patch\n*** Add File: a\n+x\n*** End Patch\nE"
    event = {"tool_use_id": "1", "tool_name": "Bash", "tool_input": {"command": command}}
    _, call = hooked_call(event | {"cwd": str(tmp_path)}, [])
    assert judge(EDITS, call, tmp_path) == Verdict("deny", {"edit": "keys"})


def test_a_long_command_is_judged_whole_by_a_thousand_rules():
    rules = [{"command": f"{'*a' * 20}*b{number} *"} for number in range(1000)]
    command = "".join(f"echo {'a' * 90}{number}; " for number in range(1000))
    assert kind({"deny": rules + NO_PUSH["deny"]}, command + "git push") == "deny"
    assert kind({"allow": [*rules, {"command": "echo *"}]}, command) == "allow"


def test_a_command_that_takes_too_long_to_parse_is_unclear(monkeypatch):
    monkeypatch.setattr("eyrie_trio.policy.bash.COMMAND_PARSE_MS_MAX", -1)
    assert kind(NO_PUSH, "a; " * 2000) == kind(NO_PUSH, "$(" * 500 + "a" + ")" * 500) == "unclear"


def test_an_ordinary_command_is_judged_however_slow_the_machine_is(monkeypatch):
    monkeypatch.setattr("eyrie_trio.policy.bash.COMMAND_PARSE_MS_MAX", -1)
    script = "cat <<'END'\n" + "A line of a long file.\n" * 1000 + "END\n" + 'make "$(pwd)/x" | tail; ' * 10
    assert kind(NO_PUSH, script + "git status") == "unmatched"
    assert kind(NO_PUSH, script + "sh -c 'git push'") == "deny"


@pytest.mark.parametrize(
    "command", ["a;" * 6000, "a >" + "d/" * 21_000, "cd " + "d/" * 21_000], ids=["nodes", "file", "folder"]
)
def test_a_command_with_too_many_parts_is_unclear_and_never_allowed(command):
    allow_all = {"allow": [{"command": "*"}, {"edit": "/**"}]}
    assert kind(allow_all | NO_PUSH, command) == kind({"deny": [{"edit": "x"}]}, command) == "unclear"
    assert kind(allow_all, command) == "unmatched"


def test_the_parser_is_loaded_only_for_a_command():
    code = "import sys, eyrie_trio.policy.rules as r; r.judge({}, r.Call('Edit'), '.'); print(*sys.modules)"
    assert "tree_sitter" not in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.parametrize("pattern", ["~\0*.", "~\ud800/a"])
def test_a_rule_for_a_name_that_no_user_can_have_matches_nothing(tmp_path, pattern):
    call = Call("Edit", edited_paths=["a"])
    assert judge({"deny": [{"edit": pattern}]}, call, tmp_path).kind == "unmatched"
