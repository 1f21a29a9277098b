"""CSV and TSV, cut into blocks of whole rows so that memory does not grow with the file."""

import codecs
import csv
import io
import math
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import Any

import polars as pl
from charset_normalizer import from_bytes

from fastreg.cli._cells import MISSING
from fastreg.cli._options import Reading
from fastreg.cli._short_rows import ShortRows
from fastreg.cli._table import (
    TOP_ROWS,
    Hints,
    Table,
    check_header_length,
    find_header,
    holds_any,
    numbered,
)
from fastreg.cli._terminal import notice

MAX_LINE_BYTES = 1_000_000
BLOCK_BYTES = 8_000_000
# Each column of a block has a fixed cost, so a block grows by BLOCK_BYTES for this many columns.
_BLOCK_COLUMNS, _MOST_GROWTH = 400, 6
# Polars starts and ends each block on one thread; other blocks fill the cores meanwhile.
_BLOCKS_AT_ONCE = 3
# The top of the file tells its encoding and layout.
TOP_BYTES = 2_000_000
_HEAD_ROWS, _HEAD_CELLS = 1_000, 100_000
_SNIFFED_LINES, _SNIFFED_CHARACTERS = 20, 100_000
# In order of preference: a comma on every line may be a decimal comma.
_SEPARATORS = ["\t", ";", ",", "|"]
# A table holds too few words for guessing a language, and such guesses garble even valid UTF-8.
# So the text is not sampled, and the first of these encodings that is valid wins.
_detect = partial(
    from_bytes,
    cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
    threshold=math.inf,
    steps=1,
    chunk_size=1,
)
_SWAPPED_MARKS = bytes.maketrans(b".,", b",.")
_ENCODING_ADVICE = "name its encoding with --encoding, such as cp1252"


class DelimitedTable(Table):
    """A table of text. `size` is its length in bytes, or 0 when that is not known."""

    def __init__(
        self, stream: io.BufferedIOBase, size: int, reading: Reading, expected: Collection[str]
    ) -> None:
        csv.field_size_limit(MAX_LINE_BYTES)
        self._stream, self._started = stream, False
        # Polars would blank these in every column.
        self._na = [*(() if reading.keep_na else MISSING), *reading.na]
        self._top = stream.read(TOP_BYTES)
        self._encoding = None if reading.encoding is None else _codec_name(reading.encoding)

        complete = len(self._top) < TOP_BYTES
        top = next(self._as_utf8(iter([self._top])))
        _check_line_lengths(top, 0)
        whole_lines = top if complete else top[: top.rfind(b"\n") + 1]
        start = len(codecs.BOM_UTF8) if top.startswith(codecs.BOM_UTF8) else 0
        source = io.BytesIO(whole_lines)

        def lines() -> Iterator[str]:
            source.seek(start)
            return map(self._decoded, source)

        self.separator: str = _separator_of(lines(), reading.separator, expected)
        rows = list(islice(self._reader(lines()), TOP_ROWS))
        index = find_header(rows, expected)
        check_header_length(rows[index], rows[index + 1 :])
        super().__init__(rows[index])
        self._first_row = index + 2
        self._header_line = (self.separator.join(self.names) + "\n").encode()
        body = self._reader(lines())
        list(islice(body, index + 1))
        self._body_start = source.tell()
        head = islice(body, min(_HEAD_ROWS, _HEAD_CELLS // len(self.names)))
        self.head = self._frame_of(head, self._first_row)
        self._short_rows = ShortRows(self.head, self.separator)
        self.estimated_rows = size * top.count(b"\n") // len(self._top)

    def chunks(self, hints: Hints) -> Iterator[pl.DataFrame]:
        if self._started:
            self._stream.seek(len(self._top))
        self._started = True
        row = self._first_row
        for block, frame in _ahead(partial(self._parse, hints=hints), self._blocks()):
            if frame is None:
                frame = self._parse_slowly(block, row)
            self._short_rows.scan(block, frame, row)
            yield numbered(frame, row)
            row += frame.height

    def check_rows(self, used: Collection[str]) -> None:
        self._short_rows.report(used)

    def _as_utf8(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        # Polars reads UTF-8 itself, but knows no line that ends in a carriage return alone.
        native = not re.search(rb"\r[^\n]", self._top)
        for piece in pieces:
            # ASCII reads alike in every encoding, so the first other byte decides.
            if self._encoding is None and not piece.isascii():
                self._encoding = _encoding_of(piece)
            if not (native and self._encoding in (None, "utf-8")):
                yield from self._transcoded(chain([piece], pieces))
                return
            yield piece

    def _transcoded(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(self._encoding or "utf-8")()
        lines = io.IncrementalNewlineDecoder(decoder, translate=True)
        try:
            for piece in pieces:
                yield lines.decode(piece).encode()
            yield lines.decode(b"", final=True).encode()
        except UnicodeError:
            raise self._misencoded() from None

    def _decoded(self, data: bytes) -> str:
        try:
            return data.decode()
        except UnicodeError:
            raise self._misencoded() from None

    def _misencoded(self) -> ValueError:
        return ValueError(f"the file is not all {self._encoding or 'ASCII'}; {_ENCODING_ADVICE}")

    def _blocks(self) -> Iterator[bytes]:
        """Yield whole rows under a header of keys, which fixes the width for Polars."""
        size = BLOCK_BYTES * min(1 + len(self.names) // _BLOCK_COLUMNS, _MOST_GROWTH)
        rest = iter(partial(self._stream.read, size), b"")
        pieces = self._as_utf8(chain([self._top], rest))
        carried = next(pieces)[self._body_start :]
        for piece in filter(None, pieces):
            _check_line_lengths(piece, len(carried) - carried.rfind(b"\n") - 1)
            if cut := _last_row_end(piece, carried.count(b'"')):
                yield b"".join([self._header_line, carried, memoryview(piece)[:cut]])
                carried = b""
            carried += piece[cut:]
        if carried := carried.rstrip(b"\r\n"):
            yield self._header_line + carried + b"\n"

    def _parse(self, block: bytes, hints: Hints) -> pl.DataFrame | None:
        """Parse a block by the fastest of Polars' ways that takes it, if there is one."""
        if hints.floats and (frame := self._parse_floats(block, hints)) is not None:
            return frame
        if f'{self.separator} "'.encode() not in block:
            with suppress(pl.exceptions.PolarsError):
                return _read(block, separator=self.separator, infer_schema=False)
        return None

    def _parse_floats(self, block: bytes, hints: Hints) -> pl.DataFrame | None:
        schema = {key: pl.Float64 if key in hints.floats else pl.String for key in self.names}
        separator, na, swapped = self.separator, self._na, hints.mark == ","
        if swapped:  # Polars' own way with decimal commas would take 1.234 for a little over one.
            block = block.translate(_SWAPPED_MARKS)
            separator, *na = (
                text.translate(str.maketrans(".,", ",.")) for text in (separator, *na)
            )
        for null_values in (None, na):
            with suppress(pl.exceptions.PolarsError):
                frame = _read(block, separator=separator, schema=schema, null_values=null_values)
                # A row of nothing but NA is counted, so it must not pass for an empty one.
                if null_values and frame.select(pl.all_horizontal(pl.all().is_null()).any()).item():
                    return None
                restored = pl.col(pl.String).str.replace_many([".", ","], [",", "."])
                return frame.with_columns(restored) if swapped else frame
        return None

    def _parse_slowly(self, block: bytes, first_row: int) -> pl.DataFrame:
        """Use Python's reader, which takes inch marks and spaces around quotes, and names rows."""
        text = self._decoded(block[len(self._header_line) :])
        text = re.sub(rf'" +(?=[{re.escape(self.separator)}\r\n])', '"', text)
        return self._frame_of(self._reader(io.StringIO(text), strict=True), first_row)

    def _reader(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=strict)

    def _frame_of(self, rows: Iterable[list[str]], first_row: int) -> pl.DataFrame:
        width = len(self.names)
        cells: list[list[str]] = []
        try:
            for row in rows:
                if any(cell.strip() for cell in row[width:]):
                    raise ValueError(
                        f"row {first_row + len(cells)} has {len(row)} cells and the header has "
                        f"{width}. Put quotes around a value that holds {self.separator!r}, or "
                        "name another separator with --separator"
                    )
                cells.append(row[:width] + [""] * (width - len(row)))
        except csv.Error as error:
            raise ValueError(
                f"row {first_row + len(cells)} cannot be read ({error}); check its quotation marks"
            ) from None
        return pl.DataFrame(cells, schema=dict.fromkeys(self.names, pl.String), orient="row")


def _read(block: bytes, **options: Any) -> pl.DataFrame:
    return pl.read_csv(block, quote_char='"' if b'"' in block else None, **options)


def _ahead[T](parse: Callable[[bytes], T], blocks: Iterable[bytes]) -> Iterator[tuple[bytes, T]]:
    """Yield each block with its result, while other threads parse the next ones."""
    with ThreadPoolExecutor(_BLOCKS_AT_ONCE) as pool:
        pending: deque[Future[tuple[bytes, T]]] = deque()
        for block in blocks:
            pending.append(pool.submit(lambda data: (data, parse(data)), block))
            if len(pending) == _BLOCKS_AT_ONCE:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _codec_name(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not a known text encoding") from None
    return codecs.lookup(encoding).name


def _encoding_of(piece: bytes) -> str:
    # A line end is the one place where a cut cannot split a character.
    match = _detect(piece if len(piece) < TOP_BYTES else piece.rpartition(b"\n")[0]).best()
    if match is None:
        raise ValueError(f"the file is not readable as text; if it is, {_ENCODING_ADVICE}")
    if match.encoding == "cp1252":
        notice("reading the text as Western European (cp1252); --encoding names another")
    return _codec_name(match.encoding)


def _separator_of(top: Iterable[str], given: str | None, expected: Collection[str]) -> str:
    if given is not None:
        given = "\t" if given in ("tab", "\\t") else given
        if len(given.encode()) != 1 or given in '"\r\n' or given.isalnum():
            raise ValueError("--separator takes one punctuation mark, a space, or the word tab")
        return given
    lines = [line for line in islice(top, TOP_ROWS) if line.strip()]
    candidates = [
        separator
        for separator in _SEPARATORS
        if any(separator in line for line in lines)
        and any(holds_any(row, expected) for row in csv.reader(lines, delimiter=separator))
    ] or _SEPARATORS
    if len(candidates) == 1:
        return candidates[0]
    # The last lines are past any title. Quoted text and apostrophes would mislead the sniffer.
    sample = re.sub(r"\"[^\"]*\"|['\"]", "", "".join(lines[-_SNIFFED_LINES:]))
    sniffer = csv.Sniffer()
    sniffer.preferred = _SEPARATORS
    try:
        return sniffer.sniff(sample[:_SNIFFED_CHARACTERS], "".join(candidates)).delimiter
    except csv.Error:
        return max(candidates, key=sample.count)


def _check_line_lengths(data: bytes, begun: int) -> None:
    """Refuse a long line in `data`, whose first line has `begun` bytes before it."""
    start = -begun
    while len(data) - start > MAX_LINE_BYTES:
        end = data.rfind(b"\n", max(start, 0), max(start + MAX_LINE_BYTES + 1, 0))
        if end < 0:
            raise ValueError(f"a line is longer than the limit of {MAX_LINE_BYTES:,} bytes")
        start = end + 1


def _last_row_end(data: bytes, quotes_before: int) -> int:
    """Return the index after the last line end that is outside quotes, or 0 for no line end."""
    last = cut = data.rfind(b"\n") + 1
    quotes = quotes_before + (data.count(b'"', 0, cut) if b'"' in data else 0)
    while quotes % 2 and cut > max(last - MAX_LINE_BYTES, 0):
        earlier = data.rfind(b"\n", 0, cut - 1) + 1
        quotes -= data.count(b'"', earlier, cut)
        cut = earlier
    # A quote that no row closes is a stray one: an inch mark, or an error that parsing reports.
    return last if quotes % 2 else cut
