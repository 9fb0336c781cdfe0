/* Candidates for a shell's completion. Where there are none, the shell offers files. */
#include <stdio.h>
#include <string.h>

#include "client/cli/usage.h"
#include "proto/wire/text.h"

/* A slow daemon must not hang the shell. */
#define PATIENCE_MS 500

/* Print LEAD and TEXT if together they start with TYPED. */
static void offer(const char *typed, const char *lead, const char *text)
{
    char word[512];
    (void)snprintf(word, sizeof word, "%s%s", lead, text);
    if (strncmp(word, typed, strlen(typed)) == 0 && text_is_clean(word, strlen(word)))
        printf("%s\n", word);
}

static void offer_residents(const char *typed, const char *url)
{
    struct gemmd_options options = GEMMD_INIT(gemmd_options);
    options.timeout_ms = options.connect_timeout_ms = PATIENCE_MS;
    struct gemmd *client = NULL;
    struct gemmd_value *list = NULL;
    if (gemmd_connect(url, &options, &client) == GEMMD_OK)
        gemmd_list(client, &list);
    for (size_t i = 0; i < gemmd_value_count(list, "tensors"); i++)
        offer(typed, typed[0] == '@' ? "@" : "",
              gemmd_value_text(gemmd_value_at(list, "tensors", i), "name", ""));
    gemmd_value_free(list);
    gemmd_close(client);
}

/* What the words before the last have settled. */
struct context {
    const struct command *command;
    const struct flag *awaiting; /* its value */
    const char *url;
    bool in_program; /* the rest belongs to another program */
};

static struct context read_context(int count, char **words)
{
    struct context context = {0};
    for (int i = 0; i < count; i++) {
        const char *equals = strchr(words[i], '=');
        const struct flag *owner = context.awaiting;
        const struct flag *flag = owner ? owner : flag_find(context.command, words[i]);
        context.awaiting = flag && flag->value && !owner && !equals ? flag : NULL;
        if (flag && flag->offset == offsetof(struct arguments, url) && (owner || equals))
            context.url = owner ? words[i] : equals + 1;
        if (!flag && context.command && context.command->takes == TAKES_PROGRAM)
            context.in_program = true;
        if (!flag && !context.command)
            context.command = command_find(words[i]);
    }
    return context;
}

static void offer_values(const char *typed, const char *lead, const struct flag *flag)
{
    for (size_t i = 0; flag && flag_choice(flag, i); i++)
        offer(typed, lead, flag_choice(flag, i));
}

void complete_print(int count, char **words)
{
    const char *typed = words[count - 1];
    const struct context context = read_context(count - 1, words);
    const struct command *command = context.command;
    if (context.in_program)
        return;
    const bool name = command && command->takes == TAKES_NAMES && !context.awaiting;
    if (typed[0] == '@' || (name && typed[0] != '-')) {
        offer_residents(typed, context.url);
    } else if (context.awaiting) {
        offer_values(typed, "", context.awaiting);
    } else if (typed[0] == '-' && strchr(typed, '=')) {
        char lead[64];
        (void)snprintf(lead, sizeof lead, "%.*s=", (int)strcspn(typed, "="), typed);
        offer_values(typed, lead, flag_find(command, typed));
    } else if (typed[0] == '-') {
        for (size_t i = 0; flag_at(command, i); i++)
            offer(typed, "--", flag_at(command, i)->name);
    } else if (!command) {
        for (command = commands; command->name; command++)
            offer(typed, "", command->name);
    }
}
