/* Lines of text with choices in braces, which may nest: "x={1|2} {|y={3|4}}" stands for six. */
#ifndef TESTS_LIB_PATTERN_H
#define TESTS_LIB_PATTERN_H

#include <stdint.h>

#define LINE_BYTES 2048

/* Call VISIT with every line that PATTERN stands for. */
void pattern_each(const char *pattern, void (*visit)(const char *line));

/* Call VISIT with one of them, chosen with next_random(STATE). */
void pattern_draw(const char *pattern, uint64_t *state, void (*visit)(const char *line));

#endif
