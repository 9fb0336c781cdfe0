#include "tests/lib/pattern.h"

#include <stdio.h>
#include <string.h>

#include "tests/lib/unit.h"

#define MOST_CHOICES 32

/* Choice i lies between MARKS[i] and MARKS[i + 1]. Returns their number; 0 if there is no brace. */
static int find_choices(const char *pattern, const char *marks[MOST_CHOICES + 1])
{
    marks[0] = strchr(pattern, '{');
    if (!marks[0])
        return 0;
    int count = 0;
    int depth = 1;
    for (const char *at = marks[0] + 1; depth > 0; at++) {
        assert_true(*at != '\0' && count < MOST_CHOICES);
        depth += (*at == '{') - (*at == '}');
        if (depth == 0 || (depth == 1 && *at == '|'))
            marks[++count] = at;
    }
    return count;
}

/* Every choice if STATE is NULL. */
static void expand(const char *pattern, uint64_t *state, void (*visit)(const char *line))
{
    const char *marks[MOST_CHOICES + 1];
    const int count = find_choices(pattern, marks);
    if (count == 0) {
        visit(pattern);
        return;
    }
    const int first = state ? (int)(next_random(state) % (uint64_t)count) : 0;
    for (int i = first; i < (state ? first + 1 : count); i++) {
        char line[LINE_BYTES];
        const int length =
            snprintf(line, sizeof line, "%.*s%.*s%s", (int)(marks[0] - pattern), pattern,
                     (int)(marks[i + 1] - marks[i] - 1), marks[i] + 1, marks[count] + 1);
        assert_true(length < LINE_BYTES);
        expand(line, state, visit);
    }
}

void pattern_each(const char *pattern, void (*visit)(const char *line))
{
    expand(pattern, NULL, visit);
}

void pattern_draw(const char *pattern, uint64_t *state, void (*visit)(const char *line))
{
    expand(pattern, state, visit);
}
