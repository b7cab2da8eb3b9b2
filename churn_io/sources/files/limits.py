"""How large the parts of a file may be, so that a small one cannot take all memory."""

from pathlib import Path

from churn_core.errors import UserError

MAX_ROW_CHARS = 2**20
MAX_COLUMNS = 2**14
MAX_JSON_ARRAY_BYTES = 2**30
MAX_WORKBOOK_BYTES = 2 * 2**30
MAX_PACKING_RATIO, ANY_RATIO_BELOW_BYTES = 100, 128 * 2**20


def refuse_overpacked(path: Path, unpacked_bytes: int) -> None:
    """For formats whose readers unpack a whole part at once."""
    if unpacked_bytes > max(ANY_RATIO_BELOW_BYTES, MAX_PACKING_RATIO * path.stat().st_size):
        raise UserError(f"it unpacks to over {MAX_PACKING_RATIO} times its size. Save it as CSV")


def workbook_memory_bytes(path: Path) -> int:
    return 2**30 + MAX_PACKING_RATIO * path.stat().st_size
