"""How much slotwise reads. Input past a limit is refused before it is expanded."""

from slotwise.model.units import GB, KB, MB

CONFIGURATION_BYTES = MB  # Thousands of pools.
TASK_FILE_BYTES = 256 * MB
"""Of a task file or a sample sheet."""
TOML_BYTES = 32 * MB
"""Of a task file in TOML, which is many times slower to parse than the other formats."""
REQUEST_BYTES = 512 * MB
"""Of a body sent to the API."""
TASKS = 2_000_000
"""Of a submission, with every `each` expanded."""
EACH_VALUES = 20_000_000
"""Rows times keys, over every `each` of a submission."""
EACH_KEYS = 10_000  # Far more columns than any sample sheet has.
SHEET_LINE_LENGTH = MB  # A longer line is no row.
WORKBOOK_PACKING = 100
"""How many times its size a workbook may unpack to. Real ones reach about 20."""
EXPANDED_BYTES = GB
"""Of all the commands, environments, paths and values of a submission's tasks."""
LINKS = 10_000_000
"""Names in `after` and `after_each`, counted once for each task that has them."""
NESTING = 16
"""Lists and tables inside one another."""
COMMAND_BYTES = 120 * KB
"""Of a shell command with its setup, or any other single text. Linux passes on 128 KB at most."""
NAME_LENGTH = 200  # Long enough for a nested Nextflow process.
