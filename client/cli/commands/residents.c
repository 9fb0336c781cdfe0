/* `gemmctl ls`, `gemmctl rm` and `gemmctl save`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/json.h"
#include "client/cli/link.h"
#include "client/cli/progress.h"
#include "proto/wire/text.h"

struct entry {
    const char *name;
    struct view view;
    int64_t block[2];
};

/* The residents whose names have a prefix, in the order of their names. */
struct resident_table {
    struct gemmd_value *reply;
    struct entry *entries;
    size_t count;
};

static int compare_entries(const void *a, const void *b)
{
    return strverscmp(((const struct entry *)a)->name, ((const struct entry *)b)->name);
}

static int listing_init(struct resident_table *listing, const struct link *link, const char *prefix)
{
    *listing = (struct resident_table){0};
    const int status = link_check(link, gemmd_list(link->client, &listing->reply), NULL);
    if (status)
        return status;
    const size_t count = gemmd_value_count(listing->reply, "tensors");
    listing->entries = calloc(count + 1, sizeof *listing->entries);
    if (!listing->entries)
        return REFUSE(EXIT_FAILURE, "out of memory");
    for (size_t i = 0; i < count; i++) {
        const struct gemmd_value *tensor = gemmd_value_at(listing->reply, "tensors", i);
        struct entry entry = {.name = gemmd_value_text(tensor, "name", ""),
                              .view = view_of_value(tensor)};
        block_of_value(tensor, entry.block);
        if (!prefix || strncmp(entry.name, prefix, strlen(prefix)) == 0)
            listing->entries[listing->count++] = entry;
    }
    qsort(listing->entries, listing->count, sizeof *listing->entries, compare_entries);
    return 0;
}

static void listing_fini(struct resident_table *listing)
{
    free(listing->entries);
    gemmd_value_free(listing->reply);
}

static int widened(int width, const char *text)
{
    return (int)max_i64(width, (int64_t)strlen(text));
}

/* A cell of the column of blocks, which is there only if it has a WIDTH. */
static void print_block(int width, const char *text)
{
    if (width > 0)
        printf("%-*s  ", width, text);
}

static struct view block_view(const struct entry *entry)
{
    return (struct view){.rank = 2, .shape = {entry->block[0], entry->block[1]}};
}

/* Names come last, as their width on a screen is unknown. */
static void print_table(const struct resident_table *listing)
{
    int width = widened(0, "SHAPE"), block_width = 0;
    for (size_t i = 0; i < listing->count; i++) {
        const struct entry *entry = &listing->entries[i];
        const struct view block = block_view(entry);
        width = widened(width, SHAPE_TEXT(&entry->view));
        if (entry->block[0])
            block_width = widened(widened(block_width, "BLOCK"), SHAPE_TEXT(&block));
    }
    printf("%-5s  %-*s  ", "DTYPE", width, "SHAPE");
    print_block(block_width, "BLOCK");
    printf("%10s  %s\n", "SIZE", "NAME");
    for (size_t i = 0; i < listing->count; i++) {
        const struct entry *entry = &listing->entries[i];
        const struct view block = block_view(entry);
        printf("%-5s  %-*s  ", dtype_name(entry->view.dtype), width, SHAPE_TEXT(&entry->view));
        print_block(block_width, entry->block[0] ? SHAPE_TEXT(&block) : "-");
        printf("%10s  %s\n", SIZE_TEXT(view_span_bytes(&entry->view)),
               QUOTED(entry->name, 4 * NAME_BYTES));
    }
}

static int print_json(const struct resident_table *listing)
{
    json_t *tensors = json_array();
    for (size_t i = 0; i < listing->count; i++) {
        const struct entry *entry = &listing->entries[i];
        tensors =
            json_with(tensors, NULL, json_of_resident(&entry->view, entry->block, entry->name));
    }
    return json_print(json_with(json_object(), "tensors", tensors));
}

int command_ls(struct link *link, const struct arguments *arguments)
{
    struct resident_table listing;
    int status = listing_init(&listing, link, arguments->prefix);
    if (!status && arguments->json)
        status = print_json(&listing);
    else if (!status)
        print_table(&listing);
    listing_fini(&listing);
    return status;
}

static int remove_one(const struct link *link, const char *name, bool force, json_t **removed)
{
    const int code = gemmd_free(link->client, name);
    if (!code)
        *removed = json_with(*removed, NULL, json_of_text(name));
    return code == GEMMD_ENOT_FOUND && force ? 0 : link_check(link, code, NULL);
}

static int remove_by_prefix(const struct link *link, const struct arguments *arguments,
                            json_t **removed)
{
    struct resident_table listing;
    int status = listing_init(&listing, link, arguments->prefix);
    if (!status && listing.count == 0 && !arguments->force)
        status = REFUSE(EXIT_NO_TENSOR, "no resident name starts with '%s'", arguments->prefix);
    for (size_t i = 0; i < listing.count && !status; i++)
        status = remove_one(link, listing.entries[i].name, true, removed);
    listing_fini(&listing);
    return status;
}

int command_rm(struct link *link, const struct arguments *arguments)
{
    json_t *removed = json_array();
    int status = arguments->prefix ? remove_by_prefix(link, arguments, &removed) : 0;
    for (int i = 0; i < arguments->word_count && status != EXIT_NO_DAEMON; i++) {
        const int own =
            remove_one(link, bare_name(arguments->words[i]), arguments->force, &removed);
        status = own ? own : status;
    }
    const int printed = arguments->json ? json_print(json_pack("{s:O}", "removed", removed)) : 0;
    json_decref(removed);
    return status ? status : printed;
}

int command_save(struct link *link, const struct arguments *arguments)
{
    const int status = link_check(link, gemmd_save(link->client), NULL);
    return status || !arguments->json ? status : json_print(json_object());
}

int check_rm(const struct arguments *arguments)
{
    if ((arguments->word_count > 0) == (arguments->prefix != NULL))
        return REFUSE(EXIT_BAD_USAGE, "rm needs either names or --prefix; try 'gemmctl rm --help'");
    /* More likely an unset variable than a wish to free everything. */
    if (arguments->prefix && !*arguments->prefix && !arguments->force)
        return REFUSE(EXIT_BAD_USAGE, "an empty --prefix frees every tensor, and needs --force");
    return 0;
}
