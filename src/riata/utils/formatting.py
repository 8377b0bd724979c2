"""Formatting of numbers, lists and names in messages and tables."""

from collections.abc import Iterable, Sequence
lazy import difflib


def format_number(value: float) -> str:
    """Format `value` with at least four significant digits."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def format_list(items: Sequence[str], max_items: int = 8) -> str:
    """Join the first `max_items` items with commas, and count the remainder."""
    text = ", ".join(items[:max_items])
    if len(items) > max_items:
        text += f" and {len(items) - max_items:,} more"
    return text


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by the singular or the regular plural of `noun`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def escape_unprintable(text: str) -> str:
    """Escape the control characters in `text`, which a terminal would interpret."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def suggest_closest_name(name: object, candidates: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the candidate closest to `name`, or "" without any."""
    by_lower_case = {candidate.lower(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0)
    return f" Did you mean {by_lower_case[matches[0]]!r}?" if matches else ""
