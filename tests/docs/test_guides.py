import difflib

import pytest

from tests.docs.guide import with_real_output
from tests.support.needs import ROOT, program


@pytest.fixture(autouse=True)
def bash():
    program("bash")


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("docs/guides/*.md")))
def test_a_guide_shows_what_its_commands_really_print(name):
    page = (ROOT / "docs/guides" / name).read_text("utf-8")
    if "$ Rscript" in page:
        program("Rscript")
    real = with_real_output(page)
    difference = "\n".join(
        difflib.unified_diff(page.splitlines(), real.splitlines(), "shown", "real", lineterm="")
    )
    assert not difference, (
        f"{difference}\n\nIf the real output is right, run `python -m tests.docs.guide "
        f"docs/guides/{name}`, and see that the text around it still holds."
    )


def test_wrong_output_is_noticed_but_another_time_or_id_is_not():
    page = "```console\n$ echo 12 rows at 09:15, 0123456789ab\n{}\n```\n"
    page = page.replace("0123456789ab", "$(printf %012x 11259375)")
    fair = page.format("12 rows at 17:40, aaaaaaaaaaaa")
    assert with_real_output(fair) == fair
    wrong = page.format("13 rows at 09:15, aaaaaaaaaaaa")
    assert with_real_output(wrong) == page.format("12 rows at 09:15, aaaaaaaaaaaa")


@pytest.mark.parametrize("command", ["false", "true  # exits 1"])
def test_an_exit_status_that_the_page_does_not_show_is_noticed(command):
    with pytest.raises(AssertionError, match="exits"):
        with_real_output(f"```console\n$ {command}\n```\n")
