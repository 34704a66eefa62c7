"""File contents that several test modules share."""

import re

# Functions that change a file's text in ways that must not change what is read from it.
FORMAT_VARIANTS = {
    "unchanged": str,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "tabs": lambda text: re.sub("[ ,]", "\t", text),
    "commas": lambda text: re.sub("[ ,]", ",", text),
    "commas and spaces": lambda text: re.sub("[ ,]", ", ", text),
    "padded semicolons": lambda text: re.sub("[ ,]", ";", text).replace("\n", ";;\n"),
    "quoted": lambda text: re.sub(r"([\w.-]+)", r'"\1"', text.replace(" ", ",")),
    "upper case": str.upper,
    "blank lines": lambda text: text.replace("\n", "\n \n"),
    "comments": lambda text: "% 1 2\n" + text.replace("\n", " # 3,5 ; 4\n"),
    "title": lambda text: "Orders, März 2026\n" + text,
    "title that starts with a number": lambda text: "2026 spring orders\n" + text,
    "title that starts with a keyword": lambda text: "P hat, bid, 3\n" + text,
    "title with a short word": lambda text: "2026 Q1\n50 x 50\n" + text,
    "other comments": lambda text: "// first\n" + text.replace("\n", "\n  #note\n"),
}

# One instance: the capacity 10, the values 10, 6 and 6.5, and the sizes 9, 5 and 4.
PISINGER = "demo_1\nn 3\nc 10\nz 12\ntime 0.00\n1,10,9,0\n2,6,5,1\n3,6.5,4,1\n-----\n\n"
KNAPSACK_LAYOUTS = {
    "pisinger": PISINGER,
    "plain": "3 10\n10 9\n6 5\n6.5 4",
    "plain with a solution": "3 10\n10 9\n6 5\n6.5 4\n0 1 1\n",
    "kplib": "\n3\n10\n\n10 9\n6 5\n6.5 4\n",
    "jooken": "3\n0 10 9\n1 6 5\n2 6.5 4\n10\n",
}
SIZE_VALUE_ROWS = "9 10\n5 6\n4 6.5\n"
# By description, the same instance as `(text, options of read_knapsack)`.
KNAPSACK_FIELD_ORDERS = {
    "names above the header": ("weight value\n3 10\n" + SIZE_VALUE_ROWS, {}),
    "names below it": ("3 10\nsize profit\n" + SIZE_VALUE_ROWS, {}),
    "names in a comment": ("# columns: w_i v_i\n3\n10\n" + SIZE_VALUE_ROWS, {}),
    "a named header": ("capacity n\n10 3\nweight value\n" + SIZE_VALUE_ROWS, {}),
    "both given": (
        "10 3\n" + SIZE_VALUE_ROWS,
        {"header": ("capacity", "count"), "columns": ("size", "value")},
    ),
    "one header number per line": (
        "10\n3\n" + SIZE_VALUE_ROWS,
        {"header": ["capacity", "n"], "columns": ["weight", "value"]},
    ),
    "no count": ("10\n" + SIZE_VALUE_ROWS, {"header": ("capacity",), "columns": ("size", "value")}),
    "no header": (SIZE_VALUE_ROWS, {"capacity": 10, "columns": ("size", "value")}),
    "another capacity": (
        "3 99\n10 9\n6 5\n6.5 4",
        {"header": ("count", "capacity"), "capacity": 10},
    ),
    "Pisinger's, another capacity": (PISINGER.replace("c 10", "c 3"), {"capacity": 10}),
    "indexes": ("3 10\n1 9 10\n2 5 6\n3 4 6.5\n", {"columns": ("index", "size", "value")}),
    "a comment that is no header": (
        "# max weight 9, max value 10; sorted by weight/value\n3 10\n10 9\n6 5\n6.5 4",
        {},
    ),
    "a table": ("weight value\n" + SIZE_VALUE_ROWS, {"capacity": 10}),
    "a table with names": ("item size value\na 9 10\nb 5 6\nc 4 6.5\n", {"capacity": 10}),
}

# One graph: the path 1-3-4, and the isolated vertex 2.
DIMACS = "c a path and an isolated vertex\np edge 4 2\ne 1 3\ne 3 4\nn 1 1\nn 2 1\nn 3 1\nn 4 1\n"
MATRIX_BANNER = "%%MatrixMarket matrix coordinate "
GRAPH_LAYOUTS = {
    "dimacs": DIMACS,
    "dimacs, both directions": "p col 4 2\ne 1 3\ne 3 1\ne 3 4\ne 4 3\n",
    "metis, weighted": "4 2 10\n1 3\n1\n1 1 4\n1 3\n",
    "metis, edge weights": "4 2 011\n1 3 7\n1\n1 1 7 4 9\n1 3 9\n",
    "metis": "4 2\n3\n\n% the middle\n1 4\n3\n",
    "dimacs, one edge twice": "p edge 4 3\ne 1 3\ne 3 4\ne 4 3\nn 2 1\n",
    "dimacs, a header that counts both directions": "p edge 4 4\ne 1 3\ne 3 4\n",
    "dimacs, a loop": "p edge 4 6\ne 1 3\ne 3 1\ne 2 2\ne 2 2\ne 3 4\ne 4 3\n",
    "dimacs, optional lines": "p edge 4 2\nc-----\nd 2 L2\nv 0 0\nv 2 2\nx DIM 2\ne 1 3\ne 3 4\n",
    "pace 2020": "p tdp 4 2\nc-----\n1 3\n3 4\n",
    "matrix market, unsigned": MATRIX_BANNER + "unsigned-integer symmetric\n4 4 2\n3 1 2\n4 3 2\n",
    "pace": "c a path\np td 4 2\n1 3\nc and on\n3 4\n",
    "matrix market": MATRIX_BANNER + "pattern symmetric\n% a path\n4 4 3\n3 1\n4 3\n2 2\n",
    "matrix market, general": MATRIX_BANNER + "real general\n4 4 4\n1 3 2\n3 1 2\n3 4 -1\n1 2 0\n",
}

BIDS = (
    "Auction_ID,Bidder,Bid,Item\n7,ann,3,pen\n7,bob,5.5,pen\n8,ann,2,ink\n7,ann,4,pen\n7,NA,1,pen\n"
)
