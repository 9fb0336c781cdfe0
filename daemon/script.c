#include "daemon/script.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* One role's use of a name. */
struct mention {
    const char *text;
    struct name **entry; /* the part's */
};

/* What collect_names fills, besides the script's names. */
struct name_room {
    struct mention *mentions;
    char *text;
};

/* Make room for the COUNT parts of REQUESTS, in one block. */
static bool allocate(struct script *script, const struct request *requests, size_t count,
                     struct name_room *room)
{
    size_t names = 0;
    size_t text_bytes = 0;
    size_t extents = 0;
    size_t steps = count;
    for (size_t i = 0; i < count; i++) {
        steps += requests[i].delivery == DELIVER_ROWS ? 2 : 0; /* to unshare, and for scratch */
        for (enum role role = 0; role < ROLE_COUNT; role++) {
            const struct operand *operand = &requests[i].operands[role];
            names += operand->name.bytes > 0;
            text_bytes += operand->name.bytes;
            extents += operand->shared;
        }
    }
    const size_t bytes = count * (sizeof(struct part) + sizeof(struct outcome)) +
                         names * (sizeof(struct name) + sizeof(struct mention) + 1) + text_bytes +
                         steps * sizeof(struct step) + extents * sizeof(struct extent);
    script->parts = malloc(bytes);
    if (!script->parts)
        return false;
    script->outcomes = (void *)(script->parts + count);
    script->names = (void *)(script->outcomes + count);
    script->steps = (void *)(script->names + names);
    script->extents = (void *)(script->steps + steps);
    room->mentions = (void *)(script->extents + extents);
    room->text = (void *)(room->mentions + names);
    script->bytes = (int64_t)bytes;
    return true;
}

static int compare_mentions(const void *a, const void *b)
{
    return strcmp(((const struct mention *)a)->text, ((const struct mention *)b)->text);
}

/* Fill the script's names, and point each part at its own. */
static void collect_names(struct script *script, struct name_room room)
{
    struct mention *mentions = room.mentions;
    size_t count = 0;
    for (int i = 0; i < script->part_count; i++) {
        struct part *part = &script->parts[i];
        for (enum role role = 0; role < ROLE_COUNT; role++) {
            const struct word name = part->request->operands[role].name;
            if (name.bytes == 0)
                continue;
            mentions[count++] = (struct mention){room.text, &part->names[role]};
            room.text = mempcpy(room.text, name.text, name.bytes);
            *room.text++ = '\0';
        }
    }
    qsort(mentions, count, sizeof *mentions, compare_mentions);
    for (size_t i = 0; i < count; i++) {
        const char *text = mentions[i].text;
        if (i == 0 || strcmp(mentions[i - 1].text, text) != 0)
            script->names[script->name_count++] = (struct name){
                .text = text, .latest = name_is_temporary(text) ? FROM_NOWHERE : FROM_STORE};
        *mentions[i].entry = &script->names[script->name_count - 1];
    }
}

static void link_role(struct script *script, int index, enum role role)
{
    struct part *part = &script->parts[index];
    struct name *name = part->names[role];
    part->sources[role] = name->latest;
    name->reads |= name->latest == FROM_STORE && request_reads(part->request, role);
    if (name->latest >= 0 && name_is_temporary(name->text) &&
        (role != ROLE_D || !part_rebinds(part)))
        script->parts[name->latest].last_use = index;
}

/* A tensor for the store is needed until its name moves on, as any part could be the last to run.
 */
static void link_result(struct script *script, int index)
{
    struct part *part = &script->parts[index];
    struct name *name = part->names[ROLE_D];
    name->writes = !name_is_temporary(name->text);
    script->writes |= name->writes;
    part->first_rows = !part_rebinds(part) && name->latest == FROM_STORE && !name->writes_rows;
    name->writes_rows |= part->first_rows;
    if (!part_rebinds(part))
        return;
    if (name->writes && name->latest >= 0)
        script->parts[name->latest].last_use = index;
    part->last_use = name->writes ? INT_MAX : index;
    name->latest = part->request->op == OP_FREE ? FROM_NOWHERE : index;
}

bool script_init(struct script *script, struct request *request)
{
    struct request *requests = request->batch ? request->batch->steps : request;
    const int count = request->batch ? request->batch->count
                                     : op_is_step(request->op) || request->op == OP_DESCRIBE;
    if (count == 0)
        return true;
    struct name_room room;
    if (!allocate(script, requests, (size_t)count, &room))
        return false;
    script->part_count = count;
    for (int i = 0; i < count; i++)
        script->parts[i] = (struct part){.request = &requests[i]};
    collect_names(script, room);
    for (int i = 0; i < count; i++) {
        for (enum role role = 0; role < ROLE_COUNT; role++)
            if (script->parts[i].names[role])
                link_role(script, i, role);
        if (script->parts[i].names[ROLE_D])
            link_result(script, i);
    }
    return true;
}

void script_fini(struct script *script)
{
    free(script->parts);
}

bool script_must_follow(const struct script *later, const struct script *earlier, bool has_started)
{
    if (!earlier->writes && (has_started || !later->writes))
        return false;
    for (int i = 0, j = 0; i < later->name_count && j < earlier->name_count;) {
        const struct name *ours = &later->names[i];
        const struct name *theirs = &earlier->names[j];
        const int order = strcmp(ours->text, theirs->text);
        if (order == 0 && (theirs->writes || (ours->writes && theirs->reads && !has_started)))
            return true;
        i += order <= 0;
        j += order >= 0;
    }
    return false;
}
