/* The manifest of a state directory. An input is a whole one, whose checksum may be left out. */
#include "daemon/storage/manifest.h"
#include "tests/fuzz/fuzz.h"

/* Whatever the loader relies on holds. */
static void check_loadable(const json_t *manifest, size_t record)
{
    const struct bundle bundle = record_bundle(manifest, record);
    const struct view view = bundle.view;
    assert(view.dtype != DTYPE_NONE && view_span_bytes(&view) < INT64_MAX);
    assert(bundle_bytes(&bundle) >= view_span_bytes(&view));
    int64_t rows = 0;
    struct part part;
    for (size_t i = 0; parts_get(record_parts(manifest, record), i, &part); i++) {
        assert(!strchr(part.file, '/') && strlen(part.file) < FILE_NAME_BYTES && part.rows > 0);
        rows += part.rows;
    }
    assert(rows == (view_elements(&view) ? view_rows(&view) : 0));
    struct saved_name name;
    for (size_t i = 0; record_name(manifest, record, i, &name); i++) {
        assert(text_is_clean(name.text, strlen(name.text)));
        assert(name.appended_rows >= 0 && name.appended_rows <= name.rows);
        assert(name.rows <= view_rows(&view));
        assert(name.rows == view_rows(&view) || !bundle_is_scaled(&bundle));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_t *manifest, *again;
    struct error error;
    if (manifest_decode((const char *)data, size, &manifest, &error) != STATUS_OK) {
        check_error(&error);
        return 0;
    }
    for (size_t record = 0; record < manifest_count(manifest); record++)
        check_loadable(manifest, record);
    char *text = manifest_encode(manifest);
    assert(text && manifest_decode(text, strlen(text), &again, &error) == STATUS_OK);
    assert(json_equal(manifest, again));
    free(text);
    json_decref(again);
    json_decref(manifest);
    return 0;
}
