#include "daemon/request/dataflow.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/request/lapack_steps.h"

/* One role's use of a name. */
struct mention {
    const char *text;
    struct name **entry; /* the node's */
};

/* What collect_names fills, besides the dataflow's names. */
struct name_room {
    struct mention *mentions;
    char *text;
};

static bool may_put_parts(const struct request *request)
{
    const struct operand *source = &request->operands[ROLE_A];
    return request->op == OP_PUT && (source->has_own_parts || source->name.bytes > 0);
}

/* Make room for the COUNT nodes of REQUESTS, in one block. */
static bool allocate(struct dataflow *dataflow, const struct request *requests, size_t count,
                     struct name_room *room)
{
    size_t names = 0;
    size_t text_bytes = 0;
    size_t extents = 0;
    size_t steps = count;
    for (size_t i = 0; i < count; i++) {
        steps += requests[i].delivery == DELIVER_ROWS ? 2 : 0; /* to unshare, and for scratch */
        steps += requests[i].append;                           /* to move the old rows */
        steps += may_put_parts(&requests[i]) ? PART_COUNT - 1 : 0;
        steps += requests[i].op == OP_LAPACK ? MOST_LAPACK_STEPS - 1 : 0;
        for (enum role role = 0; role < ROLE_COUNT; role++) {
            const struct operand *operand = &requests[i].operands[role];
            names += operand->name.bytes > 0;
            text_bytes += operand->name.bytes;
            extents += operand->shared;
        }
    }
    const size_t bytes = count * (sizeof(struct node) + sizeof(struct outcome)) +
                         names * (sizeof(struct name) + sizeof(struct mention) + 1) + text_bytes +
                         steps * sizeof(struct step) + extents * sizeof(struct extent);
    dataflow->nodes = malloc(bytes);
    if (!dataflow->nodes)
        return false;
    dataflow->outcomes = (void *)(dataflow->nodes + count);
    dataflow->names = (void *)(dataflow->outcomes + count);
    dataflow->steps = (void *)(dataflow->names + names);
    dataflow->extents = (void *)(dataflow->steps + steps);
    room->mentions = (void *)(dataflow->extents + extents);
    room->text = (void *)(room->mentions + names);
    dataflow->bytes = (int64_t)bytes;
    return true;
}

static int compare_mentions(const void *a, const void *b)
{
    return strcmp(((const struct mention *)a)->text, ((const struct mention *)b)->text);
}

/* Fill the dataflow's names, and point each node at its own. */
static void collect_names(struct dataflow *dataflow, struct name_room room)
{
    struct mention *mentions = room.mentions;
    size_t count = 0;
    for (int i = 0; i < dataflow->node_count; i++) {
        struct node *node = &dataflow->nodes[i];
        for (enum role role = 0; role < ROLE_COUNT; role++) {
            const struct word name = node->request->operands[role].name;
            if (name.bytes == 0)
                continue;
            mentions[count++] = (struct mention){room.text, &node->names[role]};
            room.text = mempcpy(room.text, name.text, name.bytes);
            *room.text++ = '\0';
        }
    }
    qsort(mentions, count, sizeof *mentions, compare_mentions);
    for (size_t i = 0; i < count; i++) {
        const char *text = mentions[i].text;
        if (i == 0 || strcmp(mentions[i - 1].text, text) != 0)
            dataflow->names[dataflow->name_count++] = (struct name){
                .text = text, .latest = name_is_temporary(text) ? FROM_NOWHERE : FROM_STORE};
        *mentions[i].entry = &dataflow->names[dataflow->name_count - 1];
    }
}

static void link_role(struct dataflow *dataflow, int index, enum role role)
{
    struct node *node = &dataflow->nodes[index];
    struct name *name = node->names[role];
    node->sources[role] = name->latest;
    name->reads |= name->latest == FROM_STORE && request_reads(node->request, role);
    if (name->latest >= 0 && name_is_temporary(name->text) &&
        (role != ROLE_D || !node_rebinds(node) || node->request->append))
        dataflow->nodes[name->latest].last_use = index;
}

/* A tensor for the store is needed until its name moves on, as any node could be the last to run.
 */
static void link_result(struct dataflow *dataflow, int index)
{
    struct node *node = &dataflow->nodes[index];
    struct name *name = node->names[ROLE_D];
    name->writes = !name_is_temporary(name->text);
    dataflow->writes |= name->writes;
    node->first_rows = !node_rebinds(node) && name->latest == FROM_STORE && !name->writes_rows;
    name->writes_rows |= node->first_rows;
    name->is_patched |= !node_rebinds(node);
    if (!node_rebinds(node))
        return;
    if (name->writes && name->latest >= 0)
        dataflow->nodes[name->latest].last_use = index;
    node->last_use = name->writes ? INT_MAX : index;
    name->latest = node->request->op == OP_FREE ? FROM_NOWHERE : index;
}

bool dataflow_init(struct dataflow *dataflow, struct request *request)
{
    struct request *requests = request->batch ? request->batch->steps : request;
    const int count = request->batch ? request->batch->count
                                     : op_is_step(request->op) || request->op == OP_DESCRIBE;
    if (count == 0)
        return true;
    struct name_room room;
    if (!allocate(dataflow, requests, (size_t)count, &room))
        return false;
    dataflow->node_count = count;
    for (int i = 0; i < count; i++)
        dataflow->nodes[i] = (struct node){.request = &requests[i]};
    collect_names(dataflow, room);
    for (int i = 0; i < count; i++) {
        for (enum role role = 0; role < ROLE_COUNT; role++)
            if (dataflow->nodes[i].names[role])
                link_role(dataflow, i, role);
        if (dataflow->nodes[i].names[ROLE_D])
            link_result(dataflow, i);
    }
    return true;
}

void dataflow_fini(struct dataflow *dataflow)
{
    free(dataflow->nodes);
}

bool dataflow_must_follow(const struct dataflow *later, const struct dataflow *earlier,
                          bool has_started)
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
