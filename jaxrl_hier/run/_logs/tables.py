"""A log in a table, whose columns the user names."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_hier._errors import UsageError, require, suggestion
from jaxrl_hier.run._config.schema import TableConfig
from jaxrl_hier.run._logs.arrays import as_flags
from jaxrl_hier.run._logs.log import Log

_USUAL_NAMES = {
    "reward": ("reward", "rewards"),
    "terminated": ("terminated", "terminal", "terminals", "done"),
    "truncated": ("truncated", "timeout", "timeouts"),
    "episode": ("episode", "episode_id"),
    "time": ("time", "timestamp", "datetime", "date", "t", "step"),
}
"""A column of such a name has that role, unless the user has given it or the role another."""
_JITTER = 0.5
"""Two rows are one step apart if their distance is within this share of the usual one."""


def read_table_file(path: Path, config: TableConfig) -> Any:
    """Return the DataFrame in a CSV or a Parquet file."""
    try:
        import pandas as pd

        if path.suffix.lower() in (".parquet", ".pq"):
            # These options keep the table from being in memory several times over.
            frugal = {"pre_buffer": False, "use_threads": False}
            return pd.read_parquet(path, dtype_backend="pyarrow", **frugal)
        # Without these, a row with too many fields would be cut, or would shift the columns.
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            options = {"sep": config.separator, "decimal": config.decimal}
            return pd.read_csv(path, index_col=False, skipinitialspace=True, **options)
    except ImportError:
        raise UsageError("This needs the data extra. Run: pip install pandas pyarrow") from None
    except (ValueError, OSError, Warning) as error:
        raise UsageError(
            f"{path} cannot be read as a table. {str(error).strip().rstrip('.')}. A CSV file must "
            "be UTF-8, with its header first. See also table.separator and table.decimal."
        ) from None


def read_table(name: str, frame: Any, config: TableConfig) -> Log:
    """Read a DataFrame. Messages count its rows from 1, below the header."""
    table = _Table(name, frame)
    require(
        config.observation and config.action,
        f"Name the columns of {name} with --table.observation and --table.action. It has "
        f"{table.listed}.",
    )
    require(len(frame), f"{name} has no rows.")
    obs, action = table.matrix(config.observation), table.matrix(config.action)
    roles = table.roles(config)
    reward = table.numbers(roles["reward"]) if roles["reward"] else None
    terminated, truncated = (table.flags(roles[x]) for x in ("terminated", "truncated"))

    goes_on = np.arange(len(frame)) < len(frame) - 1
    if roles["episode"]:
        episodes, _ = table.column(roles["episode"]).factorize()
        goes_on &= (episodes == np.roll(episodes, -1)) & (episodes >= 0)
        # After an episode's end, one more row of it with no action holds its last observation.
        has_last_row = np.roll(np.isnan(action).all(1), -1)
        goes_on &= ~(terminated | truncated) | has_last_row
    else:
        goes_on &= ~(terminated | truncated)
    if roles["time"]:
        goes_on &= table.is_one_step(roles["time"], config.time_format, goes_on)
    return Log(name, obs, action, reward, terminated, goes_on)


class _Table:
    def __init__(self, name: str, frame: Any) -> None:
        import pandas as pd

        self._name, self._pandas = name, pd
        if isinstance(frame.index, pd.DatetimeIndex) and frame.index.name is None:
            frame = frame.rename_axis("time")
        if any(frame.index.names) and frame.columns.intersection(frame.index.names).empty:
            frame = frame.reset_index()
        self._frame, self._names = frame, [str(x).strip() for x in frame.columns]
        self.listed = ", ".join(map(repr, self._names[:40])) + " and more" * (frame.shape[1] > 40)

    def roles(self, config: TableConfig) -> dict[str, Any]:
        """Return the column that has each role, or None."""
        given = {role: getattr(config, role) for role in _USUAL_NAMES}
        taken = {str(x).casefold() for x in (*config.observation, *config.action, *given.values())}

        def usual(role: str) -> str | None:
            free = {x.casefold(): x for x in self._names if x.casefold() not in taken}
            return next((free[x] for x in _USUAL_NAMES[role] if x in free), None)

        return {role: usual(role) if x == "auto" else x for role, x in given.items()}

    def column(self, name: str) -> Any:
        alike = [x for x in self._names if x.casefold() == name.casefold()]
        name, hint = (
            alike[0] if len(alike) == 1 else name,
            " If its fields are not split by commas, give --table.separator.",
        )
        require(
            name in self._names,
            f"{self._name} has no column {name!r}.{suggestion(name, self._names)} It has "
            f"{self.listed}." + hint * (len(self._names) == 1),
        )
        require(
            self._names.count(name) == 1 and f"{name}.1" not in self._names,  # pandas renames them.
            f"{self._name} has two columns named {name!r}, or one {name}.1 too. Rename one.",
        )
        return self._frame.iloc[:, self._names.index(name)]

    def numbers(self, name: str) -> np.ndarray:
        column = self.column(name)
        require(column.dtype.kind not in "mM", f"In {self._name}, {name!r} holds times.")
        values = self._pandas.to_numeric(column, errors="coerce")
        self._require_read(name, column, values, "a number. See also table.decimal")
        return values.to_numpy(np.float32, na_value=np.nan)

    def matrix(self, names: Sequence[str]) -> np.ndarray:
        matrix = np.empty((len(self._frame), len(names)), np.float32)
        for i, name in enumerate(names):
            matrix[:, i] = self.numbers(name)
        return matrix

    def flags(self, name: str | None) -> np.ndarray:
        """Return a column of 0 and 1, or of false and true. An empty cell is false."""
        values = np.nan_to_num(self.numbers(name)) if name else np.zeros(len(self._frame))
        return as_flags(f"In {self._name}, {name!r}", values)

    def is_one_step(self, name: str, time_format: str, goes_on: np.ndarray) -> np.ndarray:
        """Flag the rows that the next follows after the usual time. Refuse times out of order."""
        times = column = self.column(name)
        if column.dtype.kind not in "iufmM":
            times = self._pandas.to_datetime(column, format=time_format, utc=True, errors="coerce")
            kind = f"a time in the format {time_format}. Give it as --table.time_format"
            is_numbers = times.isna().all() and column.notna().any()
            if is_numbers and self._pandas.to_numeric(column, errors="coerce").notna().any():
                times, kind = self._pandas.to_numeric(column, errors="coerce"), "a number"
            self._require_read(name, column, times, kind)
        gaps = times.diff() if times.dtype.kind in "mM" else times.astype(float).diff()
        gaps = gaps.dt.total_seconds() if gaps.dtype.kind == "m" else gaps
        gaps = np.roll(gaps.to_numpy(float, na_value=np.nan), -1)
        if (is_unsorted := goes_on & (gaps <= 0)).any():
            row = is_unsorted.argmax() + 1
            raise UsageError(
                f"In row {row + 1} of {self._name}, {name!r} is {column.iloc[row]}, which is not "
                f"after the {column.iloc[row - 1]} of the row before. Sort the rows and drop "
                "repeated ones, or name the column of episodes with --table.episode."
            )
        known = gaps[goes_on & (gaps > 0)]
        usual = np.quantile(known, 0.5, method="lower") if known.size else np.nan
        return np.abs(gaps - usual) < _JITTER * usual

    def _require_read(self, name: str, column: Any, values: Any, kind: str) -> None:
        if (is_wrong := (values.isna() & column.notna()).to_numpy()).any():
            row = is_wrong.argmax()
            raise UsageError(
                f"In row {row + 1} of {self._name}, {name!r} is {column.iloc[row]!r}, which is "
                f"not {kind}."
            )
