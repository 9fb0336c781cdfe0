/* The .safetensors reader. An input with a newline is a file from its header on, and the header
 * ends there. Any other is a whole file. */
#include "tests/fuzz/files.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *newline = memchr(data, '\n', size);
    const uint64_t length = newline ? (uint64_t)(newline + 1 - data) : 0;
    check_file(&length, newline ? sizeof length : 0, data, size, NULL);
    return 0;
}
