/* `gemmctl fleet`. Anyone can answer a survey, so an address that it finds is only ever printed. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/command.h"
#include "client/cli/commands/survey.h"
#include "client/cli/json.h"
#include "client/cli/progress.h"
#include "engine/base/arith.h"

static int compare_reports(const void *left, const void *right)
{
    const struct report *a = left;
    const struct report *b = right;
    const int order = strverscmp(a->host, b->host);
    return order != 0 ? order : strverscmp(a->address, b->address);
}

static json_t *json_of_report(const struct report *report)
{
    json_t *object = json_object();
    for (int i = 0; i < REPORT_KEY_COUNT; i++) {
        const void *member = (const char *)report + report_keys[i].offset;
        object = json_with(object, report_keys[i].name,
                           report_keys[i].is_text ? json_of_text(member)
                                                  : json_integer(*(const int64_t *)member));
    }
    return object;
}

static int print_json(const struct census *census)
{
    json_t *daemons = json_array();
    for (size_t i = 0; i < census->count; i++)
        daemons = json_with(daemons, NULL, json_of_report(&census->reports[i]));
    return json_print(json_with(json_object(), "daemons", daemons));
}

static int print_table(const struct census *census)
{
    int address_width = sizeof "ADDRESS" - 1;
    int host_width = sizeof "HOST" - 1;
    for (size_t i = 0; i < census->count; i++) {
        address_width = (int)max_i64(address_width, (int64_t)strlen(census->reports[i].address));
        host_width = (int)max_i64(host_width, (int64_t)strlen(census->reports[i].host));
    }
    printf("%-*s  %-*s  PENDING  CONNECTIONS  %10s  DEVICE\n", address_width, "ADDRESS", host_width,
           "HOST", "FREE");
    for (size_t i = 0; i < census->count; i++) {
        const struct report *report = &census->reports[i];
        printf("%-*s  %-*s  %7" PRId64 "  %11" PRId64 "  %10s  %s:%" PRId64 " %s\n", address_width,
               report->address, host_width, report->host, report->pending_requests,
               report->connections, SIZE_TEXT(report->free_bytes), report->backend, report->device,
               report->device_name);
    }
    return 0;
}

static int show_fleet(const struct url *url, int wait_ms, bool json, struct census *census)
{
    struct error error;
    if (survey_run(url, wait_ms, census, &error) != STATUS_OK)
        return REFUSE(EXIT_FAILURE, "cannot survey at %s: %s", URL_TEXT(url), error.message);
    if (census->ignored > 0)
        complain("replies ignored: %" PRId64 "; the last: %s", census->ignored,
                 census->cause.message);
    qsort(census->reports, census->count, sizeof *census->reports, compare_reports);
    return json ? print_json(census) : print_table(census);
}

int command_fleet(const struct arguments *arguments)
{
    const double seconds = arguments->wait != 0 ? arguments->wait : 1;
    if (!(seconds >= 0.1 && seconds <= 3600))
        return REFUSE(EXIT_BAD_USAGE, "--wait: %g is not from 0.1 to 3600", seconds);
    struct url url;
    struct error error;
    if (fleet_url_parse(arguments->words[0], &url, &error) != STATUS_OK)
        return REFUSE(EXIT_BAD_USAGE, "%s", error.message);
    static struct census census; /* too large for a stack */
    return show_fleet(&url, (int)(1000 * seconds), arguments->json, &census);
}
