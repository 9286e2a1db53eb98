"""Tables as people save them, from the file to the steps that are learned from."""

import io
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canter import CanterError
from canter.demonstrations.memory import Budget
from canter.logs.log import TableOptions
from canter.logs.reading import read_any

ROWS = np.arange(24)
CLEAN = pd.DataFrame(
    {
        "température": 1200.25 + ROWS * 1.5,
        "mode": ["éco", "day", "day"] * 8,
        "heat": ROWS / 8 - 1,
        "profit": ROWS * -0.5,
        "shift": ROWS // 8,
    }
)
COLUMNS = {
    "observations": ["température", "mode"],
    "actions": ["heat"],
    "reward": "profit",
    "episode": "shift",
}
TEXT = CLEAN.to_csv(index=False, lineterminator="\n")
GERMAN = CLEAN.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")


def read(source, **options):
    if isinstance(source, str | bytes):
        Path("log.csv").write_bytes(source.encode() if isinstance(source, str) else source)
        source = Path("log.csv")
    options = TableOptions(**COLUMNS | options)
    return read_any(source, options, None, None, lambda behavior: Budget(behavior, 1, 0))


def assert_is_clean(log):
    steps = log.steps
    assert steps.observation[0].tolist() == CLEAN["température"].tolist()
    assert [log.columns.observations[1].labels[code] for code in steps.observation[1]] == list(
        CLEAN["mode"]
    )
    assert steps.action[0][:, 0].tolist() == CLEAN["heat"].tolist()
    assert steps.reward.tolist() == CLEAN["profit"].tolist()
    assert np.flatnonzero(steps.ended).tolist() == [7, 15, 23]


SAVED = {
    "clean": TEXT,
    "semicolons and decimal commas": GERMAN,
    "a byte-order mark": TEXT.encode("utf-8-sig"),
    "Windows' code page": GERMAN.encode("cp1252"),
    "Excel's Unicode text": TEXT.replace(",", "\t").encode("utf-16"),
    "a byte-order mark and a comment": ("# Plant 3\n" + TEXT).encode("utf-8-sig"),
    "a title": "Plant 3, week 12\n\n" + TEXT,
    "a title of a spreadsheet": "Plant 3;;;;\r\n;;;;\r\n" + GERMAN,
    "empty rows": TEXT.replace("\n", "\n\n,,,,\n"),
    "another case": TEXT.replace("heat,profit", " HEAT , Profit").replace("day", "Day ", 1),
    "decomposed accents": TEXT.replace("température", "tempe\u0301rature"),
    "a delimiter at the end": GERMAN.replace("\r\n", ";\r\n"),
    "grouped thousands": GERMAN.replace("\n12", "\n1.2"),
    "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
    "a comment of two lines": CLEAN.assign(note="open\nvalve").to_csv(index=False),
    "old line ends": TEXT.replace("\n", "\r"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_is_read_as_the_clean_one(name):
    assert_is_clean(read(SAVED[name]))


def test_excel_parquet_and_a_frame_are_read_alike():
    with pd.ExcelWriter("log.xlsx") as book:
        pd.DataFrame({"note": ["Plant 3"]}).to_excel(book, sheet_name="About")
        CLEAN.to_excel(book, sheet_name="Log", startrow=3, startcol=1)
    CLEAN.to_parquet("log.parquet")
    for source in (Path("log.xlsx"), Path("log.parquet"), CLEAN, CLEAN.set_index("shift")):
        assert_is_clean(read(source))


def test_two_sheets_with_the_columns_need_a_name():
    with pd.ExcelWriter("log.xlsx") as book:
        CLEAN.assign(heat=0.5).to_excel(book, sheet_name="May")
        CLEAN.to_excel(book, sheet_name="June")
    with pytest.raises(CanterError, match=r"May, June .* --sheet"):
        read(Path("log.xlsx"))
    assert_is_clean(read(Path("log.xlsx"), sheet="june"))


@given(st.lists(st.floats(-1e9, 1e9), min_size=24, max_size=24), st.sampled_from([",.", ";,"]))
def test_any_numbers_come_back_whole(numbers, marks):
    table = CLEAN.assign(heat=numbers).to_csv(index=False, sep=marks[0], decimal=marks[1])
    assert read(table, amounts=["heat"]).steps.action[0][:, 0].tolist() == numbers


def with_cell(column, value, **form):
    table = CLEAN.astype(object)
    table.loc[5, column] = value
    return "A title\n\n" + table.to_csv(index=False, **form)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (with_cell("heat", ""), {}, "heat has no value in row 9"),
        (with_cell("profit", "#DIV/0!"), {}, "profit has no value in row 9"),
        (with_cell("mode", "NaN"), {}, "mode has no value in row 9"),
        (with_cell("shift", ""), {}, "shift has no value in row 9"),
        (with_cell("heat", "off"), {}, "heat is .* but 'off' in row 9"),
        (with_cell("heat", "1,5"), {}, "'1,5' in row 9"),
        (with_cell("heat", -999), {}, "heat is -999 in row 9"),
        (with_cell("température", 1e6), {}, "température is 1e.06 in row 9"),
        (with_cell("profit", -99999), {}, "profit is -99999 in row 9"),
        (with_cell("mode", "Err:502"), {}, "mode has no value in row 9 .only 'Err:502'"),
        (CLEAN.assign(profit=CLEAN.profit.shift()), {}, "move the column up"),
        (CLEAN.assign(note="x").to_csv().replace("x", '"6 inch', 1), {}, "row 2 opens a quot"),
        (TEXT, {"observations": ["HEAT"]}, "named twice"),
        (TEXT, {"reward": "proft"}, "no column proft. Did you mean profit"),
        (TEXT.replace("shift", "Heat"), {"episode": None, "actions": ["HEAT"]}, "2 columns"),
        (TEXT.replace("-2.5", "-2,5"), {}, "Row 7 has 6 cells.*decimal commas"),
        (TEXT, {"bounds": {"heat": (0, 5)}}, "heat runs from -1"),
        (TEXT, {"observations": ["profit"]}, "profit is the reward"),
        (TEXT, {"terminated": "shift"}, "shift is 2 in row 18"),
        (TEXT, {"amounts": ["mode"]}, "mode has words"),
        (TEXT.splitlines()[0], {}, "no rows"),
        (b"PK\x03\x04\0\0" * 99, {}, "no text"),
        (CLEAN.assign(heat=np.where(ROWS == 3, np.inf, 0.5)), {}, "heat is inf in row 3"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_row(source, options, message):
    with pytest.raises(CanterError, match=message):
        read(source, **options)


def test_whole_numbers_are_choices_in_actions_and_amounts_in_observations_unless_told():
    table, names = CLEAN.assign(heat=ROWS % 3 * 50), {"observations": ["shift"]}
    log = read(table, **names)
    assert (log.columns.observations[0].labels, log.columns.actions[0].labels) == ((), (0, 50, 100))
    assert "a choice among 0, 50, 100. (--amounts" in log.notes[1]
    log = read(table, **names, amounts=["heat"], choices=["shift"])
    assert (log.columns.observations[0].labels, log.columns.actions[0].labels) == ((0, 1, 2), ())


def test_a_last_row_is_a_cut_unless_it_is_marked():
    steps = read(CLEAN.assign(end=ROWS == 15), terminated="end").steps
    assert np.flatnonzero(steps.terminated).tolist() == [15]
    assert np.flatnonzero(~steps.is_whole).tolist() == [7, 23]
    assert (steps.next_observation[0] - steps.observation[0])[~steps.ended].tolist() == [1.5] * 21
    assert np.flatnonzero(read(CLEAN, episode=None).steps.ended).tolist() == [23]


@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", None])
def test_time_orders_the_rows_and_its_gaps_cut(form):
    times = pd.Timestamp("2026-03-30 22:00") + pd.to_timedelta(ROWS * 2 + ROWS // 8 * 9, "h")
    table = CLEAN.assign(time=times).sample(frac=1, random_state=0)
    source = table.to_csv(index=False, date_format=form) if form else table
    assert_is_clean(read(source, episode=None, time="time"))


@pytest.mark.parametrize(
    "form", ["%H:%M", "%y/%m/%d %H:%M", "%d/%m/%y %H:%M", "%Y%m%d%H%M%S", "%d-%b-%y %H:%M:%S"]
)
def test_midnight_is_no_gap(form):
    times = pd.date_range("2026-02-10 18:00", periods=24, freq="h")
    log = read(CLEAN.assign(time=times).to_csv(date_format=form), time="time")
    assert_is_clean(log)


def test_each_episode_has_its_own_rate():
    table = pd.concat([CLEAN.assign(shift=rate, time=ROWS * rate) for rate in (1, 1.1, 5)])
    assert read(table, time="time").steps.ended.sum() == 3


def test_a_stray_number_can_be_declared_real():
    assert read(with_cell("heat", -999), outliers=["heat"]).steps.action[0].min() == -999


@pytest.mark.parametrize("values", [[0, 1, 2], [0.25, 0.5, 0.75], range(24)])
@pytest.mark.parametrize("options", [{}, {"amounts": ["heat"]}])
def test_a_code_for_a_missing_value_is_found_in_any_column_of_numbers(values, options):
    heat = np.resize(values, 24).astype(float)
    heat[5] = -9999
    with pytest.raises(CanterError, match="heat is -9999 in row 5"):
        read(CLEAN.assign(heat=heat), **options)


@pytest.mark.parametrize(
    ("role", "column", "table"),
    [
        ("time", "when", CLEAN.assign(when=pd.date_range("2026-01-01", periods=24))[::-1]),
        ("time", "Step", CLEAN.assign(Step=ROWS % 8)[::-1]),
        ("episode", "episode_id", CLEAN.assign(episode_id=ROWS // 4)),
        ("terminated", "done", CLEAN.assign(done=ROWS == 7)),
        (
            "terminated",
            "broke",
            CLEAN.assign(shift=ROWS // 6, broke=1 * np.isin(ROWS, (5, 11, 23))),
        ),
    ],
)
def test_a_column_that_would_change_the_reading_is_not_overlooked(role, column, table):
    unnamed = {"episode": None} if role == "episode" else {}
    for source in (table, table.to_csv(index=False)):
        with pytest.raises(CanterError, match=f"Give --{role} '{column}'"):
            read(source, **unnamed)
        assert len(read(source, **{role: "none"}).steps.reward) == 24


def test_unnamed_columns_that_agree_with_the_reading_are_left_alone():
    others = {"step": ROWS % 8, "done": ROWS % 8 == 7, "door": ROWS % 2, "date": "2026-01-01"}
    assert_is_clean(read(CLEAN.assign(**others, time="soon", episode=CLEAN["shift"])))


def test_typed_numbers_bytes_and_partitions_are_read_as_they_are():
    table = CLEAN.assign(key=[bytes([255, row]) for row in ROWS], hour=ROWS)
    table["heat"] = table.heat.map(Decimal)
    table["profit"] = table.profit.map(str).str.replace(".", ",")
    table[["key", *table.columns.drop("key")]].to_parquet("log", partition_cols=["hour"])
    assert_is_clean(read(Path("log")))


def test_repeated_times_are_refused():
    with pytest.raises(CanterError, match="Rows 0 and 1 have the same time"):
        read(CLEAN.assign(time=ROWS // 2), time="time")


def test_episodes_that_were_logged_side_by_side_are_parted():
    assert_is_clean(read(CLEAN.iloc[ROWS.reshape(3, 8).T.ravel()]))


def test_an_id_that_comes_back_begins_another_episode():
    assert_is_clean(read(CLEAN.assign(shift=np.repeat(["early", "late", "early"], 8))))


def test_masks_come_from_columns():
    table = CLEAN.assign(open=np.where(ROWS % 3 == 1, "no", "Yes"))
    names = {"observations": ["heat"], "actions": ["mode"]}
    masks = read(table, **names, masks={"éco": "open"}).steps.mask
    assert masks[:3].tolist() == [[True, True], [True, False], [True, True]]
    with pytest.raises(CanterError, match="Row 1 chose day, which its open forbids"):
        read(table, **names, masks={"day": "open"})


def test_a_buffer_is_refused_by_its_type():
    with pytest.raises(CanterError, match="not StringIO"):
        read(io.StringIO(TEXT))


@pytest.mark.parametrize("form", ["{}%", "{},5\u00a0%", "${}", "-{} €", "{}°C"])
def test_a_few_numbers_with_a_symbol_are_words_only_if_told(form):
    table = CLEAN.assign(heat=[form.format(own) for own in ROWS % 3 * 12]).to_csv(index=False)
    with pytest.raises(CanterError, match=r"heat has cells such as .* row 2\. Give plain numbers"):
        read(table)
    assert len(read(table, choices=["heat"]).columns.actions[0].labels) == 3


def test_a_few_words_may_begin_with_digits():
    log = read(CLEAN.assign(heat=["1st", "2nd", "3rd"] * 8))
    assert log.columns.actions[0].labels == ("1st", "2nd", "3rd")


def test_a_code_page_is_named_as_a_guess():
    polish = CLEAN.assign(mode="noc").to_csv(index=False).replace("température", "ciepło")
    with pytest.raises(CanterError, match=r"no column ciepło.* save it as CSV in UTF-8"):
        read(polish.encode("cp1250"), observations=["ciepło"])
    for encoding in ("cp1250", "utf-8", "utf-8-sig", "utf-16"):
        notes = read(polish.encode(encoding), observations=["mode"]).notes
        assert any("Western European" in note for note in notes) == (encoding == "cp1250")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("word", ["Ü", "ÅÄÖ"])
def test_a_column_full_of_accents_keeps_them(word, encoding):
    table = "a;mode;r\r\n" + "".join(f"{row},5;{word};{row}\r\n" for row in range(40))
    names = {"observations": ["mode"], "actions": ["a"], "reward": "r", "episode": None}
    assert read(table.encode(encoding), **names).columns.observations[0].labels == (word,)


def test_a_column_can_mark_cuts():
    table = CLEAN.assign(truncated=ROWS % 8 == 7)
    with pytest.raises(CanterError, match="Give --truncated 'truncated'"):
        read(table, episode=None)
    assert_is_clean(log := read(table, episode=None, truncated="truncated"))
    assert not log.steps.terminated.any()


def test_an_index_of_times_has_a_name_to_ask_for():
    table = CLEAN.set_axis(pd.date_range("2026-01-01", periods=24, freq="h"))[::-1]
    for source, name in ((table, "index"), (table.to_csv(), "column 1")):
        with pytest.raises(CanterError, match=f"Give --time '{name}'"):
            read(source)
        assert read(source, time=name, episode=None).steps.reward.tolist() == list(CLEAN.profit)


def test_episode_ids_are_told_apart_by_their_case():
    assert_is_clean(read(CLEAN.assign(shift=np.repeat(["aB", "Ab", "AB"], 8))))


def test_the_files_of_a_folder_are_not_cast_to_the_first_one():
    Path("log").mkdir()
    CLEAN[:1].astype({"heat": int}).to_parquet("log/0.parquet")
    CLEAN[1:].to_parquet("log/1.parquet")
    assert_is_clean(read(Path("log")))
    CLEAN[:1].astype({"heat": bool}).to_parquet("log/0.parquet")
    with pytest.raises(CanterError, match=r"files disagree .*heat"):
        read(Path("log"))


def test_a_choice_that_was_logged_in_float32_can_be_typed():
    log = read(CLEAN.assign(mode=np.float32([0.1, 0.2, 0.3] * 8)), choices=["mode"])
    assert log.columns.observations[1].code_of(0.2) == 1
