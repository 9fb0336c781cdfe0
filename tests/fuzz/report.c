/* The reader of answers to a survey. The input is one answer. */
#include "proto/report.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct report report;
    struct error error;
    if (report_decode((const char *)data, size, &report, &error) != STATUS_OK) {
        check_error(&error);
        return 0;
    }
    for (int i = 0; i < REPORT_KEY_COUNT; i++) {
        const void *member = (const char *)&report + report_keys[i].offset;
        assert(report_keys[i].is_text ? text_is_clean(member, strlen(member))
                                      : *(const int64_t *)member >= 0);
    }
    msgpack_sbuffer again = {0};
    assert(report_encode(&report, &again) && again.size < MAX_REPORT_BYTES);
    assert(report_decode(again.data, again.size, &report, &error) == STATUS_OK);
    msgpack_sbuffer_destroy(&again);
    return 0;
}
