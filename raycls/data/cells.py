"""A table's column as ids, numbers or times. What can be read in two ways is refused, with its line."""

import warnings

import numpy as np
import pandas as pd
from pandas.api import types
from pandas.tseries.api import guess_datetime_format

from raycls.data.tables import Table
from raycls.data.text import NUMBER
from raycls.errors import RayclsError

_MISSING = ["", "na", "n/a", "nan", "nat", "null", "none", "\\n"]
_EXPONENT_FORM = r"[0-9]\.[0-9]{7,}e\+[0-9]{2,3}"
_DECIMAL_COMMA = r"^([+-]?[0-9]+),([0-9]{1,2})$"
"""Three digits after the comma could be thousands."""
_NAMED_MONTH = r"(?=.*[0-9]{4}).*(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*"


def as_text(column: pd.Series) -> pd.Series:
    """Trimmed text, empty where a value is missing."""
    try:
        return column.astype("string[pyarrow]").fillna("").str.strip()
    except UnicodeDecodeError:
        raise RayclsError(f"Column {column.name + 1} holds bytes that are not text. Convert or remove it.") from None


def as_ids(table: Table, position: int) -> pd.Series:
    """Text stays as it is. Floats, which is how MATLAB and pandas with gaps hold ids, become whole numbers."""
    column = table.cells[position]
    if column.dtype == object or isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object).map(_whole_as_text, na_action="ignore")
    if types.is_float_dtype(column):
        precision = np.finfo(getattr(column.dtype, "numpy_dtype", column.dtype)).nmant + 1
        return _whole_ids(table, column.astype(float), 2**precision)
    text = as_text(column)
    if len(text) and text.str.fullmatch(_EXPONENT_FORM).all():
        digits = text.iloc[0].index("e") - 1
        return _whole_ids(table, text.astype(float), min(10**digits, 2**53))
    _refuse(table, text, text.str.contains(r"[\n\x00]"), "is no id: it holds a line break or a NUL.")
    return text


def _whole_as_text(value: object) -> object:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return value if isinstance(value, float | bytes) else str(value)


def _whole_ids(table: Table, numbers: pd.Series, exact_below: int) -> pd.Series:
    unsound = numbers.notna() & ((numbers.abs() >= exact_below) | (numbers != numbers.round()))
    _refuse(table, numbers, unsound, "is a fraction or has lost digits. Store ids as text or as integers.")
    return as_text(numbers.astype("Int64"))


def as_numbers(table: Table, position: int, flag: str) -> pd.Series:
    """Finite floats, and NaN where a value is missing."""
    column = table.cells[position]
    if types.is_bool_dtype(column) or types.is_integer_dtype(column):
        return column.astype("Float64").astype(float)
    text = _present(column)
    fix = f"Correct it, or pass {flag} none."
    if not text.str.contains(r"\.").all():  # what writes 3 or 2,5 would not write one as 1.000
        _refuse(table, text, text.str.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{2}0"), f"could be in thousands. {fix}")
    plain = text.str.replace(_DECIMAL_COMMA, r"\1.\2", regex=True)
    numbers = plain.where(plain.str.fullmatch(NUMBER), "inf").astype("float64[pyarrow]").astype(float)
    _refuse(table, text, np.isinf(numbers), f"is not a plain number. {fix}")
    return numbers.reindex(column.index)


def as_times(table: Table, position: int, pattern: str | None) -> pd.Series:
    """Numbers as they are, since only their order matters, and dates as Unix seconds."""
    text = _present(table.cells[position])
    if pattern is None and text.str.fullmatch(NUMBER).sum() * 2 >= len(text):
        return as_numbers(table, position, "--time-column")
    readings = [_dates(table, text, form) for form in ([pattern] if pattern else _date_forms(text))]
    best = max(readings, key=pd.Series.count)
    fix = "Give the dates' form with --time-format, such as %d/%m/%Y, or pass --time-column none."
    _refuse(table, text, best.isna(), f"is not a date in the expected form. {fix}")
    for other in readings:
        if other.notna().all():
            _refuse(table, text, other != best, f"could have the day or the month first. {fix}")
    return (best - pd.Timestamp(0, tz="UTC")).dt.total_seconds().reindex(table.cells.index)


def _date_forms(text: pd.Series) -> list[str]:
    if text.str.match(r"[0-9]{4}[-/.]").iloc[0]:
        return ["ISO8601"]
    if text.str.lower().str.fullmatch(_NAMED_MONTH).all():
        return ["mixed"]
    with warnings.catch_warnings(action="ignore"):  # pandas warns when a date fits only the other order
        guesses = [guess_datetime_format(text.iloc[0], dayfirst=dayfirst) for dayfirst in (True, False)]
    return [guess or "ISO8601" for guess in guesses]


def _dates(table: Table, text: pd.Series, form: str) -> pd.Series:
    try:
        return pd.to_datetime(text, format=form, utc=True, errors="coerce")
    except ValueError as error:
        raise table.error(text.index[0], f"cannot read dates as {form!r}: {error}") from None


def _present(column: pd.Series) -> pd.Series:
    text = as_text(column)
    return text[~text.str.lower().isin(_MISSING)]


def _refuse(table: Table, column: pd.Series, is_bad: pd.Series, problem: str) -> None:
    if is_bad.any():
        first = is_bad.to_numpy(bool).argmax()
        raise table.error(column.index[first], f"{str(column.iloc[first])[:60]!r} {problem}")
