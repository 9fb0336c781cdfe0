#include "bench/report.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

struct report {
    json_t *document;
    json_t *groups;  /* a member of DOCUMENT: for each group's name, an object with its "rows" */
    json_t *figures; /* another member: an array */
    FILE *json_file;
    int wrong_rows;
};

struct report *report_open(const char *device, const char *peer, const char *json_path)
{
    struct report *report = calloc(1, sizeof *report);
    if (!report) {
        perror("report");
        return NULL;
    }
    if (json_path) {
        report->json_file = fopen(json_path, "w");
        if (!report->json_file) {
            perror(json_path);
            free(report);
            return NULL;
        }
    }
    report->document =
        json_pack("{s:s, s:s, s:{}, s:[]}", "device", device, "peer", peer, "groups", "figures");
    report->figures = json_object_get(report->document, "figures");
    report->groups = json_object_get(report->document, "groups");
    printf("device: %s\npeer:   %s\n\n", device, peer);
    printf("%-16s %-34s %11s %9s %11s %9s %6s  %s\n", "group", "case", "ours us", "TFLOP/s",
           "peer us", "TFLOP/s", "ratio", "kernel");
    return report;
}

/* JSON has no infinities. */
static json_t *number_or_null(double x)
{
    return isfinite(x) ? json_real(x) : json_null();
}

void report_row(struct report *report, const char *group, const char *name, const char *kernel,
                double flops, double ours_us, double peer_us, bool correct)
{
    const double ratio = peer_us / ours_us;
    printf("%-16s %-34s %11.1f %9.4g %11.1f %9.4g %6.3f  %s%s\n", group, name, ours_us,
           flops / ours_us / 1e6, peer_us, flops / peer_us / 1e6, ratio, kernel,
           correct ? "" : "  WRONG");
    fflush(stdout);
    report->wrong_rows += !correct;

    if (!json_object_get(report->groups, group))
        json_object_set_new(report->groups, group, json_pack("{s:[]}", "rows"));
    json_t *row =
        json_pack("{s:s, s:s, s:o, s:o, s:o, s:o, s:b}", "name", name, "kernel", kernel, "flops",
                  number_or_null(flops), "ours_us", number_or_null(ours_us), "peer_us",
                  number_or_null(peer_us), "ratio", number_or_null(ratio), "correct", correct);
    json_array_append_new(json_object_get(json_object_get(report->groups, group), "rows"), row);
}

void report_figure(struct report *report, const char *name, double value, enum bound bound,
                   double target)
{
    const bool met = bound == BOUND_AT_LEAST ? value >= target : value <= target;
    report->wrong_rows += !isfinite(value);
    json_array_append_new(report->figures,
                          json_pack("{s:s, s:o, s:s, s:f, s:b}", "name", name, "value",
                                    number_or_null(value), "bound",
                                    bound == BOUND_AT_LEAST ? "at least" : "at most", "target",
                                    target, "met", met));
}

static void print_figure(const json_t *figure)
{
    const json_t *value = json_object_get(figure, "value");
    printf("%-40s %9.3f  %-8s %7.3g  %s\n", json_string_value(json_object_get(figure, "name")),
           json_is_real(value) ? json_real_value(value) : NAN,
           json_string_value(json_object_get(figure, "bound")),
           json_real_value(json_object_get(figure, "target")),
           json_is_true(json_object_get(figure, "met")) ? "met" : "MISSED");
}

static void summarise(const char *name, json_t *group)
{
    const json_t *rows = json_object_get(group, "rows");
    const size_t count = json_array_size(rows);
    const char *worst_name = "";
    double log_sum = 0;
    double worst = INFINITY;
    for (size_t i = 0; i < count; i++) {
        const json_t *row = json_array_get(rows, i);
        const double ratio = json_real_value(json_object_get(row, "ratio"));
        log_sum += log(ratio);
        if (ratio < worst) {
            worst = ratio;
            worst_name = json_string_value(json_object_get(row, "name"));
        }
    }
    const double mean = exp(log_sum / (double)count);
    printf("%-16s geometric mean %.3f of %zu, worst %.3f (%s)\n", name, mean, count, worst,
           worst_name);
    json_object_set_new(group, "geometric_mean", number_or_null(mean));
    json_object_set_new(group, "worst", number_or_null(worst));
}

static bool write_json(const struct report *report)
{
    const size_t flags = JSON_INDENT(2) | JSON_REAL_PRECISION(7);
    const bool written = json_dumpf(report->document, report->json_file, flags) == 0 &&
                         fputc('\n', report->json_file) != EOF;
    return fclose(report->json_file) == 0 && written;
}

int report_close(struct report *report)
{
    const char *name;
    json_t *group;
    putchar('\n');
    json_object_foreach(report->groups, name, group) summarise(name, group);
    const size_t figure_count = json_array_size(report->figures);
    if (figure_count > 0)
        putchar('\n');
    for (size_t i = 0; i < figure_count; i++)
        print_figure(json_array_get(report->figures, i));
    fflush(stdout);

    const bool empty = json_object_size(report->groups) == 0 && figure_count == 0;
    bool failed = empty || report->wrong_rows > 0;
    if (empty)
        fputs("no case was measured\n", stderr);
    if (report->wrong_rows > 0)
        fprintf(stderr, "wrong results: %d\n", report->wrong_rows);
    if (report->json_file && !write_json(report)) {
        perror("writing the JSON file");
        failed = true;
    }
    json_decref(report->document);
    free(report);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int compare_doubles(const void *left, const void *right)
{
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

double median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
