/* Parsing the command line. Unlike getopt_long this takes no abbreviations, which each new flag
 * could break. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/files/number.h"
#include "client/cli/usage.h"
#include "proto/names.h"

const struct command *command_find(const char *name)
{
    for (const struct command *command = commands; command->name; command++) {
        if (strcmp(command->name, name) == 0)
            return command;
    }
    return NULL;
}

const struct flag *flag_at(const struct command *command, size_t index)
{
    for (int group = command ? 0 : MAX_FLAG_GROUPS; group <= MAX_FLAG_GROUPS; group++) {
        const struct flag *flag = group < MAX_FLAG_GROUPS ? command->groups[group] : common_flags;
        for (; flag && flag->name; flag++) {
            if (index-- == 0)
                return flag;
        }
    }
    return NULL;
}

const struct flag *flag_find(const struct command *command, const char *word)
{
    const size_t length = strcspn(word, "=");
    const struct flag *flag;
    for (size_t i = 0; (flag = flag_at(command, i)); i++) {
        if (flag->brief && strcmp(word, flag->brief) == 0)
            break;
        if (strncmp(word, "--", 2) == 0 && length == 2 + strlen(flag->name) &&
            strncmp(word + 2, flag->name, length - 2) == 0)
            break;
    }
    return flag;
}

const char *flag_choice(const struct flag *flag, size_t index)
{
    if (flag->kind == FLAG_DTYPE)
        return index + 1 < DTYPE_U4 ? dtype_name((enum dtype)(index + 1)) : NULL;
    return flag->words ? flag->words[index] : NULL;
}

bool parse_real(const char *text, double *number)
{
    char *rest = NULL;
    errno = 0;
    *number = strtod(text, &rest);
    return rest != text && *rest == '\0' && !(errno == ERANGE && isinf(*number));
}

enum dtype parse_dtype(const char *text)
{
    const enum dtype dtype = dtype_parse(text, strlen(text));
    return dtype == DTYPE_U4 ? DTYPE_NONE : dtype;
}

bool parse_scalar(const char *text, struct scalar *number)
{
    const struct cell cell = {.text = text, .length = strlen(text)};
    number->im = 0;
    return is_complex(cell) ? number_parse(cell, (struct notation){'.', false}, number) &&
                                  !is_overflow(cell, *number)
                            : parse_real(text, &number->re);
}

static int refuse_choice(const struct flag *flag, const char *value)
{
    char choices[256] = "";
    for (size_t i = 0; flag_choice(flag, i); i++) {
        const size_t used = strlen(choices);
        (void)snprintf(choices + used, sizeof choices - used, " %s", flag_choice(flag, i));
    }
    return REFUSE(EXIT_BAD_USAGE, "--%s: '%s' is not one of%s", flag->name, value, choices);
}

/* "N" for both, or "DOWN,ACROSS". */
static int set_pair(const struct flag *flag, const char *value, int64_t pair[2])
{
    const char *texts[2] = {value, strchr(value, ',') ? strchr(value, ',') + 1 : value};
    for (int axis = 0; axis < 2; axis++) {
        char *rest = NULL;
        pair[axis] = strtoll(texts[axis], &rest, 10);
        const bool ended = *rest == '\0' || (axis == 0 && *rest == ',');
        if (rest == texts[axis] || !ended || pair[axis] < flag->least || pair[axis] > INT32_MAX)
            return REFUSE(EXIT_BAD_USAGE,
                          "--%s: '%s' is not N or DOWN,ACROSS, in whole numbers from %d to %d",
                          flag->name, value, flag->least, INT32_MAX);
    }
    return 0;
}

static int set_value(const struct flag *flag, const char *value, void *field)
{
    const int word = flag->words ? names_find(flag->words, value, strlen(value)) : 0;
    struct error error;
    if (word < 0)
        return refuse_choice(flag, value);
    switch (flag->kind) {
    case FLAG_REAL:
        if (!parse_real(value, field))
            return REFUSE(EXIT_BAD_USAGE, "--%s: '%s' is not a number", flag->name, value);
        return 0;
    case FLAG_COUNT:
        if (!parse_count(value, field) || *(int64_t *)field < 1)
            return REFUSE(EXIT_BAD_USAGE, "--%s: '%s' is not a whole number from 1", flag->name,
                          value);
        return 0;
    case FLAG_PAIR:
        return set_pair(flag, value, field);
    case FLAG_WORD:
        *(uint32_t *)field = (uint32_t)word;
        return 0;
    case FLAG_DTYPE:
        *(uint32_t *)field = parse_dtype(value);
        return *(uint32_t *)field == DTYPE_NONE ? refuse_choice(flag, value) : 0;
    case FLAG_READING:
        if (file_options_set(field, flag->name, value, &error))
            return REFUSE(EXIT_BAD_USAGE, "%s", error.message);
        return 0;
    default:
        *(const char **)field = value;
        return 0;
    }
}

/* Apply the flag at WORDS[*AT], and step *AT to its value if that is the next word. */
static int take_flag(const struct command *command, char **words, int count, int *at,
                     struct arguments *arguments)
{
    const char *word = words[*at];
    const char *equals = strchr(word, '=');
    const struct flag *flag = flag_find(command, word);
    if (!flag && !command)
        return REFUSE(EXIT_BAD_USAGE, "unknown option '%s'; try 'gemmctl --help'", word);
    if (!flag)
        return REFUSE(EXIT_BAD_USAGE, "'%s' is not an option; try 'gemmctl %s --help'", word,
                      command->name);
    void *field = (char *)arguments + flag->offset;
    if (flag->kind == FLAG_SWITCH) {
        *(bool *)field = true;
        return equals ? REFUSE(EXIT_BAD_USAGE, "'--%s' takes no value", flag->name) : 0;
    }
    if (!equals && *at + 1 == count)
        return REFUSE(EXIT_BAD_USAGE, "'%s' needs a value", word);
    return set_value(flag, equals ? equals + 1 : words[++*at], field);
}

/* Standard input, one of its tensors, and negative numbers are operands. */
static bool is_flag(const char *word)
{
    return word[0] == '-' && (word[1] == '-' || isalpha((unsigned char)word[1]));
}

static int check_words(const struct command *command, const struct arguments *arguments)
{
    if (!command)
        return REFUSE(EXIT_BAD_USAGE, "a command is required; try 'gemmctl --help'");
    if (arguments->word_count > command->most_words)
        return REFUSE(EXIT_BAD_USAGE, "unexpected argument '%s'; try 'gemmctl %s --help'",
                      arguments->words[command->most_words], command->name);
    if (arguments->word_count < command->least_words)
        return REFUSE(EXIT_BAD_USAGE, "%s needs %s; try 'gemmctl %s --help'", command->name,
                      command->usage, command->name);
    return 0;
}

int arguments_parse(int count, char **words, const struct command **command,
                    struct arguments *arguments)
{
    *arguments = (struct arguments){.words = words,
                                    .gemm = GEMMD_INIT(gemmd_gemm_options),
                                    .conv = {.stride = {1, 1}, .dilation = {1, 1}}};
    *command = NULL;
    bool flags_ended = false;
    for (int at = 0; at < count; at++) {
        char *word = words[at];
        if (!flags_ended && strcmp(word, "--") == 0) {
            flags_ended = true;
        } else if (!flags_ended && is_flag(word)) {
            if (take_flag(*command, words, count, &at, arguments))
                return EXIT_BAD_USAGE;
        } else if (*command) {
            words[arguments->word_count++] = word;
            flags_ended |= (*command)->takes == TAKES_PROGRAM;
        } else if (strcmp(word, "help") == 0) {
            arguments->help = true;
        } else {
            *command = command_find(word);
            if (!*command)
                return REFUSE(EXIT_BAD_USAGE, "unknown command '%s'; try 'gemmctl --help'", word);
        }
    }
    return arguments->help ? 0 : check_words(*command, arguments);
}
