/* The tables of commands and flags. */
#include <limits.h>

#include "client/cli/command.h"

/* The rest of a row, from its help on. Fields that it leaves out are zero. */
#define FLAG(flag_name, value_name, flag_kind, field, ...)                                         \
    {                                                                                              \
        .name = (flag_name), .value = (value_name), .kind = FLAG_##flag_kind,                      \
        .offset = offsetof(struct arguments, field), .help = __VA_ARGS__                           \
    }

static const char *const formats[] = {"npy", "safetensors", "csv", "tsv", "txt", NULL};

const struct flag common_flags[] = {
    FLAG("url", "URL", TEXT, url, "[tls+]tcp://HOST:PORT or ipc://PATH (default: $GEMMD_URL)"),
    FLAG("token-file", "FILE", TEXT, token_file, "holds the token (default: $GEMMD_TOKEN)"),
    FLAG("json", NULL, SWITCH, json, "print JSON"),
    FLAG("help", NULL, SWITCH, help, "print this help and exit", .brief = "-h"),
    {0},
};

static const struct flag factor_flags[] = {
    FLAG("transpose-a", NULL, SWITCH, transposed[ROLE_A], "swap A's last two axes"),
    FLAG("transpose-b", NULL, SWITCH, transposed[ROLE_B], "swap B's last two axes"),
    FLAG("conjugate-a", NULL, SWITCH, conjugated[ROLE_A], "use A's complex conjugate"),
    FLAG("conjugate-b", NULL, SWITCH, conjugated[ROLE_B], "use B's complex conjugate"),
    FLAG("a-dtype", "TYPE", DTYPE, dtypes[ROLE_A], "convert A"),
    FLAG("b-dtype", "TYPE", DTYPE, dtypes[ROLE_B], "convert B"),
    FLAG("select", "X", OPERAND, operands[ROLE_SELECT], "which of B's matrices each row meets"),
    {0},
};

static const struct flag window_flags[] = {
    FLAG("stride", "N[,N]", PAIR, conv.stride, "between windows, down and across (default: 1)",
         .least = 1),
    FLAG("padding", "N[,N]", PAIR, conv.padding, "zeros on both sides (default: 0)"),
    FLAG("dilation", "N[,N]", PAIR, conv.dilation, "between a window's pixels (default: 1)",
         .least = 1),
    {0},
};

static const struct flag product_flags[] = {
    FLAG("dtype", "TYPE", DTYPE, dtype, "convert both operands"),
    FLAG("out-dtype", "TYPE", DTYPE, dtypes[ROLE_D], "D's type"),
    FLAG("precision", "WORD", WORD, gemm.precision, "for f32 and f64 operands",
         .words = precision_names),
    FLAG("split-k", "N", COUNT, gemm.split_k, "at most this many partitions of K"),
    FLAG("deadline", "MS", COUNT, gemm.deadline_ms, "fail unless the work ends within this time"),
    FLAG("top-k", "K", COUNT, gemm.top_k, "keep only each row's K largest values, and list them"),
    FLAG("indices", "FILE", TEXT, indices, "with --top-k: write their columns here, and D by -o"),
    {0},
};

static const struct flag epilogue_flags[] = {
    FLAG("alpha", "X", OPERAND, operands[ROLE_ALPHA], "multiplies A*B (default: 1)"),
    FLAG("scale-a", "X", OPERAND, operands[ROLE_SCALE_A], "multiplies A*B, such as by row"),
    FLAG("scale-b", "X", OPERAND, operands[ROLE_SCALE_B], "multiplies A*B, such as by column"),
    FLAG("c", "X", OPERAND, operands[ROLE_C], "is added"),
    FLAG("beta", "X", OPERAND, operands[ROLE_BETA], "multiplies C (default: 1)"),
    FLAG("bias", "X", OPERAND, operands[ROLE_BIAS], "is added"),
    FLAG("uniform", "NUMBER", REAL, gemm.uniform, "is added to every element"),
    FLAG("activation", "WORD", WORD, gemm.activation, "then", .words = activation_names),
    FLAG("threshold", "NUMBER", REAL, gemm.threshold, "relu is max(x, NUMBER)"),
    FLAG("round", "WORD", WORD, gemm.rounding, "to D's type", .words = rounding_names),
    {0},
};

static const struct flag output_flags[] = {
    FLAG("output", "D", OPERAND, output, "a file, @NAME or - (default: -)", .brief = "-o"),
    FLAG("format", "WORD", TEXT, format, "of the output", .words = formats),
    {0},
};

static const struct flag reading_flags[] = {
    FLAG("delimiter", "CHAR", READING, reading, "between the cells of text files"),
    FLAG("decimal", "CHAR", READING, reading, "their decimal mark, . or ,"),
    FLAG("skip-rows", "N", READING, reading, "their lines before the data"),
    FLAG("skip-columns", "N", READING, reading, "their columns of labels"),
    {0},
};

static const struct flag conversion_flags[] = {
    FLAG("dtype", "TYPE", DTYPE, dtype, "convert to this type"),
    {0},
};

static const struct flag prefix_flags[] = {
    FLAG("prefix", "TEXT", TEXT, prefix, "what the resident names start with"),
    {0},
};

static const struct flag put_flags[] = {
    FLAG("append", NULL, SWITCH, append, "add the rows to those that the tensor has"),
    {0},
};

static const struct flag rm_flags[] = {
    FLAG("force", NULL, SWITCH, force, "ignore names that are not resident", .brief = "-f"),
    {0},
};

static const struct flag stats_flags[] = {
    FLAG("watch", NULL, SWITCH, watch, "go on, with a line of rates for each interval"),
    FLAG("interval", "S", REAL, interval, "watch, with these seconds between lines (default: 1)"),
    FLAG("count", "N", COUNT, count, "watch, and stop after this many lines"),
    {0},
};

static const struct flag fleet_flags[] = {
    FLAG("wait", "S", REAL, wait, "how long to listen for daemons (default: 1)"),
    {0},
};

static const struct flag bench_flags[] = {
    FLAG("shape", "MxNxK", TEXT, bench.shape, "A is MxK and B is KxN (default: 1024x1024x1024)"),
    FLAG("dtype", "TYPE", TEXT, bench.dtype, "of A and B; not i32 (default: f32)"),
    FLAG("concurrency", "N", TEXT, bench.concurrency, "connections, one call on each (default: 1)"),
    FLAG("rate", "CALLS", TEXT, bench.rate, "start so many a second (default: all it can)"),
    FLAG("seconds", "S", TEXT, bench.seconds, "how long to go on starting calls (default: 3)"),
    FLAG("resident", NULL, SWITCH, bench.resident, "keep one B in the daemon for all connections"),
    FLAG("inline", NULL, SWITCH, bench.inline_bytes, "send bytes in messages, never share memory"),
    {0},
};

/* clang-format off */
const struct command commands[] = {
    {"matmul", "A B", "compute D = activation(alpha * scales * A*B + beta * C + bias)",
     2, 2, check_output, command_matmul,
     {output_flags, factor_flags, product_flags, epilogue_flags, reading_flags},
     "  gemmctl matmul a.csv b.csv\n"
     "  gemmctl matmul a.npy b.npy --bias v.npy --activation relu -o d.npy\n"
     "  gemmctl matmul random:8x3 model.safetensors:fc.weight --transpose-b -o @y\n"
     "  gemmctl matmul queries.npy @corpus --transpose-b --top-k 10\n"
     "  gemmctl matmul tokens.npy @experts --transpose-b --select routes.npy\n",
     TAKES_OPERANDS},
    {"conv2d", "X W", "convolve images X [n,h,w,c] with filters W [k,r,s,c]",
     2, 2, check_output, command_conv2d,
     {output_flags, window_flags, product_flags, epilogue_flags, reading_flags},
     "  gemmctl conv2d x.npy w.npy --padding 1 --bias v.npy --activation relu -o d.npy\n"
     "  gemmctl conv2d random:1x8x8x3 @w --stride 2,1 -o @y\n",
     TAKES_OPERANDS},
    {"put", "[NAME] X", "keep a tensor in the daemon, or all of a file or a model's folder",
     1, 2, NULL, command_put, {put_flags, conversion_flags, prefix_flags, reading_flags},
     "  gemmctl put w b.npy --dtype bf16\n"
     "  gemmctl put corpus rows.npy --append\n"
     "  gemmctl put model.safetensors --prefix model/\n"
     "  gemmctl put ./Qwen2.5-7B-Instruct-AWQ --prefix qwen/\n",
     TAKES_OPERANDS},
    {"get", "NAME", "print or save a resident tensor",
     1, 1, check_output, command_get, {output_flags, conversion_flags},
     "  gemmctl get w -o w.npy\n"
     "  gemmctl get 'w[0:2]'\n",
     TAKES_NAMES},
    {"ls", "", "list the resident tensors",
     0, 0, NULL, command_ls, {prefix_flags},
     "  gemmctl ls --prefix model/\n",
     TAKES_NOTHING},
    {"rm", "[NAME]...", "free resident tensors",
     0, INT_MAX, check_rm, command_rm, {prefix_flags, rm_flags},
     "  gemmctl rm w y\n"
     "  gemmctl rm --prefix model/\n",
     TAKES_NAMES},
    {"save", "", "wait until the resident tensors are on the daemon's disk",
     0, 0, NULL, command_save, {0},
     "  gemmctl save\n",
     TAKES_NOTHING},
    {"info", "", "show the daemon's version, devices and limits",
     0, 0, NULL, command_info, {0},
     "  gemmctl info --json\n",
     TAKES_NOTHING},
    {"stats", "", "show the daemon's counters, or watch its rates",
     0, 0, check_stats, command_stats, {stats_flags},
     "  gemmctl stats --watch\n",
     TAKES_NOTHING},
    {"fleet", "URL", "list the daemons that answer a survey at URL",
     1, 1, command_fleet, NULL, {fleet_flags},
     "  gemmctl fleet tcp://127.0.0.1:5550\n"
     "  gemmctl fleet 'tcp://*:5550' --json\n",
     TAKES_NOTHING},
    {"call", "[JSON]", "send any request as JSON, by default from standard input",
     0, 1, NULL, command_call, {0},
     "  gemmctl call '{\"op\": \"get\", \"tensor\": {\"name\": \"w\", \"rows\": [0, 1]}}'\n"
     "  gemmctl call '{\"op\": \"batch\", \"requests\": [\n"
     "    {\"op\": \"gemm\", \"a\": {\"name\": \"x\"}, \"b\": {\"name\": \"w1\"},\n"
     "     \"activation\": \"relu\", \"out\": {\"name\": \"$h\"}},\n"
     "    {\"op\": \"gemm\", \"a\": {\"name\": \"$h\"}, \"b\": {\"name\": \"w2\"}}]}'\n",
     TAKES_NOTHING},
    {"run", "PROGRAM [ARGUMENT]...", "run a program, sending its large BLAS products to the daemon",
     1, INT_MAX, command_run, NULL, {0},
     "  gemmctl run -- python3 job.py\n",
     TAKES_PROGRAM},
    {"bench", "", "measure a daemon's rate and latency for one product",
     0, 0, command_bench, NULL, {bench_flags},
     "  gemmctl bench --shape 8x4096x4096 --dtype bf16 --concurrency 12 --resident\n",
     TAKES_NOTHING},
    {0},
};
/* clang-format on */
