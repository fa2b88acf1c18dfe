"""The versions of torch that are supported. It imports nothing, since torch may be missing."""

OLDEST = (2, 11)
# A later one is not refused, but `make` does not install it.
NEWEST_TESTED = (2, 14)


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def requirement() -> str:
    major, minor = NEWEST_TESTED
    return f"torch>={dotted(OLDEST)},<{major}.{minor + 1}"
