import pyarrow as pa
import pytest

from hvti_assets.sources.table import Surroundings
from tests.sources.tabular.reading import Read, is_doubted, refused

PATIENTS = "Lee,Bob,50\nKim,Ann,61\nRoy,Sam,47\n"
MARKS = ["NA", '"NA"', "na", ".", ".A", "NULL", "null", "N/A", "#N/A", "NaN", "-", "?", "unknown"]
BOUNDS = [">89", ">= 90", "<1", "\u226590", "90+", "90 or older", "over 89", ">89 years"]


@pytest.mark.parametrize("age", MARKS + BOUNDS)
@pytest.mark.parametrize("name", ["Secret,Ada", "SECRET,ADA", "secret,ada"])
def test_a_missing_mark_or_a_bound_does_not_make_a_patient_a_header(csv, name, age):
    assert is_doubted(csv(f"{name},{age}\n{PATIENTS}"))


@pytest.mark.parametrize("age", ["NA", ".", "NULL", ">89"])
def test_nor_does_it_in_a_workbook(xlsx, age):
    assert is_doubted(xlsx([["Secret", "Ada", age], ["Lee", "Bob", 50]]))


@pytest.mark.parametrize("first", ["Secret,refused,NULL", "Secret,unknown,NA", "Secret,n,>89"])
def test_a_word_beside_a_mark_is_no_header(csv, first):
    assert is_doubted(csv(f"{first}\nLee,70,50\nKim,80,61\n"))


def test_recurring_categories_are_no_sign_of_a_header(csv):
    assert is_doubted(csv("Secret Ada,HIV\n" + "Lee Bob,flu\nKim Ann,copd\n" * 15))


def test_types_never_suggests_a_name_from_a_doubtful_header(csv):
    assert "header_row" in refused(csv("Secret,Rome\nLee,Oslo\n"), types={"secrte": "text"})


@pytest.mark.parametrize("header", ["Name,Given,Age", "Name,Na,Age", "Name,None,Age >89"])
def test_names_above_ages_are_a_header(csv, header):
    assert ",".join(Read(csv(f"{header}\n{PATIENTS}")).values) == header


def test_header_row_or_the_current_version_allows_any_name(csv, current):
    path, values = csv("n,<65,NULL\n3,1,2\n"), {"n": [3], "<65": [1], "NULL": [2]}
    assert Read(path).unsure_header == 1
    assert Read(path, header_row=1).values == values
    assert Read(path, earlier=current(**values)).values == values


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("a,b,a,a", ["a", "b", "a_2", "a_3"]),
        ("id,ID,Id,b", ["id", "ID_2", "Id_3", "b"]),
        ("a,a,A_2,a_2", ["a", "a_3", "A_2", "a_2_2"]),
        (",column_1,b,b", ["column_1_2", "column_1", "b", "b_2"]),
    ],
)
def test_repeated_names_are_numbered(csv, header, names):
    read = Read(csv(f"{header}\n1,2,3,4\n"))
    assert read.values == {name: [value] for value, name in enumerate(names, 1)}
    assert "Repeated column names were numbered" in read.notes


def test_types_takes_the_names_that_columns_are_given(csv, xlsx):
    types = {"column_1": "text", "A_2": "text"}
    for path in csv(",a,a\n1,2,3\n"), xlsx([[None, "a", "a"], [1, 2, 3]]):
        assert Read(path, types=types).values == {"column_1": ["1"], "a": [2], "a_2": ["3"]}
        assert "no column 'a_3', which `types` names" in refused(path, types={"a_3": "text"})


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ("Secret,Rome\nLee,Oslo\n", 1),
        ("SECRET,ADA,TOLEDO\nMarsh,Ben,East Akron\n", 1),
        ("secret,ada,toledo\nMarsh,Ben,East Akron\n", 1),
        ("SECRET,LOST_TO_FU\nMarsh,on_study\n", 1),
        ("SECRET,ROME\nLEE,NEW YORK\nKIM,OSLO\n", 1),
        ("Ann Secret,mild\n", 1),
        ("secret,ada\n", 1),
        ("SECRET,DAVID,HIV\n", 1),
        ("secret@x.org,Lee\nu1@x.org,Kim\nu2@x.org,Roy\n", 1),
        ("SECRET001\n", 1),
        ("PATIENT,SECRET\ndrug,route\nAspirin,By mouth\n", 1),
        ("Patient,Secret\nVisit,Site\nV1,Rome\nV2,Oslo\n", 1),
        ("name\nSecret, Ann\nLee, Bob\n", 2),
        ("Country,2019,2020\nChad,5,6\n", 1),
        ("Site,Beds,<65\nNorth,5,6\n", 1),
        ("Name,Type\nName,text\nAge,number\n", 1),
    ],
)
def test_a_row_that_nothing_shows_to_be_names_is_unsure(csv, current, content, row):
    read = Read(csv(content))
    assert read.unsure_header == row
    accepted = current(**read.values)
    assert Read(csv(content), earlier=accepted).unsure_header is None


def test_notes_and_refusals_give_no_name_from_an_unsure_row(csv):
    notes = Read(csv("Secret,Secret,Secret Ada\nLee,NA,x\nKim,y,z\n")).notes
    assert "'<column 2>'" in notes
    assert "'<column 2>'" in refused(csv("Secret,unknown\nLee,01/02/2024\n"))
    assert "<column 1>" in refused(csv("Secret,unknown\nLee,1\nKim,2\nTotal,3\n"))


def test_a_name_that_the_study_knows_is_a_sign(csv, current):
    path = csv("SUBJ,AETERM\nAB,SORE HEAD\nCD,RASH\n")
    assert Read(path).unsure_header == 1
    by_key = Surroundings(declared_columns=frozenset(["subj"]))
    by_table = Surroundings(parquets=(current(Subj=["x"], male=[1], NA=[140]),))
    assert Read(path, surroundings=by_key).unsure_header is None
    assert Read(path, surroundings=by_table).unsure_header is None
    assert Read(csv("Secret,Male,NA\nLee,Female,x\n"), surroundings=by_table).unsure_header == 1


def test_known_numbers_do_not_make_a_patient_a_header(csv, current):
    earlier = current(**{"id": ["x"], "1": [1], "2": [1]})
    assert is_doubted(csv("Secret,1,2\nLee,2,1\n"), earlier=earlier)


@pytest.mark.parametrize("title", [[], [["Export"]]])
def test_a_known_header_alone_gives_no_rows_of_the_known_types(csv, xlsx, current, title):
    earlier = current(Name=["x"], Age=[1.0], Seen=pa.array([1], pa.date32()))
    rows = [*title, ["Name", "Age", "Seen"]]
    for path in csv("".join(",".join(row) + "\n" for row in rows)), xlsx(rows):
        assert is_doubted(path)
        table = Read(path, earlier=earlier).table
        assert (table.num_rows, table.schema.types) == (0, [pa.string(), pa.float64(), pa.date32()])


@pytest.mark.parametrize("word", ["A", "_", "pending", "Refused", "NEGATIVE", "alive", "NOT_DONE"])
@pytest.mark.parametrize("value", ["54", "2024-01-31", "MRN12"])
def test_one_answer_in_place_of_a_value_does_not_make_a_patient_a_header(csv, word, value):
    for name in "Secret,Ada", "SECRET,ADA":
        assert is_doubted(csv(f"{name},{word}\nLee,Bob,{value}\nKim,Ann,{value}\n"))


@pytest.mark.parametrize("cell", ["1950-01", "UN-JAN-1950", "A4417", "V45.81", "55 kg"])
@pytest.mark.parametrize("value", ["54", "2024-01-31"])
def test_nor_does_one_value_in_another_form(csv, cell, value):
    assert is_doubted(csv(f"Secret,Ada,{cell}\nLee,Bob,{value}\nKim,Ann,{value}\n"))


@pytest.mark.parametrize(
    "content", ["N\n1\n", "Gene,A,B\nx,1,2\n", "Site,N\nx,1\n", "Ward,n\nx,1\n", "ID,Died\nx,1\n"]
)
def test_such_a_word_still_heads_an_ordinary_table(csv, content):
    assert Read(csv(content)).unsure_header is None
