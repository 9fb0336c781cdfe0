/* The one table of products and copies. test_table runs it on every kernel, and test_client_gemm
 * through libgemmd and a daemon. trial.h explains its words and pattern.h its braces. */
#ifndef TESTS_LIB_TABLE_H
#define TESTS_LIB_TABLE_H

#include "tests/lib/reference.h"
#include "tests/lib/unit.h"

#define TABLE_MOST_TESTS 64

/* Runs one case, and gives each outcome to table_judge. */
typedef void table_runner(const struct trial *trial, const struct reference *reference);

/* Fill TESTS with one test for each row, or with one for PATTERN if that is not NULL. Returns how
 * many. A program has one RUNNER. */
size_t table_tests(struct CMUnitTest tests[TABLE_MOST_TESTS], const char *pattern,
                   table_runner *runner);

/* The current test will fail, blaming WHO, if there was an ERROR or if IMAGE, the output's bytes,
 * has an element outside its INTERVAL or anything but poison around them. Spoils IMAGE. */
void table_judge(const struct trial *trial, const char *who, struct error error, char *image,
                 const struct interval *intervals);

#endif
