import pytest

from hvti_assets.sources.tabular import grid
from tests.sources.tabular.reading import Read, refused

CODED, NUMBERED = "id,age,kg\nA1,50,70\nA2,60,80\n", "id,age,kg\n1,50,70\n2,60,80\n"
NOT_DATA = [
    (CODED, "Mean,55,75", "means"),
    (CODED, "Mittelwert,55,75", "means"),
    (NUMBERED, "Moyenne,55,75", "means"),
    (CODED, "Summe,110,150", "totals"),
    (CODED, "AVERAGE:,55,75", "means"),
    (CODED, "Mean (SD),55 (7),75 (7)", "means"),
    (CODED, "Median,55,-", "means"),
    (CODED, "Mean,55,75\nStd. Dev.,7,7", "means"),
    (CODED, "Mean,55,75\nSD,7,7\nN,2,2", "means"),
    (CODED, "Mean,55,75\n95% CI,7,7", "means"),
    (NUMBERED, "Mean,55,75\nSD,7,7\nQ1,52,72\nQ3,58,78", "means"),
    (CODED, "Total,110,150\nPercent,100,100", "totals"),
    (CODED + "Ann,70,90\n", "Total,110,150\nConfidential,,", "totals"),
    (CODED, "Total (n=2),110,150", "totals"),
    (CODED, ",,\nMean of both,55,75", "means"),
    (CODED, ",,\nMin,50,70\nMax,60,80", "means"),
    (CODED, ",,\n,110,150", "totals"),
    (CODED, "Mean age,55,", "means"),
    (CODED, "Average of both,55,75", "means"),
    (CODED, "Mean,n/a,75", "means"),
    (NUMBERED, "Mean,n/a,75", "means"),
    (CODED, ",,\nConfidential,,", "footnote"),
    (CODED, ",,\nhttps://example.org/1,,", "footnote"),
    (NUMBERED, "Max,60,80", "means"),
    (NUMBERED, ",,\nKeskiarvo,55,75", "footnote"),
    (CODED, ",,\nSecret was weighed twice,,", "footnote"),
    (CODED, ",,\n,,\nNotes,,\nsecret was weighed twice,,", "footnote"),
    (CODED, ",,\nSource:,Secret clinic,", "footnote"),
    (CODED, "* secret,,", "footnote"),
    (CODED, "Note: secret,,", "footnote"),
    (NUMBERED, "Weighed by Secret,,", "footnote"),
]


def cells(text):
    lines = (line.split(",") for line in text.splitlines())
    return [[int(cell) if cell.isdigit() else cell or None for cell in line] for line in lines]


@pytest.mark.parametrize(("data", "end", "what"), NOT_DATA)
def test_a_summary_or_a_footnote_is_refused_unless_declared_text(csv, xlsx, data, end, what):
    for path in csv(f"{data}{end}\n,,\n"), xlsx(cells(data + end)):
        assert what in refused(path)
        assert "It is kept" in Read(path, types={"id": "text"}).notes


@pytest.mark.parametrize(
    "content",
    [
        CODED + ",,\nA3,70,90",
        CODED + ",,\nA3,,",
        CODED + "Max,70,90",
        CODED + "Ann Lee,,",
        CODED + ",70,90",
        NUMBERED + "3,unknown,90",
        "test,result\nSodium,140\nTotal cholesterol,5",
        "test,result\nB12,4\nT4,3\nHbA1c,5\nTotal protein,7",
        "test,low\nHbA1c,4\nTotal cholesterol,3\nSodium,135\nUrea,2",
        "test,low\n" + "Vitamin,1\nHbA1c,4\nTotal cholesterol,3\n" * 9 + "Urea,2",
        "stat,value\nmean,5\nsd,1\nmean,6\nsd,2",
        "last,first,age\nLee,Bob,50\nMean,Ann,60",
        "state,n\nOH,5\nSD,6",
        "id,state,n\n1,OH,5\n2,SD,6",
        "id,rating,n\nA1,good,5\nA2,,6\n,,\nA3,Average,6",
        "id,rating\n1,good\n2,Average",
        "note,n\nfine,1\n\nfeeling well,2",
        "note\nfine\n\nfeeling well",
    ],
)
def test_data_that_is_a_little_like_one_is_kept(csv, content):
    assert len(Read(csv(content)).table) == sum(bool(x.strip(",")) for x in content.split("\n")) - 1


@pytest.mark.parametrize("rows", range(40, 52))
def test_a_footnote_is_found_wherever_a_block_ends(xlsx, monkeypatch, rows):
    monkeypatch.setattr(grid, "BLOCK_CELLS", 10)
    data = [["id", "age"], *[[f"A{n}", n] for n in range(rows)], [], [], ["Secret was ill"]]
    assert f"footnote, on row {rows + 4}" in refused(xlsx(data))
