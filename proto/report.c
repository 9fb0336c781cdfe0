#include "proto/report.h"

#include "proto/fields.h"
#include "proto/wire/scan.h"
#include "proto/wire/text.h"

#define KEY(member) .name = #member, .offset = offsetof(struct report, member)

const struct report_key report_keys[REPORT_KEY_COUNT] = {
    {KEY(address), .is_text = true},
    {KEY(host), .is_text = true},
    {KEY(instance), .is_text = true},
    {KEY(version), .is_text = true},
    {KEY(backend), .is_text = true},
    {KEY(device_name), .is_text = true},
    {KEY(device)},
    {KEY(memory_bytes)},
    {KEY(free_bytes)},
    {KEY(pending_requests)},
    {KEY(connections)},
    {KEY(uptime_ms)},
};

void report_encode(const struct report *report, struct writer *writer)
{
    write_map(writer, REPORT_KEY_COUNT);
    for (int i = 0; i < REPORT_KEY_COUNT; i++) {
        const void *member = (const char *)report + report_keys[i].offset;
        write_text(writer, report_keys[i].name);
        if (report_keys[i].is_text)
            write_text(writer, member);
        else
            write_int(writer, *(const int64_t *)member);
    }
}

static enum status read_key(const struct value *root, const struct report_key *key,
                            struct report *report)
{
    const struct value value = field_find(root, key->name);
    if (!value.object)
        return value_fail(&value, STATUS_INVALID, "is missing");
    if (!key->is_text)
        return field_read(&value, &(struct field){.offset = key->offset, .type = FIELD_SIZE},
                          report);
    if (value.object->type != MSGPACK_OBJECT_STR)
        return value_mistyped(&value, "a string");
    const msgpack_object_str *text = &value.object->via.str;
    text_quote((char *)report + key->offset, REPORT_TEXT_BYTES, text->ptr, text->size);
    return STATUS_OK;
}

enum status report_decode(const char *data, size_t bytes, struct report *report,
                          struct error *error)
{
    static const struct scan_bounds bounds = {MAX_REPORT_BYTES, MAX_REPORT_BYTES};
    msgpack_unpacked message;
    enum status status = scan_unpack(data, bytes, &bounds, &message, error);
    if (status != STATUS_OK)
        return status;
    *report = (struct report){0};
    const struct value root = {.object = &message.data, .error = error};
    for (int i = 0; i < REPORT_KEY_COUNT && status == STATUS_OK; i++)
        status = read_key(&root, &report_keys[i], report);
    msgpack_unpacked_destroy(&message);
    struct url url;
    return status == STATUS_OK ? url_parse(report->address, &url, error) : status;
}

enum status fleet_url_parse(const char *text, struct url *url, struct error *error)
{
    if (url_parse(text, url, error) != STATUS_OK)
        return error->status;
    if (url->transport != TRANSPORT_TCP || url->port == 0)
        return error_set(error, STATUS_INVALID, NULL,
                         "a fleet meets at tcp://HOST:PORT, with a port other than 0");
    return STATUS_OK;
}
