"""Reading the `.cmd` files that package managers write on Windows."""

import pytest

from eyrie_trio.host._windows.shims import Shim, is_batch_file, read_shim

FOLDER = r"C:\Users\R&D 100%\npm"
NPM_START = """\
@ECHO off
GOTO start
:find_dp0
SET dp0=%~dp0
EXIT /b
:start
SETLOCAL
CALL :find_dp0
"""
NPM_PROGRAM = NPM_START + r'"%dp0%\node_modules\agent\bin\agent.exe"   %*'
NPM_SCRIPT = rf"""{NPM_START}
IF EXIST "%dp0%\node.exe" (
  SET "_prog=%dp0%\node.exe"
) ELSE (
  SET "_prog=node"
  SET PATHEXT=%PATHEXT:;.JS;=;%
)

endLocal & goto #_undefined_# 2>NUL || title %COMSPEC% & "%_prog%" --no-warnings=DEP0040 "%dp0%\a b.js" %*
"""
PNPM_SCRIPT = r"""@SETLOCAL
@IF NOT DEFINED NODE_PATH (
  @SET "NODE_PATH=C:\store\node_modules"
) ELSE (
  @SET "NODE_PATH=C:\store\node_modules;%NODE_PATH%"
)
@IF EXIST "%~dp0\node.exe" (
  "%~dp0\node.exe"  "%~dp0\..\agent\cli.js" %*
) ELSE (
  @SET PATHEXT=%PATHEXT:;.JS;=;%
  node  "%~dp0\..\agent\cli.js" %*
)
"""
NODE = rf"{FOLDER}\node.exe"


@pytest.mark.parametrize(
    ("text", "shim"),
    [
        (NPM_PROGRAM, Shim([rf"{FOLDER}\node_modules\agent\bin\agent.exe"])),
        (NPM_SCRIPT, Shim([NODE, "--no-warnings=DEP0040", rf"{FOLDER}\a b.js"])),
        (PNPM_SCRIPT, Shim([NODE, r"C:\Users\R&D 100%\agent\cli.js"], r"C:\store\node_modules")),
        ("rem It passes on %*\nagent.exe %*", Shim(["agent.exe"])),
        ('@python "%~dp0agent.py" %*', Shim(["python", rf"{FOLDER}\agent.py"])),
    ],
)
def test_a_shim_gives_the_command_that_it_would_run(text, shim):
    assert read_shim(text.replace("\n", "\r\n"), FOLDER) == shim


@pytest.mark.parametrize(
    "text",
    [
        "",
        "%*",
        "agent.exe %1",
        "set KEY=1\nagent.exe %*",
        "cd C:\\\nagent.exe %*",
        "a & b %*",
        "%TOOL% %*",
        "login.exe %*\nagent.exe %*",
        'if "%1"=="--version" (\nold.exe %*\n)',
        "if exist old (\nold.exe %*\n) else (\nagent.exe %*\n)",
    ],
)
def test_a_file_that_does_more_is_not_guessed_at(text):
    assert read_shim(text, FOLDER) is None


def test_a_batch_file_is_known_however_its_name_ends():
    names = ["a.cmd", "a.BAT", "a.cmd. .", "a.exe", "cmd"]

    assert [is_batch_file(name) for name in names] == [True, True, True, False, False]
