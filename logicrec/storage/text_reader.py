"""Decoding of text files: the only module that detects an encoding."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from logicrec.common.errors import InputError
from logicrec.common.progress import log

_BLOCK_BYTES = 1 << 21
_LETTER, _RARE_SYMBOL = "[À-ÖØ-öø-ÿŠšŒœŽžŸ]", "[‚ƒ†‡ˆ‰‹˜›¤¦¨¬¯±¸¶¹¼½¾]"
# Almost any bytes are valid Windows-1252, but Western text has no words like Èâàí (Cyrillic) or ‘¾˜Y (Shift-JIS).
_MOJIBAKE = re.compile(
    rf"{_LETTER}{{4,}}|(?<![A-Za-z]){_LETTER}{{2,}}(?![A-Za-z])"
    rf"|[^\0-\x7f]*{_RARE_SYMBOL}(?:[^\0-\x7f]+|[A-Za-z])|[^\0-\x7f]+{_RARE_SYMBOL}"
    r"|(?<=[A-Za-z])[£¥³¿](?=[a-zà-ÿ])|[£¥][a-zà-ÿ]{2}|£[a-z]œ|[a-z]{3}³|(?:[‘’“”•–—Œœ][^\0-?]){2,}"
)


def read_text(path: str | PathLike[str]) -> str:
    """Return the text of the file `path`, without a byte order mark and with `\\n` for every line ending.

    The file may be UTF-8, UTF-16 or Windows-1252, and is decompressed if its name ends in `.gz`.

    Raises:
        InputError: If the file cannot be read or decoded.
    """
    return "".join(read_text_blocks(path))


def read_text_blocks(
    path: str | PathLike[str], encoding: str | None = None, advice: str = "save it as UTF-8"
) -> Iterator[str]:
    """Yield the result of `read_text(path)` in blocks that may end anywhere, for files that do not fit in memory.

    Args:
        path: The file.
        encoding: The codec of the file. One command may read several files, so it does not apply to one that has a
            byte order mark or is valid UTF-8.
        advice: The end of the message for a file that cannot be decoded.
    """
    requested_encoding = None if encoding is None else _resolve_codec(encoding)
    newline_decoder = io.IncrementalNewlineDecoder(None, translate=True)
    decoder: codecs.IncrementalDecoder | None = None
    line = 1
    for block in _read_byte_blocks(path):
        # The encoding is open for as long as the file is plain ASCII, without the escapes of ISO-2022.
        if decoder is None and (not block.isascii() or b"\0" in block or (encoding and b"\x1b" in block)):
            encoding = _detect_encoding(block, requested_encoding)
            if encoding is None:
                line += re.split(rb"[\0\x80-\xff]", block, maxsplit=1)[0].count(b"\n")
                raise InputError(f"this is not text in UTF-8, UTF-16 or Windows-1252; {advice}", path, line)
            if encoding == "cp1252" and not requested_encoding:
                log.info("%s: read as Windows-1252; if accented letters look wrong, %s", path, advice)
            decoder = codecs.getincrementaldecoder(encoding)()
        try:
            text = newline_decoder.decode(decoder.decode(block, not block) if decoder else block.decode(), not block)
        except UnicodeError as error:
            line += error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
            name = str(encoding).removesuffix("_sig").replace("_", "-")
            raise InputError(f"this line is not valid {name}; correct it, or {advice}", path, line) from None
        line += text.count("\n")
        yield text


def _resolve_codec(encoding: str) -> str:
    """Return Python's name for `encoding`, or raise `InputError` if it is not a text encoding."""
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise InputError(f"unknown encoding {encoding!r}; examples are utf-8, windows-1251 and shift_jis") from None
    name = codecs.lookup(encoding).name
    # Windows writes these supersets under the names of the standards.
    return {"shift_jis": "cp932", "gb2312": "gb18030", "euc_kr": "cp949"}.get(name, name)


def _read_byte_blocks(path: str | PathLike[str]) -> Iterator[bytes]:
    """Yield the content of `path` in blocks that end at a newline where one is near, then one empty block."""
    try:
        with (gzip.open if Path(path).suffix.lower() == ".gz" else open)(path, "rb") as stream:
            while block := stream.read(_BLOCK_BYTES):
                yield block if b"\0" in block else block + stream.readline(_BLOCK_BYTES)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}", path) from None
    yield b""


def _detect_encoding(sample: bytes, requested: str | None) -> str | None:
    """Return the codec for `sample`, a file's first non-ASCII block, or `None`. `requested` replaces Windows-1252."""
    if sample.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf_32"
    # On a short sample, charset_normalizer may rank UTF-16 above the right encoding, so the candidates are narrowed.
    # Every other byte of Latin text in UTF-16 is a NUL; an isolated NUL is not evidence of UTF-16.
    has_utf16_mark = sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    is_utf16 = has_utf16_mark or sample.count(0) * 10 > len(sample)
    if requested and not has_utf16_mark and (is_utf16 or sample.isascii()):
        return requested
    if not is_utf16:
        text = codecs.utf_8_decode(sample, "surrogateescape", len(sample) < _BLOCK_BYTES)[0]
        invalid_count = len(text) - len(text.encode(errors="ignore").decode())
        if not invalid_count or sample.startswith(codecs.BOM_UTF8):
            return "utf_8_sig"
        if requested or _count_non_ascii(text) >= 2 * invalid_count:
            return requested or "utf_8_sig"  # As Windows-1252, each valid character of damaged UTF-8 would be garbled.
    from charset_normalizer import from_bytes

    # A threshold of 1 accepts any amount of punctuation, which is frequent in programs and tables.
    candidates = ["utf_16", "utf_16_le", "utf_16_be"] if is_utf16 else ["cp1252"]
    match = from_bytes(sample, cp_isolation=candidates, threshold=1.0, preemptive_behaviour=False).best()
    return match.encoding if match is not None and (is_utf16 or not _is_mojibake(str(match))) else None


def _is_mojibake(text: str) -> bool:
    """Return whether a third of the non-ASCII characters of `text` are in sequences that Western text lacks."""
    words = " ".join(word for word in text.split() if not word.isascii())[:100_000]
    return 3 * _count_non_ascii("".join(_MOJIBAKE.findall(words))) >= _count_non_ascii(words)


def _count_non_ascii(text: str) -> int:
    """Return the number of characters in `text` that are not ASCII."""
    return len(text) - len(text.encode("ascii", errors="ignore"))
