"""How large an input may be. Each bound lies well above real use; docs/formats.md lists them."""

FILE_BYTES = 128 * 2**20  # another tool's file of tilings
EXPORT_BYTES = 2 * 2**30  # our own JSON export
SMALL_FILE_BYTES = 8 * 2**20  # a description, device, kernel or model file
TABLE_BYTES = 512 * 2**20
PROFILE_BYTES = 4 * 2**30
LINE_CHARS = 2**20  # one line of a table or profile
NESTING = 64  # levels of JSON, TOML or an expression
GRAPH_OPS = 1024
EXPRESSION_CHARS = 65536
RANK = 8
SIZE = 2**31 - 1  # one dimension
ELEMENTS = 2**40  # one tensor
GROUPS = 8192  # of a grouped matmul
SWEEP = 100_000  # workloads in one command, apart from a table's rows
TABLE_ROWS = 2_000_000  # so that the export of a large repository reads back
RANGE_SIZES = 16_384  # sizes in one range
SPACE = 20_000_000  # combinations, before constraints
TRIALS = 100_000
MODEL_LAYERS = 1024
