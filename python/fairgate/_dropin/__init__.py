"""`connect` and `install`: connections of sqlite3 with the native gate loaded.

The extension takes the turns. This package sets the default timeout, switches the file to WAL before the
first write, explains a busy error, and gives `exclusive`. Without the extension it runs in direct mode.

Invariants:
 PD1. A statement of the program's is run again only if it failed as busy, and so stored nothing.
 PD2. The program's callbacks and factories see none of fairgate's own statements.
 PD3. Once a gated connection is `_settled`, its SQL is no longer looked at.
"""
