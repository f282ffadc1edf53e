"""One table, saved in every ordinary way, is one table."""

import csv
import datetime
import io
import json

import helpers
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tff_fedopt import InputError
from tff_fedopt.data.features import Encoding
from tff_fedopt.data.sources import table
from tff_fedopt.models.columns import taking_columns

HEADER = ["site", "cost", "smoker", "admitted", "outcome"]
ROWS = [
    ["north", 1234.5, "yes", datetime.date(2024, 1, 31), "well"],
    ["south", -0.25, "no, never", datetime.date(2024, 2, 1), "ill"],
    ["north", 1e6, "no, never", datetime.date(1999, 12, 3), "ill"],
]
SPELLINGS = [
    lambda v: f"{v}",
    lambda v: f"{v:,.2f}",
    lambda v: f"{v:+.6E}",
    lambda v: f"{v:.2f}".replace(".", ","),
    lambda v: f"{v:_.2f}".replace(".", ",").replace("_", "."),
    lambda v: f"{v:_.2f} €".replace(".", ",").replace("_", "\u202f").replace("-", "\u2212"),
    lambda v: f"${v:,.2f}" if v > 0 else f"(${-v:,.2f})",
    lambda v: f"{100 * v:.0f}%",
    lambda v: f"{v} mg/dL",
    lambda v: f"{abs(v)}{'-' * (v < 0)}",
]


def read(tmp_path, content, **schema):
    path = tmp_path / "data.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return table.read(path, table.Schema(**{"label": "outcome", "client": "site", **schema}))


@given(
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    number=st.sampled_from(SPELLINGS),
    date=st.sampled_from(
        ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d 00:00"]
    ),
    cases=st.lists(
        st.sampled_from([str.lower, str.upper, str.title, " {} ".format]), min_size=4, max_size=4
    ),
    above=st.sampled_from(
        [[], [["Report on outcome"], []], [["Outcome", "2024", "", "", ""]], [["sep=;"]]]
    ),
    blank=st.sampled_from([[], [[]], [[""] * 5], [["  "]]]),
    trailing=st.sampled_from([[], ["", ""]]),
    order=st.permutations(range(5)),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_every_way_of_saving_reads_the_same(
    tmp_path_factory,
    separator,
    line_end,
    quoting,
    number,
    date,
    cases,
    above,
    blank,
    trailing,
    order,
    encoding,
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows(above)
    for row, case in zip([HEADER, *ROWS], cases, strict=True):
        cells = [
            number(v)
            if isinstance(v, float)
            else case(v)
            if isinstance(v, str)
            else v.strftime(date)
            for v in row
        ]
        writer.writerows([[cells[i] for i in order] + trailing, *blank])
    examples = read(
        tmp_path_factory.mktemp("csv"), text.getvalue().encode(encoding), last_year=2030
    )
    sites, costs, smokers, dates, outcomes = map(list, zip(*ROWS, strict=True))
    days = [(day - datetime.date(1970, 1, 1)).days for day in dates]
    assert [feature.decoded().tolist() for feature in examples.x.features] == [days, costs, smokers]
    assert (examples.clients.tolist(), examples.y.tolist()) == (sites, outcomes)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1,x\n\nb,1O,y", r"data\.csv, line 4, column 'age': '1O' has another unit"),
        ("a,1,x\nb,,y", "line 3, column 'age': '' is a missing value"),
        ("a,NA,x\nb,2,y", "line 2, column 'age': 'NA' is a missing value"),
        ("a,1,x\nb,inf,y", "line 3, column 'age': 'inf' is a missing value"),
        ("a,1,x\nb,1e999,y", "line 3, column 'age': '1e999' is too large"),
        ("a,1,x\n,2,y", "line 3, column 'site': '' is a missing value"),
        ('a,1,"two\nlines"\nb,2,', "line 4, column 'outcome': '' is a missing value"),
        ("a,1,x\nb,2", "line 3: 2 cells, but the header has 3"),
        ("a,1,5,x\nb,2,y", "line 2: 4 cells, but the header has 3"),
        ('a,"1,234",x\nb,2,y', "line 2, column 'age': '1,234' could be a fraction or thousands"),
        (
            'a,1.5,x\nb,"2,5",y\nb,3.5,y',
            "line 3, column 'age': '2,5' is not a number with a decimal point",
        ),
        (
            "a,01/02/2024,x\nb,03/04/2024,y",
            "line 2, column 'age': '01/02/2024' could have the day or the month first",
        ),
        ("a,13/02/2024,x\nb,02/13/2024,y", "line 3, column 'age': '02/13/2024' is not a date"),
        ("a,80 kg,x\nb,170 lb,y", "line 3, column 'age': '170 lb' has another unit"),
        ("a,80kg,x\nb,170lb,y", "line 3, column 'age': '170lb' has another unit"),
        ("a,$50,x\nb,¥3500,y", "line 3, column 'age': '¥3500' has another unit"),
        ("a,50%,x\nb,20,y", "line 3, column 'age': '20' has another unit"),
        ("a,$50,x\nb,$2k,y", "line 3, column 'age': '.2k' is not a number"),
        ("a,15/03/58,x\nb,01/01/85,y", "line 2, column 'age': '15/03/58' has a year of two"),
        ("a,15-Mar-58,x\nb,1-Jan-85,y", "line 2, column 'age': '15-Mar-58' has a year of two"),
        ("a,01.02.2024,x\nb,03.04.2024,y", "could have the day or the month first"),
        ("a,1,x\nb,2,y\nb,3,?", r"line 4, column 'outcome': '\?' is a missing value"),
        ("a,1,x\nN/A,2,y", "line 3, column 'site': 'N/A' is a missing value"),
        ('a,1,x\nb,2,"y\nb,3,x', "line 3: a quote is not closed"),
        ('a,1,"x\nb,2,y\nb,3,"x\na,4,y', "line 2: a quote is not closed"),
        ('a,1,"x\nb,2,y\nb,3,x"\na,4,y', "line 2: a quote is not closed"),
        ("", "no rows below its header"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, f"site,age,outcome\n{rows}\n")


def test_columns_with_nothing_to_learn_are_left_out_aloud(tmp_path, caplog):
    rows = "".join(f"a,{n % 7},,patient {n},{n * 37 % 101},{n % 2}\n" for n in range(20))
    (age,) = read(tmp_path, f"site,age,notes,name,PatientID,outcome\n{rows}").x.features
    assert age.name == "age"
    for notice in ("'notes' is empty", "'name' has different", "'PatientID' has a different"):
        assert notice in caplog.text


@pytest.mark.parametrize(
    ("name", "cell", "kind"),
    [
        ("patient", lambda n: 1000 + 7 * (n // 3), "numeric"),
        ("patient", lambda n: n * 37 % 101, "numeric"),
        ("patient_no", lambda n: n * 370 % 410, "numeric"),
        ("remark", lambda n: "nothing to add" if n % 3 else f"saw them {n} times", "categorical"),
    ],
    ids=["counts_up", "shuffled", "named", "free_text"],
)
def test_what_may_only_name_its_rows_is_asked_about(tmp_path, name, cell, kind):
    content = f"site,{name},outcome\n" + "".join(f"a,{cell(n)},{n % 2}\n" for n in range(90))
    with pytest.raises(InputError, match=f"column '{name}'.*--ignore_columns.*--{kind}_columns"):
        read(tmp_path, content)
    (feature,) = read(tmp_path, content, **{kind: [name]}).x.features
    assert feature.decoded().tolist() == list(map(cell, range(90)))


def test_a_count_that_starts_again_is_an_id_only_if_it_does_so_with_each_client(tmp_path):
    def rows(site):
        return "site,n,outcome\n" + "".join(f"{site(n)},{n % 30},{n % 2}\n" for n in range(90))

    assert read(tmp_path, rows(lambda n: "a")).x.features[0].name == "n"
    with pytest.raises(InputError, match="column 'n': it looks like an id"):
        read(tmp_path, rows(lambda n: n // 30))


def test_what_looks_missing_or_short_can_be_meant(tmp_path):
    content = "site,born,rate,outcome\nNA,15/03/58,Infinity,-\nEU,01/01/05,2,+\n"
    examples = read(
        tmp_path, content, categorical=["site", "outcome"], last_year=2010, fill_missing=True
    )
    born, rate = examples.x.features
    assert born.values.astype("M8[D]").astype(str).tolist() == ["1958-03-15", "2005-01-01"]
    np.testing.assert_array_equal(rate.values, [np.nan, 2])
    assert (examples.clients.tolist(), examples.y.tolist()) == (["na", "eu"], ["-", "+"])


FRAME = pd.DataFrame(ROWS, columns=HEADER).assign(cost=[1.234, -0.125, 100.0])
WRITERS = {
    "csv.gz": lambda frame, path, **options: frame.to_csv(path, index=False, **options),
    "xlsx": lambda frame, path, **options: frame.to_excel(path, index=False, **options),
    "parquet": lambda frame, path: frame.to_parquet(path, index=True),
}
DAYS = [(day - datetime.date(1970, 1, 1)).days for day in FRAME["admitted"]]


def columns_of(examples):
    return {feature.name: feature.decoded().tolist() for feature in examples.x.features}


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_as_one_file_and_as_a_file_for_each_client(tmp_path, suffix):
    frame, write, folder = FRAME.iloc[[0, 2, 1]], WRITERS[suffix], tmp_path / "sites"
    folder.mkdir()
    write(frame, tmp_path / f"all.{suffix}")
    write(frame[:2].drop(columns="site"), folder / f"north.{suffix}")
    write(frame[2:].drop(columns="site").iloc[:, ::-1], folder / f"south.{suffix}")
    for path, client in ((tmp_path / f"all.{suffix}", "site"), (folder, None)):
        examples = table.read(path, table.Schema("outcome", client))
        expected = frame[["cost", "smoker"]].to_dict("list")
        assert columns_of(examples) == expected | {"admitted": [DAYS[n] for n in frame.index]}
        assert examples.clients.tolist() == ["north", "north", "south"]
        assert examples.y.tolist() == ["well", "ill", "ill"]
    write(frame[2:].drop(columns="site").assign(outcome="?"), folder / f"west.{suffix}")
    with pytest.raises(InputError, match=rf"west\.{suffix}, line [12], column 'outcome'"):
        table.read(folder, table.Schema("outcome"))
    write(frame, folder / f"west.{suffix}")
    with pytest.raises(InputError, match=r"Only one of .* has a column 'site'"):
        table.read(folder, table.Schema("outcome"))
    (folder / f"west.{suffix}").write_text("outcome,cost")
    with pytest.raises(InputError, match=rf"west\.{suffix} cannot be"):
        table.read(folder, table.Schema("outcome"))


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_stored_numbers_are_not_read_by_the_convention_of_text(tmp_path, suffix):
    WRITERS[suffix](FRAME.assign(smoker=["0,5", "1,5", "2"]), tmp_path / f"t.{suffix}")
    for decimal in (None, ","):
        schema = table.Schema("outcome", "site", decimal=decimal)
        found = columns_of(table.read(tmp_path / f"t.{suffix}", schema))
        assert (found["cost"], found["smoker"]) == ([1.234, -0.125, 100], [0.5, 1.5, 2])


@pytest.mark.parametrize("suffix", ["csv.gz", "xlsx"])
def test_a_table_without_a_header(tmp_path, suffix):
    WRITERS[suffix](
        pd.DataFrame([[3, 0.5, 1], [4, 2.5, 0]]), tmp_path / f"t.{suffix}", header=False
    )
    with pytest.raises(InputError, match="--nocsv_header"):  # and does not take row 1 for one
        table.read(tmp_path / f"t.{suffix}", table.Schema("3"))
    examples = table.read(tmp_path / f"t.{suffix}", table.Schema("3", has_header=False))
    assert (columns_of(examples), examples.y.tolist()) == ({"1": [3, 4], "2": [0.5, 2.5]}, [1, 0])


@pytest.mark.parametrize(
    ("ignored", "kept"),
    [
        ("", ["size", "size, net", "size.1", "z"]),
        ("size", ["size, net", "z"]),
        ("size.1,z", ["size", "size, net"]),
        ("size, net", ["size", "size.1", "z"]),
        ('z,"size, net"', ["size", "size.1"]),
    ],
)
def test_repeated_names_and_a_comma_in_one(tmp_path, ignored, kept):
    path = tmp_path / "t.csv"
    path.write_text('size,size,"size, net",z,y\n' + "1,2,3,4,a\n1,2,3,4,b\n" * 20)
    flags = {"task": "csv", "data_path": path, "ignore_columns": ignored}
    scales = helpers.load_task(**flags, label_column="y").inputs["numeric_columns"]
    means = {"size": 1, "size.1": 2, "size, net": 3, "z": 4}
    assert scales == {name: (means[name], 1) for name in kept}


def test_a_repeated_label_is_not_learnt_from_its_twin(tmp_path):
    with pytest.raises(InputError, match="more than one column called 'outcome'"):
        read(tmp_path, "site,outcome,age,Outcome\na,x,1,x\n")


def test_options_settle_what_is_ambiguous(tmp_path):
    content = "site;dose;day;stage;note;outcome\na;1.234;01/02/2024;1;é;x\nb;;03/02/2024;3+;;y\n"
    with pytest.raises(InputError, match="--csv_encoding"):
        read(tmp_path, content.encode("cp1252"))
    with pytest.raises(InputError, match="Did you mean 'outcome'"):
        read(tmp_path, content, label="outcom")
    options = {
        "decimal": ",",
        "date_order": "day_first",
        "categorical": ["Stage"],
        "ignored": ["note"],
    }
    day, dose, stage = read(
        tmp_path, content.encode("cp1252"), encoding="cp1252", fill_missing=True, **options
    ).x.features
    assert np.diff(day.values) == [2]
    np.testing.assert_array_equal(dose.values, [1234, np.nan])
    assert stage.decoded().tolist() == ["1", "3+"]


@pytest.fixture
def patients(tmp_path):
    rng = np.random.default_rng(0)
    age, ward = rng.normal(60, 15, 600).round(1), rng.choice(["Médecine", "Surgery", "ICU"], 600)
    stay = 100 + age / 2 + 20 * (ward == "ICU")
    columns = {
        "": range(600),
        "id": [f"p{n}" for n in range(600)],
        "site": rng.choice(list("abcde"), 600),
        "age": age,
        "ward": ward,
    }
    for name, labels in (("stay", stay), ("long", np.where(stay > 137, "yes", "no"))):
        with (tmp_path / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(
                [[*columns, name], *zip(*columns.values(), labels, strict=True)]
            )
    return {"age": age, "ward": ward.astype(object)}, stay


@pytest.mark.parametrize("label", ["stay", "long"])
def test_the_saved_model_predicts_from_raw_columns(patients, tmp_path, label):
    columns, stay = patients
    results = helpers.train(
        tmp_path,
        task="csv",
        data_path=tmp_path / f"{label}.csv",
        client_column="site",
        label_column=label,
        total_rounds=50,
        rounds_per_eval=10,
    )
    predictions = keras.models.load_model(results / "model.keras").predict(columns, verbose=0)
    if label == "stay":
        assert np.abs(predictions[:, 0] - stay).mean() < 1
    else:
        classes = np.array(json.loads((results / "model.json").read_text())["classes"])
        assert np.mean((classes[predictions.argmax(1)] == "yes") == (stay > 137)) > 0.95


def test_scaling_is_fitted_on_training_rows_only(patients, tmp_path):
    task = helpers.load_task(
        task="csv", data_path=tmp_path / "stay.csv", client_column="site", label_column="stay"
    )
    train, test = (
        np.concatenate([split.examples(c)[0] for c in range(5)])
        for split in (task.train, task.test)
    )
    assert (train[:, 0].mean(), train[:, 0].std()) == pytest.approx((0, 1), abs=1e-5)
    assert abs(test[:, 0].mean()) > 1e-3
    assert train.shape[1] == 2  # a category takes one cell, and not one for each of its kind


@pytest.mark.parametrize("columns", [1, 30])
def test_the_saved_model_scales_numbers_far_from_zero_as_training_does(tmp_path, columns):
    names, values = [f"n{n}" for n in range(columns)], 1e9 + np.array([1.0, 4.0, np.nan, -np.inf])
    encoding = Encoding(dict.fromkeys(names, (1e9 + 3, 0.5)), {})
    same = keras.Sequential([keras.Input((columns,)), keras.layers.Flatten()])
    taking_columns(same, encoding).save(tmp_path / "model.keras")
    scaled = keras.models.load_model(tmp_path / "model.keras")(dict.fromkeys(names, values))
    assert scaled.numpy().tolist() == [[x] * columns for x in (-4, 2, 0, 0)]


@pytest.mark.parametrize("algorithm", ["fedavg", "fedadam"])
def test_the_default_rates_bear_a_wide_table_of_correlated_columns(tmp_path, algorithm):
    rng, path = np.random.default_rng(1), tmp_path / "wide.csv"
    y = rng.normal(size=1000)
    x = y[:, None] + 0.3 * rng.normal(size=(1000, 60))
    pd.DataFrame(x).add_prefix("x").assign(y=y).round(4).to_csv(path, index=False)
    flags = {"task": "csv", "data_path": path, "label_column": "y", "num_clients": 12}
    results = helpers.train(tmp_path, algorithm=algorithm, total_rounds=40, **flags)
    error = helpers.summary_of(results)["test"]["root_mean_squared_error"]
    assert error < 2 * 0.3 / np.sqrt(60)  # twice that of the columns' mean


@pytest.mark.parametrize("library", [keras, tf.keras], ids=["keras_3", "keras_2"])
def test_the_saved_model_matches_text_as_training_does(tmp_path, library):
    vocabularies = {
        "a/b": ["izmir", "new york", "new\xa0york", "москва"],
        "sum": ["ab", "ba", "a b"],
    }
    cells = {
        "a/b": ["İzmir", " NEW York\t", "new\xa0york", "МоСкВа", "newyork", "", "izmir" * 9],
        "sum": ["ab", "BA ", "a B", "a?b", "ab?", "a", "izmir"],
    }
    same = library.Sequential([library.Input((7,)), library.layers.Flatten()])
    taking_columns(same, Encoding({}, vocabularies)).save(tmp_path / "model.keras")
    found = library.models.load_model(tmp_path / "model.keras").predict(
        {name: np.array(column, object) for name, column in cells.items()}, verbose=0
    )
    ones = [[0, 4], [1, 5], [2, 6], [3], [], [], []]
    assert [np.flatnonzero(row).tolist() for row in found] == ones
