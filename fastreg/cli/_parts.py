"""The part that each column plays in a fit, as far as the options and the header decide it."""

from fastreg.cli._cells import Cells
from fastreg.cli._design import reason_by_name
from fastreg.cli._options import Roles
from fastreg.cli._table import Table
from fastreg.cli._terminal import listed, quoted


class Parts:
    """Columns by their keys in the table. `unwanted` says why each such column is no feature."""

    def __init__(self, table: Table, cells: Cells, roles: Roles, dated: bool) -> None:
        self.target = table.key(roles.target)
        self.weights, self.by, self.time = (
            None if name is None else table.key(name)
            for name in (roles.weights, roles.by, roles.time)
        )
        self.special = [key for key in (self.target, self.weights, self.by, self.time) if key]
        named, excluded = table.keys(roles.features), table.keys(roles.exclude)
        self.categorical = table.keys(roles.categorical)
        if len(set(self.special)) < len(self.special):
            raise ValueError("--target, --weights, --by and --time must name different columns")
        numeric_time = self.time in cells.numeric and not dated
        for key in set(self.special) & {*named, *self.categorical}:
            # Only a numeric time can also be a feature: a trend.
            if key != self.time or not numeric_time or key in self.categorical:
                raise ValueError(
                    f"column {quoted(table.names[key])} has another role, so it cannot be a feature"
                )
        if idle := [table.names[key] for key in self.categorical if named and key not in named]:
            raise ValueError(f"--categorical names {listed(idle)}, but --features does not")
        self.by_default = not named
        defaults = [key for key in table.names if key not in self.special]
        self.features = [key for key in named or defaults if key not in excluded]

        # Identifiers are read as text, so that a stray word among them stops nothing.
        self.unwanted = {
            key: reason
            for key in self.features
            if self.by_default
            and key not in self.categorical
            and (reason := _reason_to_leave_out(table, cells, key))
        }
        self.features = [key for key in self.features if key not in self.unwanted]
        numeric = cells.numeric.intersection(self.features).difference(self.categorical)
        numeric.update(key for key in self.special if key not in (self.by, self.time))
        if self.time and numeric_time:
            numeric.add(self.time)
        self.numeric = [key for key in table.names if key in numeric]
        if idle := [table.names[key] for key in cells.keeping_na if key in numeric]:
            raise ValueError(f"--keep-na is for labels, but {listed(idle)} is read as numbers")
        self.true_or_false = cells.holds_truths(self.target)

    @property
    def used(self) -> list[str]:
        return list(dict.fromkeys([*self.special, *self.features]))


def _reason_to_leave_out(table: Table, cells: Cells, key: str) -> str | None:
    if key in table.unnamed:
        return "no name"
    if key in table.nested:
        return "records, lists or bytes"
    return reason_by_name(table.names[key]) if key in cells.numeric else None
