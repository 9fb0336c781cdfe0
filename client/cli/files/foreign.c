/* Formats that people will try and that have no reader, each with the way out. */
#include <string.h>

#include "client/cli/files/stored.h"
#include "engine/base/arith.h"

#define MAGIC(text)                                                                                \
    {                                                                                              \
        text, sizeof(text) - 1                                                                     \
    }
#define FROM_PYTHON "load it in Python and write it with numpy.save"
#define FROM_SHEET "export the sheet as CSV"

/* The first match wins. CLUE, if any, must be somewhere near the start. */
static const struct {
    struct bytes magic;
    const char *clue;
    const char *what;
    const char *advice;
} formats[] = {
    {MAGIC("PK\3\4"), ".npy", "an .npz archive", "unzip it, and name one of its .npy files"},
    {MAGIC("PK\3\4"), "data.pkl", "a PyTorch checkpoint", "save it as .safetensors"},
    {MAGIC("PK\3\4"), "xl/", "an .xlsx workbook", FROM_SHEET},
    {MAGIC("PK\3\4"), "opendocument", "an OpenDocument file", FROM_SHEET},
    {MAGIC("PK\3\4"), NULL, "a zip archive or a workbook", "unzip it, or " FROM_SHEET},
    {MAGIC("\xd0\xcf\x11\xe0"), NULL, "an .xls workbook", FROM_SHEET},
    {MAGIC("\x80\2"), NULL, "a Python pickle", FROM_PYTHON},
    {MAGIC("\x80\3"), NULL, "a Python pickle", FROM_PYTHON},
    {MAGIC("\x80\4"), NULL, "a Python pickle", FROM_PYTHON},
    {MAGIC("\x80\5"), NULL, "a Python pickle", FROM_PYTHON},
    {MAGIC("MATLAB "), "MAT-file", "a MATLAB .mat file", "write CSV with writematrix"},
    {MAGIC("\x89HDF"), NULL, "an HDF5 file", FROM_PYTHON},
    {MAGIC("PAR1\x15"), NULL, "a Parquet file", FROM_PYTHON},
    {MAGIC("ARROW1"), NULL, "an Arrow file", FROM_PYTHON},
    {MAGIC("GGUF"), NULL, "a GGUF model", "use the model's .safetensors files"},
    {MAGIC("\x1f\x8b"), NULL, "compressed with gzip", "pipe it from zcat, and name it -"},
    {MAGIC("BZh"), "1AY&SY", "compressed with bzip2", "pipe it from bzcat, and name it -"},
    {MAGIC("\3757zXZ"), NULL, "compressed with xz", "pipe it from xzcat, and name it -"},
    {MAGIC("\x28\xb5\x2f\xfd"), NULL, "compressed with zstd",
     "pipe it from zstdcat, and name it -"},
    {MAGIC("%%MatrixMarket"), NULL, "a Matrix Market file", FROM_PYTHON},
    {MAGIC("version https://git-lfs"), NULL, "a Git LFS pointer", "run git lfs pull"},
    {MAGIC("{"), "\"weight_map\"", "the index of a sharded model",
     "name the .safetensors files that it lists"},
    {MAGIC("{"), "\":", "JSON", "save the numbers as CSV or .npy"},
    {MAGIC("[["), NULL, "a nested list", "write one row on each line, without brackets"},
};

enum status foreign_refuse(struct bytes file, struct error *error)
{
    const size_t near = (size_t)min_i64((int64_t)file.size, 4096);
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        const struct bytes magic = formats[i].magic;
        const char *clue = formats[i].clue;
        if (file.size >= magic.size && memcmp(file.data, magic.data, magic.size) == 0 &&
            (!clue || memmem(file.data, near, clue, strlen(clue))))
            return UNSUPPORTED(error, "this is %s, which gemmctl does not read; %s",
                               formats[i].what, formats[i].advice);
    }
    return STATUS_OK;
}
