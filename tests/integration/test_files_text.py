"""Matrices in text, as people and their programs save them."""

import io
import re

import numpy as np
import pytest

from files_copy import assert_same, convert, needs_program, npy, read, refusal, saved

pytestmark = needs_program
MATRIX = np.array([[1.5, -2, 3], [4, 5, 0.25]])
ENCODINGS = ["8", "16-le", "16-be", "32-le", "32-be"]
PLAIN = "1.5,-2,3\n4,5,0.25\n"


def octave(kind, body, **sizes):
    """One variable, as Octave's save writes it."""
    keys = {"name": "m", "type": kind, **sizes}
    return "".join(f"# {key}: {value}\n" for key, value in keys.items()) + body + "\n\n"


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.strip(),
        PLAIN.replace("\n", "\r\n") + "\x1a",
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", ",\n"),
        *(PLAIN.replace(",", mark) for mark in [";", "\t", " ", "   ", "|", ", ", " ,\t", " ; "]),
        *(PLAIN.replace(",", mark).replace(".", ",") for mark in ";\t "),
        *(("\ufeff" + PLAIN).encode(f"utf-{code}") for code in ENCODINGS),
        ("Größe,b,c\n" + PLAIN).encode("latin-1"),
        '"1,5","-2",3\n4,5,"0,25"\n',
        "+15e-1,\u22122,3.\n4,.5D+1,2.5E\u221201\n",
        "\n# a; b\n1.5,-2,3 # it's 3\"\n,,,\n  \n4,5,0.25\n\n",
        "sep=;\n1,5;-2;3\n4;5;0,25\n",
        "Weights; layer 1\n\nx1,x2,x3\n" + PLAIN,
        "Weights, first layer\n" + PLAIN,
        'Title,,\n"a, ""b""","two\nlines",c\n' + PLAIN,
        "2024 results\n" + PLAIN,
        "top,2nd,3rd\n" + PLAIN,
        "a,missing,c\n" + PLAIN,
        "a,b,c\n1.5,-2,3\n,,\n4,5,0.25\n,,\n",
        "# run 7\n1.5 -2 3\n#0 0 0\n4 5 0.25\n# end\n",
        "1.5 -2 3\n# checked\n4 5 0.25\n",
        "# shape: (2, 3)\n" + PLAIN,
        octave("matrix", " 1.5 -2 3\n 4 5 0.25\n", rows=2, columns=3),
        "\t1.5,-2,3\n\t4,5,0.25\n",
        "Unnamed: 0,a,b,c\n0,1.5,-2,3\n1,4,5,0.25\n",
        '"1.5","-2","3"\n"4","5","0.25"\n',
        "time,length,mass\ns,mm,kg\n" + PLAIN,
        "*********\nWeights\n*********\n" + PLAIN,
        "a b c\n--- --- ---\n" + PLAIN.replace(",", " "),
        "|a|b|c|\n|:--|---|--:|\n|1.5|-2|3|\n|4|5|0.25|\n",
        "a,b,c,\n" + PLAIN.replace("\n", ",\n"),
        "Run 7\n1.5 -2 3\n4 5 0.25\n",
        ",0,1,2\n0,1.5,-2,3\n1,4,5,0.25\n",
        "#,a,b,c\n1,1.5,-2,3\n2,4,5,0.25\n",
        ",a,b,c\nx,1.5,-2,3\ny,4,5,0.25\n",
        '"","V1","V2","V3"\n"1",1.5,-2,3\n"2",4,5,0.25\n',
        '"V1" "V2" "V3"\n"1" 1.5 -2 3\n"2" 4 5 0.25\n',
        ",,,\n,1.5,-2,3\n,4,5,0.25\n",
        saved(np.savetxt, MATRIX, header="a b c"),
    ],
)
def test_forms_of_one_matrix(text):
    assert_same(read(text), MATRIX)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7", [[7]]),
        ('2 ""', [[2]]),
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("0,1\n2,3\n", [[0, 1], [2, 3]]),
        ("0,1,2\n3,4,5\n", [[0, 1, 2], [3, 4, 5]]),
        ("0 1\n0.5 0.5\n", [[0, 1], [0.5, 0.5]]),
        ("1 2 3\n4.5 5 6\n7 8 9.5\n", [[1, 2, 3], [4.5, 5, 6], [7, 8, 9.5]]),
        ("1,2,3\n4.5,5,6\n7,8,9.5\n", [[1, 2, 3], [4.5, 5, 6], [7, 8, 9.5]]),
        ("1.5,2.5\n,\n4.5,5.5\n", [[1.5, 2.5], [4.5, 5.5]]),
        ("0\n1\n1.5\n", [[0], [1], [1.5]]),
        ("0,1\n0.5,1\n2,3\n", [[0, 1], [0.5, 1], [2, 3]]),
        ("t,x\n0.5,7\n1.5,8\n", [[0.5, 7], [1.5, 8]]),
        ("1\u00a0,\u00a02\n", [[1, 2]]),
        ("0,1\n-1,0\n", [[0, 1], [-1, 0]]),
        ("1,2,3\n4,5.5,6\n", [[1, 2, 3], [4, 5.5, 6]]),
        ("1,2,3\n2,4,6\n3,6,9.5\n", [[1, 2, 3], [2, 4, 6], [3, 6, 9.5]]),
        ("2000 2001\n2002 2003\n", [[2000, 2001], [2002, 2003]]),
        ("a,b\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        (",a,b\n0,1,5\n1,2,6\n", [[1, 5], [2, 6]]),
        ('"1,5","2,5"\n3,4\n', [[1.5, 2.5], [3, 4]]),
        ("-1.234.567,5;+1.000\n", [[-1234567.5, 1000]]),
        (octave("matrix", " 1 5\n 2 6\n", rows=2, columns=2), [[1, 5], [2, 6]]),
        (octave("scalar", "7"), [[7]]),
        ("x\n1\n2\n", [[1], [2]]),
        ('"x"\n"1" 1.5\n"2" 2\n', [[1.5], [2]]),
        ("#note!\n#X Y\n#//\n1 2\n#TODO\n", [[1, 2]]),
        ("nan,-inf\nInfinity,NaN\n", [[np.nan, -np.inf], [np.inf, np.nan]]),
        ("1,234;0,5\n", [[1.234, 0.5]]),
        ('"1,234.5","2,000"\n', [[1234.5, 2000]]),
        ("1.234,5;2.000\n", [[1234.5, 2000]]),
        ("a,b\n1,234\n", [[1, 234]]),
    ],
)
def test_values(text, expected):
    assert_same(read(text), expected)


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("1,234;5\n", 'line 1: "1,234" may have', {"decimal": "comma"}, [[1.234, 5]]),
        ('5,"1,234"\n', 'line 1: "1,234" may have', {"decimal": "point"}, [[5, 1234]]),
        ("1.234;5\n", 'line 1: "1.234" may have', {"decimal": ","}, [[1234, 5]]),
        ("1,234\n", '"1,234" may be one number', {"delimiter": ","}, [[1, 234]]),
        ("1,234\n", "for thousands", {"delimiter": "tab", "decimal": "."}, [[1234]]),
        ("1,5\n2,05\n", 'line 2: "2,05" may be', {"decimal": ","}, [[1.5], [2.05]]),
        ("Wert\n1,5\n", '"1,5" may be one', {"decimal": ","}, [[1.5]]),
        ("1,5\n3\n", '"1,5" may be one', {"decimal": ","}, [[1.5], [3]]),
        ("-0,5\n1,5\n", "may be one", {"decimal": ","}, [[-0.5], [1.5]]),
        ("1,5E-03\n", "may be one", {"decimal": ","}, [[0.0015]]),
        ("0,1\n1.5,2\n", "line 1 may be a header", {"skip_rows": 1}, [[1.5, 2]]),
        ("0,1,2\n7,8,9\n", "line 1 may be a header", {"skip_rows": 1}, [[7, 8, 9]]),
        ("V1 V2\n1 5 6\n2 7 8\n", "may be an index", {"skip_columns": 1}, [[5, 6], [7, 8]]),
        ("1 234,5\n", '"1 234,5" may be one', {"delimiter": "space"}, [[1, 234.5]]),
        ("x,2\n3,4\n", 'line 1, column 1: "x" is not', {"skip_rows": 1}, [[3, 4]]),
        ("1st,2nd\n3,4\n", "for a header give --skip-rows 1", {"skip_rows": 1}, [[3, 4]]),
        ("Title\nid,v\na,1\n", "--skip-columns 1", {"skip_columns": 1}, [[1]]),
        ("a,1\nb,2\n", "--skip-columns 1", {"skip_columns": 1}, [[1], [2]]),
        ("0,1\n.5,.5\n", "line 1 may be a header", {"skip_rows": 0}, [[0, 1], [0.5, 0.5]]),
        (",7\n0,2\n", "empty cell", {"skip_rows": 1, "skip_columns": 1}, [[2]]),
        ("a\n0 5\n1 6\n", "may be an index", {"skip_columns": 1}, [[5], [6]]),
        ("x,y\nmm,mm\n1,2\n", "for a header give --skip-rows 2", {"skip_rows": 2}, [[1, 2]]),
        (
            ",2020Q1,2020Q2\n0,1,2\n",
            "for a header over an index give --skip-rows 1 --skip-columns 1",
            {"skip_rows": 1, "skip_columns": 1},
            [[1, 2]],
        ),
    ],
)
def test_doubt_is_refused_and_a_flag_settles_it(text, message, options, expected):
    assert message in refusal(text)
    assert_same(read(text, **options), expected)


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (",,a,b,c\n0,0,1.5,-2,3.0\n0,1,4.0,5,0.25\n", 2),
        (",Unnamed: 0,a,b,c\n0,0,1.5,-2,3\n1,1,4,5,0.25\n", 2),
        (",id,a,b,c\n0,0,1.5,-2,3\n1,1,4,5,0.25\n", 2),
        ("id,a,b,c\n0,1.5,-2,3.0\n1,4.0,5,0.25\n", 1),
        ("ID,a,b,c\n907,1.5,-2,3\n15,4,5,0.25\n", 1),
        ("id,a,b,c\n7.5,1.5,-2,3\n2.0,4,5,0.25\n", 1),
        ("key,a,b,c\n0.0,1.5,-2,3\n1.0,4,5,0.25\n", 1),
        *(
            (saved(np.savetxt, np.c_[[9, 4], MATRIX], header="id,a,b,c", delimiter=mark), 1)
            for mark in ", "
        ),
        ("g,i,a,b,c\n0,0,1.5,-2,3\n0,1,4,5,0.25\n", 2),
        ("g,i,a,b,c\n10,5,1.5,-2,3\n10,8,4,5,0.25\n", 2),
        ('"1" 1.5 -2 3\n"2" 4 5 0.25\n', 1),
        ('"70",1.5,-2,3\n"12",4,5,0.25\n', 1),
        ("year;a;b;c\n2019;1,5;-2;3\n2020;4;5;0,25\n", 1),
        ("# step a b c\n1 1.5 -2 3\n2 4 5 0.25\n", 1),
        ("step no a b c\n1 1.5 -2 3\n2 4 5 0.25\n", 1),
        ("n,a,b,c\n,mm,kg,s\n7,1.5,-2,3\n3,4,5,0.25\n", 1),
    ],
)
def test_a_possible_index_is_refused(text, columns):
    assert f"give --skip-columns {columns} if" in refusal(text)
    assert_same(read(text, skip_columns=columns), MATRIX)
    assert read(text, skip_columns=0).shape == (2, 3 + columns)


def test_an_index_may_have_gaps_and_a_skipped_header():
    assert "--skip-columns 1" in refusal("n,a\n3,0.5\n7,1.5\n20,0.5\n")
    assert "--skip-columns 1" in refusal("n,2019\n0,5\n1,7\n", skip_rows=1)


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ('"1","2","3"', MATRIX),
        ('"0.1","7","3"', MATRIX),
        ("0,1,2", MATRIX),
        ("1990,2000,2010", [[7, 8, 9]]),
        ("2019,2020", [[7, 8]]),
        ("0", [[1.5]]),
    ],
)
def test_a_possible_header_of_numbers_is_refused(header, rows):
    text = header.encode() + b"\n" + saved(np.savetxt, rows, fmt="%g", delimiter=",")
    assert "line 1 may be a header of numbers; give --skip-rows 1" in refusal(text)
    assert_same(read(text, skip_rows=1), rows)
    assert len(read(text, skip_rows=0)) == len(rows) + 1


@pytest.mark.parametrize(
    ("text", "message", "skip_rows", "shape"),
    [
        (
            octave("sparse matrix", "3 1 9\n1 2 5\n2 3 7\n", nnz=3, rows=3, columns=3),
            "line 2 declares something else",
            5,
            (3, 3),
        ),
        (octave("diagonal matrix", "1\n1\n", rows=2, columns=2), "line 2 declares", 4, (2, 1)),
        (octave("double_range", "1 9 2\n"), "line 2 declares", 2, (1, 3)),
        (octave("matrix", "1 2\n", rows=2, columns=2), "line 3 declares", 4, (1, 2)),
        (octave("matrix", "1 2\n", rows=1, columns=2) * 2, "line 3 declares", 4, (2, 2)),
        (octave("scalar", "1") * 2, "line 5 may start another matrix", 2, (2, 1)),
        ("# shape: (2, 1, 2)\n1 2\n3 4\n", "line 1 declares", 1, (2, 2)),
        ("# A\n1 2\n# B\n3 4\n", "line 3 may start another matrix", 1, (2, 2)),
        ("a,b\n1.5,2.0\n,\n3.0,4.0\n", "line 3 may be a row of missing values", 1, (2, 2)),
        ("a\tb\n\t\n3.0\t4.0\n", "line 2 may be a row of missing values", 2, (1, 2)),
    ],
)
def test_a_skipped_line_that_may_matter_is_refused(text, message, skip_rows, shape):
    assert message in refusal(text)
    flags = [f"--skip-rows {skip_rows}"] if "missing" in message else []
    assert re.findall(r"--\S+ \S+", refusal(text)) == flags
    assert read(text, skip_rows=skip_rows).shape == shape


@pytest.mark.parametrize("first", [(1, 1), (1, 2), (1, 3), (2, 2), (2, 3)])
@pytest.mark.parametrize("second", [(1, 1), (1, 2), (2, 2)])
def test_no_flag_is_offered_for_two_variables(first, second):
    text = "".join(
        octave("matrix", (" 7" * columns + "\n") * rows, rows=rows, columns=columns)
        for rows, columns in (first, second)
    )
    assert "--" not in refusal(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b\n# c\n", "no rows of numbers"),
        ("1,2\r\n\r\n3,4,5\r\n", "line 3 has 3 cells, but line 1 has 2"),
        ("1,2,3\n4,5", "truncated"),
        ("1,2,3\n4,,6\n", 'line 2, column 2: "" is an empty cell'),
        ("1\t2\t3\n4\t\t6\n", "line 2, column 2"),
        ('1\n""\n3\n', "line 2, column 1"),
        ("1,2\n#N/A,4\n", 'line 2, column 1: "#N/A"'),
        *(
            (f"1;2\n{error};4\n", "line 2, column 1")
            for error in ["#WERT!", "#NV", "#¡VALOR!", "#N/D", "#NOM?", "#ДЕЛ/0!", "#CALC!"]
        ),
        ("NA,NA\n1,2\n", 'line 1, column 1: "NA"'),
        ("ERR,ERR\n1,2\n", 'line 1, column 1: "ERR"'),
        ("x,y\nERR,ERR\n1,2\n", 'line 2, column 1: "ERR"'),
        ("x,y\nERR,NA\n1,2\n", 'line 2, column 1: "ERR"'),
        ("x\nNaT\n1\n", 'line 2, column 1: "NaT"'),
        ("NaN%\n1\n", 'line 1, column 1: "NaN%"'),
        ("******\n1.0\n", 'line 1, column 1: "******"'),
        ("x y\n******** ****\n1.0 2.0\n", 'line 2, column 1: "********"'),
        ("1O\n2\n", 'line 1, column 1: "1O"'),
        ("O.5\n2\n", 'line 1, column 1: "O.5"'),
        ("1,2\n0x10,4\n", '"0x10" is not'),
        ("1,2\n3,4e", '"4e" is not'),
        *(
            (f"0.5;1\n{cell};1\n", "line 2, column 1")
            for cell in ["1,23", "0,123", "1234,567", "1.5,000", "1e1,000", "nan(1)", "--1", "."]
        ),
        (PLAIN.encode("utf-16-le"), "UTF-16 without a byte order mark"),
        (PLAIN.encode("utf-16-be"), "UTF-16 without a byte order mark"),
        ("true,missing,c\n1,2,3\n", 'line 1, column 1: "true"'),
        ("USD 5.50,USD 6.25\n1,2\n", 'line 1, column 1: "USD 5.50"'),
        ("a,b,c\nERR,,\n1,2,3\n", 'line 2, column 1: "ERR"'),
        ("1;2\n3.5,4\n", 'line 1, column 1: "1;2"'),
        ("1\t\t3\n4\t\t6\n", "line 1, column 2"),
        ("1,00\x1b\n", '"00\\x1b" is not'),
        ("1e999\n", "too large"),
        ("1.5;1,234\n", "decimal mark"),
        ("a,b\n1,5,2,5\n", "line 1 is not as wide as line 2"),
        ('1,2\n"3,4\n', "line 2: a quote is never closed"),
        ("1,2\n3,\x1b[2J\n", "\\x1b[2J"),
        ("1\u00a0234\n", "is not a number"),
        (PLAIN.encode("utf-16")[:-1], "truncated"),
    ],
)
def test_refusals(text, message):
    assert message in refusal(text)


@pytest.mark.parametrize(
    "cell",
    ["5 kg", "1.#INF", "-1.#IND", "-nan(ind)", "$5 each", "0xFF", "∞", "missing", "\uff11\uff15"],
)
@pytest.mark.parametrize("text", ["{0}\n3\n", "{0},{0}\n3,4\n", "{0},2\n3,4\n", "{0},2\n3,4,5\n"])
def test_a_first_row_of_odd_values_is_no_header(cell, text):
    assert f'line 1, column 1: "{cell}" is not' in refusal(text.format(cell), delimiter=",")


@pytest.mark.parametrize(
    ("text", "options", "place"),
    [
        (",a,b\n0,1.5,\n1,3,\n", {}, "line 2, column 3"),
        (",0,1\n0,1.5,\n1,3,\n", {}, "line 2, column 3"),
        ("\ta\tb\nx\t1.5\t2\ny\t3\t\n", {}, "line 3, column 3"),
        ("a,b\n1.5,\n3,\n", {}, "line 2, column 2"),
        ("1,2\n3,\n", {}, "line 2, column 2"),
        ("id,a,b\nx,1,\ny,3,\n", {"skip_columns": 1}, "line 2, column 3"),
        ("id,a,b\nx,1,\ny,3,4\n", {"skip_columns": 1}, "line 2, column 3"),
        ("id,a,b\nx,,\ny,3,4\n", {"skip_columns": 1}, "line 2, column 2"),
    ],
)
def test_an_empty_last_cell_is_named(text, options, place):
    message = refusal(text, **options)
    assert f'{place}: "" is an empty cell' in message
    assert "--skip" not in message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,NA,NA\ny,3,4\n", 'line 1, column 2: "NA"'),
        ("1,a\n7,3\n", 'line 1, column 2: "a"'),
        ("x,ERR,ERR\ny,3,4\n", 'line 1, column 2: "ERR"'),
        ("x,,\ny,3,4\n", "line 1 is not as wide as line 2"),
        ("x,1,2\ny,3", "line 2 has 2 cells, but line 1 has 3"),
    ],
)
def test_a_label_makes_no_title_of_its_row(text, message):
    assert message in refusal(text, skip_columns=1)


@pytest.mark.parametrize("heading", ["Title\n", "Title,,\nid,a,b\n", "id,a,b\n,mm,kg\n"])
def test_titles_stand_over_labels(heading):
    assert_same(read(heading + "x,1,2\ny,3,4\n", skip_columns=1), [[1, 2], [3, 4]])


@pytest.mark.parametrize("flag", ["delimiter", "decimal", "skip-rows", "skip-columns"])
def test_bad_flag(flag):
    assert f"--{flag} takes" in refusal("1", **{flag: "-1"})


@pytest.mark.parametrize(("sep", "decimal"), [(",", "."), (";", ","), ("\t", ".")])
@pytest.mark.parametrize("labels", [{}, {"index": ["x", "y"], "columns": ["a", "b", "c"]}])
def test_pandas(sep, decimal, labels):
    frame = pytest.importorskip("pandas").DataFrame(MATRIX, **labels)
    assert_same(read(frame.to_csv(sep=sep, decimal=decimal)), MATRIX)
    bare = frame.to_csv(sep=sep, decimal=decimal, index=False)
    if labels:
        assert_same(read(bare), MATRIX)
    else:
        assert "--skip-rows 1" in refusal(bare)


@pytest.mark.parametrize("options", [{}, {"skip_columns": 1}])
@pytest.mark.parametrize("top", ["x,x,y", "0,1,2"])
def test_a_second_header_of_numbers_over_an_index_is_refused(top, options):
    text = f",{top}\n,7,8,7\n0,1.5,-2,3\n1,4,5,0.25\n"
    assert "--skip-rows" in refusal(text, **options)
    assert_same(read(text, skip_rows=2, skip_columns=1), MATRIX)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int32", "int8", "uint8"])
@pytest.mark.parametrize("kind", ["csv", "tsv", "txt"])
def test_any_bits_round_trip(dtype, kind):
    array = np.frombuffer(np.random.default_rng(1).bytes(8000), dtype).reshape(-1, 10)
    assert_same(read(convert(npy(array), format=kind), dtype=dtype), array, dtype)


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 234], [5, 678]],
        [[0, 1], [0.5, -1]],
        [[0, 1], [0.5, 1]],
        [[0, 1, 2], [7, 8, 9]],
        [[1, 0.05]],
        [[-0.0, 5]],
        [[2019, 2020], [1, 2]],
        [[1, 2, 3], [0.5, 1, 1], [1e20, 1, 1]],
        [[0], [np.nan]],
    ],
)
@pytest.mark.parametrize("kind", ["csv", "txt"])
def test_written_text_is_not_in_doubt(rows, kind):
    assert_same(read(convert(npy(rows), format=kind)), rows)


def test_written_text_is_plain():
    assert convert(npy(np.float32([[[0.1, 58]], [[-0.0, 1e20]]])), format="csv") == (
        b"0.1,58\n\n-0,1e+20\n"
    )


COMPLEX = np.array([[1.5, -2j], [3e-5 - 4e20j, 5]])


@pytest.mark.parametrize(
    "text",
    [
        saved(np.savetxt, COMPLEX),
        saved(np.savetxt, COMPLEX, delimiter=",", header="a,b"),
        ",0,1\n0,(1.5+0j),-2j\n1,(3e-05-4e+20j),(5+0j)\n",
        '"V1";"V2"\n1,5+0i;0-2i\n3e-05-4e+20i;5+0i\n',
        "1.5,-2i\n3E-5-4D+20i,5\n",
    ],
)
def test_forms_of_a_complex_matrix(text):
    assert_same(read(text), COMPLEX, "c16")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 +2j\n3 -4j\n", "may be one number or two"),
        ("1,2\n3,1+1e999j\n", "too large"),
        ("n,z\n0,1+2j\n1,3j\n2,4j\n", "may be an index"),
        *((f"1,2\n3,{cell}\n", "not a number") for cell in ["(4)", "(4j", "1+j", "1+2+3j", "j"]),
    ],
)
def test_what_is_not_a_complex_matrix(text, message):
    assert message in refusal(text)


def test_real_parts_that_count_up_are_no_index():
    assert_same(read("a,b\n0+1j,5\n1+1j,6\n2+1j,8\n"), [[1j, 5], [1 + 1j, 6], [2 + 1j, 8]], "c16")


@pytest.mark.parametrize(("code", "dtype"), [("c8", "c64"), ("c16", "c128")])
@pytest.mark.parametrize(("form", "delimiter"), [("csv", ","), ("txt", None)])
def test_complex_text_is_read_back_by_us_and_by_numpy(code, dtype, form, delimiter):
    odd = [complex(np.inf, -np.inf), complex(1, np.nan), -1 / 3e30 - 1j / 7e30]
    array = np.array([[0, 1, 2], odd], code)
    text = convert(npy(array), format=form)
    for back in (read(text, dtype=dtype), np.loadtxt(io.BytesIO(text), code, delimiter=delimiter)):
        assert back.tobytes() == array.tobytes()
