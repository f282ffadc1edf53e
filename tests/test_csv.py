"""One table, saved in every ordinary way, is one table."""

import csv
import datetime
import io
import json

import helpers
import keras
import numpy as np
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
    examples = read(tmp_path_factory.mktemp("csv"), text.getvalue().encode(encoding))
    sites, costs, smokers, dates, outcomes = map(list, zip(*ROWS, strict=True))
    days = [(day - datetime.date(1970, 1, 1)).days for day in dates]
    assert [feature.decoded().tolist() for feature in examples.x.features] == [days, costs, smokers]
    assert (examples.clients.tolist(), examples.y.tolist()) == (sites, outcomes)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1,x\n\nb,1O,y", r"data\.csv, line 4, column 'age': '1O' is not a number"),
        ("a,1,x\nb,,y", "line 3, column 'age': '' is a missing value"),
        ("a,NA,x\nb,2,y", "line 2, column 'age': 'NA' is a missing value"),
        ("a,1,x\nb,inf,y", "line 3, column 'age': 'inf' is not a number"),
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
        ("", "no rows below its header"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, f"site,age,outcome\n{rows}\n")


def test_columns_with_nothing_to_learn_are_left_out_aloud(tmp_path, caplog):
    rows = "".join(f"a,{n},,patient {n},{n % 2}\n" for n in range(20))
    (age,) = read(tmp_path, f"site,age,notes,id,outcome\n{rows}").x.features
    assert (
        age.name == "age"
        and "'notes' is empty" in caplog.text
        and "'id' has different" in caplog.text
    )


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
        total_rounds=80,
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
    assert train.shape[1] == 4 and (train[:, 1:].sum(1) == 1).all()


@pytest.mark.parametrize("columns", [1, 30])
def test_the_saved_model_scales_numbers_far_from_zero_as_training_does(tmp_path, columns):
    names, values = [f"n{n}" for n in range(columns)], 1e9 + np.array([1.0, 4.0, np.nan])
    encoding = Encoding(dict.fromkeys(names, (1e9 + 3, 0.5)), {})
    same = keras.Sequential([keras.Input((columns,)), keras.layers.Flatten()])
    taking_columns(same, encoding).save(tmp_path / "model.keras")
    scaled = keras.models.load_model(tmp_path / "model.keras")(dict.fromkeys(names, values))
    assert scaled.numpy().tolist() == [[x] * columns for x in (-4, 2, 0)]


@pytest.mark.parametrize("algorithm", ["fedavg", "fedadam"])
def test_the_default_rates_bear_a_wide_table(tmp_path, algorithm):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(3000, 150))
    header = ",".join([*(f"x{n}" for n in range(150)), "y"])
    path, cells = tmp_path / "wide.csv", np.column_stack([x, x[:, :20].sum(1)])
    np.savetxt(path, cells, "%.4f", ",", header=header, comments="")
    flags = {"task": "csv", "data_path": path, "label_column": "y", "num_clients": 12}
    results = helpers.train(
        tmp_path, algorithm=algorithm, total_rounds=30, partition="iid", **flags
    )
    assert helpers.summary_of(results)["test"]["loss"] < 0.25  # half of what the mean would get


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
