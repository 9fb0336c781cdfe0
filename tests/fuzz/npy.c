/* The .npy reader. The input is a version, and a file from its header on. The header's length is
 * found from its newline, so that it survives mutation; without one, the input states it. */
#include "tests/fuzz/files.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    char head[12] = "\x93NUMPY";
    head[6] = (char)data[0];
    const uint8_t *newline = memchr(data + 1, '\n', size - 1);
    const uint32_t length = newline ? (uint32_t)(newline - data) : 0;
    memcpy(head + 8, &length, sizeof length);
    check_file(head, newline ? (data[0] == 1 ? 10 : 12) : 8, data + 1, size - 1, NULL);
    return 0;
}
