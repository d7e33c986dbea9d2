"""Names from users' files, made safe to print or draw."""


def printable(text: object) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
