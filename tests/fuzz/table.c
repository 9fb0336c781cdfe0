/* The text reader. The first byte of the input chooses the options, and the rest is a file. */
#include "tests/fuzz/files.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    const struct file_options options = {
        .delimiter = "\0\0\0,;\t |"[data[0] & 7],
        .decimal = "\0\0.,"[data[0] >> 3 & 3],
        .has_skip_rows = data[0] & 32,
        .has_skip_columns = data[0] & 64,
        .skip_rows = data[0] >> 7,
        .skip_columns = data[0] >> 7,
    };
    check_file("", 0, data + 1, size - 1, &options);
    return 0;
}
