from xml.etree import ElementTree

from hvti_assets.sets.attrition import flow_svg

SVG = "{http://www.w3.org/2000/svg}"


def row(reason, n_before, n_excluded, **more):
    counts = {"n_before": n_before, "n_excluded": n_excluded, "n_after": n_before - n_excluded}
    return {"rule": 1, "reason": reason, **counts, **more}


def drawn(*arguments):
    root = ElementTree.fromstring(flow_svg(*arguments).encode())
    return root, [text.text for text in root.iter(f"{SVG}text")]


def test_every_count_appears_in_order():
    attrition = [row("Under 18", 1200, 150, n_na_kept=3), row("Redo", 1050, 0, n_na_kept=0)]
    counts = {"n": 1050, "n_events": 0, "n_censored": 1048, "n_other_events": 0}
    root, texts = drawn("adults", "built.parquet", attrition, {**counts, "n_event_missing": 2})
    assert texts == [
        *["built.parquet", "n = 1,200"],
        *["Excluded (n = 150)", "Under 18", "Kept with a missing value: 3", "n = 1,050"],
        *["Excluded (n = 0)", "Redo"],
        *["adults", "n = 1,050", "Events: 0", "Censored: 1,048", "Event status missing: 2"],
    ]
    assert "adults" in root.find(f"{SVG}title").text
    assert root.get("viewBox") == f"0 0 {root.get('width')} {root.get('height')}"


def test_a_set_without_rules():
    assert drawn("all", "built", [], {"n": 0})[1] == ["built", "n = 0", "all", "n = 0"]


def test_markup_and_illegal_characters_stay_text():
    awkward = "<b>&\"'\0\x1b\ud800\uffff]]>"
    root, texts = drawn(awkward, awkward, [row(awkward, 2, 1)], {"n": 1})
    assert texts.count("<b>&\"'" + "\ufffd" * 4 + "]]>") == 3
    assert {node.tag.removeprefix(SVG) for node in root} == {
        "title",
        "desc",
        "rect",
        "text",
        "path",
    }


def test_long_text_is_wrapped_whole_and_boxes_stay_inside():
    reason = "Previous operation on the aortic valve " * 6 + "W" * 60 + "患者" * 30
    root, texts = drawn("adults", "built", [row(reason, 2, 1)], {"n": 1})
    wrapped = texts[3:-2]
    assert "".join(wrapped).replace(" ", "") == reason.replace(" ", "")
    assert max(map(len, wrapped)) < 50
    for box in root.iter(f"{SVG}rect"):
        for start, size in (("x", "width"), ("y", "height")):
            assert int(box.get(start, 0)) + int(box.get(size)) <= int(root.get(size))
