#include "daemon/script.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* Make room for the COUNT parts of REQUESTS, in one block. */
static bool allocate(struct script *script, const struct request *requests, size_t count)
{
    size_t names = 0;
    size_t extents = 0;
    size_t steps = count;
    for (size_t i = 0; i < count; i++) {
        steps += requests[i].delivery == DELIVER_ROWS;
        for (enum role role = 0; role < ROLE_COUNT; role++) {
            names += requests[i].operands[role].name[0] != '\0';
            extents += requests[i].operands[role].shared;
        }
    }
    const size_t bytes = count * (sizeof(struct part) + sizeof(struct outcome)) +
                         names * sizeof(struct name) + steps * sizeof(struct step) +
                         extents * sizeof(struct extent);
    script->parts = calloc(1, bytes);
    if (!script->parts)
        return false;
    script->outcomes = (void *)(script->parts + count);
    script->names = (void *)(script->outcomes + count);
    script->steps = (void *)(script->names + names);
    script->extents = (void *)(script->steps + steps);
    script->bytes = (int64_t)bytes;
    return true;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct name *)a)->text, ((const struct name *)b)->text);
}

static void collect_names(struct script *script)
{
    struct name *names = script->names;
    size_t count = 0;
    for (int i = 0; i < script->part_count; i++) {
        for (enum role role = 0; role < ROLE_COUNT; role++) {
            const char *text = script->parts[i].request->operands[role].name;
            if (text[0])
                names[count++] = (struct name){
                    .text = text, .latest = name_is_temporary(text) ? FROM_NOWHERE : FROM_STORE};
        }
    }
    qsort(names, count, sizeof *names, compare_names);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || compare_names(&names[script->name_count - 1], &names[i]) != 0)
            names[script->name_count++] = names[i];
}

static void link_role(struct script *script, int index, enum role role)
{
    struct part *part = &script->parts[index];
    const struct name probe = {.text = part->request->operands[role].name};
    struct name *name =
        bsearch(&probe, script->names, (size_t)script->name_count, sizeof probe, compare_names);
    part->names[role] = name;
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
    const int count = request->batch ? request->batch->count : op_is_step(request->op);
    if (count == 0)
        return true;
    if (!allocate(script, requests, (size_t)count))
        return false;
    script->part_count = count;
    for (int i = 0; i < count; i++)
        script->parts[i].request = &requests[i];
    collect_names(script);
    for (int i = 0; i < count; i++) {
        for (enum role role = 0; role < ROLE_COUNT; role++)
            if (requests[i].operands[role].name[0])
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
        const int order = compare_names(ours, theirs);
        if (order == 0 && (theirs->writes || (ours->writes && theirs->reads && !has_started)))
            return true;
        i += order <= 0;
        j += order >= 0;
    }
    return false;
}
