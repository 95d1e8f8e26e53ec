"""Print benchmark results as Markdown tables."""


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*column_names):
    print()
    print_row(*column_names)
    print_row(*["---"] * len(column_names))


def format_milliseconds(seconds):
    decimal_count = 1 if seconds < 0.1 else 0
    return f"{seconds * 1000:,.{decimal_count}f}"
