/* The text of --help. */
#include <stdio.h>

#include "client/cli/usage.h"

#define TERM_WIDTH 22

static const char operand_help[] =
    "\nAn operand (A, B or X) is one of:\n"
    "  FILE                  .npy, .safetensors or text; - is standard input\n"
    "  FILE:TENSOR           one tensor of a .safetensors file\n"
    "  @NAME, @NAME[I:J]     a resident tensor, or its rows from I up to J\n"
    "  random:2x3[,KEY=V]... keys: dtype seed dist min max mean stddev int_scale\n"
    "  fill:2x3,value=V      a constant; also zeros:2x3 and ones:2x3. Key: dtype\n"
    "  NUMBER                one element, such as 2.5 or 1-2j\n";

static void print_flag(const struct flag *flag)
{
    char term[64];
    (void)snprintf(term, sizeof term, "%s%s--%s %s", flag->brief ? flag->brief : "",
                   flag->brief ? ", " : "", flag->name, flag->value ? flag->value : "");
    printf("  %-*s%s", TERM_WIDTH, term, flag->help);
    for (size_t i = 0; flag_choice(flag, i); i++)
        printf("%s %s", i == 0 ? ":" : "", flag_choice(flag, i));
    printf("\n");
}

static void print_flags(const struct command *command)
{
    printf("\n");
    for (size_t i = 0; flag_at(command, i); i++)
        print_flag(flag_at(command, i));
}

static void print_overview(void)
{
    printf("Usage: gemmctl COMMAND [OPTION]... [OPERAND]...\n"
           "Work with a gemmd daemon.\n\n");
    for (const struct command *command = commands; command->name; command++)
        printf("  %-8s %s\n", command->name, command->summary);
    print_flags(NULL);
    printf("  %-*sprint the version and exit\n\nExamples:\n%s\n"
           "'gemmctl COMMAND --help' lists a command's options; 'man gemmctl' has more.\n",
           TERM_WIDTH, "-V, --version", commands[0].examples);
}

void help_print(const struct command *command)
{
    if (!command) {
        print_overview();
        return;
    }
    printf("Usage: gemmctl %s [OPTION]...%s%s\n  %s\n", command->name, *command->usage ? " " : "",
           command->usage, command->summary);
    print_flags(command);
    printf("%s\nExamples:\n%s", command->takes == TAKES_OPERANDS ? operand_help : "",
           command->examples);
}
