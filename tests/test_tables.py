from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from hvti_assets.tables import Grid, as_markdown, plain

AWKWARD = st.text("ab1 _*[]()<>!&#;`|\\~-+.:/=\n", min_size=1).filter(str.strip)


@given(AWKWARD)
def test_any_text_stays_text_in_markdown(text):
    tokens = MarkdownIt("js-default", {"html": True}).parse(
        as_markdown([text, Grid(["x"], [[text]])])
    )
    paragraph, _, cell = (token.children for token in tokens if token.type == "inline")
    assert tokens[0].type == "paragraph_open"
    for children in (paragraph, cell):
        assert [(child.type, child.content) for child in children] == [
            ("text", plain(text).strip())
        ]
