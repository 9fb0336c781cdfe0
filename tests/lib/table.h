/* The one table of products and copies. test_table runs it on every kernel, and test_client_gemm
 * through libgemmd and a daemon. trial.h explains its words and pattern.h its braces. */
#ifndef TESTS_LIB_TABLE_H
#define TESTS_LIB_TABLE_H

#include "tests/lib/reference.h"
#include "tests/lib/unit.h"

#define TABLE_MOST_TESTS 112

#define OPERAND_TYPE "{f64|f32|f16|bf16|e4m3|e5m2|i8|u8}"
#define ANY_TYPE "{f64|f32|f16|bf16|e4m3|e5m2|i8|u8|i32}"
#define TYPE_FAMILY "{f64|f32|bf16|e4m3|i8}"

/* Runs one case, and gives each outcome to table_judge. */
typedef void table_runner(const struct trial *trial, const struct reference *reference);

/* Fill TESTS with one test for each row, or with one for PATTERN if that is not NULL. Returns how
 * many. A program has one RUNNER. */
size_t table_tests(struct CMUnitTest tests[TABLE_MOST_TESTS], const char *pattern,
                   table_runner *runner);

/* As the body of a test of one's own, give RUNNER every case of PATTERN, or DRAWS of them. */
void table_check_each(const char *pattern, table_runner *runner);
void table_check_drawn(const char *pattern, int draws, table_runner *runner);

/* The current test will fail, blaming WHO, if there was an ERROR or if IMAGE, the output's bytes,
 * has an element outside its INTERVAL or anything but poison around them. Spoils IMAGE. */
void table_judge(const struct trial *trial, const char *who, struct error error, char *image,
                 const struct interval *intervals);

#endif
