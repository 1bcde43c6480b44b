"""The parsing of dates and times in their usual spellings. The order of the day and the month is never guessed."""

from __future__ import annotations

import itertools
import re
import warnings
from collections.abc import Hashable
from typing import NoReturn

import numpy as np
import pandas as pd

from smc.errors import DataError, warn

_YEAR_LAST = r"^(\d\d?)[-/. ] ?(\d\d?)[-/. ] ?(\d{4}|\d\d)\b"
# A date may come after a weekday or the hour, or before a T.
_EMBEDDED_DATE = r"^(?:(.*?),? )??(\d\d?[-/.]\d\d?[-/.]\d{2,4})(?:T|\b)"
# A date must have a year, or the parser would complete it from today's date.
_HAS_YEAR = r"(?i)\d{4}|\d[-/ ]*[a-z]{3,9}[-/ ,.]+\d\d\b"
_ZONE = r":\d\d(?:[.,]\d+)? ?(?:[AaPp][Mm] ?)?(?:Z|UTC|GMT|[-+]\d\d:?(?:\d\d)?)"
_ABBREVIATION = r":.* ([A-Z]{3,4})$"
_RESPELT = {r"(:\d\d),(\d)": r"\1.\2", r" ?(UTC|GMT) ?([-+])": r"\2", r"(:\d\d ?[-+])(\d(:\d\d)?)$": r"\g<1>0\2"}
_PACKED = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# A field of a packed time counts up to its last value, and then jumps to the next multiple of its modulus.
_FIELDS = {(100, 12): "%y%m", (100, 31): "%y%m%d", (100, 24): "%y%m%d%H", (100, 60): "%H%M%S", (1000, 366): "%Y%j"}


def look_like_dates(text: pd.Series) -> bool:
    return bool(len(text) and text.str.match(rf"\d{{4}}[-/]\d|{_YEAR_LAST}").all())


def unpacked(numbers: pd.Series) -> pd.Series:
    """Return whole numbers such as 20240131 as dates, and any other numbers as they are.

    As numbers, such dates would leap at each month's end.
    """
    if numbers.dtype.kind != "i":
        return numbers
    n_digits = len(str(numbers.min()))
    if n_digits in _PACKED:
        years = numbers // 10 ** (n_digits - 4)
        if years.between(1800, 2100).all() and (n_digits in (8, 12, 14) or (numbers // 100).nunique() > 1):
            dates = pd.to_datetime(numbers.astype(str), format=_PACKED[n_digits], errors="coerce")
            return numbers if dates.isna().any() else dates
    return numbers


def warn_if_packed(numbers: pd.Series, name: Hashable) -> None:
    """Warn of times that seem to be packed into numbers, as 101559 and 101600 are. They may yet be plain numbers."""
    times = np.unique(numbers)
    gaps = np.diff(times)
    for scale, ((modulus, last), form) in itertools.product(10 ** np.arange(8), _FIELDS.items()):
        carries = np.diff(times // (scale * modulus)) > 0
        if times[-1] < 10 * scale * modulus or carries.all() or not carries.any():
            continue
        jump, usual = (modulus - last) * scale, np.median(gaps[~carries])
        is_in_range = (times // scale % modulus <= last).all()
        if is_in_range and usual < jump and jump <= gaps[carries].min() <= jump + 2 * usual + 3 * scale:
            before, after = times[np.argmax(carries) :][:2]
            warn(
                f"Column {name!r} goes from {before} to {after}, as a clock time or a date does if it is packed into a "
                f"number. It was read as plain numbers. If it is packed, give its form, such as date_format={form!r}."
            )
            return


def parse_times(
    text: pd.Series, name: Hashable, day_first: bool | None, date_format: str | None, zone: str | None
) -> pd.Series:
    """Parse text as dates, in UTC if they have offsets, or as durations if it holds only times of day.

    The index of `text` holds the line numbers, for messages.
    """
    given = text
    if date_format is not None and re.fullmatch(r"(%[ymdHMS])+(\.%f)?", date_format):
        text = _with_leading_zeros(text, date_format)
    if date_format is None and text.str.match(r"-?\d+ days?$|(-?\d+ days?,? \+?)?\d+:\d\d:\d\d[.,\d]*$").all():
        durations = pd.to_timedelta(text.str.replace(r",(\d)", r".\1", regex=True))
        return durations if text.str.contains("day").all() else _in_order(durations, given, name)
    if date_format is None and not text.str.match(r"\d{4}-\d\d-\d\d(?:$|[T ][\d:.+-]+Z?$)").all():
        text = _year_first(_without_abbreviations(text, name, zone), name, day_first)
        for spelling, standard in _RESPELT.items():
            text = text.str.replace(spelling, standard, regex=True)
        text = text.where(text.str.contains(_HAS_YEAR))
    zoned = text.str.contains(_ZONE, na=False)
    times = _parsed(text, date_format, bool(zoned.any()))
    if times.isna().any():
        _refuse(given[times.isna()], name, "is not a time. Correct it, or give its form, as in date_format='%d.%m.%Y'")
    if zoned.any() and not zoned.all():
        _refuse(given[~zoned], name, "has no zone or offset, though other times have. Give one to all")
    if date_format is None and (short := given.str.contains(r"^\d\d?\W+\w+\W+\d\d\b")).any():
        future = times.dt.year > pd.Timestamp.now().year + 1
        if (short & future).any():
            _refuse(given[short & future], name, "does not say its century. Write the year in full")
    return times


def localised(times: pd.Series, name: Hashable, zone: str) -> pd.Series:
    """Return the times in a time zone.

    The rows must be in the file's order, oldest first, which tells apart the two passes of a repeated hour.
    """
    if times.dtype.kind != "M":
        raise DataError(f"A timezone was given, but column {name!r} does not hold dates.")
    try:
        return times.dt.tz_convert(zone) if times.dt.tz else times.dt.tz_localize(zone, ambiguous="infer")
    except Exception as error:  # Its class depends on the library of zones that pandas uses.
        raise DataError(f"Column {name!r} cannot be put in the zone {zone!r}: {error}.") from None


def _with_leading_zeros(text: pd.Series, date_format: str) -> pd.Series:
    """Restore the zeros that a packed time has lost as a number. Without them, 10203 would be read as 10:20:03."""
    if not text.str.fullmatch(r"\d+\.?\d*").all():
        return text
    whole, _, fraction = (part for _, part in text.str.partition(".").items())
    if date_format.endswith(".%f"):
        return whole.str.zfill(len(date_format) - len(".%f")) + "." + fraction.replace("", "0")
    return text.str.zfill(len(date_format))  # Each field has two digits, as its code has two characters.


def _parsed(text: pd.Series, date_format: str | None, utc: bool) -> pd.Series:
    """Parse the text by the given format, or else by the quickest of pandas' methods that reads it all."""
    attempts = [date_format] if date_format else ["ISO8601", None, "mixed"]
    with warnings.catch_warnings(action="ignore"):
        for attempt in attempts:
            if (
                attempt == "mixed"
                or pd.to_datetime(text[:20], format=attempt, errors="coerce", utc=utc).notna().all()
                or date_format
            ):
                times = pd.to_datetime(text, format=attempt, errors="coerce", utc=utc)
                if times.notna().all() or (attempt and times.notna().mean() > 0.99 and len(text) > 10_000):
                    break
    return times


def _year_first(text: pd.Series, name: Hashable, day_first: bool | None) -> pd.Series:
    """Rewrite dates that end in their year, such as 31/01/2024, as year-month-day."""
    dated = text.str.replace(_EMBEDDED_DATE, r"\2 \1 ", regex=True).str.replace(r" +(,| |$)", r"\1", regex=True)
    parts = dated.str.extract(_YEAR_LAST + "(.*)").dropna()
    if not len(parts):
        return text
    first, second = parts[0].astype(int), parts[1].astype(int)
    if day_first is None:
        changes = (parts[[0, 1, 2]] != parts[[0, 1, 2]].shift()).sum()
        if parts[2].str.len().max() == 2 and changes[2] > max(changes[0], changes[1]) and parts[2].max() <= "31":
            _refuse(text[parts.index], name, "may have its year first. Give its form, as in date_format='%y-%m-%d'")
        day_first = bool((first > 12).sum() > (second > 12).sum())
        if not (np.maximum(first, second) > 12).any() and (first != second).any():
            _refuse(
                text[parts.index][first != second],
                name,
                "can be read day first or month first, and no day is above 12. "
                "Say which: day_first=True or day_first=False",
            )
    day, month = (first, second) if day_first else (second, first)
    if (month > 12).any():
        _refuse(text[parts.index][month > 12], name, f"is not a date with the {'day' if day_first else 'month'} first")
    year = parts[2].astype(int)
    year += np.where(parts[2].str.len() > 2, 0, np.where(year < 69, 2000, 1900))
    month, day = (values.astype(str).str.zfill(2) for values in (month, day))
    return (year.astype(str) + "-" + month + "-" + day + parts[3].str.lstrip(",")).reindex(text.index).fillna(text)


def _without_abbreviations(text: pd.Series, name: Hashable, zone: str | None) -> pd.Series:
    """Drop the abbreviations of time zones, such as CET, which do not say which zone is meant.

    If the abbreviation never changes, the gaps are right without it. If it does, the user must name the zone.
    """
    named = text.str.extract(_ABBREVIATION)[0].dropna()
    if set(named) != {"GMT", "BST"}:  # Beside BST, GMT is British winter time.
        named = named[~named.isin(["UTC", "GMT"])]
    if named.nunique() > 1 and zone is None:
        changed = text[named.index[named != named.iloc[0]]]
        _refuse(changed, name, "changes its zone's abbreviation. Name the zone, as in timezone='Europe/Paris'")
    return text.mask(text.index.isin(named.index), text.str.replace(r" [A-Z]{3,4}$", "", regex=True))


def _in_order(durations: pd.Series, text: pd.Series, name: Hashable) -> pd.Series:
    """Return times of day if they are in order. Refuse any that pass midnight, since sorting would shuffle them."""
    if not (durations.is_monotonic_increasing or durations.is_monotonic_decreasing):
        _refuse(text[durations.diff() < pd.Timedelta(0)], name, "goes back in time, and has no date. Add the dates")
    return durations


def _refuse(bad: pd.Series, name: Hashable, words: str) -> NoReturn:
    raise DataError(f"Line {bad.index[0]}, column {name!r}: {bad.iloc[0]!r:.60} {words}.")
